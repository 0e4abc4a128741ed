"""Some cells of a lattice, with all their faces."""

from collections.abc import Mapping

import numpy as np
from jaxtyping import Bool, Int

from jaxpoly._lazy import once
from jaxpoly._topology.cells import Cells
from jaxpoly._topology.groups import Groups
from jaxpoly._topology.lattice import Lattice


class Closure(Lattice):
    """Its cells are in the order of the whole lattice, which builds none above those that are chosen."""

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
