"""Where each sign lives in a row of 32-bit words.

Bit 0 is the wall at infinity. Bits 1 to 10 are the kernel's own notes that a coordinate is exactly zero. The
domain's walls follow, over as many words as they need. Each layer then starts a word of its own. A wall or a
neuron is named by its bit, `32 * word + position`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

import numpy as np
from jaxtyping import Int

WORD = 32
MAX_DIMENSION = 10
COORDINATES = 1  # the bit of the first coordinate
FIRST_WALL = COORDINATES + MAX_DIMENSION
NOTES = np.uint32(2**FIRST_WALL - 2**COORDINATES)  # the coordinates' bits in word 0


def words_for(width: int) -> int:
    return -(-width // WORD)


def padded(width: int) -> int:
    """The next width on a coarse ladder, so that alike networks share a compiled program."""
    return next((step for step in (8, 12, 16, 24, 32, 48) if width <= step), WORD * words_for(width))


@dataclass(frozen=True)
class Layout:
    """The padded width of each layer. With the dimension, it is all that a program knows of a network."""

    dimension: int
    widths: tuple[int, ...]
    wall_words: int = 1  # a power of two

    @classmethod
    def fitting(cls, dimension: int, units: Sequence[int], walls: int = 0) -> "Layout":
        hidden = [padded(width) for width in units[:-1]]
        widest = max(hidden, default=0)
        # Layers of one width share a loop, which is worth some padding.
        if widest <= 16 or widest**2 * len(hidden) <= 2 * sum(width**2 for width in hidden):
            hidden = [widest] * len(hidden)
        wall_words = 1 << (words_for(FIRST_WALL + walls) - 1).bit_length()
        return cls(dimension, (*hidden, units[-1] if units[-1] == 1 else padded(units[-1])), wall_words)

    @property
    def first_unit_bit(self) -> int:
        """The bits before this one are walls, which have only one side."""
        return WORD * self.wall_words

    @cached_property
    def first_words(self) -> tuple[int, ...]:
        """Each layer's first word, then the number of words."""
        return tuple(np.cumsum([self.wall_words, *map(words_for, self.widths)]).tolist())

    @property
    def words(self) -> int:
        return self.first_words[-1]

    @property
    def layer_words(self) -> int:
        """The words of the widest layer."""
        return words_for(max(self.widths))

    @cached_property
    def layer_of_word(self) -> Int[np.ndarray, " words"]:
        """The walls count as layer -1."""
        counts = np.diff([0, *self.first_words])
        return np.repeat(np.arange(-1, len(self.widths), dtype=np.int32), counts)

    @cached_property
    def runs(self) -> tuple[range, ...]:
        """The stretches of layers whose padded kernels have one shape. The first layer stands alone."""
        shapes = zip((-1, *self.widths), self.widths, strict=False)
        lengths = [len(list(alike)) for _, alike in groupby(shapes)]
        ends = np.cumsum(lengths).tolist()
        return tuple(range(end - length, end) for end, length in zip(ends, lengths, strict=True))

    @cached_property
    def first_equations(self) -> tuple[int, ...]:
        """Where each layer starts in a list of the walls and then all the units."""
        return tuple(np.cumsum([self.first_unit_bit, *self.widths]).tolist())

    @cached_property
    def equation_of_bit(self) -> Int[np.ndarray, " bits"]:
        listed = np.concatenate([np.arange(self.first_unit_bit), *map(self.bits, range(len(self.widths)))])
        equations = np.zeros(WORD * self.words, np.int32)
        equations[listed] = np.arange(len(listed))
        return equations

    def bits(self, layer: int) -> Int[np.ndarray, " width"]:
        """The bit of each unit of a layer."""
        return WORD * self.first_words[layer] + unit_bits(self.widths[layer])


def unit_bits(width: int) -> Int[np.ndarray, " width"]:
    """Each unit's bit, counted from its layer's first word. Units spread evenly over the words."""
    word, position = np.divmod(np.arange(width, dtype=np.int32), width // words_for(width))
    return WORD * word + position
