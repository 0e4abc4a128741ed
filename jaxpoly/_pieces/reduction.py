"""Reduces a network to the neurons that may bend in a box.

Any other neuron keeps one sign there, so it is an affine function of the input and of the neurons that do
bend. One pass through the layers finds each unit as such a function, and from that its range. The result can
be reduced again for a part of the box, which costs by its own size, and not by that of the whole network.

Substituting a function rounds. So each neuron has a bound on how far its value in the box is from the true
one.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int, Int8
from scipy import sparse

from jaxpoly import _memory
from jaxpoly._exact import ranges
from jaxpoly._exact.ranges import Zonotope
from jaxpoly._exact.rounding import leading
from jaxpoly._lazy import lazy
from jaxpoly._network import Layer

BENDS = 2  # in place of a sign

_U = 2.0**-53
_LEAST_SIZE = 2.0**-500  # the product of two such cannot underflow
_SPARSE = 16  # a large matrix with fewer than one in so many entries is multiplied as a sparse one

# Affine maps as columns. The rows are the bending neurons so far, the latest layer's first, then x, then 1.
Maps = Float[np.ndarray, "_rows _units"]


@dataclass(frozen=True, eq=False)
class Stage:
    """One layer, with its bias as the last row of its matrix."""

    matrix: Float[np.ndarray, "inputs+1 units"]
    error: Float[np.ndarray, " units"]
    slopes: Float[np.ndarray, " neurons"]
    columns: Int[np.ndarray, " neurons"]  # where its neurons are among all those of the whole network

    @lazy
    def factors(self) -> "_Factors":
        return _Factors.of(self.matrix[:-1])


@dataclass(frozen=True, eq=False)
class Reduced:
    stages: Sequence[Stage]
    signs: Int8[np.ndarray, " neurons"]  # of the whole network's. One that vanishes throughout has 0.
    crossed: Float[np.ndarray, " d"] | None = None  # about how many neurons cross a line along each axis

    @classmethod
    def whole(cls, layers: Sequence[Layer]) -> "Reduced":
        """Each of these stages reads only the one before. A reduced network's read all, as `Maps` do."""
        ends = np.cumsum([layer.neurons for layer in layers])
        stages = [
            Stage(
                np.vstack([own.kernel, own.bias]),
                np.zeros(own.units),
                own.slopes,
                np.arange(end - own.neurons, end),
            )
            for own, end in zip(layers, ends, strict=True)
        ]
        return cls(stages, np.full(ends[-1], BENDS, np.int8))

    @property
    def counts(self) -> Int[np.ndarray, " stages"]:
        return np.array([len(stage.slopes) for stage in self.stages])

    @lazy
    def size(self) -> int:
        """The weights that a reduction of it must read."""
        return sum(min(own.matrix.size, _SPARSE * int(np.count_nonzero(own.matrix))) for own in self.stages)

    @np.errstate(all="ignore")
    def within(self, box: Float[np.ndarray, "2 d"]) -> "Reduced":
        """For a box within the one that this was reduced to. The last layer counts as bending.

        After an overflow a range is infinite or NaN, and its neuron stays.
        """
        d = box.shape[1]
        known = _Variables.around(box)
        copied = np.arange(-d - 1, 0)  # the rows of the next matrix that read a variable itself
        stable = _Stable(np.zeros((d + 1, 0)), np.zeros(0), np.zeros(0, int))
        stages, signs, crossed = [], self.signs.copy(), np.zeros(d)
        for stage, following in zip(self.stages, [*self.stages[1:], None], strict=True):
            maps, error = _substituted(stage, copied, stable, known.sizes)
            own = known.ranges_of(maps, error)
            sides = np.where(own.may_vanish[0], BENDS, np.sign(own.values.centre[0]))
            sides = np.where((error > 0) | maps.any(0), sides, 0)[: len(stage.slopes)]
            signs[stage.columns] = sides = np.where(following is None, BENDS, sides)
            bent = np.flatnonzero(sides == BENDS)
            if len(stage.slopes) or self.crossed is not None:  # a linear step is gone for good
                stages.append(Stage(maps.take(bent, 1), error[bent], stage.slopes[bent], stage.columns[bent]))
            # Lines along the axes cover this share of a neuron's range, and are as likely to meet its zero.
            crossed += np.nan_to_num(abs(own.values.generators[:d, 0, bent]) / own.radius[0, bent]).sum(1)
            if following is None:
                break

            gates = np.ones(len(error))
            gates[: len(sides)] = np.where(sides == -1, stage.slopes, sides == 1)
            rows = np.arange(len(gates)) - len(following.matrix)
            passed = _Stable.of(maps, error, rows, gates, known.sizes)
            if self.crossed is None:  # the next stage reads only this one, and its own bias
                copied, stable = np.concatenate([rows[bent], [0] * (len(maps) - 1), [-1]]).astype(int), passed
            else:
                copied, stable = np.concatenate([rows[bent], copied]), passed.ahead_of(stable)
            stable = stable._replace(maps=_with_rows(stable.maps, len(copied)))
            known = known.with_neurons(own, bent, stage.slopes[bent])
        return Reduced(stages, signs, crossed)


