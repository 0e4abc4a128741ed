"""Where a complex has more zeros than Lemma 16 allows."""

import numpy as np
from jaxtyping import Int

from jaxpoly._problem.columns import Columns, unpack
from jaxpoly._topology import Cells, Coarsening


def is_generic(cells: Coarsening, columns: Columns) -> bool:
    # Where every cell has a vertex, a surplus on a cell shows at its vertices.
    dimensions = range(1 if len(cells[0]) else columns.dimension + 1)
    return not any(_surplus(cells[k], k, columns).any() for k in dimensions)


def degenerate_neurons(cells: Coarsening, columns: Columns) -> tuple[int, ...]:
    """The zeros of each cell with more surplus than all its cofaces. None of them is a mere passer-by."""
    found = np.zeros(cells[0].zero.shape[1], np.uint32)
    inherited = np.zeros(len(cells[columns.dimension]), np.int64)
    for k in reversed(range(columns.dimension + 1)):
        level, surplus = cells[k], _surplus(cells[k], k, columns)
        found |= np.bitwise_or.reduce(level.zero[surplus > inherited], 0)
        inherited = np.zeros(level.facet_count, np.int64)
        np.maximum.at(inherited, level.facets, surplus[level.owners])
    return tuple(np.flatnonzero(unpack(found[None], columns.public_bits)).tolist())


def _surplus(cells: Cells, k: int, columns: Columns) -> Int[np.ndarray, " cells"]:
    """A tie of m logits has m zeros but is m - 1 equations."""
    zeros = np.bitwise_count(cells.zero).sum(1, dtype=np.int64)
    return zeros - cells.zero[:, columns.layout.words :].any(1) - (columns.dimension - k)
