"""An ONNX graph's translation into JAX."""

import contextlib
import math
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxpoly._errors import JaxpolyError
from jaxpoly._layers.arrays import is_traced
from jaxpoly._readers.builder import MismatchError, labelled, require_room, unreadable
from jaxpoly._readers.onnx_models import operators
from jaxpoly._readers.onnx_models.reference import attributes_of, evaluator
from jaxpoly._readers.translation.batches import for_one_input
from jaxpoly._readers.translation.moves import moved, varies
from jaxpoly._readers.translation.operators import in_training, narrowing, per_channel

_MAX_TURNS = 1000  # Of a loop.


class Translator:
    """Runs a graph on a tracer. `precision` is its input's type, and `batch` how many inputs that holds."""

    def __init__(self, model: Any, precision: np.dtype, batch: int) -> None:
        self._graph, self._input = model.graph, model.graph.input[0].name
        self._versions = {opset.domain: opset.version for opset in model.opset_import}
        self._precision = precision
        self._batch = batch
        self._session: Any = None

    def output_for(self, x: Any) -> Any:
        (output,) = self._run(self._graph, {self._input: x})
        return _widened(output)

    def reference(self, x: np.ndarray) -> np.ndarray:
        """What the graph itself computes, with no translation."""
        names = sorted({node.op_type for node in self._graph.node})
        with failure_named(f"ONNX's evaluator fails on one of {names}"):
            self._session = self._session or evaluator(self._graph, self._versions)
            return self._session.run(None, {self._input: x.astype(self._precision)})[0]

    def _run(self, graph: Any, known: Mapping[str, Any]) -> list[Any]:
        from onnx.numpy_helper import to_array

        # An empty name stands for an optional input that is left out.
        values = {**known, **{tensor.name: to_array(tensor) for tensor in graph.initializer}, "": None}
        for node in graph.node:
            inputs = [values[name] for name in node.input]
            if node.op_type in ("If", "Loop"):
                results = self._control(node, inputs, values)
            else:
                with labelled(node.op_type, node.name), failure_named(f"its '{node.op_type}' fails"):
                    results = self._apply(node, inputs)
            if any(node.output[len(results) :]):
                raise unreadable(f"it uses a further output of '{node.op_type}'")
            values.update((name, value) for name, value in zip(node.output, results, strict=False) if name)
        return [values[output.name] for output in graph.output]

    def _apply(self, node: Any, inputs: list[Any]) -> list[Any]:
        name = node.op_type
        if name.startswith(operators.RANDOM):
            raise unreadable(f"it draws random numbers ('{name}')", "Export it in eval mode, with no noise.")
        if name == "CastLike":
            return [self._cast(inputs[0], self._precision if is_traced(inputs[1]) else inputs[1].dtype)]
        if name in ("Shape", "Size"):
            return self._evaluate(node, [np.broadcast_to(np.float32(0), inputs[0].shape)])
        if not varies(inputs):
            return self._evaluate(node, inputs)
        attributes = attributes_of(node)
        if name == "Cast":
            from onnx.helper import tensor_dtype_to_np_dtype

            return [self._cast(inputs[0], tensor_dtype_to_np_dtype(attributes["to"]))]
        if name in ("Reshape", "Expand") and len(inputs) > 1 and not varies(inputs[1]):
            inputs[1] = np.array(for_one_input(inputs[1], inputs[0], self._batch), np.int64)
        if name in operators.MOVES and attributes.get("reduction", "none") == "none":
            return moved(name, lambda operands: self._evaluate(node, operands), _widened(inputs))
        if name not in operators.RULES:
            raise unreadable(f"it applies '{name}'")
        inputs = modernised(name, self._versions.get("", 0), _widened(inputs), attributes)
        results = operators.RULES[name](*inputs, **attributes)
        return results if isinstance(results, list) else [results]

    def _cast(self, x: Any, dtype: np.dtype) -> Any:
        """Floats stay float64. The builder refuses any other cast, except that of a mask."""
        if not is_traced(x) or not jnp.issubdtype(dtype, jnp.floating):
            return x.astype(dtype)
        if x.dtype != bool and jnp.finfo(dtype).eps > np.finfo(self._precision).eps:
            raise narrowing(self._precision, dtype)
        return x.astype(np.float64)

    def _control(self, node: Any, inputs: list[Any], values: dict[str, Any]) -> list[Any]:
        """A branch or a loop whose course does not depend on the input."""
        attributes = attributes_of(node)

        def holds(condition: Any) -> bool:
            if varies(condition):
                raise unreadable(f"it applies '{node.op_type}' with a condition that depends on the input")
            return condition is None or bool(condition)

        if node.op_type == "If":
            return self._run(attributes["then_branch" if holds(inputs[0]) else "else_branch"], values)
        body = attributes["body"]
        turns, condition, *state = inputs
        history: list[list[Any]] = []
        while holds(condition) and holds(None if turns is None else len(history) < turns):
            if len(history) == _MAX_TURNS:
                raise unreadable(f"it has a 'Loop' of over {_MAX_TURNS} turns")
            arguments = [np.array(len(history)), np.array(True), *state]
            local = {entry.name: value for entry, value in zip(body.input, arguments, strict=True)}
            condition, *results = self._run(body, ChainMap(local, values))
            state = results[: len(state)]
            history.append(results[len(state) :])
        stacks = [(jnp if varies(turn) else np).stack(turn) for turn in zip(*history, strict=True)]
        return [*state, *stacks]

    def _evaluate(self, node: Any, inputs: Sequence[Any]) -> list[Any]:
        """What ONNX itself computes for one node on NumPy arrays."""
        from onnx.helper import make_empty_tensor_value_info, make_graph

        feeds = {name: value for name, value in zip(node.input, inputs, strict=True) if name}
        self._require_room(node, feeds)
        # On a bare node, the evaluator would take the operator's latest version.
        ends = ([make_empty_tensor_value_info(name) for name in names] for names in (feeds, node.output))
        return list(evaluator(make_graph([node], "node", *ends), self._versions).run(None, feeds))

    def _require_room(self, node: Any, feeds: dict[str, Any]) -> None:
        """A few bytes of a file can ask for an array of any size, so infer that size first."""
        import onnx

        if not all(isinstance(value, np.ndarray | np.generic) for value in feeds.values()):
            return  # A sequence, whose arrays exist already.
        types = {
            name: onnx.helper.make_tensor_type_proto(onnx.helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
            for name, a in feeds.items()
        }
        # Only short arrays can be shapes, counts or paddings.
        data = {
            name: onnx.numpy_helper.from_array(np.asarray(a)) for name, a in feeds.items() if a.size <= 64
        }
        schema = onnx.defs.get_schema(node.op_type, self._versions[node.domain], node.domain)
        for output in onnx.shape_inference.infer_node_outputs(schema, node, types, data).values():
            require_room(math.prod(axis.dim_value for axis in output.tensor_type.shape.dim))


@contextlib.contextmanager
def failure_named(what: str) -> Iterator[None]:
    """Report a library's error as a fault of this part of a model, and not as damage to its file."""
    try:
        with np.errstate(all="ignore"):
            yield
    except (JaxpolyError, MemoryError):
        raise
    except Exception as error:
        cause = " ".join(f"{type(error).__name__}: {error}".split())[:300]
        remedy = "Check the input's shape, or export it again with a recent version of the operators."
        raise MismatchError(str(unreadable(f"{what} ({cause})", remedy))) from error


def _widened(values: Any) -> Any:
    """The same values, with the floating constants in float64."""

    def widen(value: Any) -> Any:
        is_float = not is_traced(value) and jnp.issubdtype(value.dtype, jnp.floating)
        return np.array(value, np.float64) if is_float else value

    return jax.tree.map(widen, values)


def modernised(name: str, version: int, inputs: list[Any], attributes: dict[str, Any]) -> list[Any]:
    """The inputs for the rule of an operator in an older spelling. The attributes are changed in place.

    ONNX's own version converter is not used, because it changes what several of them compute.
    """
    x, *rest = inputs
    if attributes.pop("broadcast", 0) and "axis" in attributes:
        missing = x.ndim - attributes.pop("axis") % x.ndim - rest[0].ndim
        return [x, rest[0].reshape(*rest[0].shape, *[1] * missing)]
    if not attributes.pop("is_test", 1) and name == "Dropout":
        raise in_training(name)
    if not attributes.pop("spatial", 1) and rest[0].ndim > 1:
        raise unreadable(f"it applies a '{name}' with spatial=0", "Export it with version 9 or later.")
    if name == "Gemm" and version < 7:
        return [x.reshape(len(x), -1), *rest]
    if name == "PRelu" and version < 7 and rest[0].ndim == 1:
        return [x, per_channel(rest[0], x)]
    if name == "Clip" and version < 11:
        return [x, attributes.pop("min", None), attributes.pop("max", None)]
    if name in ("Resize", "Upsample") and version < 11:
        attributes.update(coordinate_transformation_mode="asymmetric", nearest_mode="by_direction")
        return [x, None, rest[0] if rest else np.array(attributes.pop("scales"))]
    if name in ("Softmax", "LogSoftmax") and version < 13:
        attributes["axis"] = tuple(range(attributes.get("axis", 1) % x.ndim, x.ndim))
    if name.startswith("Reduce") and "axes" in attributes:
        return [x, np.array(attributes.pop("axes"), int)]
    return inputs
