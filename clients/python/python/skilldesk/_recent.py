"""A table that keeps only what was used lately."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

T = TypeVar("T")

# No framework says when a conversation is over, so a server that runs for months needs a limit.
CAPACITY = 4096


class Recent(Generic[T]):
    """The values of the `CAPACITY` keys that were used last. Threads may share it."""

    def __init__(self) -> None:
        self._values: OrderedDict[Hashable, T] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: Hashable, make: Callable[[], T]) -> T:
        """The key's value, which is made if there is none."""
        with self._lock:
            if key not in self._values:
                self._values[key] = make()
            self._values.move_to_end(key)
            if len(self._values) > CAPACITY:
                self._values.popitem(last=False)
            return self._values[key]

    def pop(self, key: Hashable) -> T | None:
        with self._lock:
            return self._values.pop(key, None)
