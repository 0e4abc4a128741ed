"""The cubical complex that a generic network's sign sequences span."""

import numpy as np
from jaxtyping import Int, Int8
from scipy import sparse

from jaxpoly._arguments import read_dimension
from jaxpoly._complex import summaries
from jaxpoly._complex.cellular import Cellular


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
        return f"SignComplex({summaries.title(self._primal.network, self._primal.domain)})"

    def _rows(self, k: int) -> Int[np.ndarray, " cubes"]:
        """The (d - k)-cells that lie on no wall."""
        return np.flatnonzero(self._primal.wall_signs(self._dimension - k).all(1))
