"""Where each sign lives in a row of 32-bit words, and which networks share a compiled program.

A wall or a neuron is named by its bit, `32 * word + position`. Bit 0 is the wall at infinity. Bits 1 to 10
note which coordinates are exactly zero. The domain's walls follow, and then the layers, each of which takes
a whole number of 16-bit fields.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, pairwise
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
_SHALLOW = 10  # layers


def fields_for(bits: int) -> int:
    return -(-bits // FIELD)


class RunShape(NamedTuple):
    """Consecutive layers whose kernels have one shape, so that one loop serves them all."""

    start: int  # the first of them
    layers: int  # 1, unless the kernels are square
    inputs: int
    width: int

    @property
    def stop(self) -> int:
        return self.start + self.layers


@dataclass(frozen=True)
class Layout:
    """The rows of one architecture. The layers are padded, so that many architectures have the same."""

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
        starts = []
        end = WORD * self.wall_words
        for width in self.widths:
            # A layer of several fields starts a word, so that it spans as few words as it can.
            starts.append(end if width <= FIELD else WORD * words_for(end))
            end = starts[-1] + FIELD * fields_for(width)
        return (*starts, end)

    @cached_property
    def words(self) -> int:
        return words_for(self.first_bits[-1])

    @property
    def first_unit_bit(self) -> int:
        return self.first_bits[0]

    def bits(self, layer: int) -> Int[np.ndarray, " width"]:
        """The bit of each unit of a layer."""
        return self.first_bits[layer] + np.arange(self.widths[layer], dtype=np.int32)

    @cached_property
    def layer_of_field(self) -> Int[np.ndarray, " fields"]:
        """-1 for the walls."""
        fields = np.arange(0, WORD * self.words, FIELD)
        return (np.searchsorted(self.first_bits[:-1], fields, "right") - 1).astype(np.int32)

    @cached_property
    def shape(self) -> "Shape":
        """With the padded widths, as a compiled program takes the weights."""
        is_narrow = set(self.widths) == {_NARROW}
        return Shape.of(self, (_NARROW if is_narrow else self.dimension, *self.widths))


@dataclass(frozen=True)
class Shape:
    """All that the kernel knows of a network before it sees the weights."""

    layout: Layout
    runs: tuple[RunShape, ...]

    @classmethod
    def of(cls, layout: Layout, sizes: Sequence[int]) -> "Shape":
        """Takes the number of inputs, and then each layer's width, which is at most the layout's."""
        runs: list[RunShape] = []
        for kernel, alike in groupby(pairwise(sizes)):
            runs.append(RunShape(runs[-1].stop if runs else 0, len(list(alike)), *kernel))
        return cls(layout, tuple(runs))

    @property
    def dimension(self) -> int:
        return self.layout.dimension

    @property
    def words(self) -> int:
        return self.layout.words

    @property
    def layers(self) -> int:
        return self.runs[-1].stop

    @cached_property
    def first_bits(self) -> Int[np.ndarray, " layers+2"]:
        """Each layer's first bit. The last two are the end of the last layer."""
        return np.array([*self.layout.first_bits, self.layout.first_bits[-1]], np.int32)

    @cached_property
    def widest(self) -> int:
        return max(run.width for run in self.runs)

    @property
    def is_deep(self) -> bool:
        """Whether a bound for each unit alone may grow too large, so that doubts are worth an ellipsoid."""
        return self.layers > _SHALLOW

    @property
    def layer_words(self) -> int:
        """The words that hold any one layer."""
        return words_for(self.widest)


def _padded(width: int) -> int:
    """The next of 16, 24, 32, 48, 64, 96, 128, 192 and so on."""
    power = _ceiling_power(max(width, FIELD))
    return power * 3 // 4 if FIELD < width <= power * 3 // 4 else power


def _ceiling_power(value: int) -> int:
    return 1 << (value - 1).bit_length()
