"""Which cells touch which, as sparse matrices of 0 and 1."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from jaxpoly import _memory
from jaxpoly._topology.cells import Cells


def cell_vertices(levels: Sequence[Cells]) -> sparse.csr_array:
    """The vertices of each cell of the last level. Takes the cells of every dimension from 0 up."""
    corners = sparse.eye_array(len(levels[0]), dtype=bool, format="csr")
    for cells in levels[1:]:
        # A cell's vertices are those of its facets, so it has no more than they have in all.
        most = int(np.diff(corners.indptr).take(cells.facets).sum(dtype=np.int64))
        _memory.require(8 * most, f"The vertices of {len(cells):,} cells")
        corners = cells.boundary_matrix().T.astype(bool) @ corners
    corners.sort_indices()
    return corners.astype(np.int32)


def dual_graph(regions: Cells) -> sparse.csr_array:
    """Which of the cells of full dimension share a facet."""
    _memory.require(48 * len(regions.facets), f"The dual graph of {len(regions):,} cells")
    sides = regions.boundary_matrix().tocsr()  # a row for each facet, with the one or two cells beside it
    inner = sides.indptr[:-1][np.diff(sides.indptr) == 2]
    one = sides.indices[inner]
    other = sides.indices[inner + 1]
    entries = np.ones(2 * len(inner), np.int32), (np.r_[one, other], np.r_[other, one])
    return sparse.csr_array(entries, shape=(len(regions), len(regions)))
