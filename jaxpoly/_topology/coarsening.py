"""Merging the cells that only helper neurons keep apart."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Int

from jaxpoly._lazy import lazy, once
from jaxpoly._topology.keys import distinct
from jaxpoly._topology.lattice import Cells, Lattice, Words


class Coarsening:
    """`coarsening[k]` is the k-cells of the complex whose signs `relabel` reads off those of `fine`."""

    def __init__(self, fine: Lattice, relabel: Callable[[Words, Words], tuple[Words, Words]] | None) -> None:
        self.fine, self._relabel = fine, relabel

    def __getitem__(self, k: int) -> Cells:
        return self.fine[k] if self._relabel is None else self._merged(k)[0]

    def places(self, k: int) -> Int[np.ndarray, " fine_cells"]:
        """The k-cell that each fine k-cell is part of, or -1 if it is inside a cell of more dimensions."""
        return np.arange(len(self.fine[k])) if self._relabel is None else self._merged(k)[1]

    @lazy
    def vertex_rows(self) -> Int[np.ndarray, " vertices"]:
        rows = self.fine.vertex_rows
        return rows if self._relabel is None else rows[self.places(0) >= 0]

    @once
    def _label(self, k: int) -> Words:
        """The positive words, then the zero words."""
        assert self._relabel is not None
        return np.hstack(self._relabel(self.fine[k].positive, self.fine[k].zero))

    @once
    def _merged(self, k: int) -> tuple[Cells, Int[np.ndarray, " fine_cells"]]:
        fine, labels = self.fine[k], self._label(k)
        inside = np.zeros(len(fine), bool)
        if k < self.fine.dimension:
            # A face has more zeros than its coface, unless they are one cell.
            above = self.fine[k + 1]
            zeros = [np.bitwise_count(np.hsplit(self._label(j), 2)[1]).sum(1) for j in (k, k + 1)]
            inside[above.facets[zeros[0][above.facets] == zeros[1][above.owners]]] = True
        parts = np.flatnonzero(~inside)
        first, places = np.unique(distinct(labels[parts], fine.member[parts]), return_inverse=True)
        place = np.full(len(fine), -1)
        place[parts] = places
        unbounded = np.bincount(places[fine.unbounded[parts]], minlength=len(first)) > 0

        count = len(self[k - 1]) if k else 0
        owners, facets = place[fine.owners], self.places(k - 1)[fine.facets] if k else fine.facets
        owners, facets = np.divmod(
            np.unique((owners * count + facets)[(owners >= 0) & (facets >= 0)]), max(count, 1)
        )
        starts = np.searchsorted(owners, np.arange(len(first) + 1))
        positive, zero = map(np.ascontiguousarray, np.hsplit(labels[parts[first]], 2))
        cells = Cells(
            positive, zero, fine.member[parts[first]], unbounded, facets.astype(np.int32), starts, count
        )
        return cells, place
