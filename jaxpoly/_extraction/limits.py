"""How large the kernel's buffers are, how they grow, and when a network is refused."""

from dataclasses import dataclass
from itertools import pairwise
from math import prod
from typing import Any

import numpy as np

from jaxpoly import _memory
from jaxpoly._arguments import is_index
from jaxpoly._errors import InputError, TooLargeError
from jaxpoly._extraction import device
from jaxpoly._extraction.estimates import few_vertices
from jaxpoly._kernel import MAX_CAPACITY, Cursor, Layout, Plan
from jaxpoly._problem.columns import Columns
from jaxpoly._problem.problem import Problem

# Each rung is a compiled program, so there are few.
LADDER = (
    *(2**k for k in (10, 12, 14, 16, 18, 19, 20, 21, 22)),
    *(k * 2**21 for k in (3, 4, 6, 8, 12, 16, 24)),
    MAX_CAPACITY,
)
_LARGEST_GUESS_BYTES = 3 * 2**27  # for each stream
_SURELY_FITS_BYTES = 2**27
_SURELY_FITS_VERTICES = 2**22
_LARGEST_BATCHED = 2**18
_TWO_STREAMS = 2**15  # vertices, as guessed
_NARROW = 64  # units in a layer
_capacities: dict[tuple[Layout, bool], int] = {}  # what each architecture has needed so far


