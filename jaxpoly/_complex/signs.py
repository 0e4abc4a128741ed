"""The algebra of sign sequences, and the cubical complex that they span."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Bool, Int8
from numpy.typing import ArrayLike
from scipy import sparse

from jaxpoly._arguments import is_index
from jaxpoly._errors import InputError


def sign_product(a: ArrayLike, b: ArrayLike) -> Int8[np.ndarray, "*cells N"]:
    """The signs of `a`, with its zeros filled in from `b`: the cell entered by a step from a towards b."""
    first, second = _read_pair(a, b)
    return np.where(first != 0, first, second)


def is_face(a: ArrayLike, b: ArrayLike) -> Bool[np.ndarray, "*cells"]:
    """Whether cell `a` is a face of cell `b`, or is `b`. In a box, append each cell's wall signs."""
    first, second = _read_pair(a, b)
    return ((first == 0) | (first == second)).all(-1)


class SignComplex:
    """The dual of a generic complex, as a subcomplex of the cube [-1, 1]^N (Masden's Theorem 20).

    Each (d - k)-cell gives a k-cube, which spans the axes where its signs are 0. In a box, the cells on
    the walls are left out.
    """

    def __init__(
        self,
        dimension: int,
        cells: Callable[[int], Int8[np.ndarray, "cells N"]],
        walls: Callable[[int], Int8[np.ndarray, "cells walls"]],
        boundary_matrix: Callable[[int], sparse.csc_array],
    ) -> None:
        self._dimension, self._cells, self._walls, self._boundary_matrix = (
            dimension,
            cells,
            walls,
            boundary_matrix,
        )

    @property
    def f_vector(self) -> tuple[int, ...]:
        """The number of cubes of each dimension from 0 to d."""
        return tuple(len(self._inner(k)) for k in range(self._dimension + 1))

    def cubes(self, k: int) -> Int8[np.ndarray, "cubes N"]:
        """The centre of each k-cube, in the order of `cells(d - k)`."""
        return self._cells(self._dimension - read_dimension(k, self._dimension))[self._inner(k)]

    def boundary_matrix(self, k: int) -> sparse.csc_array:
        """Which (k - 1)-cubes, the rows, bound each k-cube."""
        if read_dimension(k, self._dimension) == 0:
            return sparse.csc_array((0, len(self._inner(0))), dtype=np.int32)
        return self._boundary_matrix(self._dimension - k + 1)[:, self._inner(k - 1)].T.tocsc()[
            :, self._inner(k)
        ]

    def __repr__(self) -> str:
        return f"SignComplex(f_vector={self.f_vector})"

    def _inner(self, k: int) -> np.ndarray:
        return np.flatnonzero(self._walls(self._dimension - k).all(1))


def read_dimension(k: int, dimension: int) -> int:
    if not is_index(k, dimension + 1):
        raise InputError(f"k must be a dimension from 0 to {dimension}, but got {k!r}.")
    return int(k)


def _read_pair(a: ArrayLike, b: ArrayLike) -> tuple[Int8[np.ndarray, "... N"], Int8[np.ndarray, "... N"]]:
    first, second = np.asarray(a), np.asarray(b)
    for signs in (first, second):
        if (
            signs.ndim == 0
            or signs.dtype.kind not in "iuf"
            or not ((np.abs(signs) == 1) | (signs == 0)).all()
        ):
            raise InputError(
                "A sign sequence is an array of -1, 0 and 1. Take numpy.sign of other values first."
            )
    sizes = zip(first.shape[-2::-1], second.shape[-2::-1], strict=False)
    if first.shape[-1] != second.shape[-1] or any(1 != m != n != 1 for m, n in sizes):
        raise InputError(
            f"Got sign sequences of shapes {first.shape} and {second.shape}. "
            "They must have one length, and their other axes must broadcast."
        )
    return first.astype(np.int8, copy=False), second.astype(np.int8, copy=False)
