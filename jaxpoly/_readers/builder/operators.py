"""Contractions, convolutions and windows as sparse matrices on flattened arrays."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

from jaxpoly._readers.builder.affine import require_room
from jaxpoly._readers.options import Shape


def positions(shape: Shape) -> Int[np.ndarray, "..."]:
    return np.arange(prod(shape)).reshape(shape)


def weighted_sums(
    columns: Int[np.ndarray, "*#rows #terms"], weights: Float[np.ndarray, "..."] | float, width: int
) -> sparse.csr_array:
    """One row for each sum. The two arrays broadcast, and a column of -1 is padding."""
    shape = np.broadcast_shapes(columns.shape, np.shape(weights))
    require_room(prod(shape))
    columns, factors = np.broadcast_arrays(columns.astype(np.int32), weights)
    real = columns >= 0
    starts = np.concatenate([[0], np.cumsum(real.sum(-1))])
    return sparse.csr_array((factors[real], columns[real], starts), shape=(prod(shape[:-1]), width))


def contraction(shape: Shape, weights: np.ndarray, side: int, dimension_numbers: Any) -> sparse.csr_array:
    """`dot_general` as a map of its operand on this side, 0 or 1."""
    contracted, batch = dimension_numbers
    x = grouped(positions(shape), batch[side], contracted[side])
    w = grouped(weights, batch[1 - side], contracted[1 - side])
    x, w = (x[:, :, None], w[:, None]) if side == 0 else (x[:, None], w[:, :, None])
    return weighted_sums(x, w, prod(shape))


def convolution(shape: Shape, weights: np.ndarray, params: dict[str, Any]) -> sparse.csr_array:
    """`conv_general_dilated` as a map of its left operand."""
    x_axes, w_axes, y_axes = params["dimension_numbers"]
    x, w = positions(shape).transpose(x_axes), weights.transpose(w_axes)
    groups = params["feature_group_count"]
    taps = taps_of(x.shape[2:], w.shape[2:], params)
    places, count = taps.shape[:-1], taps.shape[-1]
    require_room(len(x) * w.size * prod(places))
    # The -1 appended to each channel is what a tap in the padding reads.
    channels = np.pad(x.reshape(len(x), groups, w.shape[1], -1), [(0, 0)] * 3 + [(0, 1)], constant_values=-1)
    columns = np.moveaxis(channels[..., taps.reshape(-1, count)], 2, 3)
    columns = columns.reshape(len(x), groups, 1, prod(places), -1)
    matrix = weighted_sums(columns, w.reshape(groups, len(w) // groups, 1, -1), prod(shape))
    return matrix[positions((len(x), len(w), *places)).transpose(np.argsort(y_axes)).ravel()]


def taps_of(space: Shape, window: Shape, params: dict[str, Any]) -> Int[np.ndarray, "*places taps"]:
    """The `windows` of a convolution."""
    names = "window_strides", "padding", "lhs_dilation", "rhs_dilation"
    return windows(space, window, *(params[name] for name in names))


def windows(
    shape: Shape,
    window: Sequence[int],
    strides: Sequence[int],
    padding: Sequence[tuple[int, int]],
    base_dilation: Sequence[int],
    window_dilation: Sequence[int],
) -> Int[np.ndarray, "*places taps"]:
    """The flat positions that a sliding window covers at each of its places, with -1 in the padding."""
    rank = len(shape)
    index, inside = np.zeros((1,) * 2 * rank, int), np.ones((1,) * 2 * rank, bool)
    for axis, size in enumerate(shape):
        (low, high), spacing = padding[axis], base_dilation[axis]
        taps = np.arange(window[axis]) * window_dilation[axis]
        starts = np.arange(-low, (size - 1) * spacing + high + 1 - taps[-1], strides[axis])
        others = [other for other in range(2 * rank) if other not in (axis, rank + axis)]
        position, between = np.divmod(np.expand_dims(starts[:, None] + taps, others), spacing)
        require_room(index.size * position.size)
        index = index * size + position
        inside = inside & (between == 0) & (position >= 0) & (position < size)
    return np.where(inside, index, -1).reshape(*index.shape[:rank], prod(window))


def grouped(array: np.ndarray, first: Sequence[int], last: Sequence[int]) -> np.ndarray:
    middle = [axis for axis in range(array.ndim) if axis not in (*first, *last)]
    sizes = [prod(array.shape[axis] for axis in axes) for axes in (first, middle, last)]
    return array.transpose([*first, *middle, *last]).reshape(sizes)
