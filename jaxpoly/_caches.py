"""What the library remembers between eager calls. All of it is bounded, and no result rests on it."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from functools import lru_cache
from threading import Lock
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

Function = TypeVar("Function", bound=Callable[..., Any])


def remembered(function: Function) -> Function:
    """Keeps the last 256 results of a pure function. They must be small: tables, shapes, descriptions."""
    return lru_cache(maxsize=256)(function)  # type: ignore[return-value]


class Shelf:
    """A mapping that forgets its least recently used entries once their sizes add up to more than `room`."""

    def __init__(self, room: int) -> None:
        self._room = room
        self._entries: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()
        self._lock = Lock()

    def get(self, key: Hashable, default: Any = None) -> Any:
        with self._lock:
            if key not in self._entries:
                return default
            self._entries.move_to_end(key)
            return self._entries[key][0]

    def put(self, key: Hashable, value: Any, size: int = 1) -> None:
        if size > self._room:
            return
        with self._lock:
            self._entries[key] = value, size
            self._entries.move_to_end(key)
            while sum(size for _, size in self._entries.values()) > self._room:
                self._entries.popitem(last=False)

    def take(self, wanted: Callable[[Any], bool]) -> Any:
        """Removes the newest value whose key is wanted, and returns it, or None."""
        with self._lock:
            key = next(filter(wanted, reversed(self._entries)), None)
            return None if key is None else self._entries.pop(key)[0]

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()


programs = Shelf(room=32)  # compiled programs, which take up to about 30 MB each
accounts = Shelf(room=4096)  # the time that each program would have saved, had it been compiled
bought = Shelf(room=16)  # those whose account has paid for them. They are few enough to stay on the shelf.
buffers = Shelf(room=3 * 2**28)  # bytes of the kernel's buffers, since fresh memory is slow to touch
readings = Shelf(room=256)  # what the last trace of each JAX architecture showed
sizes = Shelf(room=1024)  # how many rows each architecture has needed
outlines = Shelf(room=2**27)  # bytes of the corners of polyhedra
# The last view of each complex, since a picture is often several plots of one. It dies with the complex.
views: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()
