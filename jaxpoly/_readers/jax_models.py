"""Objects that show their own function: TrainStates, NNX and Equinox modules, and other callable pytrees.

A model is traced each time that it is read, since nothing else shows what a global or a closure now holds.
If it is a plain chain of its leaves, those are copied, which is quick and works on stacks too. Any other is
read from its traced program.
"""

import contextlib
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from math import prod
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxpoly import _caches
from jaxpoly._errors import InputError
from jaxpoly._layers.arrays import is_array, is_traced, require_finite
from jaxpoly._layers.frame import Frame
from jaxpoly._layers.labels import Chain, labels_of
from jaxpoly._layers.layer import Layer
from jaxpoly._readers import builder
from jaxpoly._readers.builder import Program
from jaxpoly._readers.options import Options
from jaxpoly._readers.trees.leaves import LayerSource, copy_layers, module_named

_EVAL_FLAGS: tuple[dict[str, bool], ...] = (
    {},
    {"train": False},
    {"training": False},
    {"is_training": False},
    {"deterministic": True},
)
_REMEDY = (
    "Give its input_shape to Network.from_params, or a function that calls it to Network.from_function. "
    f"For a vmapped stack, use complexes_of. {builder.NOT_BARE_WEIGHTS}"
)
_Spec = jax.ShapeDtypeStruct
_SHARED: ContextVar[dict[Any, "_Reading"] | None] = ContextVar("shared_readings", default=None)


class _Architecture(NamedTuple):
    """All of a model but its arrays' contents. `leaves` has a `_Spec` in the place of each array."""

    apply_fn: Callable[..., Any] | None
    treedef: Any
    leaves: tuple[Any, ...]

    def build(self, arrays: Sequence[Any]) -> Any:
        supply = iter(arrays)
        return self.treedef.unflatten([next(supply) if type(leaf) is _Spec else leaf for leaf in self.leaves])

    def arrays(self) -> dict[str, _Spec]:
        paths = jax.tree.leaves_with_path(self.treedef.unflatten(range(len(self.leaves))))
        names = (jax.tree_util.keystr(path, simple=True, separator="/") for path, _ in paths)
        named = zip(names, self.leaves, strict=True)
        return {name.removesuffix("/value"): leaf for name, leaf in named if type(leaf) is _Spec}


@dataclass
class _Reading:
    program: Program
    call: Callable[..., Any]  # Applies an architecture to its arrays and an input.
    names: list[str]
    casts: dict[int, list[Any]]
    sources: list[LayerSource] | None
    checked: bool = False


class JaxModel(NamedTuple):
    architecture: _Architecture
    arrays: list[Any]
    stacked: bool

    def is_plain(self) -> bool:
        return _reading(self.architecture, None, False).sources is not None

    def members(self) -> list["JaxModel"]:
        arrays = [_on_host(array) for array in self.arrays]
        return [JaxModel(self.architecture, [a[i] for a in arrays], False) for i in range(len(arrays[0]))]

    def layers(self, options: Options) -> Chain:
        reading = _reading(self.architecture, options.input_shape, options.logits)
        if reading.sources is None:
            layers = self._read(reading, options.frame)
        else:
            layers = copy_layers(reading.sources, _rounded(self.arrays, reading.casts), stacked=self.stacked)
        if not reading.checked and not reading.program.traced_slots(self.arrays):
            if not self.stacked:
                builder.check_reading(reading.program, self.arrays, layers, options.frame)
                reading.checked = True
            elif len(self.arrays[0]):
                JaxModel(self.architecture, [_on_host(a)[0] for a in self.arrays], False).layers(options)
        return layers

    def _read(self, reading: _Reading, frame: Frame | None) -> Chain:
        if self.stacked:
            raise InputError("This model is more than a chain of dense layers. Give a list, not a stack.")
        for i in _used(reading.program):
            if jnp.issubdtype(self.arrays[i].dtype, jnp.floating) and not is_traced(self.arrays[i]):
                require_finite(np.asarray(self.arrays[i]), f"The leaf '{reading.names[i]}'")
        modules = [module_named(name.rpartition("/")[0]) for name in reading.names]
        return builder.read_program(reading.program._replace(modules=modules), self.arrays, frame)


@contextlib.contextmanager
def sharing_traces(models: Any) -> Iterator[None]:
    """Trace each architecture in a list once. A generator's own code could change a model in between."""
    token = _SHARED.set({} if isinstance(models, list | tuple) else None)
    try:
        yield
    finally:
        _SHARED.reset(token)