def plan_for(layout: Layout, capacity: int, batched: bool = False) -> Plan:
    """A GPU wants few launches. A CPU wants tiles that stay in its cache, and do not alias there."""
    widest = max(layout.widths)
    if not device.on_cpu():
        tile = max(min(2**16, capacity // 8, _floor_power(2**24 // widest)), 64)
        return Plan(layout, capacity, tile, min(4 * tile, capacity // 4), batched)
    if batched:
        tile = min(max(capacity // 32, 32), 256)
        return Plan(layout, capacity, tile, min(4 * tile, capacity // 8), batched)
    tile = min(512 if widest <= _NARROW else 256, max(capacity // 32, 64))
    return Plan(layout, capacity, tile - 16 * (tile > 64), min(4096, capacity // 8), batched)


def streams(columns: Columns) -> int:
    """This decides the order of the vertices, so it depends on the architecture and the platform alone."""
    is_deep = columns.axes < columns.neurons[0] <= 0.6 * len(columns.bits)
    return 2 if is_deep and columns.guess > _TWO_STREAMS and device.on_cpu() else 1


def may_reduce(problem: Problem) -> bool:
    """Whether to look for neurons that keep one sign."""
    return problem.domain.is_bounded and max(problem.columns.units[:-1], default=0) > _NARROW


def remember(plan: Plan) -> None:
    if device.store_bytes(plan) <= _LARGEST_GUESS_BYTES:
        key = plan.layout, plan.batched
        _capacities[key] = max(plan.capacity, _capacities.get(key, 0))


def batch_plan(columns: Columns) -> Plan:
    return plan_for(columns.layout, _first_capacity(columns.layout, columns.guess, True), batched=True)


def outgrow(plan: Plan) -> None:
    """Gives later batches of this architecture more room."""
    if (capacity := _rung(plan.capacity + 1)) <= _LARGEST_BATCHED:
        remember(plan_for(plan.layout, capacity, plan.batched))


def batch_width(problem: Problem, count: int) -> int:
    """How many of `count` networks like this one share a launch, or 0 if each is large enough to go alone."""
    plan, spread = batch_plan(problem.columns), len(device.devices())
    if plan.capacity > _LARGEST_BATCHED or streams(problem.columns) > 1 or may_reduce(problem):
        return 0
    room = 2**26 if device.on_cpu() else device.free_bytes() // (16 * device.threads())
    most = min(_floor_power(room // device.store_bytes(plan)), 32 if device.on_cpu() else 2**12)
    # Each width is a compiled program, so small batches round up to a power of eight.
    return spread * min(most, next(8**k for k in range(1, 9) if spread * 8**k >= count))


def budget(plan: Plan) -> int:
    """The vertices of one launch: a fraction of a second's work, so that progress shows."""
    widths = plan.layout.widths
    cost = 2**13 + (plan.layout.dimension + 1) * sum(a * b for a, b in pairwise(widths))
    return max((2**33 if device.on_cpu() else 2**38) // cost, 4 * plan.tile)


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

    def start(self, problem: Problem, streams: int, expected: float | None) -> Plan:
        """Refuses a hopeless network before anything is compiled."""
        columns = problem.columns
        if self.vertices is None and columns.guess > _SURELY_FITS_VERTICES:
            self._check_course(few_vertices(problem), streams * _affordable(columns, streams))
        rows = columns.guess / streams if expected is None else 2 * expected
        plan = plan_for(
            columns.layout, min(_first_capacity(columns.layout, rows, False), _rung(self._rows()))
        )
        if device.store_bytes(plan) > _SURELY_FITS_BYTES and not device.has_spare(plan):
            return plan_for(columns.layout, min(plan.capacity, _affordable(columns, streams)))
        return plan

    def grow(self, plan: Plan, columns: Columns, streams: int, cursor: Cursor) -> Plan:
        """The plan to start again with, after one of the streams overflowed at this cursor."""
        needed, expected = int(cursor.needed), _extrapolate(columns, cursor)
        if streams > 1 and cursor.layer == 0:  # each stream finds the whole first layer
            expected = max(expected / streams, needed)
        self.check_rows(needed)
        largest = plan_for(plan.layout, _affordable(columns, streams))
        fits = f"but memory holds {streams * largest.room:,} for this network. {_memory.SMALLER}"
        if needed > largest.room:
            raise TooLargeError(
                f"The complex needs room for about {streams * needed:,} vertices or more, {fits}"
            )
        self._check_course(streams * expected, streams * largest.room)
        wanted = min(max(1.1 * needed, min(expected, 16 * needed)), 1.1 * self._rows())
        return plan_for(plan.layout, min(_rung(max(wanted, plan.capacity + 1)), largest.capacity))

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


def _first_capacity(layout: Layout, rows: float, batched: bool) -> int:
    capacity = _rung(rows)
    while capacity > LADDER[1] and device.store_bytes(plan_for(layout, capacity)) > _LARGEST_GUESS_BYTES:
        capacity = LADDER[LADDER.index(capacity) - 1]
    return max(_capacities.get((layout, batched), 0), capacity)


def _rung(rows: float) -> int:
    return next((capacity for capacity in LADDER if capacity >= rows), MAX_CAPACITY)


def _floor_power(value: int) -> int:
    return 1 << max(value.bit_length() - 1, 0)


def _affordable(columns: Columns, streams: int) -> int:
    """The largest capacity that leaves room for the host's copy of the vertices, and for their signs."""
    layout = columns.layout
    copy, host, free = 8 * layout.words + 12 * layout.dimension + 8, _memory.available(), device.free_bytes()
    results = copy + len(columns.bits) + 8 * layout.dimension + 48

    def fits(capacity: int) -> bool:
        store = device.store_bytes(plan_for(layout, capacity)) + copy * capacity * device.on_cpu()
        return streams * store < 0.85 * free - 2**28 and streams * results * capacity < 0.85 * host

    return max(filter(fits, LADDER), default=LADDER[1])


def _extrapolate(columns: Columns, cursor: Cursor) -> float:
    """The vertices in all, if the later rounds and layers go as they would for hyperplanes."""
    d, layer, done = columns.dimension, int(cursor.layer), int(cursor.round) + 1
    made = int(cursor.needed - cursor.used)
    # Each round's growth is that of the last, as the binomial coefficients change from one to the next.
    growth = made / max(int(cursor.used - cursor.sources), 1) * done / (d - done + 1)
    later = [0.8 * growth * (d - k) / (k + 1) for k in range(done, min(d, columns.neurons[layer]))]
    through_layer = int(cursor.needed) + made * sum(prod(later[: k + 1]) for k in range(len(later)))
    return through_layer * (sum(columns.neurons) / sum(columns.neurons[: layer + 1])) ** d
