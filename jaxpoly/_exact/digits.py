"""Exact products of matrices of large integers, by BLAS.

The integers are cut into digits in base 2^16. A sum of up to 2^21 products of two digits is exact in floats.
"""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int, Shaped
from scipy import sparse

from jaxpoly._blocks import in_blocks
from jaxpoly._exact.integers import as_integers

_FEW = 2**8  # entries of a matrix that Python's own integers multiply sooner


class Digits(NamedTuple):
    """A matrix of integers, as a dense or a sparse matrix for each digit, lowest first."""

    matrices: list[Any]

    @property
    def T(self) -> "Digits":
        return Digits([matrix.T for matrix in self.matrices])

    def __matmul__(self, other: Shaped[np.ndarray, "k m"]) -> Shaped[np.ndarray, "n m"]:
        assert len(other) <= 2**21
        rows = self.matrices[0].shape[0]
        return np.hstack([self._times(part.T, rows) for part in in_blocks(other.T, (rows + len(other)) // 4)])

    def _times(self, other: Shaped[np.ndarray, "k m"], rows: int) -> Shaped[np.ndarray, "n m"]:
        right = _digits(other)
        # The sums of products need up to two more digits than their terms.
        sums = np.zeros((rows, right.shape[1] + len(self.matrices) + 2, right.shape[2]), np.int64)
        for place, matrix in enumerate(self.matrices):
            product = (matrix @ right.reshape(len(right), -1)).reshape(rows, *right.shape[1:])
            sums[:, place : place + right.shape[1]] += product.astype(np.int64)
        return _integers(sums)


def integer_matrix(matrix: Float[np.ndarray, "n k"]) -> tuple[Digits | Shaped[np.ndarray, "n k"], int]:
    """The matrix times a power of two that makes it whole, and that power. Its last entry must be 1."""
    if matrix.size <= _FEW:
        integers = as_integers(matrix.ravel()).reshape(matrix.shape)
        return integers, integers[-1, -1]
    # Convolutions, and layers that carry many units on, are nearly all zeros.
    pattern = sparse.csr_array(matrix) if 16 * np.count_nonzero(matrix) < matrix.size else None
    rest, digits = matrix if pattern is None else pattern.data, []
    exponent = int(np.frexp(np.abs(rest).max())[1])
    while rest.any():
        exponent -= 16
        digit = np.trunc(np.ldexp(rest, -exponent))
        rest = rest - np.ldexp(digit, exponent)
        digits.append(
            digit
            if pattern is None
            else sparse.csr_array((digit, pattern.indices, pattern.indptr), matrix.shape)
        )
    return Digits(digits[::-1]), 1 << -exponent


def integer_matmul(a: Shaped[np.ndarray, "n k"], b: Shaped[np.ndarray, "k m"]) -> Shaped[np.ndarray, "n m"]:
    """`a @ b` for arrays of Python integers."""
    if b.size <= _FEW or not len(a):
        return a @ b
    return (Digits(list(_digits(b.T).swapaxes(0, 1).copy())) @ a.T).T


def _digits(integers: Shaped[np.ndarray, "n m"]) -> Float[np.ndarray, "n digits m"]:
    """Lowest first, in two's complement: only the last is negative."""
    values = integers.ravel().tolist()
    count = max(map(int.bit_length, values)) // 16 + 1
    data = b"".join([value.to_bytes(2 * count, "little", signed=True) for value in values])
    digits = np.frombuffer(data, "<u2").reshape(*integers.shape, count).mT.astype(float, "C")
    digits[:, -1] -= (digits[:, -1] >= 2**15) * 2**16
    return digits


def _integers(digits: Int[np.ndarray, "n digits m"]) -> Shaped[np.ndarray, "n m"]:
    """The inverse of `_digits`, for digits that have not been carried yet."""
    for low, high in pairwise(digits.swapaxes(0, 1)):
        high += low >> 16
    data = digits.mT.astype("<u2", "C").view(f"V{2 * digits.shape[1]}").ravel().tolist()
    values = [int.from_bytes(own, "little", signed=True) for own in data]
    return np.array(values, object).reshape(len(digits), -1)
