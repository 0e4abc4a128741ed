"""A function's jaxpr as a flat list of operations. No other file depends on JAX's internals."""

import contextlib
import warnings
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import Literal

from jaxpoly import _forks
from jaxpoly._errors import InputError, JaxpolyError
from jaxpoly._layers.arrays import is_traced
from jaxpoly._readers.builder.refusals import training_remedy
from jaxpoly._readers.options import Shape

Function = Callable[[Sequence[Any], Any], Any]

_CALLS = {"jit", "closed_call", "core_call", "custom_jvp_call", "custom_vjp_call", "remat2", "checkpoint"}
_FUNCTION_FILES = ("/nn/functions.py", "/ops/special.py")  # Newer JAX keeps softmax in the second.
_LAYER_CALLS = (".__call__", ".call")  # The second is that of a Keras layer.
_LABEL = "translated:"


@dataclass(eq=False)
class Slot:
    """An array of the program. It has a `value` if that was fixed when the function was traced."""

    shape: tuple[int, ...]
    dtype: Any
    value: Any = None

    @property
    def size(self) -> int:
        return prod(self.shape)


@dataclass(frozen=True)
class BoundPrimitive:
    """A primitive with its parameters. Unlike a `partial`, it equals another of the same."""

    primitive: Any
    params: tuple[tuple[str, Any], ...]

    def __call__(self, *arrays: Any) -> Any:
        return self.primitive.bind(*arrays, **dict(self.params))


class Operation(NamedTuple):
    """`run` computes it on arrays. `sources` are JAX's records of the calls that it is nested in."""

    name: str
    params: dict[str, Any]
    inputs: list[Slot]
    outputs: list[Slot]
    run: BoundPrimitive
    sources: tuple[Any, ...]

    def place(self) -> str:
        """The library function or layer that it came from, such as ' (in gelu)', where that is known."""
        for source in self.sources:
            if label := str(source.name_stack).partition(_LABEL)[2]:
                return f" (in {label})"
        for traceback in filter(None, (source.traceback for source in self.sources)):
            frames = [(frame.file_name.replace("\\", "/"), frame.function_name) for frame in traceback.frames]
            functions = [name for file, name in frames if file.endswith(_FUNCTION_FILES)]
            layers = [name for file, name in frames if name.endswith(_LAYER_CALLS) and "/jax/" not in file]
            # Frames run outwards: silu calls sigmoid, and a model calls its LayerNorm.
            if names := [name for name in functions[::-1] + layers if name[0] != "_"]:
                return f" (in {names[0].removesuffix('.__call__').removesuffix('.call')})"
        return ""

    def scope(self) -> str:
        """The module or node that it ran in, from the named scopes that linen, Haiku and Keras open."""
        scopes = filter(None, (str(source.name_stack) for source in self.sources))
        return "/".join(scopes).partition(_LABEL)[0]

    def files(self) -> list[str]:
        """Those of the code that it came from, innermost first."""
        tracebacks = filter(None, (source.traceback for source in self.sources))
        return [frame.file_name for traceback in tracebacks for frame in traceback.frames]


