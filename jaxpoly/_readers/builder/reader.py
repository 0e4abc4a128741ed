"""Run a program on symbolic values to get its layers, and check them against the function itself."""

import contextlib
from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import Any

import jax.numpy as jnp
import numpy as np
from scipy import sparse

from jaxpoly._errors import InputError, TooLargeError
from jaxpoly._exact.stable import without_stable
from jaxpoly._layers.frame import BoundedFrame, Frame
from jaxpoly._layers.labels import Chain
from jaxpoly._layers.layer import Layer
from jaxpoly._readers.builder import affine, rules
from jaxpoly._readers.builder.affine import Affine, Draft, Fixed
from jaxpoly._readers.builder.check import Original, check_layers
from jaxpoly._readers.builder.heads import find_head
from jaxpoly._readers.builder.layers import finish
from jaxpoly._readers.builder.marks import traced_layers
from jaxpoly._readers.builder.nnx_modules import copy_of, keeping_modules
from jaxpoly._readers.builder.pointwise import Bent, NotPiecewiseLinearError, as_affine
from jaxpoly._readers.builder.program import Operation, Program, Slot, trace, trace_translation
from jaxpoly._readers.builder.reduction import reduced_layers
from jaxpoly._readers.builder.refusals import to_eval_mode, unreadable
from jaxpoly._readers.builder.unknowns import Unknown, derived
from jaxpoly._readers.options import Options, Shape

_MAX_ELEMENTS = 2**22
_FEW_FEATURES = 2**12  # Outputs of all a model's convolutions, up to which it is read without rounding.
_FLOAT32_EPS = float(np.finfo(np.float32).eps)


def read_function(f: Callable[[Any], Any], shape: Shape, options: Options) -> Chain:
    """The layers of `f`, as a function of its flattened input or of the coordinates of a slice."""
    with keeping_modules():
        program = trace(lambda _, x: copy_of(f)(x), [], shape)
    program = settle_head(program, options.logits)
    layers = read_program(program, [], options.frame)
    if not program.traced_slots([]):
        check_reading(program, [], layers, options.frame)
    return layers


def read_translation(
    f: Callable[[Any], Any], shape: Shape, options: Options, original: Original | None, eps: float = 0.0
) -> Chain:
    """The layers of another library's model, from its translation `f` into JAX.

    They are checked against the `original`, if there is one to run, which rounds to a relative `eps`.
    """
    require_small_array(shape)
    program = settle_head(trace_translation(f, shape), options.logits)
    layers = read_program(program, [], options.frame)
    if original is not None:
        check_layers(layers, original, eps=max(eps, _FLOAT32_EPS), head=program.head, frame=options.frame)
    return layers


def require_small_array(shape: Sequence[int]) -> None:
    affine.require_room(prod(map(int, shape)), _MAX_ELEMENTS, "elements in one array")


def settle_head(program: Program, logits: bool) -> Program:
    """Drop a final sigmoid, tanh, softmax or log-softmax if logits were asked for, or else refuse it."""
    head = find_head(program)
    if head is None:
        return program
    headless = program.ending_at(head.logits)._replace(head=head.name)
    if logits:
        return headless
    _screen(headless)  # Asking for logits would not help a model that has other faults.
    raise unreadable(
        f"it ends in a {head.name}{head.last.place()}, which is not piecewise linear",
        "To read what goes into that, pass logits=True to Network.from_params, from_function, from_file or "
        "slice_through, or --logits on the command line.",
    )


def read_program(program: Program, weights: Sequence[Any], frame: Frame | None = None) -> Chain:
    """On a bounded slice, concrete layers have only the neurons that may bend there."""
    _screen(program)
    run = partial(_run, program, weights, frame)
    inputs = program.input.size if frame is None else len(frame.axes)
    # Infinite bounds are legal, and weights that end up infinite or NaN are refused by `finish`.
    with np.errstate(all="ignore"):
        if program.traced_slots(weights):
            return traced_layers(run, inputs)
        if not isinstance(frame, BoundedFrame):
            return finish(run(Draft(inputs)))
        frame.read_another = partial(read_program, program, weights)
        convolutions = (own for own in program.operations if own.name == "conv_general_dilated")
        if sum(own.outputs[0].size for own in convolutions) <= _FEW_FEATURES:
            with contextlib.suppress(TooLargeError):
                return without_stable(finish(run(Draft(inputs))), frame.bounds)
        return reduced_layers(run, frame.bounds)


def _run(program: Program, weights: Sequence[Any], frame: Frame | None, draft: Draft) -> Affine:
    x = _input(draft, frame)
    values: dict[Slot, Any] = dict(zip(program.weights, weights, strict=True)) | {program.input: x}
    rng = np.random.default_rng(0)
    for slot in program.traced_slots(weights):
        values[slot] = Unknown.traced(values.get(slot, slot.value), rng)
    last_use = {slot: operation for operation in program.operations for slot in operation.inputs}
    owners = dict(zip(program.weights, program.modules, strict=False))
    for operation in program.operations:
        # An operation belongs to the module whose weights it reads, or reads a function of.
        owner = next(filter(None, map(owners.get, operation.inputs)), "")
        draft.module = owner or operation.scope()
        results = _apply(operation, [_fetch(values, slot) for slot in operation.inputs])
        if isinstance(results[0], Fixed):
            owners |= dict.fromkeys(operation.outputs, owner)
        values.update(zip(operation.outputs, results, strict=True))
        for slot in operation.inputs:
            if last_use[slot] is operation:
                values.pop(slot, None)
    return _output(_fetch(values, program.output), draft)


