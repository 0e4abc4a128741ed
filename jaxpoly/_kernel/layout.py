"""Where each sign lives in a row of 32-bit words, and which networks share a compiled program.

A wall or a neuron is named by its bit, `32 * word + position`. Bit 0 is the wall at infinity. Bits 1 to 10
note which coordinates are exactly zero. The domain's walls follow, and then the layers, each of which takes
a whole number of 16-bit fields.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from jaxpoly._bits import WORD, words_for
from jaxpoly._domain import MAX_DIMENSION

FIELD = 16
COORDINATES = 1  # the bit that notes a zero first coordinate
FIRST_WALL = COORDINATES + MAX_DIMENSION
NOTES = np.uint32(2**FIRST_WALL - 2**COORDINATES)

# A network no wider than this is one run of square layers, with its inputs and outputs padded too.
_NARROW = FIELD
# Its slots. Ten hold four hidden layers, 16 logits and their four rounds of matches.
_NARROW_SLOTS = (4, 10, 32)
_SHALLOW = 10  # slots


def fields_for(bits: int) -> int:
    return -(-bits // FIELD)


class RunShape(NamedTuple):
    """Consecutive layers whose padded kernels have one shape, so that one loop serves them all."""

    slots: int  # room for this many layers, which is 1 unless the kernels are square
    inputs: int
    width: int

    @property
    def is_square(self) -> bool:
        return self.inputs == self.width


@dataclass(frozen=True)
class Shape:
    """All that a compiled program knows of a network. How many slots are in use is an argument."""

    dimension: int
    wall_words: int
    runs: tuple[RunShape, ...]

    @cached_property
    def words(self) -> int:
        widths = [run.width for run in self.runs for _ in range(run.slots)]
        return words_for(_first_bits(self.wall_words, widths)[-1])

    @property
    def slots(self) -> int:
        return sum(run.slots for run in self.runs)

    @property
    def widest(self) -> int:
        return max(run.width for run in self.runs)

    @property
    def is_wide(self) -> bool:
        return self.widest > WORD

    @property
    def is_deep(self) -> bool:
        """Whether a bound for each unit alone may grow too large, so that doubts are worth an ellipsoid."""
        return self.slots > _SHALLOW

    @property
    def layer_words(self) -> int:
        """The words that hold any one layer."""
        return words_for(self.widest)


@dataclass(frozen=True)
class Layout:
    """The rows of one architecture. A program with spare slots has longer rows, which begin with these."""

    dimension: int
    wall_words: int
    widths: tuple[int, ...]  # of each layer, padded

    @classmethod
    def fitting(cls, dimension: int, units: Sequence[int], walls: int) -> "Layout":
        wall_words = _ceiling_power(words_for(FIRST_WALL + walls))
        if max(units) <= _NARROW:
            return cls(dimension, wall_words, (_NARROW,) * len(units))
        hidden = [_padded(width) for width in units[:-1]]
        widest = max(hidden, default=0)
        # Layers of one width share a loop, which is worth some padding.
        if widest <= WORD or widest**2 * len(hidden) <= 2 * sum(width**2 for width in hidden):
            hidden = [widest] * len(hidden)
        return cls(dimension, wall_words, (*hidden, 1 if units[-1] == 1 else _padded(units[-1])))

    @cached_property
    def first_bits(self) -> tuple[int, ...]:
        """Each layer's first bit, then the end of the last."""
        return _first_bits(self.wall_words, self.widths)

    @property
    def words(self) -> int:
        return words_for(self.first_bits[-1])

    @property
    def first_unit_bit(self) -> int:
        return self.first_bits[0]

    def bits(self, layer: int) -> Int[np.ndarray, " width"]:
        """The bit of each unit of a layer."""
        return self.first_bits[layer] + np.arange(self.widths[layer], dtype=np.int32)

    @cached_property
    def shape(self) -> Shape:
        """With no slot to spare."""
        inputs = _NARROW if self._is_narrow else self.dimension
        kernels = zip((inputs, *self.widths), self.widths, strict=False)
        runs = (RunShape(len(list(alike)), *kernel) for kernel, alike in groupby(kernels))
        return Shape(self.dimension, self.wall_words, tuple(runs))

    @cached_property
    def shared_shape(self) -> Shape:
        """With spare slots, so that networks of other depths have the same."""

        def slots(run: RunShape) -> int:
            if self._is_narrow:
                least = max(run.slots, _NARROW_SLOTS[1] if self.dimension <= 3 else 0)
                return next((slots for slots in _NARROW_SLOTS if slots >= least), _ceiling_power(least))
            return _ceiling_power(max(run.slots, 2)) if run.is_square else 1

        runs = (run._replace(slots=slots(run)) for run in self.shape.runs)
        return Shape(self.dimension, self.wall_words, tuple(runs))

    @property
    def _is_narrow(self) -> bool:
        return set(self.widths) == {_NARROW}


def _first_bits(wall_words: int, widths: Sequence[int]) -> tuple[int, ...]:
    starts = []
    end = WORD * wall_words
    for width in widths:
        # A layer of several fields starts a word, so that it spans as few words as it can.
        starts.append(end if width <= FIELD else WORD * words_for(end))
        end = starts[-1] + FIELD * fields_for(width)
    return (*starts, end)


def _padded(width: int) -> int:
    """The next of 16, 24, 32, 48, 64, 96, 128, 192 and so on."""
    power = _ceiling_power(max(width, FIELD))
    return power * 3 // 4 if FIELD < width <= power * 3 // 4 else power


def _ceiling_power(value: int) -> int:
    return 1 << (value - 1).bit_length()
