"""Loading an ONNX model, cutting it down to one input and one output, and reading it."""

import sys
import warnings
from graphlib import TopologicalSorter
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from jaxpoly._errors import InputError
from jaxpoly._layers.labels import Chain
from jaxpoly._readers.builder import unreadable
from jaxpoly._readers.onnx_models.graph import Translator, failure_named
from jaxpoly._readers.options import Feed, Options, find_feed
from jaxpoly._readers.translation.batches import read_graph


def is_onnx_model(value: Any) -> bool:
    onnx = sys.modules.get("onnx")
    return onnx is not None and isinstance(value, onnx.ModelProto)


def read_onnx_file(path: Path, options: Options, key: str | None) -> Chain:
    """`key` names the output, if there are several."""
    import onnx

    model = onnx.load(path, format="protobuf", load_external_data=False)
    # A damaged tag turns a field into an unknown one, and an attribute would then take its default.
    size = model.ByteSize()
    model.DiscardUnknownFields()
    if model.ByteSize() != size and model.ir_version <= onnx.IR_VERSION:
        raise ValueError("it has fields that ONNX does not define")
    _require_external_data(model, path)
    # ONNX only warns of an entry that it does not know.
    with failure_named("ONNX refuses its external data"), warnings.catch_warnings(action="error"):
        onnx.load_external_data_for_model(model, str(path.parent))
    return _read(model, options, key)


def _require_external_data(model: Any, path: Path) -> None:
    """Tensors may share their bytes whole. A partial overlap is the mark of a damaged offset."""
    extents = set()
    for tensor in model.graph.initializer:
        if entries := {entry.key: entry.value for entry in tensor.external_data}:
            location = entries["location"]
            if not (path.parent / location).is_file():
                raise InputError(
                    f"'{path}' keeps its weights in '{location}', which is missing. Put it there."
                )
            extents.add((location, int(entries.get("offset", 0)), int(entries.get("length", 0))))
    for (location, start, length), (next_location, next_start, _) in pairwise(sorted(extents)):
        if location == next_location and start + length > next_start:
            raise ValueError(f"two of its tensors overlap in '{location}'")


def read_onnx_model(model: Any, options: Options) -> Chain:
    import onnx

    if any(tensor.data_location == onnx.TensorProto.EXTERNAL for tensor in model.graph.initializer):
        raise InputError("The ONNX model's weights are still in their own file. Use Network.from_file(path).")
    with failure_named("it is not valid ONNX"):
        return _read(model, options, None)


def _read(model: Any, options: Options, key: str | None) -> Chain:
    import onnx
    from onnx.inliner import inline_local_functions

    if not (model.graph.output and (model.opset_import or 0 < model.ir_version < 3)):
        raise ValueError("it has no graph, or does not say which version of the operators it uses")
    model = _with_one_output(inline_local_functions(model) if model.functions else model, key)
    entry = _only_input(model.graph)
    dtype = onnx.helper.tensor_dtype_to_np_dtype(entry.type.tensor_type.elem_type)
    if dtype not in (np.float16, np.float32, np.float64):
        raise unreadable(f"its input has the type {dtype}", "Export it with an input of float32 or float64.")
    feed = _find_feed(entry, model.graph.output[0], options)
    _require_valid(model, entry, feed)
    translator = Translator(model, dtype, feed.batch)
    return read_graph(translator.output_for, translator.reference, feed, options, float(np.finfo(dtype).eps))


