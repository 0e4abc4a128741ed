"""Where a complex has more zeros than Lemma 16 allows, and the cubical complex that is dual to any other."""

import numpy as np
from jaxtyping import Int, Int8
from scipy import sparse

from jaxpoly._arguments import read_dimension
from jaxpoly._bits import bit_counts, unpack
from jaxpoly._complex.cellular import Cellular
from jaxpoly._problem.columns import Columns
from jaxpoly._topology import Cells, Coarsening


class SignComplex:
    """The dual of a generic complex, as a subcomplex of the cube [-1, 1]^N (Masden's Theorem 20).

    Each (d - k)-cell gives a k-cube, which spans the axes where its signs are 0. The cells on the domain's
    walls are left out. A method raises `InputError` if its `k` is not a dimension from 0 to d.
    """

    def __init__(self, primal: Cellular) -> None:
        self._primal = primal
        self._dimension = primal.dimension

    @property
    def f_vector(self) -> tuple[int, ...]:
        """The number of cubes of each dimension from 0 to d."""
        return tuple(len(self._rows(k)) for k in range(self._dimension + 1))

    def cubes(self, k: int) -> Int8[np.ndarray, "cubes N"]:
        """(cubes, N) int8: the centre of each k-cube, in the order of `cells(d - k)`."""
        k = read_dimension(k, self._dimension)
        return self._primal.cells(self._dimension - k)[self._rows(k)]

    def boundary_matrix(self, k: int) -> sparse.csc_array:
        """A sparse matrix: 1 where the (k - 1)-cube of the row bounds the k-cube of the column."""
        k = read_dimension(k, self._dimension)
        if k == 0:
            return sparse.csc_array((0, len(self._rows(0))), dtype=np.int32)
        # A cube's facets are the duals of its cell's cofaces.
        primal = self._primal.boundary_matrix(self._dimension - k + 1)
        return primal[:, self._rows(k - 1)].T.tocsc()[:, self._rows(k)]

    def __repr__(self) -> str:
        if self._primal._is_small():
            return f"SignComplex(f_vector={self.f_vector})"
        return f"SignComplex({self._primal._title()})"

    def _rows(self, k: int) -> Int[np.ndarray, " cubes"]:
        """The (d - k)-cells that lie on no wall."""
        return np.flatnonzero(self._primal.wall_signs(self._dimension - k).all(1))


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
