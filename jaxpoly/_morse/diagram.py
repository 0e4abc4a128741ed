"""The persistence diagram of a network, as users see it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxpoly._arguments import read_count, read_index
from jaxpoly._morse.bars import Bars, Source, bars_of
from jaxpoly._problem import Skeleton

INFINITE = -1  # in place of a vertex, at an infinite end of a bar


class CriticalPoints(NamedTuple):
    """Where the topology of the sets F <= t changes, from the lowest value up."""

    points: Float[np.ndarray, "C d"]
    values: Float[np.ndarray, " C"]
    ranks: Int[np.ndarray, "C d+1"]  # the homology that each adds; for an ordinary one, a 1 at its index


class Barcode(NamedTuple):
    """The bars of one network, and the critical points at which they end."""

    critical: Skeleton  # one vertex of each critical set, and no other
    values: Float[np.ndarray, " C"]  # of F there
    dimensions: Int[np.ndarray, " bars"]
    ends: Int[np.ndarray, "bars 2"]  # the critical vertex of each birth and death, or INFINITE
    superlevel: bool

    def points(self) -> Float[np.ndarray, "C d"]:
        return self.critical.points(np.arange(len(self.values)))

    def intervals(self) -> Float[np.ndarray, "bars 2"]:
        infinite = [np.inf, -np.inf] if self.superlevel else [-np.inf, np.inf]
        return np.where(self.ends == INFINITE, infinite, np.append(self.values, np.nan)[self.ends])

    def longest_first(self, k: int) -> Int[np.ndarray, " n"]:
        """The bars of dimension k. Of two that are equally long, the one born earlier comes first."""
        bars = np.flatnonzero(self.dimensions == k)
        births, deaths = (-1 if self.superlevel else 1) * self.intervals()[bars].T
        return bars[np.lexsort((-deaths, births, births / 2 - deaths / 2))]

    def critical_points(self) -> CriticalPoints:
        """A class of dimension k is born of a k-cell, and dies of a (k + 1)-cell."""
        ranks = np.zeros((len(self.values), self.critical.columns.dimension + 1), np.int64)
        bars, is_death = np.nonzero(self.ends != INFINITE)
        np.add.at(ranks, (self.ends[bars, is_death], self.dimensions[bars] + is_death), 1)
        order = np.argsort(self.values, kind="stable")
        return CriticalPoints(self.points()[order], self.values[order], ranks[order])


class Diagram:
    """The bars of the sets F <= t, or F >= t, over GF(2). `Complex.persistence` makes one.

    `diagram[k]` is an array of shape (n, 2), with the birth and the death of each bar of dimension k, longest
    first. Either end may be infinite. Iterating gives these arrays for k = 0 to d.
    """

    def __init__(self, barcode: Barcode, source: Source) -> None:
        self._barcode = barcode
        self._source = source

    @property
    def superlevel(self) -> bool:
        """Whether the bars are of the sets F >= t. Their births are then above their deaths."""
        return self._barcode.superlevel

    def __len__(self) -> int:
        return self._barcode.critical.columns.dimension + 1

    def __getitem__(self, k: int) -> Float[np.ndarray, "n 2"]:
        return self._barcode.intervals()[self._bars(k)]

    def __iter__(self) -> Iterator[Float[np.ndarray, "_ 2"]]:
        return (self[k] for k in range(len(self)))

    def points(self, k: int) -> Float[np.ndarray, "n 2 d"]:
        """Where each bar of `diagram[k]` is born and where it dies, with NaN at an infinite end.

        Raises:
            InputError: unless k is from 0 to d.
        """
        ends = self._barcode.ends[self._bars(k)]
        nowhere = np.full((1, len(self) - 1), np.nan)
        return np.vstack([self._barcode.points(), nowhere])[ends]

    def longest(self, k: int, n: int) -> Bars:
        """The n longest finite bars of dimension k, as a differentiable function of the parameters.

        The result is a pytree whose shapes depend only on n and the architecture. Pass it to a jitted
        function as an argument, and call it there: `bars(params)` has shape (n, 2), padded with (0, 0).

        Raises:
            InputError: unless k is from 0 to d, and n is a whole number, 0 or more.
        """
        ends = self._barcode.ends[self._bars(k)]
        n = read_count(n, "of bars")
        finite = ends[(ends != INFINITE).all(1)]
        return bars_of(self._barcode.critical, finite[:n], n, self._source)

    def __repr__(self) -> str:
        counts = tuple(np.bincount(self._barcode.dimensions, minlength=len(self)).tolist())
        return f"Diagram({'superlevel' if self.superlevel else 'sublevel'} sets, bars={counts})"

    def _bars(self, k: int) -> np.ndarray:
        return self._barcode.longest_first(read_index(k, len(self), "k", "a dimension"))
