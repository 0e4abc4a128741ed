"""Settles on the host the vertices that the filter doubts: by the kernel's slower tiers, then in integers."""

from collections.abc import Iterator
from functools import cached_property
from math import prod
from typing import Protocol

import numpy as np
from jaxtyping import Bool, UInt32

from jaxpoly._blocks import for_blocks
from jaxpoly._extraction.strategies import NUMPY, SMALL, tight_shape
from jaxpoly._kernel import Selection, Vertices, Weights, filter_again, prove_zeros, refine
from jaxpoly._problem import ExactSigns, Problem, Skeleton
from jaxpoly._problem.skeleton import rough_rows, take

_ELLIPSOID_NUMBERS = 2**19  # in one step
_NOMINAL_SECONDS = 1e-3  # for each layer, when some doubts of one network are settled
_FEW_ROUGH = 4  # vertices, which are quicker to solve in integers than to refine


class Exact(Protocol):
    """An `ExactSigns`, or whatever stands in for one."""

    @property
    def exact_signs(self) -> int: ...

    def settle_exactly(self, vertices: Vertices) -> Vertices: ...


class Doubts:
    """For one run, of one network or of a stack. A network's own `ExactSigns` serve if `exact` is None."""

    def __init__(self, problem: Problem, exact: Exact | None, few: float) -> None:
        self._problem = problem
        self._exact = exact
        self._few = few
        self._networks: dict[int, _Network] = {}
        self.exact_signs = np.zeros(prod(problem.batch), int)
        self.host_settled = np.zeros_like(self.exact_signs)  # the vertices that needed integers
        self.last_cost = 0.0  # of the last call of `settled`, as `choice` counts time

    def settled(self, doubts: Selection) -> Selection:
        """The same rows, with all their signs."""
        is_stack = bool(self._problem.batch)
        vertices = doubts.vertices.map(np.array)
        members = vertices if is_stack else vertices.map(lambda part: part[None])
        counts = np.count_nonzero(np.atleast_2d(doubts.rows) >= 0, 1)  # the rows in use come first
        for member in np.flatnonzero(counts).tolist():
            if member not in self._networks:
                problem = self._problem[member] if is_stack else self._problem
                self._networks[member] = _Network(problem, self._exact or ExactSigns(problem), self._few)
            own = Vertices(*(part[member, : counts[member]] for part in members))
            network = self._networks[member]
            self.host_settled[member] += network.settle(own)
            if self.host_settled[member]:
                self.exact_signs[member] = network.exact.exact_signs - network.earlier_signs
        self.last_cost = _NOMINAL_SECONDS * len(self._problem.layers) * np.count_nonzero(counts)
        return Selection(doubts.rows, vertices)


class _Network:
    """What the doubts of one network need. Each part is made when it is first wanted."""

    def __init__(self, problem: Problem, exact: Exact, few: float) -> None:
        self._problem = problem
        self.exact = exact
        self.earlier_signs = exact.exact_signs  # of a run that had to start again
        self._few = few
        self._plan = NUMPY.plan(tight_shape(problem), SMALL)

    def settle(self, doubts: Vertices) -> int:
        """Works in place, and returns how many needed integers."""
        is_left = np.ones(len(doubts.error), bool)
        if len(is_left) > self._few:
            found, is_certain = self._filtered(doubts)
            if self._weights.is_exact and not is_certain.all():
                rows = np.flatnonzero(~is_certain)
                is_certain[rows] = self._proved(take(doubts, rows), take(found, rows))
            _put(doubts, is_certain, take(found, np.flatnonzero(is_certain)))
            is_left = ~is_certain
        if is_left.any():
            _put(doubts, is_left, self.exact.settle_exactly(take(doubts, np.flatnonzero(is_left))))
        return int(is_left.sum())

    def _filtered(self, doubts: Vertices) -> tuple[Vertices, Bool[np.ndarray, " doubts"]]:
        shape = self._plan.shape
        size = max(_ELLIPSOID_NUMBERS // shape.widest**2, 8) if shape.is_deep else self._plan.tile
        tiles = (NUMPY.call(filter_again, self._plan, self._weights, tile) for tile in _tiles(doubts, size))
        (first, *others), is_certain = zip(*tiles, strict=True)
        return first.map(lambda *parts: np.concatenate(parts), *others), np.concatenate(is_certain)

    def _proved(self, doubts: Vertices, claims: Vertices) -> Bool[np.ndarray, " claims"]:
        """Where many planes meet, many rows claim the same true signs, and one proof serves them all.

        The proved point has those signs, so it lies in each one's cell and solves each one's equations.
        """
        signs = _true_signs(claims)
        _, firsts, same = np.unique(signs.view(f"V{signs[0].nbytes}"), return_index=True, return_inverse=True)
        if len(firsts) <= self._few:
            # Not the claims: their suspects are marked as zero, which `settle_exactly` would trust.
            true = _true_signs(self.exact.settle_exactly(take(doubts, firsts)))
            return (true == signs[firsts]).all(1)[same.ravel()]
        proofs = [
            NUMPY.call(prove_zeros, self._plan, self._weights, tile, np.ones(len(tile.error), bool))
            for tile in _tiles(take(claims, firsts), self._plan.tile // 8)
        ]
        return np.concatenate(proofs)[same.ravel()]

    @cached_property
    def _weights(self) -> Weights:
        return self._problem.weights(self._plan.shape)


def _true_signs(vertices: Vertices) -> UInt32[np.ndarray, "vertices words"]:
    return np.ascontiguousarray(np.hstack([vertices.positive & ~vertices.zero, vertices.zero]))


def _tiles(vertices: Vertices, size: int) -> Iterator[Vertices]:
    for start in range(0, len(vertices.error), size):
        yield Vertices(*(part[start : start + size] for part in vertices))


def _put(vertices: Vertices, rows: Bool[np.ndarray, " vertices"], new: Vertices) -> None:
    for part, own in zip(vertices, new, strict=True):
        part[rows] = own


def tighten(skeleton: Skeleton) -> None:
    """Spares the host's integers the vertices whose coordinates the filter bounds too loosely.

    It works in place, on a single network's skeleton that nobody else has seen yet.
    """
    found = skeleton.vertices
    rough = rough_rows(found.point, found.error)
    if skeleton.problem.errors is not None or len(rough) <= _FEW_ROUGH:
        return
    shape = tight_shape(skeleton.problem)
    weights = skeleton.problem.weights(shape)

    def improve(block: slice) -> None:
        rows = rough[block]
        refined = NUMPY.call(refine, NUMPY.plan(shape, SMALL), weights, take(found, rows))
        is_better = refined.error < found.error[rows]
        found.point[rows[is_better]] = refined.point[is_better]
        found.error[rows[is_better]] = refined.error[is_better]

    # A deep network's ellipsoids have a number for each pair of units.
    for_blocks(improve, len(rough), shape.widest ** (1 + shape.is_deep) // 4)
