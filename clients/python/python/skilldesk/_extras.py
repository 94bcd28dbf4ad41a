"""The error for an adapter whose framework is not installed."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Goes around the imports from a framework."""
    try:
        yield
    except ImportError as error:
        message = f"{error}. This adapter needs skilldesk's extra `{extra}`: pip install 'skilldesk[{extra}]'"
        raise ImportError(message, name=error.name) from error
