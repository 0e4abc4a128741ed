"""The leaves of a parameter tree with their paths, whichever library built it."""

import numbers
from collections.abc import Mapping, MutableSequence, Sequence
from typing import Any

import jax
import numpy as np

from jaxpoly._errors import InputError
from jaxpoly._layers.arrays import is_array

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
