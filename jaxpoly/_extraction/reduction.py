"""Spares the kernel the neurons that keep one sign over a box.

Such a neuron is an affine function of the input and of the neurons that do bend. Folding it into later
layers rounds, so the kernel gets a bound on that error too, and its doubts go to the whole network.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, Int8

from jaxpoly._exact import preactivations
from jaxpoly._kernel import WORD, Vertices
from jaxpoly._network import Layer
from jaxpoly._problem.columns import Words
from jaxpoly._problem.exact_signs import ExactSigns
from jaxpoly._problem.problem import Problem

_LEAST_GAIN = 3  # in arithmetic, for a program of its own to be worth compiling
_BLOCK = 2**13  # vertices at once
_UNDERFLOW = 2.0**-1000
_BENDS = 2  # in place of a sign
_NARROW = 64  # units in a layer


@dataclass(frozen=True)
class Reduction:
    whole: Problem
    problem: Problem
    signs: Int8[np.ndarray, " neurons"]  # of each neuron of the whole network, or _BENDS

    def expand(self, vertices: Vertices) -> Vertices:
        """The same vertices in the whole network. A neuron that is zero throughout is perturbed to +."""
        columns = self.whole.columns
        fixed = (columns.mask(columns.bits[np.isin(self.signs, signs)]) for signs in ((0, 1), 0))
        return _moved(vertices, columns.layout.wall_words, self.problem.columns.bits, self._bent_bits, *fixed)

    def contract(self, vertices: Vertices) -> Vertices:
        blank = np.zeros(self.problem.columns.layout.words, np.uint32)
        return _moved(
            vertices,
            self.whole.columns.layout.wall_words,
            self._bent_bits,
            self.problem.columns.bits,
            blank,
            blank,
        )

    def exact(self) -> "_InWhole":
        return _InWhole(self, ExactSigns(self.whole))

    @property
    def _bent_bits(self) -> Int[np.ndarray, " bent"]:
        return self.whole.columns.bits[self.signs == _BENDS]


@dataclass(frozen=True)
class _InWhole:
    """Settles the reduced network's doubts in the whole network."""

    reduction: Reduction
    signs: ExactSigns

    @property
    def exact_signs(self) -> int:
        return self.signs.exact_signs

    def rule(self, vertices: Vertices) -> Vertices:
        return self.reduction.contract(self.signs.rule(self.reduction.expand(vertices)))


class _Map(NamedTuple):
    """Affine maps as columns, with the constant last, each within `error` of the true one."""

    matrix: Float[np.ndarray, "inputs+1 units"]
    error: Float[np.ndarray, "inputs+1 units"]


def may_reduce(problem: Problem) -> bool:
    """Whether it is worth looking for neurons that keep one sign."""
    return problem.domain.is_bounded and max(problem.columns.units[:-1], default=0) > _NARROW


@np.errstate(all="ignore")
def reduce(problem: Problem) -> Reduction | None:
    """None where it would gain little."""
    if not may_reduce(problem):
        return None
    signs = _stable_signs(problem)
    layers, errors, d = [], [], problem.columns.dimension
    inputs = _Map(np.eye(d + 1, d), np.zeros((d + 1, d)))
    for layer, own in zip(problem.layers, signs, strict=True):
        folded, error, inputs = _fold(inputs, layer, own)
        layers.append(folded)
        errors.append(error)
    units, neurons = zip(*((layer.units, layer.neurons) for layer in layers), strict=True)
    width = max(1 << (max(units[:-1]) - 1).bit_length(), WORD)
    is_finite = all(np.isfinite(error).all() for error in errors)
    if not is_finite or _LEAST_GAIN * _cost((width,) * len(units[:-1])) > _cost(
        problem.columns.layout.widths[:-1]
    ):
        return None
    units = (*[width] * len(units[:-1]), units[-1])
    columns = replace(problem.columns, units=units, neurons=neurons, outputs=1, hidden=sum(neurons[:-1]))
    return Reduction(
        problem, replace(problem, layers=layers, columns=columns, errors=errors), np.concatenate(signs)
    )


def _cost(widths: tuple[int, ...]) -> int:
    return sum(inputs * units for inputs, units in zip((WORD, *widths), widths, strict=False))


