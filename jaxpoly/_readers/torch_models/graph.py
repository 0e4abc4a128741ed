"""A PyTorch function's graph, as PyTorch records it, and its translation into JAX."""

import contextlib
import operator
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxpoly._errors import JaxpolyError
from jaxpoly._layers.arrays import is_traced
from jaxpoly._readers.builder import labelled, unreadable
from jaxpoly._readers.torch_models import operators
from jaxpoly._readers.translation.batches import for_one_input
from jaxpoly._readers.translation.moves import moved, varies
from jaxpoly._readers.translation.operators import in_training, narrowing

_NO_BRANCHES = "Use PyTorch's own operations throughout, with torch.where for a branch on the input."
_MODULE = "module:"
_ALL_BUT_OWNER = re.compile(r"^.*_torch_params\.|[./]?[^./]*$")  # Keras's prefix, and a weight's own name.
_UNSEEN = {
    **dict.fromkeys(("numpy", "__array__", "tolist"), "hands a tensor to NumPy, or makes a list of it"),
    **dict.fromkeys(("__dlpack__", "__deepcopy__", "apply_", "map_"), "reads a tensor's memory directly"),
    "data": "assigns to a tensor's 'data'",
}


def capture(function: Callable[[Any], Any], module: Any, example: Any) -> Any:
    """The `fx.GraphModule` of a function that calls this module, in ATen operators, with none in place.

    `make_fx` is the tracer beneath `torch.export`. Unlike that, it also follows TorchScript.
    """
    import torch
    from torch._decomp import get_decompositions
    from torch.fx.experimental.proxy_tensor import get_proxy_mode, has_proxy_slot, make_fx

    class StayInTorch(torch.overrides.TorchFunctionMode):
        """What the graph does not record would come back as a constant, or be left out."""

        def __torch_function__(self, call: Any, _: Any, args: tuple = (), kwargs: Any = None) -> Any:
            name = getattr(call, "__name__", "")
            name = call.__self__.__name__ if name == "__set__" else name
            if name in _UNSEEN and has_proxy_slot(args[0], get_proxy_mode().tracer):
                raise unreadable(f"it {_UNSEEN[name]}, which tracing does not see", _NO_BRANCHES)
            return call(*args, **kwargs or {})

    def guarded(x: Any) -> Any:
        with StayInTorch():
            return function(x)

    rewrites = get_decompositions([getattr(torch.ops.aten, name) for name in operators.REWRITTEN])
    try:
        with _naming_nodes(module):
            graph = make_fx(guarded, rewrites)(example)
        # This takes a second pass, as it works on ATen's operators and not on all that a module may call.
        if any(map(_works_in_place, graph.graph.nodes)):
            with torch.fx.traceback.preserve_node_meta():
                graph = make_fx(torch.func.functionalize(torch.fx.Interpreter(graph).run))(example)
        _name_by_weights(graph, module)
        return graph
    except JaxpolyError:
        raise
    except Exception as error:  # The user's code may raise anything.
        if "_local_scalar_dense" in str(error):
            raise unreadable("the PyTorch module uses a tensor's value in Python", _NO_BRANCHES) from error
        cause = f"{type(error).__name__}: {error}".strip().partition("\n")[0]
        raise unreadable(f"the PyTorch module could not be traced ({cause})", _NO_BRANCHES) from error


@contextlib.contextmanager
def _naming_nodes(module: Any) -> Iterator[None]:
    """Each node that is recorded within has the name of the submodule that it ran in as its stack trace."""
    import torch

    running = [""]

    def switch(name: str | None, *_: Any) -> None:
        running.pop() if name is None else running.append(name)
        torch.fx.traceback.set_stack_trace([_MODULE, running[-1]])

    with torch.fx.traceback.preserve_node_meta(), contextlib.ExitStack() as hooks:
        for name, part in module.named_modules():
            if name and not isinstance(part, torch.jit.ScriptModule):  # That takes no hooks.
                hooks.enter_context(part.register_forward_pre_hook(partial(switch, name)))
                hooks.enter_context(part.register_forward_hook(partial(switch, None)))
        yield


def _name_by_weights(graph: Any, module: Any) -> None:
    """TorchScript, exported programs and Keras layers call no hooks, but show whose weights a node reads."""
    import torch

    def address(value: Any) -> int | None:
        """A Keras layer keeps its own weights, and only an operator such as `detach` meets their copies."""
        return value.detach().data_ptr() if getattr(value, "layout", None) == torch.strided else None

    weights = [*module.named_parameters(), *module.named_buffers()]
    owners = {address(own): _ALL_BUT_OWNER.sub("", key) for key, own in weights} | {None: ""}
    for node in graph.graph.nodes:
        sources = (source.args[0] if _name(source) == "t" else source for source in node.all_input_nodes)
        read = (operator.attrgetter(source.target)(graph) for source in sources if source.op == "get_attr")
        ran_in = (node.stack_trace or "").partition(_MODULE)[2]
        node.meta[_MODULE] = ran_in or next((owners.get(address(weight), "") for weight in read), "")


