"""A tool of the host's own, and how its Python code is run."""

from __future__ import annotations

import asyncio
import contextvars
import inspect
import json
import logging
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from ._values import ToolSpec

Answer = tuple[str, bool]


class Tool:
    """A plain or async function that a model may call, with its arguments as keywords.

    A `str` that it returns is the result's text, and anything else is written as JSON. An `Exception`
    becomes an error result for the model. `KeyboardInterrupt` and cancellation reach the caller.

    The name and the description are by default the function's name and docstring.
    """

    def __init__(
        self,
        function: Callable[..., object],
        *,
        name: str | None = None,
        description: str | None = None,
        input_schema: Mapping[str, Any] | None = None,
        read_only: bool = False,
    ) -> None:
        name = name or getattr(function, "__name__", None)
        if not callable(function) or name is None:
            raise TypeError("a tool is a callable, with name= if it has no __name__")
        if description is None:
            description = inspect.getdoc(function) or ""
        self.function = function
        self.spec = ToolSpec(name, description, dict(input_schema or {"type": "object"}), read_only)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Calls the function as it is, so that `@Tool` leaves it usable."""
        return self.function(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<Tool {self.spec.name}>"

    def _run(self, arguments: dict[str, Any]) -> Answer:
        """An async function gets an event loop of its own: in another thread, if this one has a loop running."""
        started = self._start(arguments)
        if isinstance(started, tuple):
            return started
        if asyncio._get_running_loop() is None:
            return asyncio.run(started)
        context, thread = contextvars.copy_context(), ThreadPoolExecutor(1)
        try:
            return thread.submit(lambda: context.run(asyncio.run, started)).result()
        finally:
            thread.shutdown(wait=False)

    async def _run_async(self, arguments: dict[str, Any]) -> Answer:
        """A plain function runs in a thread, so that it does not hold up the event loop."""
        is_async = inspect.iscoroutinefunction(self.function)
        started = self._start(arguments) if is_async else await asyncio.to_thread(self._start, arguments)
        return started if isinstance(started, tuple) else await started

    def _start(self, arguments: dict[str, Any]) -> Answer | Coroutine[Any, Any, Answer]:
        try:
            output = self.function(**arguments)
            return self._finish(output) if inspect.isawaitable(output) else _succeeded(output)
        except Exception as error:  # noqa: BLE001
            return self._failed(error)

    async def _finish(self, output: Awaitable[object]) -> Answer:
        try:
            return _succeeded(await output)
        except Exception as error:  # noqa: BLE001
            return self._failed(error)

    def _failed(self, error: Exception) -> Answer:
        logging.getLogger("skilldesk").debug("the tool %s failed", self.spec.name, exc_info=error)
        return f"{type(error).__name__}: {error}", True


def _succeeded(output: object) -> Answer:
    return output if isinstance(output, str) else json.dumps(output, ensure_ascii=False, default=str), False
