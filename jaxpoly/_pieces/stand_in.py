"""Gives the kernel a reduced network in place of the whole one, and moves the signs that it finds back.

The reduced weights are rounded, so the kernel gets a bound on that error too, and its doubts go to the whole
network.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from jaxtyping import Int, Int8, UInt32

from jaxpoly._bits import WORD, Words, unpack_in_order
from jaxpoly._blocks import blocks
from jaxpoly._exact import ExactNetwork
from jaxpoly._kernel import Layout, Vertices
from jaxpoly._network import Layer
from jaxpoly._pieces.reduction import BENDS, Reduced
from jaxpoly._problem import Columns, ExactSigns, Problem

_NARROW = 64  # units in a layer


def may_reduce(problem: Problem) -> bool:
    """Whether it is worth looking for neurons that keep one sign."""
    return problem.domain.is_bounded and max(problem.columns.units[:-1], default=0) > _NARROW


class Whole:
    """The network that all the pieces share. Any number of threads may use it."""

    def __init__(self, layers: Sequence[Layer]) -> None:
        self.exact = ExactNetwork(layers)
        self.reduced = Reduced.whole(layers)


class _Padded(Columns):
    """Its units are padded already, and get no more."""

    @cached_property
    def layout(self) -> Layout:
        usual = Layout.fitting(self.dimension, self.units, self.walls)
        return usual if len(set(self.units[:-1])) < 2 else replace(usual, widths=self.units)


def stand_in_for(problem: Problem, reduced: Reduced, widths: tuple[int, ...]) -> "StandIn | None":
    """None if its weights overflow. Those that are padded alike share a compiled program."""
    first, *later = reduced.layers
    parts = (*reduced.errors, *(part for layer in reduced.layers for part in layer))
    if not all(np.isfinite(part).all() for part in parts):
        return None
    errors = [np.zeros((len(layer.kernel) + 1, layer.units)) for layer in reduced.layers]
    for of_weights, error in zip(errors, reduced.errors, strict=True):
        of_weights[-1] = 1.01 * error
    neurons = tuple(layer.neurons for layer in reduced.layers)
    d, walls, corners = problem.columns.dimension, problem.columns.walls, problem.columns.corners
    columns = _Padded(d, walls, corners, (*widths, 1), neurons, axes=0, outputs=1, hidden=sum(neurons[:-1]))
    # The kernel takes a first weight of 0 for a true zero. So a rounded 0 moves, by far less than its error.
    error = reduced.errors[0]
    nudge = np.maximum(2.0**-20 * error / np.abs(problem.domain.bounds).max(initial=1), 2.0**-1074)
    kernel, bias = (part + (part == 0) * (error > 0) * nudge for part in first[:2])
    own = Problem([Layer(kernel, bias, first.slopes), *later], problem.domain, problem.seeds, columns, errors)
    return StandIn(problem, own, reduced.signs)


@dataclass(frozen=True)
class StandIn:
    whole: Problem
    problem: Problem
    signs: Int8[np.ndarray, " neurons"]  # of each neuron of the whole network, or BENDS

    def expand(self, vertices: Vertices) -> Vertices:
        """The same vertices in the whole network. A neuron that is zero throughout is perturbed to +."""
        columns = self.whole.columns
        is_zero = self.signs == 0
        fixed = (columns.mask(columns.bits[flags]) for flags in (is_zero | (self.signs == 1), is_zero))
        return self._moved(vertices, self.problem.columns.bits, self._bent_bits, *fixed)

    def contract(self, vertices: Vertices) -> Vertices:
        blank = np.zeros(self.problem.columns.layout.words, np.uint32)
        return self._moved(vertices, self._bent_bits, self.problem.columns.bits, blank, blank)

    def exact(self, whole: Whole) -> "_InWhole":
        return _InWhole(self, ExactSigns(self.whole, whole.exact.sharing()))

    @property
    def _bent_bits(self) -> Int[np.ndarray, " bent"]:
        return self.whole.columns.bits[self.signs == BENDS]

    def _moved(
        self,
        vertices: Vertices,
        old: Int[np.ndarray, " n"],
        new: Int[np.ndarray, " n"],
        *fixed: UInt32[np.ndarray, " words"],
    ) -> Vertices:
        """Rows with each old bit at its new place, the walls as they were, and the fixed bits set."""
        wall_words = self.whole.columns.layout.wall_words
        places = np.arange(WORD * vertices.zero.shape[1], dtype=np.int32)
        places[old] = new
        # A matrix product adds up the bits of each 16-bit field, which float32 does exactly.
        powers = np.zeros((len(old), 2 * len(fixed[0])), np.float32)
        powers[np.arange(len(old)), new // 16] = 1 << new % 16

        def move(rows: Words, base: UInt32[np.ndarray, " _words"]) -> UInt32[np.ndarray, "cells _words"]:
            moved = np.empty((len(rows), len(base)), np.uint32)
            for block in blocks(len(rows), len(base)):
                flags = unpack_in_order(rows[block], len(places)).take(old, 1).astype(np.float32)
                moved[block].view(np.uint16)[:] = flags @ powers
            moved |= base
            moved[:, :wall_words] = rows[:, :wall_words]
            return moved

        positive, zero = map(move, (vertices.positive, vertices.zero), fixed)
        return vertices._replace(positive=positive, zero=zero, basis=places[vertices.basis])


@dataclass(frozen=True)
class _InWhole:
    """Settles the stand-in's doubts in the whole network."""

    stand_in: StandIn
    signs: ExactSigns

    @property
    def exact_signs(self) -> int:
        return self.signs.exact_signs

    def settle_exactly(self, vertices: Vertices) -> Vertices:
        return self.stand_in.contract(self.signs.settle_exactly(self.stand_in.expand(vertices)))
