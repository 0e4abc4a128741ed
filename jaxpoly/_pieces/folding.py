"""Gives the kernel a reduced network in place of the whole one, and moves the signs that it finds back.

The reduced weights are rounded, so the kernel gets a bound on that error too, and its doubts go to the whole
network.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Int, Int8, UInt32

from jaxpoly._bits import WORD, Words, unpack_in_order
from jaxpoly._exact import ExactNetwork
from jaxpoly._kernel import Vertices
from jaxpoly._lazy import lazy
from jaxpoly._network import Layer
from jaxpoly._pieces.reduction import BENDS, Maps, Reduced
from jaxpoly._problem import ExactSigns, Problem

_NARROW = 64  # units in a layer
_BLOCK = 2**11  # vertices at once


def may_fold(problem: Problem) -> bool:
    """Whether it is worth looking for neurons that keep one sign."""
    return problem.domain.is_bounded and max(problem.columns.units[:-1], default=0) > _NARROW


class Folder:
    """What all the pieces of one network share. Any number of threads may use it."""

    def __init__(self, layers: Sequence[Layer]) -> None:
        self._layers = layers
        self.exact = ExactNetwork(layers)

    @lazy
    def whole(self) -> Reduced:
        return Reduced.whole(self._layers)


def width_of(reduced: Reduced) -> int:
    """Of the widest layer, once each reads only the one before."""
    counts = reduced.counts
    return int((counts + np.minimum(*_carried(counts, len(reduced.stages[0].matrix) - 1))).max())


def fold(problem: Problem, reduced: Reduced, width: int, *, is_padded: bool) -> "Folded | None":
    """None if its weights overflow.

    Pieces that are padded to one width, and keep their empty layers, share a compiled program.
    """
    stages = [stage for stage in reduced.stages if len(stage.slopes) or is_padded]
    if not all(np.isfinite(stage.matrix).all() and np.isfinite(stage.error).all() for stage in stages):
        return None
    matrices = _as_layers([stage.matrix for stage in stages], problem.columns.dimension)
    errors = [np.zeros(matrix.shape) for matrix in matrices]
    for error, stage in zip(errors, stages, strict=True):
        error[-1, : len(stage.error)] = stage.error  # a value that is off is as a bias that is
    # The kernel takes a first weight of 0 for a true zero. So a rounded 0 moves, by far less than its error.
    nudge = errors[0][-1] / np.abs(problem.domain.bounds).max(initial=1) * 2.0**-20
    matrices[0] += (matrices[0] == 0) * np.maximum(nudge, 2.0**-1074) * (errors[0][-1] > 0)
    errors[0] *= 1.01
    layers = [Layer(own[:-1], own[-1], stage.slopes) for own, stage in zip(matrices, stages, strict=True)]
    neurons = tuple(layer.neurons for layer in layers)
    units = (*[width] * (len(layers) - 1), layers[-1].units)
    columns = replace(
        problem.columns, units=units, neurons=neurons, outputs=1, hidden=sum(neurons[:-1]), contenders=()
    )
    return Folded(problem, Problem(layers, problem.domain, problem.seeds, columns, errors), reduced.signs)


def _carried(counts: Int[np.ndarray, " layers"], d: int) -> tuple[np.ndarray, np.ndarray]:
    """A layer must carry either all its inputs, or a partial sum for each later neuron. How many of each?"""
    through = counts.cumsum()
    return d + through - counts, through[-1] - through


def _as_layers(maps: list[Maps], d: int) -> list[Maps]:
    """The same neurons in layers that each read only the one before.

    Early layers carry everything that they were given, since that is little. Late ones carry, for each neuron
    still to come, the sum of its terms so far, since those neurons are few. The layer at `turn` changes over.
    """
    counts = np.array([own.shape[1] for own in maps])
    inputs, sums = _carried(counts, d)
    turn = int(np.argmax(sums <= inputs))

    layers = [np.hstack([maps[k], np.eye(inputs[k] + 1, inputs[k])]) for k in range(turn)]
    # The last rows of every later map are those of this layer's inputs.
    layers.append(np.hstack([own[-inputs[turn] - 1 :] for own in maps[turn:]]))
    layers[turn][-1, counts[turn] :] = 0  # each neuron gets its bias in its own layer
    for k in range(turn + 1, len(maps)):
        # Each sum gains the terms of the neurons of layer k - 1, whose rows lie just ahead of its inputs'.
        terms = np.hstack([own[-inputs[k] - 1 : len(own) - inputs[k - 1] - 1] for own in maps[k:]])
        layers.append(np.vstack([terms, np.eye(sums[k - 1] + 1, sums[k - 1])]))
        layers[k][-1, : counts[k]] = maps[k][-1]
    return layers


@dataclass(frozen=True)
class Folded:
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

    def exact(self, folder: Folder) -> "_InWhole":
        return _InWhole(self, ExactSigns(self.whole, folder.exact.sharing()))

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
        fields, field_of_bit = np.unique(new // 16, return_inverse=True)
        powers = np.zeros((len(old), len(fields)), np.float32)
        powers[np.arange(len(old)), field_of_bit] = 1 << new % 16

        def move(
            rows: Words, base: UInt32[np.ndarray, " new_words"]
        ) -> UInt32[np.ndarray, "cells new_words"]:
            moved = np.empty((len(rows), len(base)), np.uint32)
            moved[:] = base
            moved[:, :wall_words] = rows[:, :wall_words]
            for start in range(0, len(rows), _BLOCK):
                block = slice(start, start + _BLOCK)
                flags = unpack_in_order(rows[block], len(places)).T[old].astype(np.float32)
                moved[block].view(np.uint16).T[fields] |= (powers.T @ flags).astype(np.uint16)
            return moved

        positive, zero = map(move, (vertices.positive, vertices.zero), fixed)
        return vertices._replace(positive=positive, zero=zero, basis=places[vertices.basis])


@dataclass(frozen=True)
class _InWhole:
    """Settles the folded network's doubts in the whole network."""

    folded: Folded
    signs: ExactSigns

    @property
    def exact_signs(self) -> int:
        return self.signs.exact_signs

    def rule(self, vertices: Vertices) -> Vertices:
        return self.folded.contract(self.signs.rule(self.folded.expand(vertices)))
