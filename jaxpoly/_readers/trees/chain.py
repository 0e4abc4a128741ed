"""A bare parameter tree, read as a chain of dense layers with one activation between them."""

import os
import re
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from jaxpoly._caches import remembered
from jaxpoly._errors import InputError
from jaxpoly._layers.arrays import as_numpy, is_array
from jaxpoly._layers.labels import Chain, labels_of
from jaxpoly._readers.options import Shape
from jaxpoly._readers.trees.leaves import LayerSource, Path, copy_layers, module_named, named_leaves
from jaxpoly._readers.trees.order import (
    PASS_THE_MODEL,
    AmbiguousError,
    Link,
    find_order,
    named_order,
    numbered_orders,
    require_chain,
)

# "by-name" lets a library's convention settle what the shapes leave open, and "by-shape" does not.
KernelAxes = Literal["in-out", "out-in", "by-name", "by-shape"]

# Any other suffix may be a factor of a weight, as PyTorch's 'weight_g' and 'weight_mask' are.
_PLACE = r"\d+|(?:in|input|hidden|out|output)_?\d*"
_LEAF = re.compile(rf"(?:(.*)[./_])?(kernels?|weights?|w|bias|biases|b)(?:[./_]?({_PLACE}))?(?::0)?", re.I)
_IS_TRANSPOSED = {"kernel": False, "w": False, "weight": True}


class _Leaf(NamedTuple):
    position: int
    word: str
    shape: Shape


class _Dense(NamedTuple):
    kernel: _Leaf
    bias: _Leaf | None


def read_tree(
    tree: Any,
    slope: float,
    *,
    stacked: bool = False,
    order: tuple[str, ...] | None = None,
    layout: KernelAxes = "by-name",
) -> Chain:
    """The tree's layers from input to output. Any leaf that is not a dense layer's is refused."""
    named = named_leaves(tree)
    if not named or not named[0][0]:
        raise InputError(
            f"Found no layers in the {type(tree).__name__} given. Expected Flax parameters, a TrainState, an "
            "NNX, Haiku, Equinox, PyTorch, Keras or scikit-learn model, a list of (kernel[in, out], bias) "
            "or a jaxpoly.Network."
            + " For a file, use Network.from_file or `jaxpoly analyze`."
            * isinstance(tree, str | os.PathLike)
        )
    leaves = [leaf if is_array(leaf) else _as_array(path, leaf) for path, leaf in named]
    outline = tuple((path, tuple(leaf.shape)) for (path, _), leaf in zip(named, leaves, strict=True))
    return copy_layers(_find_sources(outline, slope, stacked, order, layout), leaves, stacked=stacked)


def _as_array(path: Path, leaf: Any) -> np.ndarray:
    if not _LEAF.fullmatch("/".join(path)):
        raise _unknown_leaf("/".join(path), f"of type {type(leaf).__name__}")
    return as_numpy(leaf, f"The leaf '{'/'.join(path)}'")


@remembered
def _find_sources(
    outline: tuple[tuple[Path, Shape], ...],
    slope: float,
    stacked: bool,
    order: tuple[str, ...] | None,
    layout: KernelAxes,
) -> tuple[LayerSource, ...]:
    layers = _group(outline)
    _check_ranks(layers, stacked)
    transposed = _is_transposed(layers, order, layout)
    chain = _chain(layers, order, transposed)
    sources = []
    for i, link in enumerate(chain, 1):
        kernel, bias = layers[link.name]
        slopes = np.full(link.outputs if i < len(chain) else 0, slope)
        labels = labels_of(module_named(link.name), np.arange(link.outputs))
        positions = kernel.position, bias.position if bias else None
        sources.append(LayerSource(link.name, *positions, transposed, slopes, labels))
    return tuple(sources)


def _group(outline: Sequence[tuple[Path, Shape]]) -> dict[str, _Dense]:
    kernels: dict[str, _Leaf] = {}
    biases: dict[str, _Leaf] = {}
    for position, (path, shape) in enumerate(outline):
        if not (match := _LEAF.fullmatch("/".join(path))):
            raise _unknown_leaf("/".join(path), f"of shape {shape}")
        prefix, word, number = match.groups()
        name = "/".join(filter(None, (prefix, number))) or "0"
        found = biases if word[0] in "bB" else kernels
        if name in found:
            raise InputError(f"Layer '{name}' has both '{found[name].word}' and '{word}'. Keep only one.")
        found[name] = _Leaf(position, word, shape)
    for name in biases.keys() - kernels.keys():
        raise InputError(
            f"Layer '{name}' has a bias but no kernel, so it is no dense layer. {PASS_THE_MODEL}"
        )
    return {name: _Dense(kernel, biases.get(name)) for name, kernel in kernels.items()}


