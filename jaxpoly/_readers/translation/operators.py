"""Operators that PyTorch and ONNX define alike. Images are (batch, channels, *space)."""

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpoly._errors import InputError
from jaxpoly._readers.builder import require_room, require_small_array, unreadable
from jaxpoly._readers.translation.moves import varies


class Window(NamedTuple):
    """How a filter slides, with an entry for each axis of space."""

    sizes: Sequence[int]
    strides: Sequence[int]
    dilations: Sequence[int]
    padding: Sequence[tuple[int, int]]  # Before and after.

    @property
    def spans(self) -> list[int]:
        return [(size - 1) * step + 1 for size, step in zip(self.sizes, self.dilations, strict=True)]


def in_training(name: str) -> InputError:
    return unreadable(
        f"it applies '{name}' in training mode, where its output is random or depends on the whole batch",
        "Put it in eval mode first, as model.eval() does, and export it again if it was exported.",
    )


def narrowing(source: Any, target: Any) -> InputError:
    return unreadable(
        f"it casts from {source} to the narrower {target}, and that rounding makes steps",
        "Take the cast out, or convert the whole model to one type.",
    )


def add_at(x: Any, index: tuple[Any, ...], updates: Any) -> Any:
    """`x[index] += updates`, where repeated positions add up."""
    if varies(index):
        raise unreadable("it adds at an index that depends on the input")
    return jnp.asarray(x).at[index].add(updates)


def add_along_axis(x: Any, axis: int, index: Any, updates: Any) -> Any:
    """Each update keeps its own position on the other axes."""
    where = list(np.indices(index.shape))
    where[axis] = index
    return add_at(x, tuple(where), updates[tuple(map(slice, index.shape))])


def per_channel(values: Any, x: Any) -> Any:
    """A vector with an entry for each channel, shaped to broadcast against `x`."""
    return values.reshape(-1, *[1] * (x.ndim - 2))


def batch_norm(x: Any, gain: Any, shift: Any, mean: Any, variance: Any, epsilon: float) -> Any:
    if varies([gain, mean, variance]):
        raise unreadable("it normalises by statistics that depend on the input")
    with np.errstate(all="ignore"):  # The builder refuses weights that are not finite.
        scale = (1 if gain is None else gain) / np.sqrt(variance + epsilon)
    y = (x - per_channel(mean, x)) * per_channel(scale, x)
    return y if shift is None else y + per_channel(shift, x)


def convolve(x: Any, weights: Any, bias: Any, window: Window, groups: int) -> Any:
    """`weights` are (outputs, inputs of a group, *space)."""
    y = lax.conv_general_dilated(
        x, weights, window.strides, window.padding, rhs_dilation=window.dilations, feature_group_count=groups
    )
    return y if bias is None else y + per_channel(bias, y)


def convolve_transposed(
    x: Any, weights: Any, bias: Any, window: Window, groups: int, extra: Sequence[int]
) -> Any:
    """`weights` are (inputs, outputs of a group, *space), and `extra` lengthens the result's axes.

    This is the convolution of `x`, spread out by the strides, with the mirrored filter.
    """
    space = weights.shape[2:]
    swapped = weights.reshape(groups, -1, *weights.shape[1:]).swapaxes(1, 2)
    swapped = swapped.reshape(-1, len(weights) // groups, *space)
    mirrored = swapped[(..., *[slice(None, None, -1)] * len(space))]
    padding = [
        (span - 1 - before, span - 1 - after + more)
        for span, (before, after), more in zip(window.spans, window.padding, extra, strict=True)
    ]
    y = lax.conv_general_dilated(
        x, mirrored, [1] * len(space), padding, window.strides, window.dilations, feature_group_count=groups
    )
    return y if bias is None else y + per_channel(bias, y)


def average_pool(x: Any, window: Window, ceil: bool, count_padding: bool) -> Any:
    sums = pool(x, window, ceil, lax.add)
    rank = len(window.sizes)
    counts = np.ones(())
    for axis, (before, after) in enumerate(window.padding):
        length = x.shape[axis - rank]
        starts = np.arange(sums.shape[axis - rank]) * window.strides[axis] - before
        taps = starts[:, None] + np.arange(window.sizes[axis]) * window.dilations[axis]
        counted = taps < length + after if count_padding else (taps >= 0) & (taps < length)
        counts = np.multiply.outer(counts, counted.sum(1))
    return sums / counts


def pool(x: Any, window: Window, ceil: bool, combine: Any) -> Any:
    """With `ceil`, a last window may reach past the padding, provided that it starts before the padding."""
    rank = len(window.sizes)
    padding = []
    for axis, (before, after) in enumerate(window.padding):
        length = x.shape[axis - rank]
        stride = window.strides[axis]
        overhang = -(before + length + after - window.spans[axis]) % stride
        has_last = ceil and after + overhang < window.spans[axis]
        padding.append((before, after + overhang * has_last))
    ones = [1] * (x.ndim - rank)
    y = lax.reduce_window(
        x,
        -np.inf if combine is lax.max else 0.0,
        combine,
        (*ones, *window.sizes),
        (*ones, *window.strides),
        [(0, 0)] * len(ones) + padding,
        window_dilation=(*ones, *window.dilations),
    )
    require_small_array(y.shape)
    require_room(y.size * prod(window.sizes))
    return y


def along_axis(x: Any, matrix: np.ndarray, axis: int) -> Any:
    """Apply a matrix of shape (old length, new length) along one axis."""
    return jnp.moveaxis(jnp.moveaxis(x, axis, -1) @ matrix, -1, axis)
