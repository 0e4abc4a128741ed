"""What each readable operation does to values that depend on the input.

Such values are flat: their shapes are in the operation. Constant operands are flat float64 arrays.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Int
from scipy import sparse

from jaxpoly._layers.labels import labels_of
from jaxpoly._readers.builder import affine, filters, operators, pointwise, reduction
from jaxpoly._readers.builder.affine import Fixed
from jaxpoly._readers.builder.pointwise import NotPiecewiseLinearError, Value, as_affine
from jaxpoly._readers.builder.program import BoundPrimitive, Operation, Slot
from jaxpoly._readers.builder.unknowns import Unknown, derived, sample_of

Rule = Callable[..., Value | list[Value]]

COPIES = {"copy", "copy_p", "device_put", "name", "optimization_barrier", "stop_gradient"} | {
    "mesh_cast",
    "reshard",
    "sharding_constraint",
}
MOVES = {"broadcast_in_dim", "reshape", "squeeze", "transpose", "rev", "tile", "pad"} | {
    *("concatenate", "stack", "split", "unstack"),
    *("slice", "dynamic_slice", "dynamic_update_slice", "gather", "scatter"),
}


def run(operation: Operation, arrays: list[Any]) -> list[Any]:
    """Compute an operation on concrete arrays. NumPy does the commonest, which saves compiling them."""
    name, params, shape = operation.name, operation.params, operation.outputs[0].shape
    if name in COPIES:
        return arrays
    if name == "empty":  # A GPU would hand back whatever its memory held, which may be NaN.
        return [np.zeros(shape, operation.outputs[0].dtype)]
    if all(isinstance(array, np.ndarray) for array in arrays):
        if name == "convert_element_type":
            return [arrays[0].astype(operation.outputs[0].dtype)]
        if name == "squeeze" or (name == "reshape" and params["dimensions"] is None):
            return [arrays[0].reshape(shape)]
        if name == "transpose":
            return [arrays[0].transpose(params["permutation"])]
        if name == "dynamic_slice":  # Its starts are moved so that it fits.
            starts = np.clip(np.array(arrays[1:], int), 0, np.subtract(arrays[0].shape, shape))
            return [np.asarray(arrays[0][tuple(map(slice, starts, starts + shape))])]
        if name == "concatenate":
            return [np.concatenate(arrays, params["dimension"])]
        if name == "gather" and _picks_from_a_vector(arrays[0], arrays[1], params):
            return [arrays[0][arrays[1][..., 0]].reshape(shape)]
        if name == "broadcast_in_dim":
            new = [axis for axis in range(len(shape)) if axis not in params["broadcast_dimensions"]]
            return [np.broadcast_to(np.expand_dims(arrays[0], new), shape)]
    with jax.enable_x64(True), jax.ensure_compile_time_eval():
        # Copies, since JAX may hand back a rounded cache entry for an array that it has seen in float32.
        results = operation.run(*(np.array(a) if isinstance(a, np.ndarray) else a for a in arrays))
    return [concrete(result) for result in (results if isinstance(results, list | tuple) else [results])]


def run_later(operation: Operation, values: list[Any]) -> list[Any]:
    """The same for an operation on weights, of which some are unknown."""
    if operation.name in COPIES - {"stop_gradient"}:
        return values
    samples = run(operation, [sample_of(value) for value in values])
    return [Unknown(_result, (operation.run, i, *values), sample) for i, sample in enumerate(samples)]


def _result(primitive: BoundPrimitive, index: int, *arrays: Any) -> jax.Array:
    result = jax.tree.leaves(primitive(*arrays))[index]
    # XLA would drop a cast that is followed by a wider one.
    is_cast = primitive.primitive.name == "convert_element_type" and result.dtype != np.float64
    return jax.lax.optimization_barrier(result) if is_cast else result


def _picks_from_a_vector(array: np.ndarray, indices: np.ndarray, params: dict[str, Any]) -> bool:
    """Whether a gather takes single elements of a vector, all of them within its bounds."""
    is_single = params["slice_sizes"] == (1,) and indices.shape[-1:] == (1,)
    return is_single and bool(((indices >= 0) & (indices < len(array))).all())


def concrete(array: Any) -> Any:
    return array if jnp.issubdtype(array.dtype, jax.dtypes.extended) else np.asarray(array)


def is_float(slot: Slot) -> bool:
    return bool(jnp.issubdtype(slot.dtype, jnp.floating))


def _elementwise(function: Callable[..., Value]) -> Rule:
    return lambda operation, *values: function(*_broadcast(operation, values))


def _broadcast(operation: Operation, values: tuple[Value, ...]) -> list[Value]:
    shape = operation.outputs[0].shape
    indices = (np.broadcast_to(operators.positions(slot.shape), shape).ravel() for slot in operation.inputs)
    return [pointwise.take(value, index) for value, index in zip(values, indices, strict=True)]


def _convert(operation: Operation, value: Value) -> Value:
    if is_float(operation.outputs[0]) or operation.inputs[0].dtype == bool:
        return value
    if is_float(operation.inputs[0]) or operation.outputs[0].dtype != np.int64:
        raise NotPiecewiseLinearError(f"rounds to {operation.outputs[0].dtype}, which makes steps")
    return value


def _divide(operation: Operation, *values: Value) -> Value:
    a, b = _broadcast(operation, values)
    if not isinstance(b, Fixed) or not is_float(operation.outputs[0]):
        raise NotPiecewiseLinearError("divides by a value that depends on the input, or divides integers")
    return pointwise.multiply(a, derived(operator.truediv, 1.0, b))


def _compare(rule: Callable[[np.ndarray], np.ndarray], operation: Operation, *values: Value) -> Value:
    a, b, *_ = *_broadcast(operation, values), np.zeros(operation.outputs[0].size)
    return pointwise.of_sign(a, b, rule, f"'{operation.name}'{operation.place()}")


def _logical(function: Callable[..., Value], operation: Operation, *values: Value) -> Value:
    if operation.outputs[0].dtype != bool:
        raise NotPiecewiseLinearError("works on the bits of integers")
    return function(*_broadcast(operation, values))


def _select(operation: Operation, condition: Value, *cases: Value) -> Value | list[Value]:
    if isinstance(condition, Fixed):
        return _move(operation, condition, *cases)
    if len(cases) != 2:
        raise NotPiecewiseLinearError("switches between more than two cases")
    return pointwise.select(*_broadcast(operation, (condition, *cases)))


def _move(operation: Operation, *values: Value) -> list[Value]:
    """Run the operation on the positions of the elements, and see where they end up."""
    operands = zip(operation.inputs, values, strict=True)
    if any(isinstance(value, Unknown) and not is_float(slot) for slot, value in operands):
        return [_accumulate(operation, *values)]
    data: list[Value] = []
    arrays: list[np.ndarray] = []
    for slot, value in zip(operation.inputs, values, strict=True):
        if is_float(slot) or len(values) == 1:
            arrays.append(operators.positions(slot.shape) + float(sum(map(len, data))))
            data.append(value)
        elif isinstance(value, np.ndarray):
            arrays.append(value.astype(slot.dtype).reshape(slot.shape))
        else:
            raise NotPiecewiseLinearError("has an index or a mask that depends on the input")
    moved = run(operation, arrays)
    if operation.name == "gather" and not np.array_equal(
        run(operation, [arrays[0] + 1, *arrays[1:]])[0], moved[0] + 1
    ):
        raise NotPiecewiseLinearError("reads out of bounds")
    joined = data[0] if len(data) == 1 else pointwise.joined(data)
    return [pointwise.take(joined, index.ravel().astype(int)) for index in moved]


def _dot(operation: Operation, *values: Value) -> Value:
    side = int(isinstance(values[0], Fixed))
    if not isinstance(values[1 - side], Fixed):
        raise NotPiecewiseLinearError("multiplies two values that both depend on the input")
    x = as_affine(values[side])
    weights = x.draft.numbers(values[1 - side]).reshape(operation.inputs[1 - side].shape)
    arguments = operation.inputs[side].shape, weights, side, operation.params["dimension_numbers"]
    if x.draft.is_exact:
        return x.mapped(operators.contraction(*arguments))
    return filters.contracted(x, *arguments)


def _convolve(operation: Operation, x: Value, weights: Value) -> Value:
    if not isinstance(weights, Fixed) or operation.params["batch_group_count"] != 1:
        raise NotPiecewiseLinearError("has a filter that depends on the input, or groups along the batch")
    x = as_affine(x)
    numbers = x.draft.numbers(weights).reshape(operation.inputs[1].shape)
    arguments = operation.inputs[0].shape, numbers, operation.params
    # With many groups, as in a depthwise convolution, the matrix is small.
    if x.draft.is_exact or operation.params["feature_group_count"] ** 3 > numbers.size:
        return x.mapped(operators.convolution(*arguments))
    return filters.convolved(x, *arguments)


def _accumulate(operation: Operation, *values: Value) -> Value:
    """A linear operation with no closed form here, or with indices that are unknown."""
    operands = list(zip(operation.inputs, values, strict=True))
    if not all(is_float(slot) or isinstance(value, Fixed) for slot, value in operands):
        raise NotPiecewiseLinearError("has an index or a mask that depends on the input")
    x = pointwise.joined([value for slot, value in operands if is_float(slot)])
    affine.require_room(len(x) ** 2)
    types = [jax.ShapeDtypeStruct(slot.shape, slot.dtype) for slot in operation.inputs]
    indices = [value for slot, value in operands if not is_float(slot)]
    with jax.enable_x64(True), jax.ensure_compile_time_eval():
        matrix = x.draft.numbers(derived(_images_of_a_basis, operation.run, types, len(x), *indices))
    return x.mapped(sparse.csr_array(matrix.reshape(len(x), -1).T))


def _images_of_a_basis(primitive: BoundPrimitive, types: list[Any], size: int, *indices: Any) -> jax.Array:
    def image(vector: Any) -> jax.Array:
        parts = iter(jnp.split(vector, np.cumsum([own.size for own in types if is_float(own)])))
        others = iter(indices)
        arrays = [
            next(parts if is_float(own) else others).astype(own.dtype).reshape(own.shape) for own in types
        ]
        return primitive(*arrays)

    images = jax.vmap(image)(jnp.eye(size + 1, size)).astype(np.float64)
    # The last is that of zero. An index out of bounds can fill in a constant, which no matrix gives.
    return jnp.where(images[-1] == 0, images[:-1], np.nan).ravel()


def _groups(operation: Operation) -> Int[np.ndarray, "results terms"]:
    """The positions that a reduction or a pooling combines into each result, padded with -1."""
    shape, params = operation.inputs[0].shape, operation.params
    if "axes" in params:
        return operators.grouped(operators.positions(shape), (), params["axes"])[0]
    names = ("window_dimensions", "window_strides", "padding", "base_dilation", "window_dilation")
    groups = operators.windows(shape, *(params[name] for name in names))
    return groups.reshape(-1, groups.shape[-1])


def _sum(operation: Operation, x: Value) -> Value:
    return as_affine(x).mapped(operators.weighted_sums(_groups(operation), 1.0, len(x)))


def _max(operation: Operation, x: Value) -> Value:
    """A tournament: each round is a layer, with a neuron for each match. Overlapping windows share them."""
    value = as_affine(x)
    groups = -np.sort(-_without_masked(_groups(operation), value.offset == -np.inf), 1)
    if not (groups[:, :1] >= 0).all():
        raise NotPiecewiseLinearError("has a window that lies wholly in the padding")
    if not value.draft.is_exact:
        value = reduction.on_grids(value, groups)
    while groups.shape[1] > 1:
        padded = np.pad(groups, [(0, 0), (0, groups.shape[1] % 2)], constant_values=-1)
        keys = (padded.reshape(-1, 2) + 1) @ [len(value) + 1, 1]
        keys, places, groups = np.unique(keys, return_index=True, return_inverse=True)
        pairs = np.column_stack(np.divmod(keys, len(value) + 1)) - 1
        groups = groups.reshape(len(padded), -1) - int(pairs[0, 0] < 0)
        first, second = pairs[pairs[:, 0] >= 0].T
        matches = np.flatnonzero(second >= 0)
        offsets = value.rounded().offset
        is_swapped = (second >= 0) & pointwise.is_far_below(offsets[first], offsets[second])
        first, second = np.where(is_swapped, [second, first], [first, second])
        winners = value.take(first)
        if len(matches):
            windows = places[pairs[:, 0] >= 0][matches] // groups.shape[1]  # the first that holds each match
            labels = labels_of(value.draft.module, windows)
            leads = value.draft.matches(value.take(second[matches]) + -value.take(first[matches]), labels)
            winners = winners + leads.mapped(affine.selection(matches, len(first)).T.tocsr())
        value = winners
    return value.take(groups[:, 0])


def _without_masked(
    groups: Int[np.ndarray, "results terms"], masked: Bool[np.ndarray, " n"]
) -> Int[np.ndarray, "results terms"]:
    """Turn elements that are minus infinity into padding. A group of nothing else keeps one of them."""
    kept = np.where(masked[groups], -1, groups)
    lost = (kept < 0).all(1)
    kept[lost, :1] = groups[lost].max(1, keepdims=True, initial=-1)
    return kept


def _min(operation: Operation, x: Value) -> Value:
    return pointwise.negate(_max(operation, -as_affine(x)))


RULES: dict[str, Rule] = {
    **dict.fromkeys(COPIES, lambda _, *values: list(values)),
    **dict.fromkeys(MOVES, _move),
    **dict.fromkeys(("add", "add_any"), _elementwise(pointwise.add)),
    **dict.fromkeys(("reduce_sum", "reduce_window_sum"), _sum),
    **dict.fromkeys(("reduce_max", "reduce_window_max"), _max),
    **dict.fromkeys(("reduce_min", "reduce_window_min"), _min),
    **dict.fromkeys(("cumsum", "scatter-add"), _accumulate),
    "convert_element_type": _convert,
    "dot_general": _dot,
    "conv_general_dilated": _convolve,
    "neg": _elementwise(pointwise.negate),
    "sub": _elementwise(pointwise.subtract),
    "mul": _elementwise(pointwise.multiply),
    "div": _divide,
    "max": _elementwise(pointwise.maximum),
    "min": _elementwise(pointwise.minimum),
    "abs": _elementwise(lambda x: pointwise.maximum(x, pointwise.negate(x))),
    "clamp": _elementwise(lambda low, x, high: pointwise.minimum(pointwise.maximum(x, low), high)),
    "select_n": _select,
    "sign": partial(_compare, lambda sign: sign),
    "gt": partial(_compare, lambda sign: sign > 0),
    "ge": partial(_compare, lambda sign: sign >= 0),
    "lt": partial(_compare, lambda sign: sign < 0),
    "le": partial(_compare, lambda sign: sign <= 0),
    "and": partial(_logical, pointwise.minimum),
    "or": partial(_logical, pointwise.maximum),
    "not": partial(_logical, lambda x: pointwise.subtract(np.ones(len(x)), x)),
}
