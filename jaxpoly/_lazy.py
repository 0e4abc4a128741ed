"""Results that an object works out on first use, safely under threads, and never pickles."""

from collections.abc import Callable, Hashable
from functools import wraps
from threading import RLock
from typing import Any, Generic, Self, TypeVar, overload

Value = TypeVar("Value")
Method = TypeVar("Method", bound=Callable[..., Any])


class _Results:
    """What one object has worked out so far. A copy or a pickle of it is empty, and works it out again."""

    def __init__(self) -> None:
        self._values: dict[Hashable, Any] = {}
        self._locks: dict[Hashable, RLock] = {}

    def get(self, key: Hashable, compute: Callable[..., Value], *arguments: Any) -> Value:
        if key not in self._values:
            # Each result has a lock of its own, so a thread waits only for the result that it wants.
            with self._locks.setdefault(key, RLock()):
                if key not in self._values:
                    self._values[key] = compute(*arguments)
        return self._values[key]

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return _Results, ()


def once(method: Method) -> Method:
    """Runs a method once for each object and each tuple of positional arguments, which must be hashable."""

    @wraps(method)
    def remembering(self: object, *arguments: Hashable) -> Any:
        results = vars(self).get("_results") or vars(self).setdefault("_results", _Results())
        return results.get((remembering, *arguments), method, self, *arguments)

    return remembering  # type: ignore[return-value]


class lazy(Generic[Value]):
    """A property that is worked out once. Unlike `functools.cached_property`, it stays out of pickles."""

    def __init__(self, method: Callable[[Any], Value]) -> None:
        self._method = once(method)
        self.__doc__ = method.__doc__

    def __set_name__(self, kind: type, name: str) -> None:
        if kind.__getstate__ is object.__getstate__:
            # The state to pickle is taken in one step, since another thread may add to it.
            kind.__getstate__ = lambda self: vars(self).copy()  # type: ignore[assignment, method-assign, misc]

    @overload
    def __get__(self, owner: None, kind: type | None = None) -> Self: ...
    @overload
    def __get__(self, owner: object, kind: type | None = None) -> Value: ...
    def __get__(self, owner: object, kind: type | None = None) -> "Value | Self":
        return self if owner is None else self._method(owner)