def _stable_signs(problem: Problem) -> list[Int8[np.ndarray, " neurons"]]:
    """The last layer counts as bending. A neuron with no live input and no bias has the sign 0."""
    signs, live = [], np.ones(problem.columns.dimension, bool)
    hidden = problem.layers[:-1]
    for layer, (values, radius) in zip(
        hidden, preactivations(hidden, problem.domain.bounds[None]), strict=True
    ):
        live = (layer.kernel[live] != 0).any(0) | (layer.bias != 0)
        sides = np.where(np.abs(values.centre) > radius, np.sign(values.centre), _BENDS)[0]
        signs.append(own := np.where(live, sides, 0)[: layer.neurons].astype(np.int8))
        live[: layer.neurons] &= (own >= 0) | (layer.slopes != 0)
    return [*signs, np.full(problem.layers[-1].neurons, _BENDS, np.int8)]


def _fold(
    inputs: _Map, layer: Layer, signs: Int8[np.ndarray, " neurons"]
) -> tuple[Layer, Float[np.ndarray, "inputs+1 units"], _Map]:
    """The reduced layer, its error, and the whole layer's outputs as maps of the reduced one's."""
    values = _composed(inputs, layer)
    bent = np.flatnonzero(signs == _BENDS)
    gates = np.concatenate(
        [np.select([signs == 1, signs == -1], [1.0, layer.slopes]), np.ones(layer.units - len(signs))]
    )
    passing, count = np.flatnonzero(gates), len(values.matrix) - 1

    # The stable units are carried on, or else the inputs that they are functions of, if those are fewer.
    if len(passing) <= count:
        carried = _Map(*(part[:, passing] for part in values))
        rest = _Map(np.eye(len(passing) + 1, len(passing)), np.zeros((len(passing) + 1, len(passing))))
    else:
        carried = _Map(np.eye(count + 1, count), np.zeros((count + 1, count)))
        rest = _Map(*(part[:, passing] for part in values))
    matrix, error = (np.hstack([part[:, bent], other]) for part, other in zip(values, carried, strict=True))
    outputs = _Map(*np.zeros((2, matrix.shape[1] + 1, layer.units)))
    outputs.matrix[np.arange(len(bent)), bent] = 1
    outputs.matrix[len(bent) :, passing] = gated = rest.matrix * gates[passing]
    rounding = 1.01 * rest.error * np.abs(gates[passing]) + 2.0**-52 * np.abs(gated)
    outputs.error[len(bent) :, passing] = rounding + _UNDERFLOW * _present(rest)
    return Layer(matrix[:-1], matrix[-1], layer.slopes[bent]), error, outputs


def _composed(inputs: _Map, layer: Layer) -> _Map:
    """An entry has an error of 0 only if it is 0 by structure."""
    roundoff, sizes = (len(layer.kernel) + 4) * 2.0**-52, np.abs(layer.kernel)
    matrix = inputs.matrix @ layer.kernel
    error = (inputs.error + roundoff * np.abs(inputs.matrix)) @ sizes * (1 + roundoff)
    present = _present(inputs).astype(np.float32) @ (sizes > 0).astype(np.float32) > 0
    matrix[-1] += layer.bias
    error[-1] += roundoff * np.abs(layer.bias)
    present[-1] |= layer.bias != 0
    return _Map(matrix, error + _UNDERFLOW * present)


def _present(maps: _Map) -> Bool[np.ndarray, "inputs+1 units"]:
    return (maps.matrix != 0) | (maps.error != 0)


def _moved(
    vertices: Vertices, wall_words: int, old: Int[np.ndarray, " n"], new: Int[np.ndarray, " n"], *fixed: Words
) -> Vertices:
    """Rows with each old bit at its new place, the walls as they were, and the fixed bits set."""
    places = np.arange(WORD * vertices.zero.shape[1], dtype=np.int32)
    places[old] = new
    moves = list(zip(*np.divmod(old.tolist(), WORD), *np.divmod(new.tolist(), WORD), strict=True))

    def move(rows: Words, base: Words) -> Words:
        moved = np.empty((len(rows), len(base)), np.uint32)
        for start in range(0, len(rows), _BLOCK):
            source = rows[start : start + _BLOCK].T.copy()
            block = np.repeat(base[:, None], source.shape[1], 1)
            block[:wall_words] = source[:wall_words]
            for word, position, new_word, new_position in moves:
                block[new_word] |= (source[word] >> int(position) & 1) << int(new_position)
            moved[start : start + _BLOCK] = block.T
        return moved

    positive, zero = map(move, (vertices.positive, vertices.zero), fixed)
    return vertices._replace(positive=positive, zero=zero, basis=places[vertices.basis])