def _with_one_output(model: Any, key: str | None) -> Any:
    """A copy with only what the chosen output needs."""
    names = [output.name for output in model.graph.output]
    if key not in names and (key is not None or len(names) > 1):
        flags = " or ".join(f"--key {name}" for name in names[:8])
        raise InputError(
            f"The ONNX model has the outputs {names}. Pick one with {flags} "
            f"(in Python, Network.from_file(path, key={names[0]!r}))."
        )
    output = model.graph.output[names.index(key) if key else 0]
    copy = type(model)(ir_version=max(model.ir_version, 4))
    versions = {_domain(opset): opset.version for opset in model.opset_import}
    for domain, version in (versions or {"": 1}).items():
        copy.opset_import.add(domain=domain, version=version)
    copy.graph.name = "model"
    copy.graph.node.extend(model.graph.node)
    copy.graph.output.append(output)
    needed = _tidy(copy.graph)
    copy.graph.initializer.extend(tensor for tensor in model.graph.initializer if tensor.name in needed)
    if model.graph.sparse_initializer:
        raise unreadable("it stores weights as sparse tensors", "Export it with dense ones.")
    # Early versions list the weights among the inputs.
    needed -= {tensor.name for tensor in model.graph.initializer}
    copy.graph.input.extend(entry for entry in model.graph.input if entry.name in needed)
    return copy


def _tidy(graph: Any) -> set[str]:
    """Keep the nodes that the outputs need, each after those that it reads. Returns the names in use."""
    nodes = list(graph.node)
    makers = {name: i for i, node in enumerate(nodes) for name in node.output if name}
    needed = {output.name for output in graph.output}
    earlier: dict[int, set[int]] = {}
    pending = {makers[name] for name in needed & makers.keys()}
    while pending:
        node = nodes[i := pending.pop()]
        names = set(node.input).union(*(_tidy(entry.g) for entry in node.attribute if entry.HasField("g")))
        needed |= names
        earlier[i] = {makers[name] for name in names if name in makers}
        pending |= {j for j in earlier[i] if j not in earlier}
    for node in nodes:
        node.domain = _domain(node)
        if node.op_type in ("Dropout", "MaxPool") and needed.isdisjoint(filter(None, node.output[1:])):
            del node.output[1:]
    graph.ClearField("node")
    graph.node.extend(nodes[i] for i in TopologicalSorter(earlier).static_order())
    return needed


def _domain(entry: Any) -> str:
    """The standard operators' domain has two names, and ONNX's own tools know only the empty one."""
    return "" if entry.domain == "ai.onnx" else entry.domain


def _only_input(graph: Any) -> Any:
    if not graph.input:
        raise ValueError("its output is not connected to any input")
    if len(graph.input) > 1:
        raise unreadable(
            f"its output depends on the inputs {[entry.name for entry in graph.input]}, and not on one",
            "Export a model that takes a single array, and splits that itself.",
        )
    return graph.input[0]


def _declared_shape(value: Any) -> list[int | None] | None:
    tensor = value.type.tensor_type
    if not tensor.HasField("shape"):
        return None
    return [axis.dim_value if axis.dim_value > 0 else None for axis in tensor.shape.dim]


def _find_feed(entry: Any, output: Any, options: Options) -> Feed:
    declared = _declared_shape(entry)
    if declared is None:
        declared = [None] * (1 + len(options.input_shape or (1,)))
    # An exporter may leave the output's shape out, or give a name to a size that is fixed.
    first_output_axis = (_declared_shape(output) or [None])[0] or (declared[0] if declared else None)
    return find_feed(declared, options.input_shape, first_output_axis=first_output_axis)


def _require_valid(model: Any, entry: Any, feed: Feed) -> None:
    import onnx

    element = entry.type.tensor_type.elem_type
    entry.type.CopyFrom(onnx.helper.make_tensor_type_proto(element, feed.full_shape))
    # The checker asks for a shape of the output, and does not compare it with anything.
    model.graph.output[0].type.CopyFrom(onnx.helper.make_tensor_type_proto(element, []))
    model.ir_version = min(model.ir_version, onnx.IR_VERSION)
    for node in model.graph.node:
        if not onnx.defs.has(node.op_type, node.domain):
            name = f"{node.domain}.{node.op_type}".lstrip(".")
            raise unreadable(f"it applies {name!r}, which is no standard ONNX operator")
    with failure_named("ONNX's checker refuses it"):
        onnx.checker.check_model(model)
    for node in model.graph.node:  # The earliest versions have a hint about memory, which nothing knows now.
        for hint in [entry for entry in node.attribute if entry.name == "consumed_inputs"]:
            node.attribute.remove(hint)
