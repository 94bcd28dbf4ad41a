"""A desk's catalog held in memory, and the changes to it."""

from __future__ import annotations

from collections.abc import Callable, Coroutine, Generator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from . import _native
from ._calls import Async, Blocking, Seconds, call
from ._errors import ClosedError, ForkError
from ._native import Call
from ._skills import AsyncSkills, AsyncTurn, Skills, Turn
from ._values import Update

if TYPE_CHECKING:
    from ._desk import AsyncDesk, Desk


def default_cache() -> Path | None:
    """The cache that the command line uses: `skilldesk` in `$XDG_CACHE_HOME`, or else in `$HOME/.cache`."""
    return _native.default_cache()


class BaseSubscription:
    def __init__(self, native: _native.Subscription) -> None:
        self._subscription = native
        self._skills = native.skills()
        self._id = native.id()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._id}>"

    @property
    def id(self) -> str:
        """The id under which the coordinator knows this subscriber."""
        return self._id

    def ack(self, update: Update) -> None:
        """With `manual_ack`: confirms that this update, and all before it, are in use."""
        self._subscription.ack(update)

    @call
    def wait_for(self, revision: int, *, timeout: Seconds | None = None) -> Call[None]:
        """Waits until the catalog is at this revision or a later one, as after a write of the desk's own.

        A revision that did not change this desk's catalog is known of at the next heartbeat.
        """
        return self._subscription.wait_for(revision, timeout)

    @call
    def close(self) -> Call[None]:
        """Stops, reports the last loads, and tells the coordinator not to wait for this subscriber."""
        return self._subscription.close()


class Subscription(BaseSubscription, Skills):
    """A desk's catalog, which the coordinator pushes changes to.

    It reconnects by itself, and meanwhile serves the last catalog, marked stale. It closes at the end of
    a `with` block, when nothing refers to it, or when the interpreter exits.
    """

    def __init__(self, native: _native.Subscription, desk: Desk) -> None:
        super().__init__(native)
        self.desk = desk
        """The desk, for writing its own skills."""

    def __enter__(self) -> Subscription:  # noqa: PYI034
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(ForkError):
            self.close()

    def updates(self) -> Updates:
        """The changes to the catalog, beginning with a snapshot of it as it is now."""
        return Updates(self._subscription)

    def turn_at(self, update: Update) -> Turn:
        """A view of the catalog after this update, to fetch exactly its skills."""
        return Turn(self._subscription.turn_at(update), self)


class AsyncSubscription(BaseSubscription, AsyncSkills):
    """`Subscription` for asyncio."""

    def __init__(self, native: _native.Subscription, desk: AsyncDesk) -> None:
        super().__init__(native)
        self.desk = desk
        """The desk, for writing its own skills."""

    async def __aenter__(self) -> AsyncSubscription:  # noqa: PYI034
        return self

    async def __aexit__(self, *_: object) -> None:
        with suppress(ForkError):
            await self.close()

    def updates(self) -> AsyncUpdates:
        """The changes to the catalog, beginning with a snapshot of it as it is now."""
        return AsyncUpdates(self._subscription)

    def turn_at(self, update: Update) -> AsyncTurn:
        """A view of the catalog after this update, to fetch exactly its skills."""
        return AsyncTurn(self._subscription.turn_at(update), self)


class Subscribing(Coroutine[Any, Any, AsyncSubscription]):
    """A subscription that is yet to be opened: a coroutine that `async with` takes too."""

    def __init__(self, opening: Coroutine[Any, Any, AsyncSubscription]) -> None:
        self._opening = opening

    def __await__(self) -> Generator[Any, None, AsyncSubscription]:
        return self._opening.__await__()

    def send(self, value: Any) -> Any:
        return self._opening.send(value)

    def throw(self, *error: Any) -> Any:
        return self._opening.throw(*error)

    def close(self) -> None:
        self._opening.close()

    async def __aenter__(self) -> AsyncSubscription:
        self._opened = await self._opening
        return self._opened

    async def __aexit__(self, *error: object) -> None:
        await self._opened.__aexit__(*error)


class BaseUpdates:
    def __init__(self, subscription: _native.Subscription) -> None:
        # A subscription that nothing refers to closes.
        self._subscription = subscription
        self._updates = subscription.updates()

    @call
    def next(self, *, timeout: Seconds | None = None) -> Call[Update]:
        """Waits for the next change. A wait that times out or is cancelled loses none."""
        return self._updates.next(timeout)


def _ending(error: ClosedError, end: Callable[[], Exception]) -> Exception:
    """Being replaced by another subscriber is no quiet end."""
    return end() if error.reason == "CLOSED" else error


class Updates(BaseUpdates, Blocking):
    """One reader's place in a subscription's changes: an iterator, which ends when that is closed.

    Nothing queues. A slow reader gets one update that takes it to the newest catalog.
    """

    def __iter__(self) -> Updates:
        return self

    def __next__(self) -> Update:
        try:
            return self.next()
        except ClosedError as error:
            raise _ending(error, StopIteration) from None


class AsyncUpdates(BaseUpdates, Async):
    """`Updates` for asyncio."""

    def __aiter__(self) -> AsyncUpdates:
        return self

    async def __anext__(self) -> Update:
        try:
            return await self.next()
        except ClosedError as error:
            raise _ending(error, StopAsyncIteration) from None
