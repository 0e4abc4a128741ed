"""The bars of one network, and the critical points at which they end."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxpoly._problem import Skeleton

INFINITE = -1  # in place of a vertex, at an infinite end of a bar


class CriticalPoints(NamedTuple):
    """Where the topology of the sets F <= t changes, from the lowest value up."""

    points: Float[np.ndarray, "C d"]
    values: Float[np.ndarray, " C"]
    ranks: Int[np.ndarray, "C d+1"]  # the homology that each adds; for an ordinary one, a 1 at its index


class Barcode(NamedTuple):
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
