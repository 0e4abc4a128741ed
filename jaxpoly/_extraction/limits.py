"""Which plan a network starts with, how that grows, and when the network is refused."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxpoly import _caches, _memory
from jaxpoly._arguments import is_index
from jaxpoly._errors import InputError, TooLargeError
from jaxpoly._extraction import devices, estimates, plans
from jaxpoly._extraction.workspace import has_spare_store
from jaxpoly._kernel import Cursor, Plan
from jaxpoly._problem import Columns, Problem

_LARGEST_GUESS_BYTES = 3 * 2**27  # for each stream
_SURELY_FITS_BYTES = 2**27
_SURELY_FITS_VERTICES = 2**22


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

    def allows(self, count: Any) -> Any:
        """Takes one count, or an array."""
        return count <= (np.inf if self.vertices is None else self.vertices)

    def check(self, count: int) -> None:
        if not self.allows(count):
            raise self._passed(f"The complex has {count:,} vertices")

    def check_rows(self, rows: int) -> None:
        """Refuses early, before the true vertices can be counted."""
        if rows > self._rows():
            raise self._passed(f"The complex needs room for over {rows:,} vertices")

    def refuse_if_hopeless(self, problem: Problem, streams: int) -> None:
        """Before anything is allocated or compiled."""
        columns = problem.columns
        if self.vertices is None and columns.guess > _SURELY_FITS_VERTICES:
            self._check_course(estimates.few_vertices(problem), streams * _affordable(columns, streams))

    def start(self, columns: Columns, streams: int, rows: float) -> Plan:
        """The first plan for a network that is likely to need so many rows in each stream."""
        shape = columns.layout.shared_shape
        rooms = plans.rooms(shape)
        modest = [
            room for room in rooms if plans.store_bytes(plans.plan_for(shape, room)) <= _LARGEST_GUESS_BYTES
        ]
        room = min(plans.room_for(shape, rows), max(modest, default=rooms[0]))
        if rows > plans.SMALL:
            room = max(room, _caches.sizes.get(columns, 0))
        room = min(room, plans.room_for(shape, self._rows()))
        plan = plans.plan_for(shape, max(room, plans.room_for(shape, columns.corners)))
        if plans.store_bytes(plan) > _SURELY_FITS_BYTES and not has_spare_store(plan):
            return plans.plan_for(shape, min(plan.room, _affordable(columns, streams)))
        return plan

    def grow(self, plan: Plan, columns: Columns, streams: int, cursor: Cursor) -> Plan:
        """The plan to start again with, after one of the streams overflowed at this cursor."""
        needed = int(cursor.needed)
        expected = estimates.extrapolate(columns, cursor)
        if streams > 1 and cursor.layer == 0:  # each stream finds the whole first layer
            expected = max(expected / streams, needed)
        self.check_rows(needed)
        largest = _affordable(columns, streams)
        if needed > largest:
            raise TooLargeError(
                f"The complex needs room for about {streams * needed:,} vertices or more, but memory holds "
                f"{streams * largest:,} for this network. {_memory.SMALLER}"
            )
        self._check_course(streams * expected, streams * largest)
        wanted = min(max(1.1 * needed, min(expected, 16 * needed)), 1.1 * self._rows())
        return plans.plan_for(plan.shape, min(plans.room_for(plan.shape, max(wanted, needed)), largest))

    def _check_course(self, expected: float, room: int) -> None:
        if self.vertices is None and expected > 3 * room:
            raise TooLargeError(
                f"The complex is on course for {expected:.0e} vertices or more, but memory holds {room:,} "
                f"for this network. {_memory.SMALLER} To try anyway, pass max_vertices."
            )

    def _rows(self) -> float:
        """Vertices at infinity and those that coincide take rows too, so this leaves slack."""
        return np.inf if self.vertices is None else max(4 * self.vertices, 2**18)

    def _passed(self, fact: str) -> TooLargeError:
        return TooLargeError(
            f"{fact}, but max_vertices is {self.vertices:,}. {_memory.SMALLER} Or raise max_vertices."
        )


def remember(columns: Columns, plan: Plan) -> None:
    """So that the next large network of this architecture starts with room enough."""
    if plans.store_bytes(plan) <= _LARGEST_GUESS_BYTES:
        _caches.sizes.put(columns, max(plan.room, _caches.sizes.get(columns, 0)))


def _affordable(columns: Columns, streams: int) -> int:
    """The largest room that leaves memory for the host's copy of the vertices, and for their signs."""
    shape = columns.layout.shared_shape
    copy = 8 * columns.layout.words + 12 * shape.dimension + 8
    results = copy + len(columns.bits) + 8 * shape.dimension + 48
    on_host = 0.85 * _memory.available()
    on_device = 0.85 * devices.free_bytes() - 2**28

    def fits(room: int) -> bool:
        store = plans.store_bytes(plans.plan_for(shape, room)) + copy * room * devices.on_cpu()
        return streams * store < on_device and streams * results * room < on_host

    return max(filter(fits, plans.rooms(shape)), default=plans.SMALL)
