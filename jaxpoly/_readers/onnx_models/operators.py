"""ONNX's piecewise linear operators in JAX, as they are spelled in recent versions.

Each rule takes its operator's inputs in order, and its attributes as keywords with their defaults.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxpoly._readers.builder import require_small_array, unreadable
from jaxpoly._readers.translation import operators as shared
from jaxpoly._readers.translation.moves import varies
from jaxpoly._readers.translation.operators import Window

RANDOM = ("Bernoulli", "Multinomial", "Random")  # How the names of random operators start.
# These copy elements with no arithmetic, so ONNX itself can show where they go.
MOVES = {
    *("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Expand", "Tile", "Pad"),
    *("Concat", "Split", "Slice", "Gather", "GatherElements", "GatherND", "ScatterElements", "ScatterND"),
    *("Trilu", "Scatter", "DepthToSpace", "SpaceToDepth", "CenterCropPad", "Compress", "ReverseSequence"),
    *("SplitToSequence", "SequenceAt", "SequenceConstruct", "SequenceInsert", "ConcatFromSequence"),
}


def _gemm(
    a: Any, b: Any, c: Any = None, *, alpha: float = 1, beta: float = 1, transA: int = 0, transB: int = 0
) -> Any:
    y = alpha * jnp.matmul(a.T if transA else a, b.T if transB else b)
    return y if c is None else y + beta * c


def _reduction(combine: Callable[..., Any]) -> Callable[..., Any]:
    def rule(x: Any, axes: Any = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Any:
        listed = () if axes is None else tuple(axes.ravel().tolist())
        return combine(x, listed if listed or noop_with_empty_axes else None, keepdims=bool(keepdims))

    return rule


def _cumulative_sum(x: Any, axis: Any, *, exclusive: int = 0, reverse: int = 0) -> Any:
    length = x.shape[axis.item()]
    require_small_array((length, length))
    earlier = np.triu(np.ones((length, length)), exclusive)
    return shared.along_axis(x, earlier.T if reverse else earlier, axis.item())


def _dropout(x: Any, ratio: Any = None, training: Any = None, *, seed: int = 0) -> list[Any]:
    if training is not None and training and ratio != 0:
        raise shared.in_training("Dropout")
    return [x, np.ones(x.shape, bool)]


def _batch_norm(*inputs: Any, epsilon: float = 1e-5, momentum: float = 0.9, training_mode: int = 0) -> Any:
    if training_mode:
        raise shared.in_training("BatchNormalization")
    x, gain, shift, mean, variance = inputs
    return shared.batch_norm(x, gain, shift, mean, variance, epsilon)


def _window(
    x: Any,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
) -> Window:
    rank = len(kernel_shape)
    pads = pads or [0] * 2 * rank
    padding = list(zip(pads[:rank], pads[rank:], strict=True))
    window = Window(kernel_shape, strides or [1] * rank, dilations or [1] * rank, padding)
    require_small_array([max(sum(pair), 1) for pair in padding])
    if not auto_pad.startswith("SAME"):
        return window
    kind = auto_pad.removesuffix("_UPPER")
    return window._replace(padding=jax.lax.padtype_to_pads(x.shape[2:], window.spans, window.strides, kind))


def _convolution(x: Any, weights: Any, bias: Any = None, *, group: int = 1, **sliding: Any) -> Any:
    window = _window(x, **sliding | {"kernel_shape": weights.shape[2:]})
    return shared.convolve(x, weights, bias, window, group)


def _transposed_convolution(
    x: Any,
    weights: Any,
    bias: Any = None,
    *,
    group: int = 1,
    auto_pad: str = "NOTSET",
    output_padding: Sequence[int] = (),
    output_shape: Sequence[int] = (),
    **sliding: Any,
) -> Any:
    window = _window(x, **sliding | {"kernel_shape": weights.shape[2:]})
    extra = list(output_padding or [0] * len(window.sizes))
    if output_shape or auto_pad.startswith("SAME"):
        lengths = np.array(x.shape[2:])
        wanted = np.array(output_shape[-len(extra) :]) if output_shape else lengths * window.strides
        totals = (lengths - 1) * window.strides + window.spans + extra - wanted
        if (totals < 0).any():
            raise unreadable("its 'ConvTranspose' asks for a negative padding, on which runtimes disagree")
        before = (totals + (auto_pad != "SAME_UPPER")) // 2
        window = window._replace(padding=list(zip(before.tolist(), (totals - before).tolist(), strict=True)))
    return shared.convolve_transposed(x, weights, bias, window, group, extra)


def _max_pool(x: Any, *, ceil_mode: int = 0, storage_order: int = 0, **sliding: Any) -> Any:
    return shared.pool(x, _window(x, **sliding), bool(ceil_mode), jax.lax.max)


def _average_pool(x: Any, *, ceil_mode: int = 0, count_include_pad: int = 0, **sliding: Any) -> Any:
    return shared.average_pool(x, _window(x, **sliding), bool(ceil_mode), bool(count_include_pad))


def _resize(x: Any, roi: Any = None, scales: Any = None, sizes: Any = None, **attributes: Any) -> Any:
    """Resizing works on each axis by itself, and its matrix there is what it makes of the identity."""
    from onnx.helper import make_node
    from onnx.reference import ReferenceEvaluator

    crops = attributes.get("coordinate_transformation_mode") == "tf_crop_and_resize"
    if crops or varies([scales, sizes]) or attributes.get("keep_aspect_ratio_policy", "stretch") != "stretch":
        raise unreadable("it applies a 'Resize' that crops, keeps the aspect ratio or has no fixed size")
    axes = attributes.pop("axes", range(x.ndim))
    by_size = sizes is not None and sizes.size > 0
    by_direction = attributes.get("nearest_mode") == "by_direction"  # As it was before version 11.
    for axis, target in zip(axes, sizes if by_size else scales, strict=True):
        length = x.shape[axis]
        new_length = target if by_size else np.float32(length) * np.float32(target)
        if new_length != length and (axis, length) != (0, 1):
            require_small_array((length, max(length, int(new_length))))
            if by_direction:
                attributes["nearest_mode"] = "ceil" if target < 1 else "floor"
            if by_size or (by_direction and new_length % 1 == 0):  # Old exporters wrote a size as a scale.
                names, tos = ["x", "", "", "to"], [[length, int(new_length)]]
            else:  # A scale of 1.2 is stored rounded, and a runtime may or may not round it back.
                names, tos = ["x", "", "to"], [[1, target], [1, float(str(np.float32(target)))]]
            run = ReferenceEvaluator(make_node("Resize", names, ["y"], **attributes)).run
            matrices = [np.asarray(run(None, {"x": np.eye(length), "to": np.array(to)})[0]) for to in tos]
            if matrices[0].shape != matrices[-1].shape or abs(matrices[0] - matrices[-1]).max() > 0.5:
                raise unreadable("its 'Resize' has a scale on which runtimes disagree", "Resize it by size.")
            x = shared.along_axis(x, matrices[0], axis)
    return x


def _add_at(x: Any, index: Any, updates: Any, *, reduction: str, axis: int | None) -> Any:
    """A scatter that adds. The index holds positions along the axis, or whole positions if there is none."""
    if reduction != "add":
        raise unreadable(f"it applies a 'Scatter' that combines by '{reduction}'")
    if axis is not None:
        return shared.add_along_axis(x, axis, index, updates)
    return shared.add_at(x, tuple(index[..., i] for i in range(index.shape[-1])), updates)


def _shrink(x: Any, *, bias: float = 0, lambd: float = 0.5) -> Any:
    return jnp.where(x < -lambd, x + bias, jnp.where(x > lambd, x - bias, 0))


def _over_space(combine: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x: combine(x, tuple(range(2, x.ndim)), keepdims=True)


RULES: dict[str, Callable[..., Any]] = {
    "Add": jnp.add,
    "Sub": jnp.subtract,
    "Mul": jnp.multiply,
    "Div": jnp.divide,
    "Neg": jnp.negative,
    "Sum": lambda *terms: reduce(jnp.add, terms),
    "Mean": lambda *terms: reduce(jnp.add, terms) / len(terms),
    "MatMul": jnp.matmul,
    "Gemm": _gemm,
    "Einsum": lambda *factors, equation: jnp.einsum(equation, *factors),
    "ReduceSum": _reduction(jnp.sum),
    "ReduceMean": _reduction(jnp.mean),
    "CumSum": _cumulative_sum,
    "ScatterElements": lambda *inputs, reduction, axis=0: _add_at(*inputs, reduction=reduction, axis=axis),
    "ScatterND": lambda *inputs, reduction: _add_at(*inputs, reduction=reduction, axis=None),
    "Scaler": lambda x, offset=(0,), scale=(1,): (x - np.array(offset)) * np.array(scale),
    "Dropout": _dropout,
    # Kinks
    "Relu": lambda x: jnp.maximum(x, 0),
    "LeakyRelu": lambda x, alpha=0.01: jax.nn.leaky_relu(x, alpha),
    "PRelu": jax.nn.leaky_relu,
    "ThresholdedRelu": lambda x, alpha=1: jnp.where(x > alpha, x, 0),
    "Abs": jnp.abs,
    "Clip": jnp.clip,
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: jnp.clip(alpha * x + beta, 0, 1),
    "Shrink": _shrink,
    "Max": lambda *values: reduce(jnp.maximum, values),
    "Min": lambda *values: reduce(jnp.minimum, values),
    "ReduceMax": _reduction(jnp.max),
    "ReduceMin": _reduction(jnp.min),
    "ReduceL1": _reduction(lambda x, axes, keepdims: abs(x).sum(axes, keepdims=keepdims)),
    # Masks, which the builder accepts if the result is continuous
    "Greater": jnp.greater,
    "GreaterOrEqual": jnp.greater_equal,
    "Less": jnp.less,
    "LessOrEqual": jnp.less_equal,
    "Sign": jnp.sign,
    "And": jnp.logical_and,
    "Or": jnp.logical_or,
    "Not": jnp.logical_not,
    "Where": jnp.where,
    # Images
    "Conv": _convolution,
    "ConvTranspose": _transposed_convolution,
    "BatchNormalization": _batch_norm,
    "MaxPool": _max_pool,
    "AveragePool": _average_pool,
    "GlobalMaxPool": _over_space(jnp.max),
    "GlobalAveragePool": _over_space(jnp.mean),
    **dict.fromkeys(("Resize", "Upsample"), _resize),
    # Heads, which the builder drops or refuses
    "Sigmoid": jax.nn.sigmoid,
    "Tanh": jnp.tanh,
    "Log": jnp.log,
    "Softmax": lambda x, axis=-1: jax.nn.softmax(x, axis),
    "LogSoftmax": lambda x, axis=-1: jax.nn.log_softmax(x, axis),
}