def weight_casts(program: Program) -> dict[int, list[Any]] | None:
    """The types that may round each weight on its way to the input's path.

    None if a weight meets anything but casts and moves on that way, such as a mask or a clip.
    """
    varying = _downstream(program, [program.input])
    moves = rules.COPIES | {"convert_element_type", "reshape", "squeeze", "transpose", "broadcast_in_dim"}
    origins = {slot: i for i, slot in enumerate(program.weights)}
    casts: dict[int, list[Any]] = {}
    for operation in program.operations:
        if origins.keys().isdisjoint(operation.inputs) or not varying.isdisjoint(operation.inputs):
            continue
        if operation.name not in moves or len(operation.inputs) > 1:
            return None
        (source,), (result,) = operation.inputs, operation.outputs
        origins[result] = origins[source]
        if result.dtype not in (source.dtype, np.float64):
            casts.setdefault(origins[source], []).append(result.dtype)
    return casts


def check_reading(
    program: Program, weights: Sequence[Any], layers: Sequence[Layer], frame: Frame | None = None
) -> None:
    """Refuse layers that differ from the program's own function by more than its rounding."""
    types = {slot.dtype for slot in _downstream(program, [program.input]) if rules.is_float(slot)}
    eps = max(float(jnp.finfo(dtype).eps) for dtype in (np.float32, *types))
    check_layers(layers, partial(program.evaluate, weights), eps=eps, head=program.head, frame=frame)


def _downstream(program: Program, slots: Sequence[Slot]) -> set[Slot]:
    reached = set(slots)
    for operation in program.operations:
        if not reached.isdisjoint(operation.inputs):
            reached.update(operation.outputs)
    return reached


def _screen(program: Program) -> None:
    """Refuse what shows in the list of operations, before any work is done."""
    varying = _downstream(program, [program.input])
    for operation in program.operations:
        if operation.name in ("random_bits", "threefry2x32"):
            raise unreadable(
                "it draws random numbers ('random_bits'), as Dropout does in training",
                f"{to_eval_mode(operation.files())} Draw any fixed random weights outside the function.",
            )
    unknown = [
        operation
        for operation in program.operations
        if operation.name not in rules.RULES and not varying.isdisjoint(operation.inputs)
    ]
    if unknown and "BatchNorm" in unknown[0].place():
        raise unreadable("its BatchNorm is in training mode", to_eval_mode(unknown[0].files()))
    if unknown:
        names = dict.fromkeys(f"'{operation.name}'{operation.place()}" for operation in unknown[:50])
        raise unreadable(f"it applies {', '.join(list(names)[:8])}")
    if any(jnp.issubdtype(slot.dtype, jnp.complexfloating) for slot in varying):
        raise unreadable("it computes with complex numbers")
    if narrow := {str(slot.dtype) for slot in varying if rules.is_float(slot) and slot.dtype.itemsize < 2}:
        raise unreadable(f"it casts to {min(narrow)}, and that rounding makes steps", "Take the cast out.")
    require_small_array(max((slot.shape for slot in varying), key=prod))


def _input(draft: Draft, frame: Frame | None) -> Affine:
    size = draft.widths[0]
    if frame is None:
        return Affine(draft, 0, sparse.eye_array(size, format="csr"), np.zeros(size))
    return Affine(draft, 0, sparse.csr_array(frame.axes.reshape(size, -1).T), frame.origin.ravel())


def _fetch(values: dict[Slot, Any], slot: Slot) -> Any:
    value = values.get(slot, slot.value)
    return value if isinstance(value, Affine | Bent | Unknown) else rules.concrete(value)


def _flattened(array: Any) -> Any:
    return array.astype(np.float64).ravel()


def _apply(operation: Operation, values: list[Any]) -> list[Any]:
    if not any(isinstance(value, Affine | Bent) for value in values):
        is_unknown = any(isinstance(value, Unknown) for value in values)
        return (rules.run_later if is_unknown else rules.run)(operation, values)
    flat = [value if isinstance(value, Affine | Bent) else derived(_flattened, value) for value in values]
    if any(isinstance(value, np.ndarray) and np.isnan(value).any() for value in flat):
        raise InputError(
            f"The operation '{operation.name}'{operation.place()} has NaN among its weights, but they must "
            "be finite. If training diverged, use an earlier checkpoint."
        )
    try:
        results = rules.RULES[operation.name](operation, *flat)
    except NotPiecewiseLinearError as error:
        raise unreadable(f"'{operation.name}'{operation.place()} {error}") from None
    return results if isinstance(results, list) else [results]


def _output(value: Any, draft: Draft) -> Affine:
    if isinstance(value, Fixed):
        return affine.constant(draft, derived(_flattened, value))
    try:
        return as_affine(value)
    except NotPiecewiseLinearError as error:
        raise unreadable(f"its output {error}") from None