def translate(graph: Any, x: Any, *, precision: Any, batch: int) -> Any:
    """The graph's output for the tracer `x`, which holds one input of the `batch` that was recorded."""
    (output,) = graph.graph.output_node().all_input_nodes
    values: dict[Any, Any] = {}

    def fetch(argument: Any) -> Any:
        if isinstance(argument, list | tuple):
            return [fetch(item) for item in argument]
        return values[argument] if type(argument) is type(output) else argument

    for node in _needed(graph, output):
        if node.op == "placeholder":
            values[node] = x
        elif node.op == "get_attr":
            values[node] = operator.attrgetter(node.target)(graph)
        else:
            keywords = {name: fetch(value) for name, value in node.kwargs.items()}
            values[node] = _apply(node, fetch(node.args), keywords, precision, batch)
    return _to_numpy(values[output])


def _needed(graph: Any, output: Any) -> list[Any]:
    """The nodes that the output rests on. A write in place would change it with no link that shows that."""
    import torch

    (x,) = graph.graph.find_nodes(op="placeholder")
    varying = {x}
    for node in graph.graph.nodes:
        if _name(node) in operators.DROPOUTS:
            raise in_training("dropout")
        if not varying.isdisjoint(node.all_input_nodes):
            varying.add(node)
            # Python can branch on such a length, even if the output does not use the tensor.
            deciding = node.args[1] if _name(node) == "index" else node.all_input_nodes
            if torch.Tag.dynamic_output_shape in getattr(node.target, "tags", ()) and varying & {*deciding}:
                raise unreadable(
                    f"'{_name(node)}' has an index or a mask that depends on the input", _NO_BRANCHES
                )
            # A model that works in place on its input ends by writing the result back to it.
            if _works_in_place(node) and node.args[0] is not x:
                raise unreadable(f"it applies '{_name(node)}' to a tensor that it did not make", _NO_BRANCHES)
    needed = {output}
    for node in reversed(graph.graph.nodes):
        if node in needed:
            needed.update(node.all_input_nodes)
    return [node for node in graph.graph.nodes if node in needed]


def _works_in_place(node: Any) -> bool:
    return _name(node).endswith("_") and not _name(node).endswith("__")


def _name(node: Any) -> str:
    """'relu' for the operator `aten.relu.default`."""
    return getattr(node.target, "__name__", "").partition(".")[0]


def _apply(node: Any, arguments: list[Any], keywords: dict[str, Any], precision: Any, batch: int) -> Any:
    import torch

    name = _name(node)
    if node.target is operator.getitem:
        if (item := arguments[0][arguments[1]]) is None:
            raise unreadable(f"it uses the positions that '{_name(node.args[0])}' finds, which jump")
        return item
    if torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ()) and name not in operators.RULES:
        raise unreadable(f"it draws random numbers ('{name}')", "Put it in eval mode, with no noise.")
    if not varies([arguments, keywords]):
        return _constant(node, arguments, keywords)
    if name in operators.SHAPE_ONLY and not varies(arguments[1:]):
        like = node.args[0].meta["val"]
        blank = torch.zeros(arguments[0].shape, dtype=like.dtype)
        return _constant(node, [blank, *arguments[1:]], keywords)
    dtype = getattr(node.meta.get("val"), "dtype", None)
    if dtype is not None and dtype.is_floating_point and torch.finfo(dtype).eps > torch.finfo(precision).eps:
        raise narrowing(precision, dtype)
    if name in ("view", "_unsafe_view", "expand") and isinstance(arguments[1], list):
        arguments[1] = for_one_input(arguments[1], arguments[0], batch)
    with labelled(name, node.meta[_MODULE]):
        if name in ("_to_copy", "copy"):
            source = _to_numpy(arguments[name == "copy"])
            return jnp.broadcast_to(_cast(source, dtype), arguments[0].shape)
        if operators.only_moves(node.target, arguments, keywords):
            return moved(name, lambda operands: _run_on_numpy(node.target, operands, keywords), arguments)
        if name not in operators.RULES:
            raise unreadable(f"it applies '{name}'")
        return operators.RULES[name](*_to_numpy(arguments), **_to_numpy(keywords))


def _constant(node: Any, arguments: list[Any], keywords: dict[str, Any]) -> Any:
    """Run an operator whose result does not depend on the input."""
    result = node.target(*arguments, **keywords)
    # A buffer that is filled piece by piece, as in circular padding, starts with whatever memory held.
    return result.zero_() if _name(node) in operators.UNINITIALIZED else result


def _cast(x: Any, dtype: Any) -> Any:
    """Floats stay float64. The builder refuses any other cast, except that of a mask."""
    return x.astype(np.float64 if dtype.is_floating_point else str(dtype).removeprefix("torch."))


def _to_numpy(values: Any) -> Any:
    """Constants as copies in NumPy, with floats in float64."""
    import torch

    def convert(value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        if value.is_complex():
            raise unreadable("it computes with complex numbers")
        tensor = value.detach().cpu().to_dense()
        return np.array((tensor.double() if tensor.is_floating_point() else tensor).numpy())

    return jax.tree.map(lambda value: value if is_traced(value) else convert(value), values)


def _run_on_numpy(target: Any, arguments: Any, keywords: dict[str, Any]) -> Any:
    import torch

    arrays = _to_numpy(arguments)
    tensors = jax.tree.map(lambda a: torch.from_numpy(a) if isinstance(a, np.ndarray) else a, arrays)
    return _to_numpy(target(*tensors, **keywords))
