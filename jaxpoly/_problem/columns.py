"""Which bits of the kernel's rows are the user's sign columns.

The kernel works on the user's neurons and on two kinds of helpers, whose cuts are merged away later:
a classifier's matches, and axes across the domain's lines, which give it vertices where the first layer
may not.
"""

from dataclasses import dataclass
from functools import cached_property
from math import comb

import numpy as np
from jaxtyping import Bool, Int, Int8, UInt32

from jaxpoly._bits import Words, columns_of, pack, unpack_signs, words_for
from jaxpoly._kernel import FIRST_WALL, WORD, Layout
from jaxpoly._problem.tournament import Tournament, tournament
from jaxpoly._topology import Selector


@dataclass(frozen=True)
class Columns:
    dimension: int
    walls: int  # the domain's, without the wall at infinity
    corners: int  # the domain's
    units: tuple[int, ...]  # of each layer that the kernel sees
    neurons: tuple[int, ...]
    axes: int  # 0, `idle`, or one for each of the domain's lines, ahead of the first layer's neurons
    outputs: int  # 1, a classifier's logits, or 0 for the hidden neurons alone
    hidden: int  # with no outputs, perhaps only those of the first few layers
    idle: int = 0  # if not 0, each cell is a cell that lies in all the axes, times so many lines
    contenders: tuple[int, ...] = ()  # if any, the only logits that the kernel sees. No other is ever top.

    @cached_property
    def layout(self) -> Layout:
        return Layout.fitting(self.dimension, self.units, self.walls)

    @cached_property
    def bits(self) -> Int[np.ndarray, " neurons"]:
        """The axes, the hidden neurons, then the output or the matches."""
        return np.concatenate([self.layout.bits(i)[:count] for i, count in enumerate(self.neurons)])

    @cached_property
    def wall_bits(self) -> Int[np.ndarray, " walls"]:
        return FIRST_WALL + np.arange(self.walls)

    @cached_property
    def signed_bits(self) -> Int[np.ndarray, " 1+walls+neurons"]:
        """The wall at infinity, the domain's walls, then `bits`."""
        return np.concatenate([[0], self.wall_bits, self.bits])

    def wall_words(self, rows: Words) -> UInt32[np.ndarray, "cells wall_words"]:
        """The part of each row that holds the walls, and no neuron."""
        return rows[:, : self.layout.wall_words]

    @cached_property
    def column_of_bit(self) -> Int[np.ndarray, " bits"]:
        """The inverse of `signed_bits`."""
        columns = np.zeros(WORD * self.layout.words, np.int32)
        columns[self.signed_bits] = np.arange(len(self.signed_bits))
        return columns

    @property
    def guess(self) -> float:
        """Random networks have about as many vertices as their neurons would as hyperplanes."""
        d = self.dimension
        return max(1.3 * comb(len(self.bits) + d, d), 2 ** (d + 2), 4 * self.corners)

    @property
    def head_bits(self) -> Int[np.ndarray, " head"]:
        return self.bits[self.axes + self.hidden :]

    @property
    def matches(self) -> Tournament:
        """A classifier's."""
        return tournament(len(self.contenders) or self.outputs)

    @cached_property
    def beaten_by(self) -> UInt32[np.ndarray, "2 classes words"]:
        """The matches that put each class out if they are -, and if they are +. One output plays 0."""
        matches = self.matches if self.outputs > 1 else tournament(2)
        return np.stack([pack(team.T > 0, self.head_bits, self.layout.words) for team in matches[1:]])

    @property
    def has_helpers(self) -> bool:
        return self.axes > 0 or self.outputs > 1

    @cached_property
    def public_bits(self) -> Int[np.ndarray, " N"]:
        """Each sign column's bit, after `relabel`. A classifier's come in extra words."""
        if self.outputs <= 1:
            return self.bits[self.axes :][: self.hidden + self.outputs]
        logits = WORD * self.layout.words + np.arange(self.outputs)
        return np.concatenate([self.bits[self.axes :][: self.hidden], logits])

    @property
    def public_words(self) -> int:
        """In a row after `relabel`."""
        return self.layout.words + (words_for(self.outputs) if self.outputs > 1 else 0)

    def relabel(
        self, positive: Words, zero: Words
    ) -> tuple[UInt32[np.ndarray, "cells public_words"], UInt32[np.ndarray, "cells public_words"]]:
        """The same signs without the helpers'."""
        if not self.has_helpers:
            return positive, zero
        words = self.layout.words
        kept = self.mask(np.r_[0, self.wall_bits, self.public_bits[self.public_bits < WORD * words]])
        if self.outputs <= 1:
            return positive & kept, zero & kept
        top = self._top(positive, zero)
        alone, extra = top.sum(1, keepdims=True) == 1, np.arange(self.outputs)
        logits = (pack(flags, extra, words_for(self.outputs)) for flags in (top & alone, top & ~alone))
        return np.hstack([positive & kept, next(logits)]), np.hstack([zero & kept, next(logits)])

    def named_bits(self, walls: bool) -> Int[np.ndarray, " named"]:
        return np.concatenate([self.wall_bits, self.public_bits]) if walls else self.public_bits

    def names(self, positive: Words, zero: Words, walls: bool) -> UInt32[np.ndarray, "cells name_words"]:
        """Takes relabelled rows. Names are equal just where the signs are, and with `walls` the walls too."""
        words = self.public_words
        neurons, named = (
            pack(np.ones((1, len(bits)), bool), bits, words)
            for bits in (self.public_bits, self.named_bits(walls))
        )
        return np.hstack([positive[:, :words] & neurons, zero[:, :words] & named])

    def write_signs(self, positive: Words, zero: Words, out: Int8[np.ndarray, "cells N"]) -> None:
        """Takes relabelled rows."""
        of_all_bits = unpack_signs(positive, zero)
        # Copying runs of columns is several times quicker than picking each one.
        runs = (of_all_bits[:, span.start : span.stop] for span in self.spans)
        np.concatenate([of_all_bits[:, :0], *runs], 1, out=out)

    def mask(self, bits: Int[np.ndarray, " n"]) -> UInt32[np.ndarray, " words"]:
        return pack(np.ones((1, len(bits)), bool), bits, self.layout.words)[0]

    def boundary(self) -> Selector:
        if self.outputs > 1:
            return Selector(lambda positive, zero: self._top(positive, zero).sum(1) > 1)
        return Selector.zeros(self.bits[-1])

    def class_region(self, c: int) -> Selector:
        return Selector(lambda positive, zero: self._top(positive, zero)[:, c])

    def zero_set(self, column: int) -> Selector:
        """A logit's sign is zero where it ties for the top."""
        if self.outputs > 1 and column >= self.hidden:
            return self.boundary().within(self.class_region(column - self.hidden))
        return Selector.zeros(self.public_bits[column])

    def section(self, selector: Selector | None) -> Selector:
        """The part of a closed set, or of the whole domain, that lies in all the axes."""
        axes = Selector.zeros(*self.bits[: self.axes])
        return axes if selector is None else axes.within(selector)

    def _top(self, positive: Words, zero: Words) -> Bool[np.ndarray, "cells classes"]:
        wins, ties = (columns_of(words, self.head_bits) for words in (positive, zero))
        top = self.matches.top(wins, ties)
        if not self.contenders:
            return top
        of_all = np.zeros((len(top), self.outputs), bool, order="F")
        of_all[:, self.contenders] = top
        return of_all

    @cached_property
    def spans(self) -> tuple[range, ...]:
        """The public bits, as runs of consecutive ones."""
        runs = np.split(self.public_bits, np.flatnonzero(np.diff(self.public_bits) != 1) + 1)
        return tuple(range(run[0], run[-1] + 1) for run in runs if len(run))
