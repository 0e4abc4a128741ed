"""The algebra of sign sequences."""

import numpy as np
from jaxtyping import Bool, Int8
from numpy.typing import ArrayLike

from jaxpoly._errors import InputError


def sign_product(a: ArrayLike, b: ArrayLike) -> Int8[np.ndarray, "*cells N"]:
    """The signs of `a`, with its zeros filled in from `b`: the cell entered by a step from a towards b.

    Args:
        a, b: sign sequences of shape (..., N), whose other axes broadcast.

    Raises:
        InputError: if an entry is not -1, 0 or 1, or the shapes do not fit.
    """
    first, second = _read_pair(a, b)
    return np.where(first != 0, first, second)


def is_face(a: ArrayLike, b: ArrayLike) -> Bool[np.ndarray, "*cells"] | np.bool_:
    """Whether cell `a` is a face of cell `b`, or is `b`. Append each cell's wall signs, if it has any.

    Args:
        a, b: sign sequences of shape (..., N), whose other axes broadcast to those of the result.

    Raises:
        InputError: if an entry is not -1, 0 or 1, or the shapes do not fit.
    """
    first, second = _read_pair(a, b)
    return ((first == 0) | (first == second)).all(-1)


def _read_pair(a: ArrayLike, b: ArrayLike) -> tuple[Int8[np.ndarray, "... N"], Int8[np.ndarray, "... N"]]:
    first = _read_signs(a)
    second = _read_signs(b)
    other_axes = zip(first.shape[-2::-1], second.shape[-2::-1], strict=False)
    broadcasts = all(m == n or 1 in (m, n) for m, n in other_axes)
    if first.shape[-1] != second.shape[-1] or not broadcasts:
        raise InputError(
            f"Got sign sequences of shapes {first.shape} and {second.shape}. "
            "They must have one length, and their other axes must broadcast."
        )
    return first, second


def _read_signs(value: ArrayLike) -> Int8[np.ndarray, "*cells N"]:
    signs = np.asarray(value)
    is_numeric = signs.ndim > 0 and signs.dtype.kind in "iuf"
    if not is_numeric or not ((np.abs(signs) == 1) | (signs == 0)).all():
        raise InputError("A sign sequence is an array of -1, 0 and 1. Take numpy.sign of other values first.")
    return signs.astype(np.int8, copy=False)
