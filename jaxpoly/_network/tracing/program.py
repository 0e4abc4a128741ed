"""A function's jaxpr as a flat list of operations. No other file depends on JAX's internals."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import Literal

from jaxpoly._errors import InputError, JaxpolyError, TooLargeError
from jaxpoly._network.arrays import is_traced

_CALLS = {"jit", "pjit", "closed_call", "core_call", "custom_jvp_call", "custom_vjp_call", "remat2", "checkpoint"}
_MAX_OPERATIONS = 100_000


@dataclass(eq=False)
class Slot:
    """An array of the program. It has a `value` if that was fixed when the function was traced."""

    shape: tuple[int, ...]
    dtype: Any
    value: Any = None

    @property
    def size(self) -> int:
        return int(np.prod(self.shape, dtype=object))


class Operation(NamedTuple):
    """`run` computes it on arrays. `sources` are the tracebacks of the calls that it is nested in."""

    name: str
    params: dict[str, Any]
    inputs: list[Slot]
    outputs: list[Slot]
    run: Callable[..., Any]
    sources: tuple[Any, ...]

    def place(self) -> str:
        """The library function or layer that it came from, such as ' (in gelu)', where that is known."""
        for traceback in filter(None, self.sources):
            for frame in traceback.frames:
                file, function = frame.file_name.replace("\\", "/"), frame.function_name
                if file.endswith("/nn/functions.py") or function.endswith(".__call__"):
                    if "/jax/" not in file or file.endswith("/nn/functions.py"):
                        return f" (in {function.removesuffix('.__call__')})"
        return ""


class Program(NamedTuple):
    """The operations that `function(weights, x)` needs for its output, in order."""

    function: Callable[[Sequence[Any], Any], Any]
    weights: list[Slot]
    input: Slot
    output: Slot
    operations: list[Operation]

    def evaluate(self, weights: Sequence[Any], x: np.ndarray) -> np.ndarray:
        """What the function itself returns, in the precision in which it was traced."""
        x64 = self.input.dtype == np.float64 or jax.config.read("jax_enable_x64")
        with jax.enable_x64(x64), jax.default_matmul_precision("highest"), jax.ensure_compile_time_eval():
            y = self.function(weights, jax.numpy.array(x.reshape(self.input.shape), self.input.dtype))
        return np.asarray(jax.tree.leaves(y)[0]).astype(np.float64).ravel()


def trace(
    function: Callable[[Sequence[Any], Any], Any], weights: Sequence[Any], shape: tuple[int, ...]
) -> Program:
    """Trace on one input of this shape, or on a batch of one if the function needs a batch axis.

    float64 comes first, since a float32 trace rounds NumPy weights and Python numbers.
    """
    errors = []
    for attempt in (shape, (1, *shape)):
        for dtype in (np.float64, np.float32):
            try:
                with jax.enable_x64(dtype is np.float64 or jax.config.read("jax_enable_x64")):
                    closed = jax.make_jaxpr(function)(list(weights), jax.ShapeDtypeStruct(attempt, dtype))
            except JaxpolyError:
                raise
            except Exception as error:  # The user's code may raise anything.
                errors.append(error)
            else:
                return _flatten(function, closed)
    cause = errors[1]
    raise InputError(
        f"JAX could not trace the model on an input of shape {shape}. Check that shape, and use jax.numpy "
        f"with no Python branch on the input. It raised {type(cause).__name__}: "
        + str(cause).strip().partition("\n")[0]
    ) from cause


def _flatten(function: Callable[[Sequence[Any], Any], Any], closed: Any) -> Program:
    *weights, x = inputs = [_slot(aval) for aval in closed.in_avals]
    inliner = _Inliner()
    outputs = inliner.inline(closed, inputs, ())
    if len(outputs) != 1 or not outputs[0].size:
        raise InputError(
            f"The model returns arrays of shapes {[slot.shape for slot in outputs]}, but must return one "
            "array of outputs. Give Network.from_function a function that picks it."
        )
    needed, operations = set(outputs), []
    for operation in reversed(inliner.operations):
        if not needed.isdisjoint(operation.outputs):
            needed.update(operation.inputs)
            operations.append(operation)
    return Program(function, weights, x, outputs[0], operations[::-1])


def _slot(aval: Any, value: Any = None) -> Slot:
    if is_traced(value):
        raise InputError(
            "The function closes over traced values, but its weights must be concrete. "
            "Read it outside jit, vmap and grad."
        )
    if isinstance(value, bool | int | float):
        value = np.asarray(value, aval.dtype)
    return Slot(tuple(getattr(aval, "shape", ())), getattr(aval, "dtype", None), value)


@dataclass
class _Inliner:
    operations: list[Operation] = field(default_factory=list)

    def inline(self, closed: Any, inputs: Sequence[Slot], sources: tuple[Any, ...]) -> list[Slot]:
        jaxpr, consts = getattr(closed, "jaxpr", closed), getattr(closed, "consts", ())
        slots = {var: _slot(var.aval, const) for var, const in zip(jaxpr.constvars, consts, strict=True)}
        slots.update(zip(jaxpr.invars, inputs, strict=True))

        def read(var: Any) -> Slot:
            return _slot(var.aval, var.val) if isinstance(var, Literal) else slots[var]

        for eqn in jaxpr.eqns:
            outputs = self._equation(eqn, [*map(read, eqn.invars)], (*sources, eqn.source_info.traceback))
            slots.update(zip(eqn.outvars, outputs, strict=True))
        return [*map(read, jaxpr.outvars)]

    def _equation(self, eqn: Any, inputs: list[Slot], sources: tuple[Any, ...]) -> list[Slot]:
        name, params = eqn.primitive.name, eqn.params
        if name in _CALLS:
            return self.inline(params.get("jaxpr") or params["call_jaxpr"], inputs, sources)
        outputs = [_slot(var.aval) for var in eqn.outvars]
        if name == "scan" and params["length"]:
            return self._unroll(params, inputs, outputs, sources)
        return self._emit(Operation(name, params, inputs, outputs, partial(eqn.primitive.bind, **params), sources))

    def _unroll(
        self, params: dict[str, Any], inputs: list[Slot], outputs: list[Slot], sources: tuple[Any, ...]
    ) -> list[Slot]:
        fixed, carried = params["num_consts"], params["num_carry"]
        carry, steps = inputs[fixed : fixed + carried], []
        direction = -1 if params["reverse"] else 1
        for i in range(params["length"])[::direction]:
            rows = [self._row(xs, i, sources) for xs in inputs[fixed + carried :]]
            results = self.inline(params["jaxpr"], [*inputs[:fixed], *carry, *rows], sources)
            carry = results[:carried]
            steps.append(results[carried:])
        for ys, *rows in zip(outputs[carried:], *steps[::direction], strict=True):
            self._emit(Operation("stack", {}, rows, [ys], lambda *rows: np.stack(rows), sources))
        return [*carry, *outputs[carried:]]

    def _row(self, xs: Slot, i: int, sources: tuple[Any, ...]) -> Slot:
        return self._emit(Operation("slice", {}, [xs], [Slot(xs.shape[1:], xs.dtype)], lambda a: a[i], sources))[0]

    def _emit(self, operation: Operation) -> list[Slot]:
        if len(self.operations) >= _MAX_OPERATIONS:
            raise TooLargeError(f"The function has over {_MAX_OPERATIONS:,} operations, with its loops unrolled.")
        self.operations.append(operation)
        return operation.outputs
