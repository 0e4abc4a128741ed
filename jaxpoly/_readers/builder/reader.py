"""Run a program on symbolic values to get its layers, and check them against the function itself."""

from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float
from scipy import sparse

from jaxpoly._errors import InputError
from jaxpoly._layers.frame import Frame
from jaxpoly._layers.layer import Layer
from jaxpoly._readers.builder import affine, rules
from jaxpoly._readers.builder.affine import Affine, Draft
from jaxpoly._readers.builder.layers import finish
from jaxpoly._readers.builder.nnx_modules import keeping_modules, on_a_copy
from jaxpoly._readers.builder.pointwise import Bent, NotPiecewiseLinearError, as_affine
from jaxpoly._readers.builder.program import Operation, Program, Slot, trace

_MAX_ELEMENTS = 2**22
_REMEDY = (
    "jaxpoly reads continuous piecewise linear functions: dense layers, convolutions, pooling, ReLU and its "
    "relatives. Leave out a final sigmoid or softmax, and put BatchNorm and Dropout in eval mode."
)


def read_function(f: Callable[[Any], Any], shape: tuple[int, ...], frame: Frame | None = None) -> list[Layer]:
    """The layers of `f`, as a function of its flattened input or of the frame's coordinates."""
    call = on_a_copy(f)
    with keeping_modules():
        program = trace(lambda _, x: call(x), [], shape)
    layers = read_program(program, [], frame)
    check_reading(program, [], layers, frame)
    return layers


def read_program(program: Program, weights: Sequence[Any], frame: Frame | None = None) -> list[Layer]:
    _screen(program)
    x = _input(program.input.size, frame)
    values: dict[Slot, Any] = dict(zip(program.weights, weights, strict=True)) | {program.input: x}
    last_use = {slot: operation for operation in program.operations for slot in operation.inputs}
    # Infinite bounds are legal, and weights that end up infinite or NaN are refused by `finish`.
    with np.errstate(all="ignore"):
        for operation in program.operations:
            results = _apply(operation, [_fetch(values, slot) for slot in operation.inputs])
            values.update(zip(operation.outputs, results, strict=True))
            for slot in operation.inputs:
                if last_use[slot] is operation:
                    values.pop(slot, None)
        return finish(_output(_fetch(values, program.output), x.draft))


def only_moves_weights(program: Program) -> bool:
    """Whether weights reach the input's path as they are, with no mask, clip or other arithmetic on them."""
    varying, weights = _downstream(program, [program.input]), _downstream(program, program.weights)
    harmless = rules.COPIES | {"convert_element_type", "reshape", "squeeze", "transpose", "broadcast_in_dim"}
    return all(
        operation.name in harmless or not varying.isdisjoint(operation.inputs)
        for operation in program.operations
        if not weights.isdisjoint(operation.inputs)
    )


def check_reading(
    program: Program, weights: Sequence[Any], layers: Sequence[Layer], frame: Frame | None = None
) -> None:
    """Refuse layers that differ from the function by more than its own rounding, on a few seeded inputs."""
    points = np.random.default_rng(0).normal(size=(6, len(layers[0].kernel)))
    points *= np.array([0, 0.1, 1, 1, 3, 10])[:, None]
    if frame is None:
        inputs = points = points.astype(np.float32).astype(np.float64)
    else:
        points = np.vstack([frame.anchors, points[:4] * np.abs(frame.anchors).max()])
        inputs = frame.origin + np.tensordot(points, frame.axes, 1)
    expected = np.stack([program.evaluate(weights, x) for x in inputs])
    types = {slot.dtype for slot in _downstream(program, [program.input]) if rules.is_float(slot)}
    eps = max(float(jnp.finfo(dtype).eps) for dtype in (np.float32, *types))
    actual, size = _evaluate(layers, points, 16 * np.sqrt(eps) * np.abs(inputs).max())
    wrong = ~(np.abs(actual - expected) <= np.sqrt(eps) * size + 16 * eps * np.abs(inputs).max())
    if wrong.any():
        raise InputError(
            f"The function returns {expected[wrong][0]} where its traced operations give {actual[wrong][0]}. "
            "It must be deterministic, finite and the same under jax.jit as outside it."
        )


