"""How much room a network starts with, how that grows, and when the network is refused."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxpoly import _caches, _memory
from jaxpoly._arguments import is_index
from jaxpoly._errors import InputError, TooLargeError
from jaxpoly._extraction import estimates
from jaxpoly._extraction.strategies import ROOMS, SMALL, Strategy, room_for, store_bytes
from jaxpoly._kernel import Cursor, Shape
from jaxpoly._problem import Columns, Problem

_LARGEST_GUESS_BYTES = 3 * 2**27  # for each run
_SURELY_FITS_BYTES = 2**27
_SURELY_FITS_VERTICES = 2**22
_TELLING_ROWS = 2**21  # a run that has found fewer says too little about its end to be refused for it
_MOST_KEPT_ROWS = 2**31 - 1  # the host numbers them in int32
_REMEDY = (
    f"{_memory.SMALLER} count_cells, extrema_of and find_input keep no complex, and boundary_of and "
    "preimage_of keep only their own set."
)


@dataclass(frozen=True)
class Limit:
    """The user's `max_vertices`, if any. Memory limits a run either way."""

    vertices: int | None

    @classmethod
    def read(cls, max_vertices: Any) -> "Limit":
        if isinstance(max_vertices, float) and max_vertices.is_integer():
            max_vertices = int(max_vertices)
        if max_vertices is not None and not is_index(max_vertices, np.inf):
            raise InputError(f"max_vertices must be a whole number, 0 or more, but got {max_vertices!r}.")
        return cls(None if max_vertices is None else int(max_vertices))

    def lifted(self) -> "Limit":
        """One that no run reaches, but that still says to try, if this one does."""
        return self if self.vertices is None else Limit(_MOST_KEPT_ROWS)

    def allows(self, count: Any) -> Any:
        """Takes one count, or an array."""
        return count <= (np.inf if self.vertices is None else self.vertices)

    def check(self, count: int, *, is_final: bool = True) -> None:
        if not self.allows(count):
            raise self._passed(f"The complex has {count:,} vertices{'' if is_final else ' or more'}")

    def is_far_passed(self, problem: Problem) -> bool:
        """Whether a run looks sure to pass the limit early on, so that planning it in detail is a waste."""
        return (
            problem.columns.guess > 64 * self._rows() and estimates.few_vertices(problem) > 64 * self._rows()
        )

    def check_rows(self, rows: int) -> None:
        """Refuses early, before the true vertices can be counted."""
        if rows > self._rows():
            raise self._passed(f"The complex needs room for over {rows:,} vertices")

    def refuse_if_hopeless(self, problem: Problem, share: float = 1) -> None:
        """Before anything is allocated or compiled, for a run that keeps this share of the vertices."""
        if self.vertices is None and problem.columns.guess > _SURELY_FITS_VERTICES:
            self._check_course(share * estimates.few_vertices(problem), _kept_rows(problem.columns))

    def refuse_if_boundary_is_hopeless(self, problem: Problem) -> None:
        """Each vertex that is kept takes at least the work of ten in a whole complex."""
        if self.vertices is None and problem.columns.guess > _SURELY_FITS_VERTICES:
            found = estimates.few_vertices(problem) * min(10 * estimates.boundary_share(problem), 1)
            self._check_course(found, _kept_rows(problem.columns))

    def check_progress(self, columns: Columns, rows: int, expected: float) -> None:
        """For a run in pieces that has kept so many rows, and looks like keeping `expected` in all."""
        self.check_rows(rows)
        if expected > _SURELY_FITS_VERTICES:
            # The rows so far have their memory, but they will be copied once more.
            room = _kept_rows(columns) + rows * _row_bytes(columns) // _result_bytes(columns)
            _check_room(rows, room)
            self._check_course(expected, room)

    def first_room(
        self, strategy: Strategy, shape: Shape, columns: Columns, at_once: int, rows: float
    ) -> int:
        """For one of so many runs, each of which is likely to need so many rows."""
        least = room_for(columns.corners)
        if rows <= SMALL:
            return least
        modest = [room for room in ROOMS if store_bytes(strategy.plan(shape, room)) <= _LARGEST_GUESS_BYTES]
        room = min(room_for(rows), max(modest, default=SMALL))
        room = max(room, min(_caches.sizes.get(columns.layout, 0), 16 * room))
        room = max(min(room, room_for(self._rows())), least)
        if store_bytes(strategy.plan(shape, room)) > _SURELY_FITS_BYTES:
            return min(room, _affordable(strategy, shape, columns, at_once))
        return room

    def next_room(
        self, strategy: Strategy, shape: Shape, columns: Columns, at_once: int, cursor: Cursor
    ) -> int:
        """To start again with, after a run overflowed at this cursor."""
        at_once = min(at_once, 2)  # few of the runs overflow, however many cores there are
        needed = int(cursor.needed)
        expected = estimates.extrapolate(columns, cursor)
        if at_once > 1 and cursor.layer == 0:  # a run within fences still finds the whole first layer
            expected = max(expected / at_once, needed)
        self.check_rows(needed)
        largest = _affordable(strategy, shape, columns, at_once)
        _check_room(at_once * needed, at_once * largest)
        if at_once * needed > _TELLING_ROWS:
            self._check_course(at_once * expected, at_once * largest)
        wanted = min(max(1.1 * needed, min(expected, 16 * needed)), 1.1 * self._rows())
        room = min(room_for(max(wanted, needed)), largest)
        if store_bytes(strategy.plan(shape, room)) <= _LARGEST_GUESS_BYTES:
            # The next large network of this architecture then starts with room enough.
            _caches.sizes.put(columns.layout, max(room, _caches.sizes.get(columns.layout, 0)))
        return room

    def _check_course(self, expected: float, room: int) -> None:
        if self.vertices is None and expected > 3 * room:
            raise TooLargeError(
                f"The complex is on course for {expected:.0e} vertices or more, but memory holds {room:,} "
                f"for this network. {_REMEDY} To try anyway, pass max_vertices."
            )

    def _rows(self) -> float:
        """Vertices at infinity and those that coincide take rows too, so this leaves slack."""
        return np.inf if self.vertices is None else max(4 * self.vertices, 2**18)

    def _passed(self, fact: str) -> TooLargeError:
        return TooLargeError(
            f"{fact}, but max_vertices is {self.vertices:,}. {_memory.SMALLER} Or raise max_vertices."
        )


