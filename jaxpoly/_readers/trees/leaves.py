"""The leaves of a parameter tree with their paths, whichever library built it, and the layers they make."""

import numbers
import re
from collections.abc import Mapping, MutableSequence, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from jaxpoly._errors import InputError
from jaxpoly._layers.arrays import is_array, read_weights
from jaxpoly._layers.labels import Chain, Labels
from jaxpoly._layers.layer import Layer

Path = tuple[str, ...]

_BOOKKEEPING = ("step", "opt_state", "tx", "apply_fn")
_PAIR = ("kernel", "bias")
_MAX_DEPTH = 100


def named_leaves(tree: Any) -> list[tuple[Path, Any]]:
    """Every leaf that can bear on the function. Only an optimiser's state and random keys are left out."""
    leaves: list[tuple[Path, Any]] = []
    _collect(tree, (), leaves)
    return leaves


def is_pair(node: Any) -> bool:
    """Whether this is `(kernel, bias)`, as arrays or as nested lists."""
    if type(node) not in (tuple, list) or len(node) != 2:
        return False
    kernel, bias = node
    is_kernel = is_array(kernel) or _is_numbers(kernel)
    return is_kernel and (bias is None or is_array(bias) or _is_numbers(bias, 1))


def _is_numbers(node: Any, depth: int = 2) -> bool:
    """Whether this is a number, or lists of numbers nested at most so deep."""
    if isinstance(node, list | tuple):
        return depth > 0 and bool(node) and all(_is_numbers(item, depth - 1) for item in node)
    return isinstance(node, numbers.Number)


def _collect(node: Any, path: Path, leaves: list[tuple[Path, Any]]) -> None:
    if len(path) > _MAX_DEPTH:
        raise InputError(f"The parameters are nested over {_MAX_DEPTH} deep. Does the tree contain itself?")
    if (
        is_pair(node)
        and not _is_numbers(node)
        and not (path and path[-1] in ("weights", "kernels", "biases"))
    ):
        leaves += [((*path, key), leaf) for key, leaf in zip(_PAIR, node, strict=True) if leaf is not None]
        return
    children = _children(node)
    if children and path and _hides_function(node):
        raise InputError(
            f"'{'/'.join(path)}' is a {type(node).__name__}, whose activations a tree would not show. "
            "Pass that model itself, or a list of models to complexes_of."
        )
    if children is None:
        leaves.append((path, node))
    for key, child in children or ():
        # Partitioned kernels and NNX variables are boxes around a 'value'.
        _collect(child, path if key == "value" and is_array(child) else (*path, key), leaves)


def _hides_function(node: Any) -> bool:
    """Whether this is a model, and not a container, an NNX variable or a single dense layer."""
    if isinstance(node, dict) or hasattr(node, "get_value") or type(node).__name__ == "Linear":
        return False
    return callable(node) or getattr(node, "apply_fn", None) is not None


def _children(node: Any) -> list[tuple[str, Any]] | None:
    if isinstance(node, dict):
        return _entries(node)
    if isinstance(node, np.ndarray | jax.Array) and not hasattr(node, "get_value"):
        return None
    if isinstance(node, Mapping):
        return _entries(node)
    if isinstance(node, MutableSequence) or type(node) is tuple:
        return None if _is_numbers(node) else [(str(i), child) for i, child in enumerate(_paired(node))]
    children, _ = jax.tree_util.tree_flatten_with_path(node, is_leaf=lambda child: child is not node)
    if len(children) == 1 and children[0][1] is node:
        return None
    return _entries({jax.tree_util.keystr(path, simple=True): child for path, child in children})


def _paired(items: Sequence[Any]) -> Sequence[Any]:
    """`[kernel, bias, kernel, bias, ...]` as pairs. Any other list is left as it is."""
    if len(items) % 2 or not all(map(is_array, items)):
        return items
    pairs = list(zip(items[::2], items[1::2], strict=True))
    return pairs if all(len(kernel.shape) == len(bias.shape) + 1 for kernel, bias in pairs) else items


def _entries(node: Mapping) -> list[tuple[str, Any]]:
    ignored = _BOOKKEEPING if "params" in node else ()
    return [
        ("/".join(map(str, key)) if isinstance(key, tuple) else str(key), child)
        for key, child in node.items()
        if key != "rngs" and key not in ignored
    ]


class LayerSource(NamedTuple):
    """Which leaves make one layer. This depends on no weight, so it is worked out once per architecture."""

    name: str
    kernel: int
    bias: int | None
    transposed: bool
    slopes: Float[np.ndarray, " neurons"]
    labels: Labels


def module_named(key: str) -> str:
    """From a key among a model's variables, without the Flax collection that it starts with."""
    return re.sub(r"^((params|batch_stats)/)+", "", key)


def copy_layers(sources: Sequence[LayerSource], leaves: Sequence[Any], *, stacked: bool) -> Chain:
    return Chain((_layer(source, leaves, stacked) for source in sources), (own.labels for own in sources))


def _layer(source: LayerSource, leaves: Sequence[Any], stacked: bool) -> Layer:
    kernel = read_weights(leaves[source.kernel], f"The kernel of layer '{source.name}'", stacked=stacked)
    if source.transposed:
        kernel = kernel.swapaxes(-1, -2).copy()
    batch = kernel.shape[:-2]
    if source.bias is None:
        bias = np.zeros((*batch, kernel.shape[-1]))
    else:
        bias = read_weights(leaves[source.bias], f"The bias of layer '{source.name}'", stacked=stacked)
        if bias.ndim != kernel.ndim - 1:
            bias = bias.reshape(*batch, kernel.shape[-1])
    return Layer(kernel, bias, np.tile(source.slopes, (*batch, 1)) if stacked else source.slopes.copy())
