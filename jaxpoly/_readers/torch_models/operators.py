"""ATen's piecewise linear operators in JAX. Each rule has the arguments and defaults of its operator."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxpoly._readers.builder import unreadable
from jaxpoly._readers.translation import operators as shared
from jaxpoly._readers.translation.moves import take, varies
from jaxpoly._readers.translation.operators import Window

_RANKS = ("1d", "2d", "3d")

# These take only the shape of their first argument.
SHAPE_ONLY = {"empty_like", "fill", "full_like", "ones_like", "zero", "zeros_like"} | {
    *("new_empty", "new_empty_strided", "new_full", "new_ones", "new_zeros"),
}
UNINITIALIZED = {"empty", "empty_like", "empty_permuted", "empty_strided", "new_empty", "new_empty_strided"}
DROPOUTS = {"bernoulli", "bernoulli_", "native_dropout"}
# PyTorch rewrites these in terms of the others.
REWRITTEN = ("upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d", "upsample_bicubic2d")
_MOVES = {
    *("alias", "clone", "detach", "lift_fresh", "lift_fresh_copy"),
    *("view", "_unsafe_view", "squeeze", "unsqueeze", "t", "transpose", "permute", "expand", "repeat"),
    *("cat", "stack", "split", "split_with_sizes", "unsafe_split", "unbind", "flip", "roll", "unfold"),
    *("slice", "select", "index", "_unsafe_index", "index_select", "gather", "take", "diagonal"),
    *("slice_scatter", "select_scatter", "diagonal_scatter", "index_copy", "index_fill"),
    *("tril", "triu", "diag_embed", "im2col", "pixel_shuffle", "pixel_unshuffle", "channel_shuffle"),
    "constant_pad_nd",
    *(f"{kind}_pad{rank}" for kind in ("reflection", "replication") for rank in _RANKS),
    *(f"{kind}{rank}" for kind in ("upsample_nearest", "_upsample_nearest_exact") for rank in _RANKS),
}


def only_moves(target: Any, arguments: Sequence[Any], keywords: dict[str, Any]) -> bool:
    """Whether this call copies elements with no arithmetic, so that PyTorch itself can show where they go."""
    name, _, overload = target.__name__.partition(".")
    if name == "index_put":
        return not varies(arguments[1]) and not any(arguments[3:])  # The fourth says whether to add.
    if name == "scatter":
        return "reduce" not in keywords
    return name in _MOVES and overload != "dtype"  # `view.dtype` reinterprets the bits.


def _axes(dim: Any) -> tuple[int, ...] | None:
    """No axis means all of them."""
    return (dim,) if isinstance(dim, int) else tuple(dim or ()) or None


def _reduction(reduce: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, dim=None, keepdim=False, dtype=None: reduce(x, _axes(dim), keepdims=keepdim)


def _extremum(reduce: Callable[..., Any]) -> Callable[..., Any]:
    """With an axis, `max` and `min` also give the positions, for which None stands."""
    return lambda x, dim=None, keepdim=False: (
        reduce(x) if dim is None else (reduce(x, dim, keepdims=keepdim), None)
    )


def _norm(x: Any, order: float = 2, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Any:
    reductions: dict[float, Callable[..., Any]] = {1: jnp.sum, np.inf: jnp.max, -np.inf: jnp.min}
    if order not in reductions:
        raise unreadable(f"it applies 'linalg_vector_norm' of order {order}")
    return reductions[order](abs(x), _axes(dim), keepdims=keepdim)


def _scaled(x: Any, factor: float) -> Any:
    return x if factor == 1 else factor * x


def _divide(a: Any, b: Any, rounding_mode: str | None = None) -> Any:
    if rounding_mode is not None:
        raise unreadable("it applies 'div' with rounding, which makes steps")
    return a / b


def _product_and_sum(bias: Any, a: Any, b: Any, beta: float = 1, alpha: float = 1) -> Any:
    return _scaled(jnp.matmul(a, b), alpha) + _scaled(bias, beta)


def _index_add(x: Any, dim: int, index: Any, source: Any, alpha: float = 1) -> Any:
    return shared.add_at(x, (*[slice(None)] * (dim % x.ndim), index), _scaled(source, alpha))


def _index_put(x: Any, index: list[Any], values: Any, accumulate: bool = False) -> Any:
    """This is `x[index] += values`, or `x[mask] = value` with a mask that depends on the input."""
    if accumulate:
        return shared.add_at(x, tuple(slice(None) if part is None else part for part in index), values)
    if len(index) > 1 or index[0].dtype != bool or index[0].shape != x.shape or values.size > 1:
        raise unreadable("'index_put' has an index or a mask that depends on the input")
    return jnp.where(index[0], values.reshape(()), x)


def _batch_norm(x: Any, gain: Any, shift: Any, mean: Any, variance: Any, *rest: Any) -> tuple[Any, ...]:
    """`rest` is the momentum and epsilon, after a flag for training if the operator has one."""
    if len(rest) == 3 and rest[0]:
        if mean is None:
            raise unreadable("it applies a 'batch_norm' or 'instance_norm' with no running statistics")
        raise shared.in_training("batch_norm")
    return shared.batch_norm(x, gain, shift, mean, variance, rest[-1]), None, None


def _train_batch_norm(*_: Any) -> Any:
    raise shared.in_training("batch_norm")


def _rrelu(x: Any, _: Any, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = False) -> Any:
    if training:
        raise shared.in_training("rrelu")
    return jax.nn.leaky_relu(x, (lower + upper) / 2)


def _window(rank: int, sizes: Any, strides: Any, padding: Any, dilations: Any) -> Window:
    """One number stands for every axis, and no strides for those that tile."""

    def each(values: Any) -> list[int]:
        return np.broadcast_to(values, rank).tolist()

    return Window(each(sizes), each(strides or sizes), each(dilations), [(p, p) for p in each(padding)])


def _convolution(x: Any, weights: Any, bias: Any, *settings: Any) -> Any:
    strides, padding, dilations, transposed, extra, groups, *_ = settings
    rank = weights.ndim - 2
    window = _window(rank, weights.shape[2:], strides, padding, dilations)
    if transposed:
        return shared.convolve_transposed(x, weights, bias, window, groups, np.resize(extra, rank).tolist())
    return shared.convolve(x, weights, bias, window, groups)


def _max_pool(
    rank: int, x: Any, sizes: Any, strides: Any = (), padding: Any = 0, dilations: Any = 1, ceil: bool = False
) -> tuple[Any, None]:
    return shared.pool(x, _window(rank, sizes, strides, padding, dilations), ceil, jax.lax.max), None


def _average_pool(
    rank: int,
    x: Any,
    sizes: Any,
    strides: Any = (),
    padding: Any = 0,
    ceil: bool = False,
    count_padding: bool = True,
    divisor: int | None = None,
) -> Any:
    window = _window(rank, sizes, strides, padding, 1)
    if divisor is not None:
        return shared.pool(x, window, ceil, jax.lax.add) / divisor
    return shared.average_pool(x, window, ceil, count_padding)


def _adaptive_pool(reduce: Callable[..., Any], x: Any, counts: Sequence[int]) -> Any:
    """Along each axis, `count` windows cover all the positions as evenly as they can."""
    for axis, count in enumerate(counts, x.ndim - len(counts)):
        length, positions = x.shape[axis], np.arange(x.size).reshape(x.shape)
        windows = (range(i * length // count, -(-(i + 1) * length // count)) for i in range(count))
        x = jnp.stack([reduce(take(x.ravel(), positions.take(each, axis)), axis) for each in windows], axis)
    return x


RULES: dict[str, Callable[..., Any]] = {
    "add": lambda a, b, alpha=1: a + _scaled(b, alpha),
    "sub": lambda a, b, alpha=1: a - _scaled(b, alpha),
    "rsub": lambda a, b, alpha=1: b - _scaled(a, alpha),
    "mul": jnp.multiply,
    "div": _divide,
    "neg": jnp.negative,
    "lerp": lambda a, b, weight: a + weight * (b - a),
    "addcmul": lambda a, b, c, value=1: a + _scaled(b * c, value),
    "addcdiv": lambda a, b, c, value=1: a + _scaled(b / c, value),
    **dict.fromkeys(("mm", "bmm", "mv", "dot"), jnp.matmul),
    **dict.fromkeys(("addmm", "addmv", "baddbmm"), _product_and_sum),
    "sum": _reduction(jnp.sum),
    "mean": _reduction(jnp.mean),
    "cumsum": lambda x, dim, dtype=None: jnp.cumsum(x, dim),
    "index_add": _index_add,
    "index_put": _index_put,
    "scatter_add": shared.add_along_axis,
    # Kinks
    "relu": lambda x: jnp.maximum(x, 0),
    "leaky_relu": jax.nn.leaky_relu,
    "_prelu_kernel": jax.nn.leaky_relu,
    "rrelu_with_noise": _rrelu,
    "rrelu_with_noise_functional": lambda *arguments: (_rrelu(*arguments), None),
    "abs": jnp.abs,
    "hardtanh": lambda x, low=-1, high=1: jnp.clip(x, low, high),
    "hardsigmoid": lambda x: jnp.clip(x / 6 + 0.5, 0, 1),
    "softshrink": lambda x, width=0.5: x - jnp.clip(x, -width, width),
    "threshold": lambda x, threshold, value: jnp.where(x <= threshold, value, x),
    "clamp": jnp.clip,
    **dict.fromkeys(("maximum", "fmax", "clamp_min"), jnp.maximum),
    **dict.fromkeys(("minimum", "fmin", "clamp_max"), jnp.minimum),
    "amax": _reduction(jnp.max),
    "amin": _reduction(jnp.min),
    "max": _extremum(jnp.max),
    "min": _extremum(jnp.min),
    "linalg_vector_norm": _norm,
    # Masks, which the builder accepts if the result is continuous
    "gt": jnp.greater,
    "ge": jnp.greater_equal,
    "lt": jnp.less,
    "le": jnp.less_equal,
    **dict.fromkeys(("sign", "sgn"), jnp.sign),
    **dict.fromkeys(("logical_and", "bitwise_and"), jnp.bitwise_and),
    **dict.fromkeys(("logical_or", "bitwise_or"), jnp.bitwise_or),
    **dict.fromkeys(("logical_not", "bitwise_not"), jnp.bitwise_not),
    "where": jnp.where,
    "masked_fill": lambda x, mask, value: jnp.where(mask, value, x),
    # Images
    **dict.fromkeys(("convolution", "_convolution"), _convolution),
    **dict.fromkeys(("native_batch_norm", "cudnn_batch_norm", "_native_batch_norm_legit"), _batch_norm),
    **dict.fromkeys(("_native_batch_norm_legit_no_training", "_batch_norm_no_update"), _batch_norm),
    "_native_batch_norm_legit_functional": _train_batch_norm,
    **{f"max_pool{rank}d_with_indices": partial(_max_pool, rank) for rank in (2, 3)},
    **{f"avg_pool{rank}d": partial(_average_pool, rank) for rank in (2, 3)},
    **{f"_adaptive_avg_pool{rank}d": partial(_adaptive_pool, jnp.mean) for rank in (2, 3)},
    **{f"adaptive_max_pool{rank}d": lambda x, to: (_adaptive_pool(jnp.max, x, to), None) for rank in (2, 3)},
    # Heads, which the builder drops or refuses
    "sigmoid": jax.nn.sigmoid,
    "tanh": jnp.tanh,
    "log": jnp.log,
    "_softmax": lambda x, dim, _: jax.nn.softmax(x, dim),
    "_log_softmax": lambda x, dim, _: jax.nn.log_softmax(x, dim),
}