class _Stable(NamedTuple):
    """The units that pass their value on without bending."""

    maps: Maps
    error: Float[np.ndarray, " units"]
    rows: Int[np.ndarray, " units"]  # those of the next matrix that read them, counted back from its end

    @classmethod
    def of(
        cls, maps: Maps, error: np.ndarray, rows: np.ndarray, gates: np.ndarray, sizes: np.ndarray
    ) -> "_Stable":
        """An error is 0 only for a unit that is zero by structure. The least one covers any underflow."""
        units = np.flatnonzero(gates)
        maps, error, gates = maps.take(units, 1), error[units], gates[units]
        floor = _LEAST_SIZE * sizes.sum() * ((error > 0) | maps.any(0))
        if (gates != 1).any():
            error = 1.01 * abs(gates) * (error + _U * (sizes @ abs(maps)))
            maps *= gates
        return cls(maps, error + floor, rows[units])

    def ahead_of(self, earlier: "_Stable") -> "_Stable":
        return _Stable(*(np.concatenate(parts, -1) for parts in zip(self, earlier, strict=True)))


class _Variables(NamedTuple):
    """The rows of `Maps`, over the box."""

    values: Zonotope
    sizes: Float[np.ndarray, " rows"]  # at least that of each

    @classmethod
    def around(cls, box: Float[np.ndarray, "2 d"]) -> "_Variables":
        inputs = ranges.around(box[None])
        one = Zonotope(np.ones((1, 1)), np.zeros((0, 1, 1)), np.zeros((1, 1)), inputs.symbols)
        return cls(one, np.ones(1))._after(inputs)

    def ranges_of(self, maps: Maps, error: Float[np.ndarray, " units"]) -> ranges.Ranges:
        centre, generators, slack, symbols = self.values
        rounding = (len(maps) + 8) * 2 * _U * self.sizes
        slack = 1.01 * (error + (slack + rounding) @ abs(maps)) + _LEAST_SIZE
        return Zonotope(centre @ maps, (generators[:, 0] @ maps)[:, None], slack, symbols).ranges()

    def with_neurons(self, own: ranges.Ranges, bent: np.ndarray, slopes: np.ndarray) -> "_Variables":
        if not len(bent):
            return self
        centre, generators, slack, symbols = own.values
        values = Zonotope(centre[:, bent], generators.take(bent, 2), slack[:, bent], symbols)
        chosen = ranges.Ranges(values, own.radius[:, bent], own.may_vanish[:, bent])
        return self._after(ranges.activated(chosen, slopes))

    def _after(self, new: Zonotope) -> "_Variables":
        old = self.values
        old = old._replace(generators=_with_rows(old.generators, len(new.generators), at_end=True))
        centre, generators, slack = (np.concatenate(own, -1) for own in zip(new[:3], old[:3], strict=True))
        values = Zonotope(centre, generators, slack, new.symbols)
        return _Variables(values, np.append(abs(new.centre) + new.ranges().radius, self.sizes))


class _Factors(NamedTuple):
    """A matrix, split so that a product with it rounds little more than the result.

    The bound for a plain product is a hundred times larger, and every later layer would multiply it. Products
    of numbers on coarse grids add up exactly, so only the small rest of each factor rounds.
    """

    bits: int  # of the grid
    leading: Any  # these three are dense or sparse
    rest: Any
    sizes: Any
    largest_rest: Float[np.ndarray, " units"]

    @classmethod
    def of(cls, matrix: Float[np.ndarray, "rows units"]) -> "_Factors":
        bits = (53 - len(matrix).bit_length()) // 2
        is_sparse = matrix.size > 2**18 and _SPARSE * np.count_nonzero(matrix) < matrix.size
        stored = sparse.csr_array if is_sparse else np.asarray
        rest = matrix - leading(matrix, bits, 0)
        sizes = stored(np.maximum(abs(matrix), _LEAST_SIZE) * (matrix != 0))
        return cls(bits, stored(matrix - rest), stored(rest), sizes, abs(rest).max(0, initial=0))


def _substituted(
    stage: Stage, copied: Int[np.ndarray, " rows"], stable: _Stable, sizes: Float[np.ndarray, " rows"]
) -> tuple[Maps, Float[np.ndarray, " units"]]:
    """The stage's units as maps of the variables, and their errors. In `copied`, 0 stands for no row."""
    _memory.require(48 * len(copied) * len(stage.error), "The ranges of the neurons")
    maps = stage.matrix.take(copied, 0) * (copied < 0)[:, None]
    if not len(stable.rows) or not maps.size:
        return maps, stage.error
    factors = stage.factors
    rows = stable.rows + len(stage.matrix)
    left = leading(stable.maps, factors.bits, 1)
    left_rest = stable.maps - left
    exact, product = np.split(np.vstack([left, left_rest]) @ factors.leading[rows], 2)
    product += stable.maps @ factors.rest[rows]
    product += exact
    maps += product

    roundoff = (len(rows) + 4) * 2 * _U
    error = (1.01 * stable.error + roundoff * (sizes @ abs(left_rest))) @ factors.sizes[rows]
    rounding = roundoff * (sizes @ abs(stable.maps)).sum() * factors.largest_rest
    rounding += 1.01 * _U * (sizes @ abs(product) + sizes @ abs(maps))
    return maps, 1.01 * stage.error + error + rounding * (error > 0)


def _with_rows(array: np.ndarray, count: int, *, at_end: bool = False) -> np.ndarray:
    """With zeros for the newest variables or symbols."""
    zeros = np.zeros((count - len(array), *array.shape[1:]))
    return np.concatenate([array, zeros] if at_end else [zeros, array])
