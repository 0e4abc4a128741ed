"""Objects that show their own function: TrainStates, NNX and Equinox modules, and other callable pytrees.

Each architecture is traced once. If it proves to be a plain chain of its leaves, later calls only copy
those leaves, which works on tracers and stacks too. Any other is read from its traced program each time.
"""

import contextlib
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from math import prod
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxpoly._caches import remembered
from jaxpoly._errors import InputError
from jaxpoly._layers.arrays import is_array, is_traced, require_finite
from jaxpoly._layers.frame import Frame
from jaxpoly._layers.layer import Layer
from jaxpoly._readers import builder
from jaxpoly._readers.builder import Program
from jaxpoly._readers.options import Options
from jaxpoly._readers.trees.sources import LayerSource, copy_layers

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


class _Spec(NamedTuple):
    shape: tuple[int, ...]
    dtype: Any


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
    names: list[str]
    sources: list[LayerSource] | None
    checked: bool = False


class JaxModel(NamedTuple):
    architecture: _Architecture
    arrays: list[Any]
    stacked: bool

    def is_plain(self) -> bool:
        return _reading(self.architecture, None, False).sources is not None

    def members(self) -> Iterator["JaxModel"]:
        arrays = [_on_host(array) for array in self.arrays]
        return (JaxModel(self.architecture, [a[i] for a in arrays], False) for i in range(len(arrays[0])))

    def layers(self, options: Options) -> list[Layer]:
        reading = _reading(self.architecture, options.input_shape, options.logits)
        if reading.sources is not None:
            return copy_layers(reading.sources, self.arrays, stacked=self.stacked)
        return self._read(reading, options.frame)

    def _read(self, reading: _Reading, frame: Frame | None) -> list[Layer]:
        if self.stacked or any(map(is_traced, self.arrays)):
            raise InputError(
                "This model is more than a chain of dense layers, so it can be read only with concrete "
                "weights, one network at a time. Call complex_of outside jit, vmap and grad."
            )
        used = _used(reading.program)
        for i in used:
            if jnp.issubdtype(self.arrays[i].dtype, jnp.floating):
                require_finite(np.asarray(self.arrays[i]), f"The leaf '{reading.names[i]}'")
        layers = builder.read_program(reading.program, self.arrays, frame)
        if not reading.checked:
            builder.check_reading(reading.program, self.arrays, layers, frame)
            reading.checked = True
        return layers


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
    try:
        return _cached_reading(architecture, shape, logits)
    except InputError:
        raise
    except (TypeError, ValueError):  # A static attribute cannot be hashed or compared.
        return _read_architecture(architecture, shape, logits)


def _read_architecture(architecture: _Architecture, shape: tuple[int, ...] | None, logits: bool) -> _Reading:
    """With no shape given, the model must take vectors of the width of one of its kernels."""
    arrays = architecture.arrays()
    if shape is not None:
        program = _trace(architecture, [shape, (prod(shape),)], known=True)
        return _Reading(builder.settle_head(program, logits), list(arrays), None)
    program = builder.settle_head(_trace(architecture, _input_shapes(arrays), known=False), logits)
    return _Reading(program, list(arrays), _find_sources(program, list(arrays)))


_cached_reading = remembered(_read_architecture)


def _input_shapes(arrays: dict[str, _Spec]) -> list[tuple[int, ...]]:
    """The kernels' numbers of inputs. 1 comes last, since a single input can broadcast to any width."""
    widths: set[int] = set()
    for name, (shape, _) in arrays.items():
        if len(shape) == 2:
            word = name.rpartition("/")[2]
            widths.update(shape[:1] if word == "kernel" else shape[1:] if word == "weight" else shape)
    return [(width,) for width in sorted(widths - {1})] + ([(1,), ()] if 1 in widths else [])


def _trace(architecture: _Architecture, shapes: list[tuple[int, ...]], *, known: bool) -> Program:
    """The first way to call the model that works. Unless its input shape is known, that must show it."""
    specs = [jax.ShapeDtypeStruct(*spec) for spec in architecture.arrays().values()]
    ways = [_call_module] if architecture.apply_fn is None else _APPLY_CONVENTIONS
    cause = "" if shapes else "it has no dense layer that shows its input's shape"
    for flags, way in product(_EVAL_FLAGS, ways):
        is_open = False
        for shape in dict.fromkeys(shapes):
            try:
                program = builder.trace(partial(_call, architecture, way, flags), specs, shape)
            except InputError as error:
                if error.__cause__ is None:
                    raise
                cause = cause or f"{type(error.__cause__).__name__}: {error.__cause__}".partition("\n")[0]
                continue
            if known or _shows_width(program, specs):
                return program
            is_open = True
        if is_open:
            raise InputError(f"The model takes inputs of more than one size, so its shape is open. {_REMEDY}")
    raise InputError(f"Could not call the model to see what it computes ({cause}). {_REMEDY}")


def _call(architecture: _Architecture, way: Callable, flags: dict, arrays: Sequence[Any], x: Any) -> Any:
    return way(architecture.apply_fn, architecture.build(arrays), x, **flags)


def _call_module(_: None, module: Any, x: Any, **flags: bool) -> Any:
    return module(x, **flags)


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


def _find_sources(program: Program, names: list[str]) -> list[LayerSource] | None:
    """Read the program with marked weights, and see whether exactly those come out as its layers."""
    used = _used(program)
    floats = all(jnp.issubdtype(program.weights[i].dtype, jnp.floating) for i in used)
    if not floats or not builder.only_moves_weights(program):
        return None
    # These survive a cast to bfloat16, and are not 0 or 1, which arithmetic could pass over unseen.
    rng = np.random.default_rng(0)
    marks = {
        i: (rng.integers(129, 256, program.weights[i].shape) / 64).astype(program.weights[i].dtype)
        for i in sorted(used)
    }
    with contextlib.suppress(InputError):
        layers = builder.read_program(program, [marks.get(i) for i in range(len(names))])
        sources = [source for layer in layers if (source := _find_source(layer, marks, names))]
        is_chain = all(layer.neurons == layer.units for layer in layers[:-1])
        if (
            is_chain
            and len(sources) == len(layers)
            and used <= {i for s in sources for i in (s.kernel, s.bias)}
        ):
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
    return LayerSource(
        names[kernel].rpartition("/")[0] or names[kernel], kernel, bias, transposed, layer.slopes
    )


def _on_host(array: Any) -> Any:
    return (
        array if is_traced(array) or jnp.issubdtype(array.dtype, jax.dtypes.extended) else np.asarray(array)
    )
