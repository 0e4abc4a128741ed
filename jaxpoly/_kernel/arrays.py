"""The array operations whose quickest form differs between NumPy and XLA. Each goes by its argument's type.

The vertices of a tile are its *lanes*, and lie along the last axis, so that every operation runs along them.
A buffer has a row for each vertex instead. NumPy keeps a buffer column by column, to the same end.
"""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Bool, Float, Int, Integer, Shaped

Array = Any  # of NumPy or of JAX
Scalar = Any  # a whole number, which may be traced

_OF_NUMPY = np.ndarray, np.generic, int
_UNROLLED = 32
_IN_XLA: dict[np.ufunc, Callable[[Array, Array], Array]] = {
    np.add: lax.add,
    np.bitwise_or: lax.bitwise_or,
    np.maximum: lax.max,
    np.minimum: lax.min,
}


def is_numpy(array: Array) -> bool:
    return isinstance(array, _OF_NUMPY)


def namespace(array: Array) -> ModuleType:
    return np if is_numpy(array) else jnp


def entry(buffer: Array, index: Scalar) -> Array:
    if is_numpy(buffer) and is_numpy(index):
        return buffer[index]
    return lax.dynamic_index_in_dim(buffer, index, keepdims=False, allow_negative_indices=False)


def read(buffer: Array, start: Scalar, size: int, axis: int = 0) -> Array:
    if is_numpy(buffer):
        return buffer[:, start : start + size] if axis else buffer[start : start + size]
    return lax.dynamic_slice_in_dim(buffer, start, size, axis, allow_negative_indices=False)


def write(buffer: Array, start: Scalar, values: Array) -> Array:
    """NumPy writes in place, so the old buffer must not be used again."""
    if is_numpy(buffer):
        buffer[start : start + len(values)] = values
        return buffer
    return lax.dynamic_update_slice_in_dim(buffer, values, start, 0, allow_negative_indices=False)


def take(buffer: Array, rows: Int[Array, "..."]) -> Array:
    """`buffer[rows]`. A lane whose result is not used may hold any index."""
    if not is_numpy(buffer):
        return buffer.at[rows].get(mode="promise_in_bounds", wrap_negative_indices=False)
    if buffer.ndim == 2 and buffer.flags.f_contiguous:
        return buffer.T.take(rows, 1, mode="clip").T
    return buffer.take(rows, 0, mode="clip")


def by_columns(rows: Shaped[Array, "rows n"]) -> Shaped[Array, "rows n"]:
    """The same array, laid out as a buffer is."""
    return np.asfortranarray(rows) if is_numpy(rows) else rows


def padded(rows: Array, size: int) -> Array:
    """With rows of zeros, up to so many."""
    if len(rows) == size:
        return rows
    return namespace(rows).pad(rows, [(0, size - len(rows)), *[(0, 0)] * (rows.ndim - 1)])


def kept(values: Array, is_kept: Bool[Array, "..."]) -> Array:
    """The others become zero, or in NumPy NaN if they were not finite. Its `where` is six times slower."""
    return values * is_kept if is_numpy(is_kept) else jnp.where(is_kept, values, 0)


def chosen(condition: Bool[Array, "..."], yes: Integer[Array, "..."], no: Integer[Array, "..."]) -> Array:
    """`where`, for whole numbers. NumPy's own would take a branch for each."""
    return no ^ (yes ^ no) * condition if is_numpy(condition) else jnp.where(condition, yes, no)


def with_ones(matrix: Float[Array, "rows tile"], rows: Int[Array, " tile"]) -> Float[Array, "rows tile"]:
    """With a 1 at each lane's row, if the matrix has that row. NumPy writes in place."""
    if not is_numpy(matrix):
        return jnp.where(rows == np.arange(len(matrix), dtype=np.int32)[:, None], 1.0, matrix)
    lanes = np.flatnonzero((rows >= 0) & (rows < len(matrix)))
    matrix.put(rows.take(lanes).astype(int) * len(rows) + lanes, 1)
    return matrix


def columns_of(matrix: Float[Array, "rows n"], columns: Int[Array, " tile"]) -> Float[Array, "rows tile"]:
    if is_numpy(matrix):
        return matrix.take(columns, 1, mode="clip")
    # Gathering whole columns would leave them transposed in memory, which costs a slow copy.
    rows = np.arange(len(matrix), dtype=np.int32)[:, None]
    return take(matrix.reshape(-1), rows * matrix.shape[1] + columns)


