"""Running an ONNX graph in NumPy, as it was written, with the package's own reference evaluator.

That evaluator lacks some operators, or gets them wrong: pooling with uneven padding, transposed convolutions
in groups, and many older versions. They are written out here, and share no code with the translation.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import special


def evaluator(graph: Any, versions: dict[str, int]) -> Any:
    from onnx.reference import ReferenceEvaluator
    from onnx.reference.op_run import OpRun

    def run(operator: Any, *inputs: Any, **_: Any) -> tuple[np.ndarray]:
        function = _OWN[operator.onnx_node.op_type][1]
        return (np.asarray(function(*inputs, **attributes_of(operator.onnx_node)), inputs[0].dtype),)

    names = [name for name, (until, _) in _OWN.items() if versions.get("", 0) < until]
    own = [type(name, (OpRun,), {"op_domain": "", "_run": run}) for name in names]
    return ReferenceEvaluator(graph, opsets=versions, new_ops=own)


def attributes_of(node: Any) -> dict[str, Any]:
    from onnx.helper import get_attribute_value

    values = {attribute.name: get_attribute_value(attribute) for attribute in node.attribute}
    return {name: value.decode() if isinstance(value, bytes) else value for name, value in values.items()}


def _pool(combine: Callable, x: Any, kernel_shape: list[int], auto_pad: str = "", **given: Any) -> Any:
    rank = len(kernel_shape)
    for i, size in enumerate(kernel_shape):
        stride, step = (given.get(key, [1] * rank)[i] for key in ("strides", "dilations"))
        before, after = given.get("pads", [0] * 2 * rank)[i::rank]
        length, span = x.shape[2 + i], (size - 1) * step + 1
        if auto_pad.startswith("SAME"):
            total = max((-(-length // stride) - 1) * stride + span - length, 0)
            before, after = (total // 2, (total + 1) // 2)[:: 1 if auto_pad == "SAME_UPPER" else -1]
        last = length + after - span
        starts = range(-before, min(last + stride, length) if given.get("ceil_mode") else last + 1, stride)
        counted = range(-before, length + after) if given.get("count_include_pad") else range(length)
        windows = [[before + t for t in range(start, start + span, step) if t in counted] for start in starts]
        padded = np.pad(x, [(before, after) if axis == 2 + i else (0, 0) for axis in range(x.ndim)])
        x = np.stack([combine(padded.take(window, 2 + i), 2 + i) for window in windows], 2 + i)
    return x


def _convolve_transposed(
    x: Any, w: Any, b: Any = None, group: int = 1, auto_pad: str = "", **given: Any
) -> Any:
    rank, lengths = x.ndim - 2, np.array(x.shape[2:])
    strides, steps = (np.array(given.get(key, [1] * rank)) for key in ("strides", "dilations"))
    reach = (lengths - 1) * strides + 1
    full = reach + (np.array(w.shape[2:]) - 1) * steps + given.get("output_padding", 0)
    grouped = x.reshape(len(x), group, -1, *lengths)
    y: Any = np.zeros((len(x), group, w.shape[1], *full))
    for tap in np.ndindex(w.shape[2:]):
        terms = np.einsum("ngc...,gcm->ngm...", grouped, w[..., *tap].reshape(group, -1, w.shape[1]))
        y[..., *map(slice, tap * steps, tap * steps + reach, strides)] += terms
    before, after = np.reshape(given.get("pads", [0] * 2 * rank), (2, rank))
    if "output_shape" in given or auto_pad.startswith("SAME"):
        total = full - given.get("output_shape", lengths * strides)[-rank:]
        before, after = (total // 2, (total + 1) // 2)[:: 1 if auto_pad == "SAME_UPPER" else -1]
    y = y.reshape(len(x), -1, *full)[..., *map(slice, before, full - after)]
    return y if b is None else y + _from_axis(b, y, 1)


def _resize(x: Any, scales: Any, mode: str = "nearest") -> Any:
    for axis, scale in enumerate(np.array(scales, np.float32)):
        at = np.arange(int(x.shape[axis] * scale), dtype=np.float32) / scale
        low, high = (x.take(end(at).astype(int), axis, mode="clip") for end in (np.floor, np.ceil))
        weight = _from_axis(at % 1, x, axis) if mode != "nearest" else scale < 1
        x = (1 - weight) * low + weight * high
    return x


def _from_axis(values: Any, x: Any, axis: int | None) -> Any:
    """Shaped so that their first axis meets this axis of `x`."""
    return values if axis is None else values[..., *[None] * (len(x.shape[axis:]) - values.ndim)]


def _binary(function: Callable) -> Callable:
    return lambda a, b, axis=None, broadcast=0: function(a, _from_axis(b, a, axis))


def _gemm(a: Any, b: Any, c: Any, alpha: float = 1, beta: float = 1, **flags: int) -> Any:
    a = a.reshape(len(a), -1)
    return alpha * (a.T if flags.get("transA") else a) @ (b.T if flags.get("transB") else b) + beta * c


def _batch_norm(x: Any, *vectors: Any, epsilon: float = 1e-5, **_: Any) -> Any:
    gain, shift, mean, variance = (_from_axis(vector, x, 1) for vector in vectors)
    return gain * (x - mean) / np.sqrt(variance + epsilon) + shift


def _over_rows(function: Callable) -> Callable:
    return lambda x, axis=1: function(x.reshape(*x.shape[:axis], -1), -1).reshape(x.shape)


def _scatter(x: Any, index: Any, updates: Any, axis: int = 0) -> Any:
    y, where = x.copy(), list(np.indices(index.shape))
    where[axis] = index
    y[*where] = updates
    return y


# Each is used below this version of the operators.
_OWN: dict[str, tuple[float, Callable[..., Any]]] = {
    "AveragePool": (np.inf, partial(_pool, np.mean)),
    "MaxPool": (np.inf, partial(_pool, np.max)),
    "ConvTranspose": (np.inf, _convolve_transposed),
    "BatchNormalization": (14, _batch_norm),
    "Softmax": (13, _over_rows(special.softmax)),
    "LogSoftmax": (13, _over_rows(special.log_softmax)),
    "Squeeze": (13, lambda x, axes=(): x.squeeze(tuple(axes) or None)),
    "Unsqueeze": (13, lambda x, axes: np.expand_dims(x, tuple(axes))),
    "Clip": (11, lambda x, min=-np.inf, max=np.inf: x.clip(min, max)),
    "Resize": (11, _resize),
    "Upsample": (11, _resize),
    "Scatter": (11, _scatter),
    "Add": (7, _binary(np.add)),
    "Sub": (7, _binary(np.subtract)),
    "Mul": (7, _binary(np.multiply)),
    "Div": (7, _binary(np.divide)),
    "Dropout": (7, lambda x, **_: x),
    "Gemm": (7, _gemm),
    "PRelu": (7, lambda x, a: np.where(x < 0, _from_axis(a, x, 1 if a.ndim == 1 else None) * x, x)),
}
