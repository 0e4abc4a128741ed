"""Runs the kernel to its end, on one network or on a stack, with whichever strategy it is handed."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from math import prod
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Int

from jaxpoly._errors import JaxpolyError
from jaxpoly._extraction import choice, rows
from jaxpoly._extraction.doubts import Doubts, Exact
from jaxpoly._extraction.limits import Limit
from jaxpoly._extraction.programs import DeviceFull
from jaxpoly._extraction.strategies import ROOMS, SMALL, Strategy
from jaxpoly._kernel import (
    Cursor,
    Plan,
    Selection,
    Weights,
    advance,
    first_cursor,
    first_vertices,
    hash_terms,
)
from jaxpoly._problem import Problem, Skeleton
from jaxpoly._problem.skeleton import Tally

_SALTS = 8  # a run meets a collision with a chance of about 1 in 10^9 for each vertex
_SLOW_ROOM = 2**20  # a launch with more may take so long that Ctrl-C must get through
# Shared stretches are loose, so they suit networks of few layers, and domains near the origin.
_FEW_LAYERS = 5
_NEAR = 2**10


class CalledOff(Exception):
    """`goes_on` ended the run."""


class Start(NamedTuple):
    """What the kernel is given at first."""

    weights: Weights
    cursor: Int[np.ndarray, "*batch fields"]
    corners: list[Selection]  # a window at a time

    @classmethod
    def of(cls, problem: Problem, plan: Plan) -> "Start":
        weights = problem.weights(plan.shape)
        corners = problem.domain.corners
        count = len(corners.basis)
        size = min(plan.window, count) if plan.xp is np else plan.window
        windows = [
            first_vertices(corners, first + np.arange(size), problem.seeds, weights.cutting, plan.shape, np)
            for first in range(0, count, size)
        ]
        return cls(weights, first_cursor(corners, problem.batch), windows)

    def widened(self, width: int) -> "Start":
        """A stack, filled up with networks that do nothing."""
        count = len(self.cursor)
        if count == width:
            return self
        wide = jax.tree.map(lambda part: part[np.arange(width) % count], self)
        idle = Cursor.of(wide.cursor[count:])  # its fields are views
        idle.queued[...] = 0
        idle.abandoned[...] = 1
        return wide


@dataclass
class Runner:
    """What the runs of one call share. Any number of threads may use it.

    The rows that it finds are in no particular order.
    """

    strategy: Strategy
    limit: Limit
    rows: float  # how many each network is likely to need
    at_once: int = 1  # how many runs are under way
    goes_on: Callable[[int], bool] = lambda _: True  # it hears how many rows there are after each launch
    tally: Tally = field(default_factory=Tally)

    def __post_init__(self) -> None:
        self.tally.way = self.strategy.way

    def find(self, problem: Problem, exact: Exact | None = None) -> Skeleton:
        """For one network. A run that overflows or meets a collision starts again."""
        strategy, columns = self.strategy, problem.columns
        shape = strategy.shape(problem)
        room = self.limit.first_room(strategy, shape, columns, self.at_once, self.rows)
        needed = columns.corners  # at least
        salt = 0
        while True:
            plan = _fitted(strategy.plan(shape, room), problem)
            if plan.xp is np and self.at_once == 1:
                plan = replace(plan, threads=strategy.threads())
            try:
                skeleton, cursor = self._run(problem, plan, salt, exact)
            except DeviceFull:
                if not (smaller := [own for own in ROOMS if needed <= own < room]):
                    raise
                room = smaller[-1]
                continue
            if not cursor.has_failed:
                return rows.fetched(skeleton)
            if cursor.collided:
                salt = _next_salt(salt)
            else:
                needed = int(cursor.needed)
                room = self.limit.next_room(strategy, shape, columns, self.at_once, cursor)

    def find_stack(self, stack: Problem, plan: Plan, width: int) -> Skeleton:
        """For at most `width` networks. One that fails gets no rows, and must go again alone."""
        if plan.batched:
            return self._run(stack, plan, 0, width=width)[0]
        alone = [self._run(stack[member], plan, 0)[0] for member in range(*stack.batch)]
        return Skeleton.joined(stack, alone)

    def _run(
        self, problem: Problem, plan: Plan, salt: int, exact: Exact | None = None, width: int = 1
    ) -> tuple[Skeleton, Cursor]:
        """One launch after another, with the doubts settled in between."""
        strategy = self.strategy
        start = Start.of(problem, plan)
        weights, packed, (*earlier, given) = start.widened(width) if plan.batched else start
        batch = packed.shape[:-1]
        terms = hash_terms(problem.columns.layout, salt)
        budget = max(strategy.budget(plan) // width, plan.tile)
        doubts = Doubts(problem, exact, strategy.few_doubts)
        store = strategy.store(plan, batch)

        def launch(budget: int, given: Selection) -> tuple[Int[np.ndarray, "*batch fields"], Selection]:
            nonlocal store
            arguments = terms, np.int32(budget), weights, store, packed, given
            store, moved, doubted = strategy.call(advance, plan, *arguments, donated=3)
            self.tally.launches += strategy.way == "compiled"
            while plan.room > _SLOW_ROOM and plan.xp is not np and not moved.is_ready():
                time.sleep(0.002)
            return np.array(rows.on_host(moved, self.tally)), doubted

        for window in earlier:
            launch(0, window)
        while True:
            packed, given = launch(budget, given)
            cursor = Cursor.of(packed)
            if not self.goes_on(int(cursor.used.sum())):
                raise CalledOff
            pending = np.minimum(cursor.doubts - cursor.settled, plan.window)
            is_done = (cursor.layer == plan.shape.layers) & (cursor.solved == cursor.queued) & (pending == 0)
            if (is_done | cursor.has_failed).all():
                break
            if pending.any():
                given = doubts.settled(rows.on_host(given, self.tally))
                cursor.settled[...] += pending  # the fields are views of `packed`
                if problem.errors is None:  # or else the slower tiers could settle few
                    plan = _with_tiers(plan, doubts.last_cost)
            weights = strategy.placed(weights)  # most runs take one launch, and need not

        members = prod(problem.batch)
        counts = np.where(cursor.has_failed, 0, cursor.used).reshape(-1)[:members].astype(int)
        vertices = rows.in_use(strategy, store.vertices, counts, self.tally)
        if plan.room <= SMALL or counts.any():  # a large store that overflowed is of no use
            strategy.release(store, plan, batch)
        found = Skeleton(problem, vertices, counts, doubts.exact_signs, self.tally, doubts.host_settled)
        return found, cursor


def _with_tiers(plan: Plan, cost: float) -> Plan:
    """A program that settles doubts itself is slow to compile, so it is a purchase of its own."""
    if plan.settles or plan.xp is np:
        return plan
    with_tiers = replace(plan, settles=True, shares_stretches=False)
    return with_tiers if choice.choose(with_tiers, cost, 0).way == "compiled" else plan


def _fitted(plan: Plan, problem: Problem) -> Plan:
    """With shared stretches, for a large and shallow network that has no use for sharper ones."""
    if plan.room <= SMALL and problem.errors is None:
        return plan
    is_shallow = len(problem.layers) <= _FEW_LAYERS
    has_biases = all(layer.bias[: layer.neurons].all() for layer in problem.layers)
    is_near = np.abs(problem.domain.bounds).max() <= _NEAR
    return replace(plan, shares_stretches=bool(is_shallow and has_biases and is_near))


def _next_salt(salt: int) -> int:
    if salt + 1 == _SALTS:
        raise JaxpolyError(
            "The vertices do not pair up into edges, so the device's float64 arithmetic is not what the "
            "error bound assumes. Unset any fast-math XLA_FLAGS, or run on the CPU."
        )
    return salt + 1
