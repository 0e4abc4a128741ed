"""Many networks, gathered into stacks of one architecture each."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from jaxtyping import Int

from jaxpoly._errors import InputError, named
from jaxpoly._layers.arrays import is_array
from jaxpoly._layers.labels import Chain, Labels
from jaxpoly._layers.layer import Layer
from jaxpoly._network.network import read_chain
from jaxpoly._readers.jax_models import as_jax_model, sharing_traces
from jaxpoly._readers.params import read_slope
from jaxpoly._readers.trees.leaves import is_pair

# The positions of the members, their layers, and each one's labels.
Stack = tuple[Int[np.ndarray, " members"], list[Layer], list[tuple[Labels, ...]]]


def read_stacks(params: Any, negative_slope: float | None = None) -> list[Stack]:
    """Groups of equal architecture with their members' positions, from a vmapped stack or any iterable.

    Groups come in the order of their first members. No network gives no group.
    """
    slope = read_slope(negative_slope)
    if not is_stack(params):
        return _gather(params, slope)
    if (model := as_jax_model(params, stacked=True)) and not model.is_plain():
        return _gather(model.members(), slope)
    layers = _require_concrete(read_chain(params, slope, stacked=True))
    count = len(layers[0].kernel)
    return [(np.arange(count), list(layers), [layers.labels] * count)] if count else []


def read_stacks_or_one(params: Any, negative_slope: float | None = None) -> list[Stack]:
    """As `read_stacks`, except that a single network is taken too, as a stack of one."""
    if is_stack(params):
        try:
            return read_stacks(params, negative_slope)
        except InputError as not_a_stack:
            try:
                return read_stacks([params], negative_slope)
            except InputError as not_one:
                raise InputError(
                    f"params is neither one network nor a stack. As one: {not_one} As a stack: {not_a_stack}"
                ) from None
    is_layers = isinstance(params, list | tuple) and len(params) > 0 and _ranks_in_layer(params[0])
    return read_stacks([params] if is_layers else params, negative_slope)


def _ranks_in_layer(node: Any) -> set[int]:
    """Of the arrays, if this is one layer's by name, which could pass for a network with no hidden layer."""
    fields = node._asdict() if hasattr(node, "_fields") else node
    is_layer = isinstance(fields, Mapping) and len(fields) <= 2
    return {len(leaf.shape) for leaf in fields.values() if is_array(leaf)} if is_layer else set()


def is_stack(params: Any) -> bool:
    """Whether this is one tree of stacked arrays, which may itself be a list of layers."""
    if type(params) not in (list, tuple):
        return (
            isinstance(params, Mapping | tuple | str | bytes)
            or is_array(params)
            or callable(params)
            or not isinstance(params, Iterable)
        )
    if not params:
        return False
    first = params[0]
    if is_array(first) or (is_pair(first) and is_array(first[0])):
        return True
    return type(first).__name__ == "GraphDef" or 3 in _ranks_in_layer(first)


def _gather(members: Iterable[Any], slope: float | None) -> list[Stack]:
    groups: dict[tuple, list[tuple[int, Chain]]] = defaultdict(list)
    with sharing_traces(members):
        for index, member in enumerate(members):
            with named(index):
                layers = _require_concrete(read_chain(member, slope))
            shapes = tuple((*layer.kernel.shape, layer.neurons) for layer in layers)
            groups[shapes].append((index, layers))
    return [_stack(group) for group in groups.values()]


def _stack(group: list[tuple[int, Chain]]) -> Stack:
    indices, networks = zip(*group, strict=True)
    layers = [Layer(*map(np.array, zip(*same, strict=True))) for same in zip(*networks, strict=True)]
    return np.array(indices), layers, [network.labels for network in networks]


def _require_concrete(layers: Chain) -> Chain:
    if layers.is_traced:
        raise InputError(
            "complexes_of got traced weights. Under jit, use jax.vmap of complex_of(params, size=...)."
        )
    return layers
