"""Where a complex has more zeros than Lemma 16 allows."""

import numpy as np
from jaxtyping import Int

from jaxpoly._bits import bit_counts, unpack
from jaxpoly._problem.columns import Columns
from jaxpoly._topology import Cells, Coarsening


def is_generic(cells: Coarsening, columns: Columns) -> bool:
    # A surplus on a cell shows on its faces, and every cell has a face of the lowest dimension that occurs.
    k = next(k for k in range(columns.dimension + 1) if len(cells[k]))
    return not _surplus(cells[k], k, columns).any()


def degenerate_neurons(cells: Coarsening, columns: Columns) -> tuple[int, ...]:
    """The zeros of each cell with more surplus than all its cofaces.

    A neuron that only crosses a degenerate cell adds no surplus there, so it is not blamed.
    """
    blamed = np.zeros(cells[0].zero.shape[1], np.uint32)
    of_cofaces = np.zeros(len(cells[columns.dimension]), np.int64)  # the largest surplus among them
    for k in reversed(range(columns.dimension + 1)):
        level = cells[k]
        surplus = _surplus(level, k, columns)
        blamed |= np.bitwise_or.reduce(level.zero[surplus > of_cofaces], 0)
        of_cofaces = np.zeros(level.facet_count, np.int64)
        np.maximum.at(of_cofaces, level.facets, surplus[level.owners])
    return tuple(np.flatnonzero(unpack(blamed[None], columns.public_bits)).tolist())


def _surplus(cells: Cells, k: int, columns: Columns) -> Int[np.ndarray, " cells"]:
    """How many zeros each k-cell has beyond d - k. A tie of m logits has m zeros but is m - 1 equations."""
    zeros = bit_counts(cells.zero)
    has_tie = cells.zero[:, columns.layout.words :].any(1)  # the logits' signs follow the kernel's words
    return zeros - has_tie - (columns.dimension - k)