def reduced(combine: np.ufunc, rows: Shaped[Array, "rows *tile"]) -> Shaped[Array, "*tile"]:
    """Along the first axis. XLA goes by halves, which is three times quicker than `lax.reduce`."""
    if is_numpy(rows):
        return combine.reduce(rows, 0, rows.dtype)
    if len(rows) == 1:
        return lax.squeeze(rows, [0])
    half = len(rows) // 2
    both = _IN_XLA[combine]
    halved = reduced(combine, both(lax.slice_in_dim(rows, 0, half), lax.slice_in_dim(rows, half, 2 * half)))
    return both(halved, lax.index_in_dim(rows, -1, keepdims=False)) if len(rows) % 2 else halved


def total(rows: Float[Array, "rows *tile"]) -> Float[Array, "*tile"]:
    if is_numpy(rows) or len(rows) <= 2 * _UNROLLED or len(rows) % _UNROLLED:
        return reduced(np.add, rows)
    return reduced(np.add, rows.reshape(_UNROLLED, -1, rows.shape[1])).sum(0)


def weighted_total(weights: Float[Array, " rows"], rows: Float[Array, "rows tile"]) -> Float[Array, " tile"]:
    return weights @ rows if is_numpy(rows) else total(rows * weights[:, None])


def dots(vectors: Float[Array, "m n *tile"], vector: Float[Array, "n *tile"]) -> Float[Array, "m *tile"]:
    """In each lane, the product of each of the vectors with the one."""
    if is_numpy(vectors):
        return np.einsum("mn...,n...->m...", vectors, vector)
    return reduced(np.add, (vectors * vector).swapaxes(0, 1))


def squared_length(vector: Float[Array, "n *tile"]) -> Float[Array, "*tile"]:
    return np.einsum("n...,n...->...", vector, vector) if is_numpy(vector) else total(vector * vector)


def product(matrix: Float[Array, "m n"], columns: Float[Array, "n tile"]) -> Float[Array, "m tile"]:
    """JAX's own `@` can drop to float32 under the user's `vmap`."""
    return matrix @ columns if is_numpy(matrix) and is_numpy(columns) else lax.dot(matrix, columns)


def affine(
    matrix: Float[Array, "m n"],
    bias: Float[Array, " m"],
    inputs: Float[Array, "n tile"],
    last: Float[Array, " tile"],
) -> Float[Array, "m tile"]:
    """The bias is the weight on one more input, `last`."""
    if is_numpy(inputs):
        return np.concatenate([matrix, bias[:, None]], 1) @ np.concatenate([inputs, last[None]])
    return lax.dot(matrix, inputs) + bias[:, None] * last


def less_multiples(
    vectors: Float[Array, "m n *tile"], shares: Float[Array, "m *tile"], vector: Float[Array, "n *tile"]
) -> Float[Array, "m n *tile"]:
    """Each of the vectors less its share of the one. NumPy works in place, on one at a time."""
    if not is_numpy(vectors):
        return vectors - shares[:, None] * vector
    for own, share in zip(vectors, shares, strict=True):
        own -= share * vector
    return vectors


def running_max(values: Int[Array, " tile"]) -> Int[Array, " tile"]:
    return np.maximum.accumulate(values) if is_numpy(values) else lax.cummax(values)


def split_off(rows: Array, k: Scalar) -> tuple[Array, Array]:
    """For step k of a loop over rows: row k, and what to hand on to step k + 1.

    NumPy drops each row once it has had its step. XLA needs one shape throughout, and keeps them all.
    """
    return (rows[0], rows[1:]) if is_numpy(rows) else (entry(rows, k), rows)


def added(
    totals: Int[Array, "bins *n"], bins: Int[Array, " tile"], values: Int[Array, "tile *n"]
) -> Int[Array, "bins *n"]:
    """With each value added to its bin. XLA drops those past the last. NumPy adds in place."""
    if not is_numpy(totals):
        return totals.at[bins].add(values.astype(totals.dtype), mode="drop", wrap_negative_indices=False)
    for column, own in zip(np.atleast_2d(totals.T), np.atleast_2d(values.T), strict=True):
        np.add.at(column, bins, own.astype(totals.dtype, copy=False))
    return totals