class Program(NamedTuple):
    """The operations that `function(weights, x)` needs for its output, in order."""

    function: Function
    weights: list[Slot]
    input: Slot
    output: Slot
    operations: list[Operation]
    head: str | None = None  # What the function goes on to apply to that output, such as "softmax".
    modules: Sequence[str] = ()  # The one that holds each weight, where that is known.

    def ending_at(self, output: Slot) -> "Program":
        """Only the operations that this array needs."""
        needed = {output}
        operations = []
        for operation in reversed(self.operations):
            if not needed.isdisjoint(operation.outputs):
                needed.update(operation.inputs)
                operations.append(operation)
        return self._replace(output=output, operations=operations[::-1])

    def traced_slots(self, weights: Sequence[Any]) -> list[Slot]:
        """The traced arrays that it reads, among these weights or in the function's closure."""
        given = dict(zip(self.weights, weights, strict=True))
        needed = [self.output, *(slot for operation in self.operations for slot in operation.inputs)]
        return [slot for slot in dict.fromkeys(needed) if is_traced(given.get(slot, slot.value))]

    def outline(self) -> list[Any]:
        """A description that is equal only for programs that compute the same from the same weights."""
        made = (slot for operation in self.operations for slot in operation.outputs)
        numbers = {slot: i for i, slot in enumerate([*self.weights, self.input, *made])}

        def describe(slot: Slot) -> tuple[Any, ...]:
            is_key = jax.dtypes.issubdtype(slot.dtype, jax.dtypes.extended)
            is_hidden = is_key or slot.value is None or is_traced(slot.value)
            content = slot if is_hidden else np.asarray(slot.value).tobytes()
            return slot.shape, slot.dtype, numbers.get(slot, content)

        steps = [(step.name, step.params, *map(describe, step.inputs)) for step in self.operations]
        return [*steps, describe(self.output), self.head]

    def evaluate(self, weights: Sequence[Any], inputs: np.ndarray) -> np.ndarray:
        """What the function itself returns for each row, called as its owner would call it."""
        rows = inputs.reshape(-1, *self.input.shape).astype(jax.dtypes.canonicalize_dtype(self.input.dtype))
        # Forcing evaluation is for a caller under jit. It is slow, as Flax's shape checks then draw weights.
        eagerly = jax.ensure_compile_time_eval if is_traced(jax.device_put(rows)) else contextlib.nullcontext
        with jax.default_matmul_precision("highest"), eagerly():
            outputs = [jax.tree.leaves(self.function(weights, jax.device_put(x)))[0] for x in rows]
        return np.array([np.asarray(y).astype(np.float64).ravel() for y in outputs])


def trace(function: Function, weights: Sequence[Any], shape: tuple[int, ...]) -> Program:
    """Trace on one input of this shape, or on a batch of one if the function needs a batch axis.

    float64 comes first, since a float32 trace rounds NumPy weights and Python numbers.
    """
    shapes = (shape, (1, *shape))
    for attempt in shapes:
        if recording := _record_in_float64(function, weights, attempt):
            return recording.program(function)
    errors = []
    for attempt in shapes:
        try:
            recording = _record(function, weights, jax.ShapeDtypeStruct(attempt, np.float32))
        except JaxpolyError:
            raise
        except Exception as error:  # The user's code may raise anything.
            errors.append(error)
        else:
            return recording.program(function)
    remedy = training_remedy(errors[0]) or (
        "Check that shape, and use jax.numpy with no Python branch on the input, or pass a PyTorch module "
        "itself."
    )
    raise InputError(
        f"JAX could not trace the model on an input of shape {shape}. {remedy} "
        f"It raised {type(errors[0]).__name__}: " + str(errors[0]).strip().partition("\n")[0]
    ) from errors[0]


def trace_translation(function: Callable[[Any], Any], shape: tuple[int, ...]) -> Program:
    """Trace one of the readers' own functions, whose shape is known and whose arrays are its own copies."""

    def call(_: Sequence[Any], x: Any) -> Any:
        return function(x)

    with jax.enable_x64(True):
        return _record(call, [], jax.ShapeDtypeStruct(shape, np.float64)).program(call)


def labelled(name: str, module: str) -> contextlib.AbstractContextManager:
    """Marks what is traced inside as the translation of another library's operator, in its module or node."""
    return jax.named_scope(module + _LABEL + name)


def _record_in_float64(function: Function, weights: Sequence[Any], shape: Shape) -> "_Recording | None":
    """None if the function fails."""

    def attempt(weights: Sequence[Any], x: Any) -> Any:
        # Failing inside the trace, and not out of it, lets it show which conversions it made.
        with contextlib.suppress(Exception):
            return function(weights, x)

    try:
        with jax.enable_x64(True):
            recording = _record(attempt, weights, jax.ShapeDtypeStruct(shape, np.float64))
    except Exception:  # It returned something that is no array. The float32 attempt reports that.
        return None
    if not jax.config.read("jax_enable_x64"):
        _forget(recording.conversions)
    return recording if recording.outputs else None


