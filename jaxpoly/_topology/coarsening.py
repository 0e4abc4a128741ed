"""Merging the cells that only helper neurons keep apart. The cells before the merge are the *fine* ones."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import sparse

from jaxpoly import _memory
from jaxpoly._bits import Words, bit_counts
from jaxpoly._lazy import lazy, once
from jaxpoly._topology.cells import Cells, Signs
from jaxpoly._topology.groups import Groups
from jaxpoly._topology.keys import distinct
from jaxpoly._topology.lattice import Lattice


class Closure(Lattice):
    """Some cells with all their faces, in the order of the whole lattice, which builds no higher ones."""

    def __init__(self, whole: Lattice, chosen: Mapping[int, Bool[np.ndarray, " _"]]) -> None:
        """`chosen` has a mask for the cells of some dimensions."""
        self._whole = whole
        self._kept = {k: mask.copy() for k, mask in chosen.items()}
        for k in range(max(chosen), 0, -1):
            facets = self._kept.setdefault(k - 1, np.zeros(len(whole[k - 1]), bool))
            facets[whole[k].facets[np.repeat(self._kept[k], np.diff(whole[k].starts))]] = True
        self.dimension = whole.dimension
        self.lines = whole.lines
        self.vertex_rows = whole.vertex_rows[self._kept[0]]
        self.perturbed_count = len(self.vertex_rows)

    def __getitem__(self, k: int) -> Cells:
        return self._part(k)

    @property
    def ray_rows(self) -> Int[np.ndarray, " unbounded_edges"]:
        if 1 not in self._kept:
            return self.vertex_rows[:0]
        return self._whole.ray_rows[self._kept[1][self._whole[1].unbounded]]

    @once
    def _part(self, k: int) -> Cells:
        if k not in self._kept:
            return Cells.none(self._whole[0].signs, len(self[k - 1]))
        cells = self._whole[k]
        rows = np.flatnonzero(self._kept[k])
        facets, starts = Groups(cells.facets, cells.starts).select(rows)
        if k:
            facets = (np.cumsum(self._kept[k - 1], dtype=np.int32) - 1).take(facets)
        signs, below = cells.signs.take(rows), len(self[k - 1]) if k else 0
        return Cells(signs, cells.member.take(rows), cells.unbounded.take(rows), facets, starts, below)


class _Merged(NamedTuple):
    cells: Cells
    places: Int[np.ndarray, " fine_cells"]


class Coarsening:
    """`coarsening[k]` is the k-cells of the complex whose signs `relabel` reads off those of `fine`.

    With no `relabel`, there are no helpers, and the cells are the fine ones. If `fine` is a section, each
    k-cell stands on a cell of it with k - `fine.lines` dimensions. `places` and `summed` stay in the section.
    """

    def __init__(self, fine: Lattice, relabel: Callable[[Words, Words], tuple[Words, Words]] | None) -> None:
        self.fine = fine
        self._relabel = relabel

    def __getitem__(self, k: int) -> Cells:
        if self.fine.lines:
            return self._prisms(k)
        return self.fine[k] if self._relabel is None else self._merged(k).cells

    def places(self, k: int) -> Int[np.ndarray, " fine_cells"]:
        """The k-cell that each fine k-cell is part of, or -1 if it is inside a cell of more dimensions."""
        return np.arange(len(self.fine[k])) if self._relabel is None else self._merged(k).places

    def closure(self, chosen: Mapping[int, Bool[np.ndarray, " _"]]) -> "Coarsening":
        """The cells that these masks choose, by dimension, with all their faces."""
        lines = self.fine.lines
        parts = {
            k - lines: np.append(mask, False)[self.places(k - lines)]
            for k, mask in chosen.items()
            if k >= lines
        }
        return Coarsening(Closure(self.fine, parts or {0: np.zeros(len(self.fine[0]), bool)}), self._relabel)

    def parts(self, k: int) -> Int[np.ndarray, " cells"]:
        """For each k-cell, one of its fine k-cells. Like `places`, it stays in the section."""
        places = self.places(k)
        parts = np.empty(places.max(initial=-1) + 1, np.int64)
        parts[places[places >= 0]] = np.flatnonzero(places >= 0)
        return parts

    def summed(
        self, k: int, values: Float[np.ndarray, "fine_cells *shape"]
    ) -> Float[np.ndarray, "cells *shape"]:
        """For each k-cell, the sum of these values over its parts."""
        if self._relabel is None:
            return values
        places = self.places(k)
        parts = np.flatnonzero(places >= 0)
        shape = len(self._merged(k).cells), len(places)
        return sparse.csr_array((np.ones(len(parts)), (places[parts], parts)), shape=shape) @ values

    @lazy
    def vertex_rows(self) -> Int[np.ndarray, " vertices"]:
        """The row of the skeleton that each vertex is."""
        rows = self.fine.vertex_rows
        if self.fine.lines:
            return rows[:0]
        return rows if self._relabel is None else rows[self.places(0) >= 0]

    @once
    def _prisms(self, k: int) -> Cells:
        """The section's cells times its lines. None has fewer dimensions than there are lines."""
        if k >= self.fine.lines:
            bases = self._merged(k - self.fine.lines).cells
            return replace(bases, unbounded=np.ones(len(bases), bool))
        return Cells.none(self._signs(0), facet_count=0)

    @once
    def _signs(self, k: int) -> Signs:
        """Of the fine k-cells, without the helpers'."""
        assert self._relabel is not None
        fine = self.fine[k]
        size = len(fine) * 48 * (fine.signs.words + 2) + 48 * len(fine.facets)  # the merge's arrays too
        _memory.require(size, f"Merging {len(fine):,} cells")
        return Signs(*self._relabel(fine.positive, fine.zero))

    @once
    def _merged(self, k: int) -> _Merged:
        """Fine cells with the same signs are parts of one cell."""
        fine = self.fine[k]
        parts = np.flatnonzero(~self._is_inside(k))
        same = distinct(np.hstack(self._signs(k).take(parts)), fine.member[parts])
        first, cell_of_part = np.unique(same, return_inverse=True)
        first_parts = parts[first]
        places = np.full(len(fine), -1)
        places[parts] = cell_of_part
        facets = self._facets(k, places, len(first))
        cells = Cells(
            signs=self._signs(k).take(first_parts),
            member=fine.member[first_parts],
            unbounded=np.bincount(cell_of_part[fine.unbounded[parts]], minlength=len(first)) > 0,
            facets=facets.entries,
            starts=facets.starts,
            facet_count=len(self._merged(k - 1).cells) if k else 0,
        )
        return _Merged(cells, places)

    def _is_inside(self, k: int) -> Bool[np.ndarray, " fine_cells"]:
        """Whether each fine k-cell lies within a cell of more dimensions."""
        inside = np.zeros(len(self.fine[k]), bool)
        if k < self.fine.dimension:
            # A facet has more zeros than the cell that it bounds, unless they are parts of one cell.
            above = self.fine[k + 1]
            facet_zeros = bit_counts(self._signs(k).zero)[above.facets]
            owner_zeros = bit_counts(self._signs(k + 1).zero)[above.owners]
            inside[above.facets[facet_zeros == owner_zeros]] = True
        return inside

    def _facets(self, k: int, places: Int[np.ndarray, " fine_cells"], count: int) -> Groups:
        """A cell's facets are the cells that its parts' facets are parts of, each taken once."""
        if k == 0:
            return Groups(np.zeros(0, np.int32), np.zeros(count + 1, np.int64))
        owners = places[self.fine[k].owners]
        facets = self.places(k - 1)[self.fine[k].facets]
        stride = max(len(self._merged(k - 1).cells), 1)
        pairs = np.unique((owners * stride + facets)[(owners >= 0) & (facets >= 0)])
        owners, facets = np.divmod(pairs, stride)
        return Groups(facets.astype(np.int32), np.searchsorted(owners, np.arange(count + 1)))
