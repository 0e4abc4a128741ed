"""Finding how to call a PyTorch model, without changing it, and reading it."""

import sys
import threading
import warnings
from collections import Counter
from functools import partial
from math import prod
from typing import Any

import numpy as np

from jaxpoly._errors import InputError
from jaxpoly._layers.arrays import as_numpy, require_finite
from jaxpoly._layers.labels import Chain
from jaxpoly._readers.builder import require_small_array, unreadable
from jaxpoly._readers.options import GIVE_SHAPE, Feed, Options, Shape, find_feed
from jaxpoly._readers.torch_models.copies import copy_on_cpu
from jaxpoly._readers.torch_models.graph import capture, translate
from jaxpoly._readers.translation.batches import read_graph
from jaxpoly._readers.translation.operators import in_training

# PyTorch patches its own classes while it records a graph, so only one thread may do that at a time.
_ONE_AT_A_TIME = threading.RLock()


def is_torch_model(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.nn.Module | torch.export.ExportedProgram)


def read_torch_model(model: Any, options: Options) -> Chain:
    import torch._dynamo

    # Warnings would be about our trial inputs.
    with _ONE_AT_A_TIME, torch.no_grad(), warnings.catch_warnings(action="ignore"):
        module = model if isinstance(model, torch.nn.Module) else model.module()
        _require_weights(module)
        # Whatever `torch.compile` has wrapped runs as it was written, and can be traced.
        traceable = torch._dynamo.config.patch(error_on_nested_fx_trace=False)
        with copy_on_cpu(module) as stand_in, torch.compiler.set_stance("force_eager"), traceable:
            caller = _Caller(stand_in)
            feed = _find_feed(caller, options.input_shape)
            graph = capture(caller.call, stand_in, caller.tensor(np.zeros(feed.full_shape)))
            function = partial(translate, graph, precision=caller.dtype, batch=feed.batch)
            return read_graph(function, caller.run, feed, options, torch.finfo(caller.dtype).eps)


class _Caller:
    """Calls a module with inputs of the type that most of its weights have."""

    def __init__(self, module: Any) -> None:
        import torch

        self.module = module
        sizes: Counter = Counter()
        for tensor in list(module.parameters()) or module.buffers():
            if tensor.is_floating_point():
                sizes[tensor.dtype] += tensor.numel()
        self.dtype: Any = max(sizes, key=sizes.__getitem__, default=torch.float32)

    def tensor(self, array: np.ndarray) -> Any:
        import torch

        return torch.tensor(array, dtype=self.dtype, device="cpu")

    def call(self, x: Any) -> Any:
        """The one tensor that the module returns, which may be wrapped in a tuple or a dict."""
        import torch

        # An exported program insists on the keyword or the container in which it first got its input.
        structure = getattr(self.module, "_in_spec", None)
        arguments, keywords = (
            structure.unflatten([x]) if _declared_shapes(self.module) and structure else ([x], {})
        )
        y = self.module(*arguments, **keywords)
        parts = list(y.values() if isinstance(y, dict) else y if isinstance(y, tuple | list) else [y])
        if len(parts) != 1 or not isinstance(parts[0], torch.Tensor):
            raise unreadable(
                f"it returns a {type(y).__name__}, and not one tensor",
                "Wrap it in a module whose forward picks the tensor to analyse.",
            )
        return parts[0]

    def run(self, array: np.ndarray) -> np.ndarray:
        return as_numpy(self.call(self.tensor(array)).double(), "The model's output")

    def try_shapes(self, shapes: list[Shape]) -> tuple[dict[Shape, int], str]:
        """The number of outputs for each shape that the module accepts, and its first complaint."""
        accepted = {}
        complaint = ""
        for shape in dict.fromkeys(shapes):
            require_small_array(shape)
            try:
                accepted[shape] = self.run(np.zeros(shape)).size
            except InputError:
                raise
            except Exception as error:  # The user's code may raise anything.
                last_line = str(error).strip().rpartition("\n")[2]
                complaint = complaint or f"on shape {shape} it raised {type(error).__name__}: {last_line}"
        return accepted, complaint


def _find_feed(caller: _Caller, given: Shape | None) -> Feed:
    if declared := _declared_shapes(caller.module):
        inputs, outputs = declared
        feed = find_feed(inputs, given, first_output_axis=outputs[0] if outputs else None)
        if len(inputs) > 1 and inputs[0] is None and not caller.try_shapes([feed.shape])[0]:
            size = caller.module.graph.find_nodes(op="placeholder")[0].meta["val"].shape[0].node
            return feed._replace(batch=int(size.shape_env.bound_sympy(size.expr).lower))
        return feed
    if given is None:
        return Feed(_shape_shown_by_weights(caller))
    accepted, complaint = caller.try_shapes([(1, *given), given, (1, prod(given)), (1, 1, *given)])
    if not accepted:
        raise _uncallable(caller.module, complaint)
    return Feed(next(iter(accepted)))


def _declared_shapes(module: Any) -> list[list[int | None]] | None:
    """The shapes of an exported program's input and output, with None for a dynamic size."""
    import torch

    if not isinstance(module, torch.fx.GraphModule):
        return None
    ends = [*module.graph.find_nodes(op="placeholder"), *module.graph.output_node().all_input_nodes]
    examples = [node.meta.get("val") for node in ends]
    if len(examples) != 2 or not all(isinstance(example, torch.Tensor) for example in examples):
        return None
    return [[size if isinstance(size, int) else None for size in example.shape] for example in examples]


def _shape_shown_by_weights(caller: _Caller) -> Shape:
    """A batch of one vector, as long as one of the module's matrices is wide."""
    tensors = [*caller.module.parameters(), *caller.module.buffers()]
    widths = {width for tensor in tensors if tensor.ndim == 2 for width in tensor.shape}
    # 1 comes last, since a single input can broadcast to any width.
    widths_in_turn = sorted(widths, key=lambda width: (width == 1, width))
    accepted, complaint = caller.try_shapes([(1, width) for width in widths_in_turn])
    if not accepted:
        accepted, _ = caller.try_shapes([(width,) for width in widths_in_turn])
    if not accepted:
        raise _uncallable(caller.module, complaint or "it has no Linear layer")
    # A module that reshapes its input takes a longer vector for a batch, and gives more outputs for it.
    shape = min(accepted, key=accepted.__getitem__)
    wider, _ = caller.try_shapes([(*shape[:-1], shape[-1] + 1)])
    if accepted[shape] in wider.values() or (wider and shape[-1] > 1):
        raise unreadable("it takes inputs of more than one size, so their shape is open", GIVE_SHAPE)
    return shape


def _uncallable(module: Any, complaint: str) -> InputError:
    # In training mode, a BatchNorm refuses a batch of one.
    if "when training" in complaint and any(part.training for part in module.modules()):
        return in_training("batch_norm")
    return unreadable(f"found no input that the PyTorch module accepts ({complaint})", GIVE_SHAPE)


def _require_weights(module: Any) -> None:
    import torch

    for name, weight in module.named_parameters():
        if torch.nn.parameter.is_lazy(weight) or weight.is_meta:
            raise InputError(f"The parameter '{name}' has no values yet. Load or train the model first.")
        if not weight.isfinite().all():
            require_finite(as_numpy(weight, name), f"The parameter '{name}'")
