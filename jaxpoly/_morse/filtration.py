"""A finite cell complex that grows as the sets F <= t do.

A cell enters with its highest vertex, since F <= t retracts onto the cells that lie wholly in it.
An unbounded cell is kept only if F falls along all of its rays. It is then closed by a cap: a face at the
value -inf, whose boundary is the caps of its unbounded facets. The cap of a ray is one more vertex.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int
from scipy import sparse

from jaxpoly._topology import Cells


class Level(NamedTuple):
    """The cells of one dimension."""

    heights: Int[np.ndarray, " cells"]  # of each one's highest vertex; no two vertices have the same
    facets: Int[np.ndarray, " incidences"]  # those of cell i run from starts[i] to starts[i + 1]
    starts: Int[np.ndarray, " cells+1"]


def filtration(
    cells: Sequence[Cells], heights: Int[np.ndarray, " vertices"], falls: Bool[np.ndarray, " rays"]
) -> list[Level]:
    """`heights` is of the finite vertices, and then of the cap of each ray along which F falls."""
    levels = [Level(heights, np.zeros(0, np.int32), np.zeros(len(heights) + 1, np.int32))]
    if len(falls):
        boundaries = [(matrix.indices, matrix.indptr) for matrix in _capped(cells, falls)]
    else:
        boundaries = [(level.facets, level.starts) for level in cells[1:]]
    for facets, starts in boundaries:
        levels.append(
            Level(np.maximum.reduceat(levels[-1].heights.take(facets), starts[:-1]), facets, starts)
        )
    return levels


def _capped(cells: Sequence[Cells], falls: Bool[np.ndarray, " rays"]) -> list[sparse.csc_array]:
    """The boundary matrices from dimension 1 up. In each dimension the caps follow the cells."""
    matrices = [level.boundary_matrix() for level in cells]
    kept = [~level.unbounded for level in cells[:2]]
    kept[1][cells[1].unbounded] = falls
    for matrix in matrices[2:]:
        kept.append(matrix.T @ ~kept[-1] == 0)
    capped = [own & level.unbounded for own, level in zip(kept, cells, strict=True)]

    boundaries = []
    for k in range(1, len(cells)):
        own = matrices[k][:, kept[k]][kept[k - 1]]
        lids = sparse.eye_array(own.shape[1], dtype=np.int32, format="csr")[capped[k][kept[k]]]
        if k + 1 < len(cells):
            rims = matrices[k + 1][:, capped[k + 1]][capped[k]]
        else:
            rims = sparse.csc_array((lids.shape[0], 0), dtype=np.int32)
        boundaries.append(sparse.block_array([[own, None], [lids, rims]], format="csc"))
    return boundaries