def _forget(conversions: Sequence[weakref.ref]) -> None:
    """Take float64 conversions of NumPy arrays out of JAX's table, and leave all its other caches alone.

    JAX hands out its conversion of an array, whatever the precision, for as long as anything holds that, as
    `jax.checkpoint` does. One left behind would crash the caller's float32 program. The table drops an entry
    when a weak reference reports its death, so that report is made early.
    """
    for conversion in conversions:
        for reference in weakref.getweakrefs(conversion()):
            if reference.__callback__ is not None:
                reference.__callback__(reference)


def _record(function: Function, weights: Sequence[Any], x: jax.ShapeDtypeStruct) -> "_Recording":
    _forks.require_jax("Reading a model that is more than its weights")
    # Without jit, loops unroll and inner functions cache no trace. Warnings would be about our trial inputs.
    with jax.disable_jit(), warnings.catch_warnings(action="ignore"):
        closed = jax.make_jaxpr(lambda *arguments: function(*arguments))(list(weights), x)
    recording = _Recording()
    recording.inputs = [recording.slot(aval) for aval in closed.in_avals]
    recording.outputs = recording.inline(closed, recording.inputs, ())
    return recording


@dataclass
class _Recording:
    """A jaxpr with its calls inlined. `conversions` are JAX's 64-bit versions of the NumPy arrays in it."""

    inputs: list[Slot] = field(default_factory=list)
    outputs: list[Slot] = field(default_factory=list)
    operations: list[Operation] = field(default_factory=list)
    conversions: list[weakref.ref] = field(default_factory=list)

    def slot(self, aval: Any, value: Any = None) -> Slot:
        if type(value).__name__ == "TypedNdArray" and value.ndim and value.dtype.itemsize == 8:
            self.conversions.append(weakref.ref(value))
        if not (value is None or is_traced(value) or isinstance(value, jax.Array)):
            value = np.array(value, aval.dtype)
        return Slot(tuple(getattr(aval, "shape", ())), getattr(aval, "dtype", None), value)

    def inline(self, closed: Any, inputs: Sequence[Slot], sources: tuple[Any, ...]) -> list[Slot]:
        jaxpr, consts = getattr(closed, "jaxpr", closed), getattr(closed, "consts", ())
        slots = {var: self.slot(var.aval, const) for var, const in zip(jaxpr.constvars, consts, strict=True)}
        slots.update(zip(jaxpr.invars, inputs, strict=True))

        def read(var: Any) -> Slot:
            return self.slot(var.aval, var.val) if isinstance(var, Literal) else slots[var]

        for eqn in jaxpr.eqns:
            outputs = self._equation(eqn, [*map(read, eqn.invars)], (*sources, eqn.source_info))
            slots.update(zip(eqn.outvars, outputs, strict=True))
        return [*map(read, jaxpr.outvars)]

    def _equation(self, eqn: Any, inputs: list[Slot], sources: tuple[Any, ...]) -> list[Slot]:
        name, params = eqn.primitive.name, eqn.params
        if name in _CALLS:
            return self.inline(params.get("jaxpr") or params["call_jaxpr"], inputs, sources)
        outputs = [self.slot(var.aval) for var in eqn.outvars]
        run = BoundPrimitive(eqn.primitive, tuple(params.items()))
        self.operations.append(Operation(name, params, inputs, outputs, run, sources))
        return outputs

    def program(self, function: Function) -> Program:
        if len(self.outputs) != 1 or not self.outputs[0].size:
            raise InputError(
                f"The model returns arrays of shapes {[slot.shape for slot in self.outputs]}, but must "
                "return one array of outputs. Give Network.from_function a function that picks it."
            )
        *weights, x = self.inputs
        return Program(function, weights, x, self.outputs[0], self.operations).ending_at(self.outputs[0])