def runs_at_once(strategy: Strategy, columns: Columns, rows: float, wanted: int) -> int:
    """How many runs of about so many rows may be under way. They take at most half of the memory."""
    room = room_for(rows)
    size = store_bytes(strategy.plan(columns.layout.shape, room)) + 3 * room * _row_bytes(columns)
    if wanted * size <= 4 * _SURELY_FITS_BYTES:
        return wanted
    return min(wanted, max(strategy.free_bytes() // (2 * size), 1) * _memories(strategy))


def _memories(strategy: Strategy) -> int:
    return len(strategy.devices) if strategy.is_remote else 1


def _check_room(rows: int, room: int) -> None:
    if rows > room:
        raise TooLargeError(
            f"The complex needs room for about {rows:,} vertices or more, but memory holds "
            f"{room:,} for this network. {_REMEDY}"
        )


def _affordable(strategy: Strategy, shape: Shape, columns: Columns, at_once: int) -> int:
    """The largest room that leaves memory for a copy of the vertices, and on the host for their signs."""
    on_host = _kept_rows(columns)
    for_stores = (0.85 * strategy.free_bytes() - 2**28) * _memories(strategy)

    def fits(room: int) -> bool:
        size = store_bytes(strategy.plan(shape, room)) + _row_bytes(columns) * room
        return at_once * size < for_stores and at_once * room < on_host

    return max(filter(fits, ROOMS), default=SMALL)


def _kept_rows(columns: Columns) -> int:
    """How many rows the host's free memory holds, with their coordinates and signs written out."""
    return min(int(0.85 * _memory.available()) // _result_bytes(columns), _MOST_KEPT_ROWS)


def _result_bytes(columns: Columns) -> int:
    return _row_bytes(columns) + len(columns.bits) + 8 * columns.dimension + 48


def _row_bytes(columns: Columns) -> int:
    return 8 * columns.layout.words + 12 * columns.dimension + 8