def as_jax_model(value: Any, *, stacked: bool = False) -> JaxModel | None:
    """Split an object that shows its function. None for anything else, such as a bare tree."""
    apply_fn, tree = _split(value)
    if tree is None:
        return None
    leaves, treedef = jax.tree.flatten(tree)
    arrays = [leaf for leaf in leaves if is_array(leaf)]
    if not arrays:
        return None
    if stacked and (len({array.shape[:1] for array in arrays}) > 1 or max(a.ndim for a in arrays) < 3):
        raise InputError(
            f"The arrays of this {type(value).__name__} are not stacked along a first axis. "
            "For one network, use complex_of or put it in a list."
        )
    specs = tuple(_Spec(leaf.shape[stacked:], leaf.dtype) if is_array(leaf) else leaf for leaf in leaves)
    return JaxModel(_Architecture(apply_fn, treedef, specs), arrays, stacked)


def _split(value: Any) -> tuple[Callable[..., Any] | None, Any]:
    """The function that applies a tree of variables and that tree, or None and a callable pytree."""
    if nnx := sys.modules.get("flax.nnx"):
        if type(value) is tuple and value and isinstance(value[0], nnx.GraphDef):
            value = nnx.merge(*value)
        if isinstance(value, nnx.Module) and callable(value) and jax.tree_util.all_leaves([value]):
            graphdef, state = nnx.split(value)
            return _Applied(graphdef), {"params": state}
    if (linen := sys.modules.get("flax.linen")) and isinstance(value, linen.Module):
        if value.scope is None:
            return None, None
        module, variables = value.unbind()
        return _Applied(module), variables
    if hasattr(value, "params"):
        apply_fn = (
            _Applied(value.graphdef) if hasattr(value, "graphdef") else getattr(value, "apply_fn", None)
        )
        if apply_fn is not None:
            fields = getattr(value, "__dict__", {}).items()
            others = {
                k: v for k, v in fields if isinstance(v, Mapping) and "params" not in k and k != "opt_state"
            }
            return apply_fn, {"params": value.params, **others}
    return None, value if callable(value) else None


@dataclass(frozen=True)
class _Applied:
    """The `apply` of a linen module or an NNX graph. Unlike the method, it equals that of an equal one."""

    module: Any

    def __call__(self, *arguments: Any, **flags: bool) -> Any:
        return self.module.apply(*arguments, **flags)


def _reading(architecture: _Architecture, shape: tuple[int, ...] | None, logits: bool) -> _Reading:
    key, shared = (architecture, shape, logits), _SHARED.get()
    try:
        if shared and (reading := shared.get(key)):
            return reading
        last = _caches.readings.get(key)
    except (TypeError, ValueError):  # A static attribute cannot be hashed or compared.
        return _read_architecture(*key)
    reading = (last and _confirmed(last, architecture, logits)) or _read_architecture(*key)
    _caches.readings.put(key, reading)
    if shared is not None:
        shared[key] = reading
    return reading


def _confirmed(last: _Reading, architecture: _Architecture, logits: bool) -> _Reading | None:
    """What is known from the last reading, if a new trace shows the very same program."""
    specs = [jax.ShapeDtypeStruct(slot.shape, slot.dtype) for slot in last.program.weights]
    with contextlib.suppress(InputError, ValueError):  # The second, if arrays are among the parameters.
        program = builder.trace(partial(last.call, architecture), specs, last.program.input.shape)
        program = builder.settle_head(program, logits)
        if program.outline() == last.program.outline():
            return replace(last, program=program)
    return None


def _read_architecture(architecture: _Architecture, shape: tuple[int, ...] | None, logits: bool) -> _Reading:
    """With no shape given, the model must take vectors of the width of one of its kernels."""
    arrays = architecture.arrays()
    shapes = _input_shapes(arrays) if shape is None else [shape, (prod(shape),)]
    program, call = _trace(architecture, shapes, known=shape is not None)
    program = builder.settle_head(program, logits)
    casts = builder.weight_casts(program) if shape is None else None
    sources = None if casts is None else _find_sources(program, list(arrays), casts)
    return _Reading(program, call, list(arrays), casts or {}, sources)


def _input_shapes(arrays: dict[str, _Spec]) -> list[tuple[int, ...]]:
    """The kernels' numbers of inputs. 1 comes last, since a single input can broadcast to any width."""
    widths: set[int] = set()
    for name, spec in arrays.items():
        if len(shape := spec.shape) == 2:
            word = name.rpartition("/")[2]
            widths.update(shape[:1] if word == "kernel" else shape[1:] if word == "weight" else shape)
    return [(width,) for width in sorted(widths - {1})] + ([(1,), ()] if 1 in widths else [])


