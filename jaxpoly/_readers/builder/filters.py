"""Convolutions and contractions of a reduced model's arrays, with no matrix for the operation itself.

A kept neuron reaches only the places near its own, but there it reaches every channel. So the coefficients
are held as a dense row of channels for each pair of a place and a unit, and each tap is one dense product.
"""

from typing import Any

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

from jaxpoly import _memory
from jaxpoly._readers.builder import operators, pointwise
from jaxpoly._readers.builder.affine import MAX_ENTRIES, Affine, concatenate, require_room
from jaxpoly._readers.builder.operators import grouped, positions
from jaxpoly._readers.options import Shape


def contracted(x: Affine, shape: Shape, weights: np.ndarray, side: int, numbers: Any) -> pointwise.Value:
    """`dot_general`, with x on this side, 0 or 1."""
    summed, batch = numbers
    inputs = grouped(positions(shape), batch[side], summed[side])
    filters = grouped(weights, batch[1 - side], summed[1 - side])[..., None]
    y = _in_groups(x, inputs.swapaxes(1, 2), filters, np.arange(inputs.shape[1])[:, None])
    order = positions((*filters.shape[:2], inputs.shape[1]))
    return pointwise.take(y, (order if side else order.swapaxes(1, 2)).ravel())


def convolved(x: Affine, shape: Shape, weights: np.ndarray, params: dict[str, Any]) -> pointwise.Value:
    """`conv_general_dilated`, with x as its left operand. The batch is one more axis of space."""
    x_axes, w_axes, y_axes = params["dimension_numbers"]
    inputs, filters = positions(shape).transpose(x_axes), weights.transpose(w_axes)
    taps = operators.taps_of(inputs.shape[2:], filters.shape[2:], params)
    taps = np.stack([np.where(taps < 0, -1, taps + i * inputs[0, 0].size) for i in range(len(inputs))])
    groups, channels, count = params["feature_group_count"], filters.shape[1], taps.shape[-1]
    inputs = inputs.swapaxes(0, 1).reshape(groups, channels, -1)
    y = _in_groups(x, inputs, filters.reshape(groups, -1, channels, count), taps.reshape(-1, count))
    order = positions((len(filters), *taps.shape[:-1])).swapaxes(0, 1)
    return pointwise.take(y, order.transpose(np.argsort(y_axes)).ravel())


def _in_groups(
    x: Affine,
    inputs: Int[np.ndarray, "groups channels places"],
    filters: Float[np.ndarray, "groups outputs channels taps"],
    taps: Int[np.ndarray, "results taps"],
) -> Affine:
    """The result has the axes (groups, outputs, results). A tap of -1 is in the padding."""
    parts = (pointwise.as_affine(pointwise.take(x, own.ravel())) for own in inputs)
    return concatenate([_filtered(part, own, taps) for part, own in zip(parts, filters, strict=True)])


def _filtered(
    x: Affine, filters: Float[np.ndarray, "outputs channels taps"], taps: Int[np.ndarray, "results taps"]
) -> Affine:
    outputs, channels, _ = filters.shape
    rows, row_at = _as_rows(x, channels)
    is_present, is_reached = row_at >= 0, np.zeros((len(taps), row_at.shape[1]), bool)
    for tap in taps.T:
        is_reached |= is_present[tap]
    results, units = np.nonzero(is_reached)
    _require_entries(outputs * len(units))
    sums = np.zeros((len(units), outputs))
    for tap, weights in zip(taps.T, np.ascontiguousarray(filters.T), strict=True):
        sources = row_at[tap[results], units]
        reading = np.flatnonzero(sources >= 0)
        sums[reading] += rows[sources[reading]] @ weights

    is_offset = units == x.stored.shape[1]
    offset = np.zeros((outputs, len(taps)))
    offset[:, results[is_offset]] = sums[is_offset].T
    ends = np.cumsum(np.tile(is_reached[:, :-1].sum(1), outputs))
    columns, starts = (
        np.tile(units[~is_offset].astype(np.int32), outputs),
        np.append(0, ends).astype(np.int32),
    )
    matrix = sparse.csr_array((sums[~is_offset].T.ravel(), columns, starts), (offset.size, x.stored.shape[1]))
    return Affine(x.draft, 0, matrix, offset.ravel())


def _as_rows(x: Affine, channels: int) -> tuple[Float[np.ndarray, "rows channels"], np.ndarray]:
    """The rows of channels, and the number of the row for each place and unit, or -1.

    The offsets count as a last unit. A last place has no rows, and stands for the padding.
    """
    places, width = len(x) // channels, x.stored.shape[1] + 1
    require_room(places * width, 8 * MAX_ENTRIES)
    counts = np.diff(x.stored.indptr)
    pairs = np.repeat(np.tile(np.arange(places) * width, channels), counts) + x.stored.indices
    is_present = np.zeros((places + 1, width), bool)
    is_present.ravel()[pairs] = is_present[:-1, -1] = True
    count = int(np.count_nonzero(is_present))
    _require_entries(channels * count)
    row_at = np.full(is_present.shape, -1, np.int32)
    row_at[is_present] = np.arange(count)
    rows = np.zeros((count, channels))
    channel = np.repeat(np.arange(channels), counts.reshape(channels, -1).sum(1))
    rows[row_at.ravel()[pairs], channel] = x.stored.data
    rows[row_at[:-1, -1]] = x.offset.reshape(channels, -1).T
    return rows, row_at


def _require_entries(count: int) -> None:
    """Several arrays of this size are alive at once."""
    require_room(count)
    _memory.require(64 * count, "Reducing the model")
