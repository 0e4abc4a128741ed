"""Settles on the host the vertices that the filter doubts: by the kernel's slower tiers, then in integers."""

from collections.abc import Callable, Iterator
from functools import cached_property
from math import prod
from typing import Protocol

import numpy as np
from jaxtyping import Bool, Int, UInt32

from jaxpoly._extraction.strategies import NUMPY, SMALL, tight_shape
from jaxpoly._kernel import Selection, Vertices, Weights, filter_again, prove_zeros
from jaxpoly._problem import Problem
from jaxpoly._problem.skeleton import take

_ELLIPSOID_NUMBERS = 2**19  # in one step
_NOMINAL_SECONDS = 1e-3  # for each layer, when some doubts of one network are settled


class Exact(Protocol):
    """An `ExactSigns`, or whatever stands in for one."""

    @property
    def exact_signs(self) -> int: ...

    def rule(self, vertices: Vertices) -> Vertices: ...


class Doubts:
    """For one run, of one network or of a stack."""

    def __init__(self, problem: Problem, exact: Callable[[Problem], Exact], few: float) -> None:
        self._problem = problem
        self._exact = exact
        self._few = few
        self._networks: dict[int, _Network] = {}
        self.last_cost = 0.0  # of the last call of `settled`, as `choice` counts time

    @property
    def is_for_the_tiers(self) -> bool:
        """Whether the slower tiers could settle most of them."""
        return self._problem.errors is None

    @property
    def exact_signs(self) -> Int[np.ndarray, " members"]:
        return self._of_each(lambda network: network.exact_signs)

    @property
    def host_settled(self) -> Int[np.ndarray, " members"]:
        """The vertices that needed integers."""
        return self._of_each(lambda network: network.host_settled)

    def settled(self, doubts: Selection) -> Selection:
        """The same rows, with all their signs."""
        is_stack = bool(self._problem.batch)
        vertices = doubts.vertices.map(np.array)
        members = vertices if is_stack else vertices.map(lambda part: part[None])
        counts = np.count_nonzero(np.atleast_2d(doubts.rows) >= 0, 1)  # the rows in use come first
        for member in np.flatnonzero(counts).tolist():
            if member not in self._networks:
                problem = self._problem[member] if is_stack else self._problem
                self._networks[member] = _Network(problem, self._exact, self._few)
            own = Vertices(*(part[member, : counts[member]] for part in members))
            self._networks[member].settle(own)
        self.last_cost = _NOMINAL_SECONDS * len(self._problem.layers) * np.count_nonzero(counts)
        return Selection(doubts.rows, vertices)

    def _of_each(self, number: Callable[["_Network"], int]) -> Int[np.ndarray, " members"]:
        numbers = np.zeros(prod(self._problem.batch), int)
        for member, network in self._networks.items():
            numbers[member] = number(network)
        return numbers


class _Network:
    """What the doubts of one network need. Each part is made when it is first wanted."""

    def __init__(self, problem: Problem, exact: Callable[[Problem], Exact], few: float) -> None:
        self._problem = problem
        self._make_exact = exact
        self._few = few
        self._plan = NUMPY.plan(tight_shape(problem), SMALL)
        self.host_settled = 0

    @property
    def exact_signs(self) -> int:
        return self._exact.exact_signs if self.host_settled else 0

    def settle(self, doubts: Vertices) -> None:
        """Works in place."""
        is_left = np.ones(len(doubts.error), bool)
        if len(is_left) > self._few:
            found, is_certain = self._filtered(doubts)
            if self._weights.is_exact and not is_certain.all():
                rows = np.flatnonzero(~is_certain)
                is_certain[rows] = self._proved(take(doubts, rows), take(found, rows))
            _put(doubts, is_certain, take(found, np.flatnonzero(is_certain)))
            is_left = ~is_certain
        if is_left.any():
            _put(doubts, is_left, self._exact.rule(take(doubts, np.flatnonzero(is_left))))
            self.host_settled += is_left.sum()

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
            # Not the claims: their suspects are marked as zero, which `rule` would take on trust.
            true = _true_signs(self._exact.rule(take(doubts, firsts)))
            return (true == signs[firsts]).all(1)[same.ravel()]
        proofs = [
            NUMPY.call(prove_zeros, self._plan, self._weights, tile, np.ones(len(tile.error), bool))
            for tile in _tiles(take(claims, firsts), self._plan.tile // 8)
        ]
        return np.concatenate(proofs)[same.ravel()]

    @cached_property
    def _weights(self) -> Weights:
        return self._problem.weights(self._plan.shape)

    @cached_property
    def _exact(self) -> Exact:
        return self._make_exact(self._problem)


def _true_signs(vertices: Vertices) -> UInt32[np.ndarray, "vertices words"]:
    return np.ascontiguousarray(np.hstack([vertices.positive & ~vertices.zero, vertices.zero]))


def _tiles(vertices: Vertices, size: int) -> Iterator[Vertices]:
    for start in range(0, len(vertices.error), size):
        yield Vertices(*(part[start : start + size] for part in vertices))


def _put(vertices: Vertices, rows: Bool[np.ndarray, " vertices"], new: Vertices) -> None:
    for part, own in zip(vertices, new, strict=True):
        part[rows] = own