def _trace(
    architecture: _Architecture, shapes: list[tuple[int, ...]], *, known: bool
) -> tuple[Program, Callable]:
    """The first way to call the model that works. Unless its input shape is known, that must show it."""
    specs = list(architecture.arrays().values())
    ways = _CALL_CONVENTIONS if architecture.apply_fn is None else _APPLY_CONVENTIONS
    cause = "" if shapes else "it has no dense layer that shows its input's shape"
    remedy = ""
    for flags, way in product(_EVAL_FLAGS, ways):
        call = partial(_call, way, flags)
        is_open = False
        for shape in dict.fromkeys(shapes):
            try:
                program = builder.trace(partial(call, architecture), specs, shape)
            except InputError as error:
                if error.__cause__ is None:
                    raise
                cause = cause or f"{type(error.__cause__).__name__}: {error.__cause__}".partition("\n")[0]
                remedy = remedy or builder.training_remedy(error.__cause__)
                continue
            if known or _shows_width(program, specs):
                return program, call
            is_open = True
        if is_open:
            raise InputError(f"The model takes inputs of more than one size, so its shape is open. {_REMEDY}")
    raise InputError(f"Could not call the model to see what it computes ({cause}). {remedy or _REMEDY}")


def _call(way: Callable, flags: dict, architecture: _Architecture, arrays: Sequence[Any], x: Any) -> Any:
    return way(architecture.apply_fn, architecture.build(arrays), x, **flags)


_CALL_CONVENTIONS: list[Callable] = [lambda _, module, x, **flags: module(x, **flags)]
_APPLY_CONVENTIONS: list[Callable] = [
    lambda apply, variables, x, **flags: apply(variables, x, **flags),
    lambda apply, variables, x, **flags: apply(variables["params"], x, **flags),
    lambda apply, variables, x, **flags: apply(*variables.values())(x, **flags)[0],  # NNX
    lambda apply, variables, x, **flags: apply(variables["params"], None, x, **flags),  # Haiku
]


def _shows_width(program: Program, specs: list[jax.ShapeDtypeStruct]) -> bool:
    """A model that picks coordinates out of any vector does not show how many inputs it has."""
    try:
        wider = builder.trace(program.function, specs, (program.input.size + 1,))
    except InputError:
        return True
    # A model of one input may take a longer vector for a batch.
    return program.input.size == 1 and wider.output.size == 2 * program.output.size


def _used(program: Program) -> set[int]:
    read = {slot for operation in program.operations for slot in operation.inputs}
    return {i for i, slot in enumerate(program.weights) if slot in read}


def _find_sources(
    program: Program, names: list[str], casts: dict[int, list[Any]]
) -> list[LayerSource] | None:
    """Read the program with marked weights, and see whether exactly those come out as its layers."""
    used = _used(program)
    if not all(jnp.issubdtype(program.weights[i].dtype, jnp.floating) for i in used):
        return None
    if program.traced_slots([None] * len(names)):
        return None
    # These are not 0 or 1, which arithmetic could pass over unseen, and any cast that rounds changes them.
    rng = np.random.default_rng(0)
    weights = [
        rng.uniform(2, 4, slot.shape).astype(slot.dtype) if i in used else None
        for i, slot in enumerate(program.weights)
    ]
    marks = {i: mark for i, mark in enumerate(_rounded(weights, casts)) if i in used}
    with contextlib.suppress(InputError):
        layers = builder.read_program(program, weights)
        sources = [source for layer in layers if (source := _find_source(layer, marks, names))]
        is_chain = all(layer.neurons == layer.units for layer in layers[:-1])
        found = {i for source in sources for i in (source.kernel, source.bias)}
        if is_chain and len(sources) == len(layers) and used <= found:
            return sources
    return None


def _find_source(layer: Layer, marks: dict[int, np.ndarray], names: list[str]) -> LayerSource | None:
    kernels = [(i, False) for i, mark in marks.items() if np.array_equal(mark, layer.kernel)] or [
        (i, True) for i, mark in marks.items() if np.array_equal(mark.T, layer.kernel)
    ]
    biases = [i for i, mark in marks.items() if np.array_equal(mark, layer.bias)]
    if len(kernels) != 1 or len(biases) != layer.bias.any():
        return None
    (kernel, transposed), bias = kernels[0], biases[0] if biases else None
    name = names[kernel].rpartition("/")[0] or names[kernel]
    labels = labels_of(module_named(name), np.arange(layer.units))
    return LayerSource(name, kernel, bias, transposed, layer.slopes, labels)


def _rounded(arrays: Sequence[Any], casts: dict[int, list[Any]]) -> list[Any]:
    """The weights as the model computes with them."""
    rounded = list(arrays)
    for i, types in casts.items():
        for dtype in types:
            cast = _on_host(rounded[i]).astype(dtype)
            # XLA would drop a cast that is followed by a wider one.
            rounded[i] = jax.lax.optimization_barrier(cast) if is_traced(cast) else cast
    return rounded


def _on_host(array: Any) -> Any:
    return (
        array if is_traced(array) or jnp.issubdtype(array.dtype, jax.dtypes.extended) else np.asarray(array)
    )
