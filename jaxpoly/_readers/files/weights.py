"""From a checkpoint's arrays to a network, asking for an option wherever the file leaves something open."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from jaxpoly._errors import InputError
from jaxpoly._layers.labels import Chain
from jaxpoly._readers.trees.chain import KernelAxes, read_tree
from jaxpoly._readers.trees.leaves import Path, named_leaves
from jaxpoly._readers.trees.order import AmbiguousError

_POSITION = re.compile(r"(?:params/)*(?:arr_)?(\d+(?:/\d+)*)")


def layers_in(
    checkpoint: Any, *, key: str | None, layout: KernelAxes | None, order: Sequence[str] | None, slope: float
) -> Chain:
    tree = _part(_nested(checkpoint), key)
    names = None if order is None else tuple("/".join(_split(name)) for name in order)
    try:
        return read_tree(_named_positions(tree), slope, order=names, layout=layout or "by-shape")
    except InputError as error:
        raise InputError(_with_keys(str(error), tree, key)) from None


def _with_keys(fault: str, tree: dict[str, Any], key: str | None) -> str:
    """What is wrong with the whole file, and which parts of it could be read by themselves."""
    keys = [f"{key}/{part}" if key else part for part in _networks_among(tree)]
    if not keys:
        return fault
    flags = " or ".join(f"--key {key}" for key in keys[:12]) + f" (in Python, key={keys[0]!r})"
    if len(keys) == 1:
        return f"{fault} If a part of the file is the whole network, pick it with {flags}."
    return (
        f"The file holds {len(keys)} networks. Pick one with {flags}. "
        f"If they are the blocks of a single network: {fault}"
    )


def _networks_among(tree: dict[str, Any]) -> list[str]:
    """The parts that are chains of layers by themselves. Beside a BatchNorm's statistics, none is."""
    if "batch_stats" in tree:
        return []
    found = []
    for name, part in tree.items():
        if not isinstance(part, dict) or name == "opt_state":  # Adam's moments are shaped like a network.
            continue
        inner = _networks_among(part)
        if len(inner) > 1 or len(tree) == 1:
            found += [f"{name}/{below}" for below in inner]
        elif _is_network(part):
            found.append(name)
    return found


def _is_network(tree: dict[str, Any]) -> bool:
    try:
        return len(read_tree(_named_positions(tree), 0.0, layout="by-shape")) > 1
    except InputError as error:
        return isinstance(error, AmbiguousError)


def _split(name: str) -> Path:
    return tuple(re.split(r"[./]", name.strip("/")))


def _entries(node: Any, path: Path) -> Iterator[tuple[Path, Any]]:
    if isinstance(node, dict | list | tuple):
        for key, child in node.items() if isinstance(node, dict) else enumerate(node):
            yield from _entries(child, (*path, *_split(str(key))))
    elif node is not None:
        yield path, node


def _nested(checkpoint: Any) -> dict[str, Any]:
    """Dicts all the way down, whether the format wrote lists, dicts or flat names such as 'fc.0.weight'."""
    tree: dict[str, Any] = {}
    for path, leaf in _entries(checkpoint, ()):
        node = tree
        for key in path[:-1]:
            node = node.setdefault(key, {}) if isinstance(node, dict) else node
        if not isinstance(node, dict) or path[-1] in node:
            raise InputError(f"The name '{'/'.join(path)}' clashes with another in the file. Rename one.")
        node[path[-1]] = leaf
    if not tree:
        raise InputError("The file holds no arrays.")
    return tree


def _part(tree: Any, key: str | None) -> dict[str, Any]:
    for name in _split(key) if key else ():
        if not isinstance(tree.get(name), dict):
            parts = ", ".join([part for part in tree if isinstance(tree[part], dict)][:12]) or "only arrays"
            raise InputError(f"The key is '{key}', and the file has no part '{name}' there, but has {parts}.")
        tree = tree[name]
    return tree


def _named_positions(tree: dict[str, Any]) -> dict[str, Any]:
    """Name arrays that have only positions, as from `numpy.savez(file, *arrays)` or a list of pairs."""
    arrays = {}
    for path, leaf in named_leaves(tree):
        if not (match := _POSITION.fullmatch("/".join(path))):
            return tree
        arrays[tuple(map(int, match[1].split("/"))), path] = leaf
    layers = _paired([array for _, array in sorted(arrays.items())])
    return {str(i): layer for i, layer in enumerate(layers)}


def _paired(arrays: list[Any]) -> list[dict[str, Any]]:
    """With a bias for each matrix, they pair up in turn. With fewer, each goes with the matrix before it."""
    biases, matrices = ([a for a in arrays if (np.ndim(a) == 1) == flat] for flat in (True, False))
    if len(biases) == len(matrices):
        return [{"weights": matrix, "bias": bias} for matrix, bias in zip(matrices, biases, strict=True)]
    layers: list[dict[str, Any]] = []
    for array in arrays:
        if np.ndim(array) == 1 and layers and "bias" not in layers[-1]:
            layers[-1]["bias"] = array
        else:
            layers.append({"weights": array})
    return layers
