"""Settles on the host the vertices that the filter doubts: by the kernel's slower tiers, then in integers."""

from collections.abc import Callable
from functools import cached_property
from math import prod
from typing import Protocol

import numpy as np
from jaxtyping import Int

from jaxpoly._extraction.strategies import NUMPY, SMALL, tight_shape
from jaxpoly._kernel import Selection, Vertices, Weights, filter_again, prove_zeros
from jaxpoly._kernel.arrays import take
from jaxpoly._problem import Problem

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
                self._networks[member] = _Network(
                    self._problem[member] if is_stack else self._problem, self._exact
                )
            own = Vertices(*(part[member, : counts[member]] for part in members))
            self._networks[member].settle(own, use_tiers=counts[member] > self._few)
        self.last_cost = _NOMINAL_SECONDS * len(self._problem.layers) * np.count_nonzero(counts)
        return Selection(doubts.rows, vertices)

    def _of_each(self, number: Callable[["_Network"], int]) -> Int[np.ndarray, " members"]:
        numbers = np.zeros(prod(self._problem.batch), int)
        for member, network in self._networks.items():
            numbers[member] = number(network)
        return numbers


class _Network:
    """What the doubts of one network need. Each part is made when it is first wanted."""

    def __init__(self, problem: Problem, exact: Callable[[Problem], Exact]) -> None:
        self._problem = problem
        self._make_exact = exact
        self._plan = NUMPY.plan(tight_shape(problem), SMALL)
        self.host_settled = 0

    @property
    def exact_signs(self) -> int:
        return self._exact.exact_signs if self.host_settled else 0

    def settle(self, doubts: Vertices, use_tiers: bool) -> None:
        """Works in place."""
        shape = self._plan.shape
        left = np.arange(len(doubts.error))
        if use_tiers:
            size = max(_ELLIPSOID_NUMBERS // shape.widest**2, 8) if shape.is_deep else self._plan.tile // 4
            left = np.concatenate(
                [self._after_tiers(doubts, some) for some in np.split(left, left[size::size])]
            )
        if len(left):
            _put(doubts, left, self._exact.rule(doubts.map(lambda part: part.take(left, 0))))
            self.host_settled += len(left)

    def _after_tiers(self, doubts: Vertices, rows: Int[np.ndarray, " n"]) -> Int[np.ndarray, " left"]:
        """Settles what it can of these rows, and returns the others."""
        given = doubts.map(lambda part: take(part, rows))
        found, is_certain = NUMPY.call(filter_again, self._plan, self._weights, given)
        if len(lanes := np.flatnonzero(~is_certain)) and self._weights.is_exact:
            claims = found.map(lambda part: take(part, lanes))
            is_certain[lanes] = NUMPY.call(prove_zeros, self._plan, self._weights, claims, ~is_certain[lanes])
        _put(doubts, rows[is_certain], found.map(lambda part: part[is_certain]))
        return rows[~is_certain]

    @cached_property
    def _weights(self) -> Weights:
        return self._problem.weights(self._plan.shape)

    @cached_property
    def _exact(self) -> Exact:
        return self._make_exact(self._problem)


def _put(vertices: Vertices, rows: Int[np.ndarray, " n"], new: Vertices) -> None:
    for part, own in zip(vertices, new, strict=True):
        part[rows] = own