def _unknown_leaf(name: str, what: str) -> InputError:
    return InputError(
        f"The leaf '{name}' ({what}) is not a dense layer's kernel or bias. A parameter tree does not show "
        f"how a BatchNorm or any other such layer is applied. {PASS_THE_MODEL}"
    )


def _check_ranks(layers: dict[str, _Dense], stacked: bool) -> None:
    batch = next(iter(layers.values())).kernel.shape[:1] if stacked else ()
    for name, (kernel, _) in layers.items():
        found = f"Layer '{name}' has a kernel of shape {kernel.shape}"
        if stacked and (len(kernel.shape) != 3 or kernel.shape[:1] != batch):
            raise InputError(
                f"{found}, but every kernel of a stack has the shape (networks, inputs, outputs), with the "
                "same number of networks. For one network, use complex_of or put it in a list."
            )
        if not stacked and len(kernel.shape) != 2:
            raise InputError(
                f"{found}, but a dense layer's is a matrix. For a vmapped stack of networks, use "
                "complexes_of. Weights alone do not show a convolution, a normalisation or nn.scan. "
                + PASS_THE_MODEL
            )
        if 0 in kernel.shape[-2:]:
            raise InputError(f"{found}. Every layer needs at least one input and one output.")


def _is_transposed(layers: dict[str, _Dense], order: tuple[str, ...] | None, layout: KernelAxes) -> bool:
    """Whether kernels are stored as (outputs, inputs). If neither way fits, the one to complain about."""
    words = {layer.kernel.word for layer in layers.values()}
    if layout in ("in-out", "out-in") or (words == {"kernel"} and layout == "by-name"):
        return layout == "out-in"
    usual = _IS_TRANSPOSED.get(min(words)) if len(words) == 1 else None
    fits = [way for way in (False, True) if _fits(layers, order, way)]
    if words == {"kernel"}:
        return fits == [True]
    if len(fits) < 2:
        return fits[0] if fits else bool(usual)
    # Without biases, a chain also fits backwards with every kernel transposed. Its numbers tell.
    numbered = [way for way in fits if numbered_orders(_links(layers, way))]
    if layout == "by-name" and usual is not None and (usual in numbered or not numbered):
        return usual
    if len(numbered) == 1 and usual in (None, numbered[0]):
        return numbered[0]
    raise AmbiguousError(
        f"The layout of the weights of {list(layers)} is ambiguous: they fit either way round. For a file, "
        "give --layout in-out if they are (inputs, outputs), as in Flax, Haiku and Keras, or else --layout "
        "out-in (in Python, layout=...). For a tree, give a list of (kernel[in, out], bias)."
    )


def _fits(layers: dict[str, _Dense], order: tuple[str, ...] | None, transposed: bool) -> bool:
    try:
        _chain(layers, order, transposed)
    except InputError as error:
        return isinstance(error, AmbiguousError)
    return True


def _chain(layers: dict[str, _Dense], order: tuple[str, ...] | None, transposed: bool) -> list[Link]:
    links = _links(layers, transposed)
    for link, (kernel, bias) in zip(links, layers.values(), strict=True):
        if bias and bias.shape not in _bias_shapes(kernel, transposed):
            raise InputError(
                f"Layer '{link.name}' has a kernel of shape {kernel.shape} and a bias of shape "
                f"{bias.shape}. Expected {'(outputs, inputs)' if transposed else '(inputs, outputs)'} and "
                "one bias per output. If the matrix is stored the other way round, transpose it."
            )
    if order is not None:
        return named_order(links, order)
    if all(link.name.isdecimal() for link in links) and not transposed:
        return require_chain(sorted(links, key=lambda link: int(link.name)))
    return find_order(links)


def _bias_shapes(kernel: _Leaf, transposed: bool) -> list[Shape]:
    """A vector, a number for one output, the row of `x @ W + b` or the column of `W @ x + b`.

    Beside a 'kernel' only a vector counts, since a list of two matrices looks like (kernel, bias) too.
    """
    batch, outputs = (kernel.shape[:-2], kernel.shape[-2 if transposed else -1])
    matrix = (outputs, 1) if transposed else (1, outputs)
    shapes = [(outputs,), *[()] * (outputs == 1), *[matrix] * (kernel.word != "kernel")]
    return [(*batch, *shape) for shape in shapes]


def _links(layers: dict[str, _Dense], transposed: bool) -> list[Link]:
    step = -1 if transposed else 1
    return [Link(name, *layer.kernel.shape[-2:][::step]) for name, layer in layers.items()]