def _evaluate(
    layers: Sequence[Layer], x: Float[np.ndarray, "points d"], noise: float
) -> tuple[np.ndarray, np.ndarray]:
    """The outputs, and the size of the terms that went into them, which sets the scale of their rounding."""
    variance = x**2 + noise**2
    for layer in layers:
        x = layer.activate(x @ layer.kernel + layer.bias)
        variance = variance @ layer.kernel**2 + layer.bias**2
        variance[:, : layer.neurons] *= np.maximum(layer.slopes**2, 1)
    return x, np.sqrt(variance)


def _downstream(program: Program, slots: Sequence[Slot]) -> set[Slot]:
    reached = set(slots)
    for operation in program.operations:
        if not reached.isdisjoint(operation.inputs):
            reached.update(operation.outputs)
    return reached


def _screen(program: Program) -> None:
    """Refuse what shows in the list of operations, before any work is done."""
    varying = _downstream(program, [program.input])
    if any(operation.name in ("random_bits", "threefry2x32") for operation in program.operations):
        raise InputError(
            "The model draws random numbers ('random_bits'), as Dropout does in training. "
            "Put it in eval mode, and draw any fixed random weights outside the function."
        )
    unknown = [
        operation
        for operation in program.operations
        if operation.name not in rules.RULES and not varying.isdisjoint(operation.inputs)
    ]
    if unknown:
        names = dict.fromkeys(f"'{operation.name}'{operation.place()}" for operation in unknown[:50])
        raise InputError(f"Cannot read the model: it applies {', '.join(list(names)[:8])}. {_REMEDY}")
    if any(jnp.issubdtype(slot.dtype, jnp.complexfloating) for slot in varying):
        raise InputError(f"Cannot read the model: it computes with complex numbers. {_REMEDY}")
    affine.require_room(max(slot.size for slot in varying), _MAX_ELEMENTS, "elements in one array")


def _input(size: int, frame: Frame | None) -> Affine:
    if frame is None:
        return Affine(Draft(size), 0, sparse.eye_array(size, format="csr"), np.zeros(size))
    axes = frame.axes.reshape(len(frame.axes), size)
    return Affine(Draft(len(axes)), 0, sparse.csr_array(axes.T), frame.origin.ravel())


def _fetch(values: dict[Slot, Any], slot: Slot) -> Any:
    value = values.get(slot, slot.value)
    return value if isinstance(value, Affine | Bent) else rules.concrete(value)


def _apply(operation: Operation, values: list[Any]) -> list[Any]:
    if not any(isinstance(value, Affine | Bent) for value in values):
        return rules.run(operation, values)
    flat = [
        value if isinstance(value, Affine | Bent) else value.astype(np.float64).ravel() for value in values
    ]
    if any(isinstance(value, np.ndarray) and np.isnan(value).any() for value in flat):
        raise InputError(
            f"The operation '{operation.name}'{operation.place()} has NaN among its weights, but they must "
            "be finite. If training diverged, use an earlier checkpoint."
        )
    try:
        results = rules.RULES[operation.name](operation, *flat)
    except NotPiecewiseLinearError as error:
        raise InputError(
            f"Cannot read the model: '{operation.name}'{operation.place()} {error}. {_REMEDY}"
        ) from None
    return results if isinstance(results, list) else [results]


def _output(value: Any, draft: Draft) -> Affine:
    if isinstance(value, np.ndarray):
        return affine.constant(draft, value.astype(np.float64).ravel())
    try:
        return as_affine(value)
    except NotPiecewiseLinearError as error:
        raise InputError(f"Cannot read the model: its output {error}. {_REMEDY}") from None
