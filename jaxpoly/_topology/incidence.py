"""Which cells touch which, as sparse matrices of 0 and 1."""

import numpy as np
from scipy import sparse

from jaxpoly import _memory
from jaxpoly._topology.cells import Cells


def facet_unions(cells: Cells, vertices: sparse.csr_array) -> sparse.csr_array:
    """From a row of vertices for each facet, a row for each cell, with those of all its facets."""
    most = int(np.diff(vertices.indptr).take(cells.facets).sum(dtype=np.int64))
    _memory.require(8 * most, f"The vertices of {len(cells):,} cells")
    return cells.boundary_matrix().T.astype(bool) @ vertices


def dual_graph(regions: Cells) -> sparse.csr_array:
    """Which of the cells of full dimension share a facet."""
    _memory.require(48 * len(regions.facets), f"The dual graph of {len(regions):,} cells")
    sides = regions.boundary_matrix().tocsr()  # a row for each facet, with the one or two cells beside it
    inner = sides.indptr[:-1][np.diff(sides.indptr) == 2]
    one = sides.indices[inner]
    other = sides.indices[inner + 1]
    entries = np.ones(2 * len(inner), np.int32), (np.r_[one, other], np.r_[other, one])
    return sparse.csr_array(entries, shape=(len(regions), len(regions)))
