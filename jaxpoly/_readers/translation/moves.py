"""Operators that only move elements about, translated by watching where their library puts them."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpoly._layers.arrays import is_traced
from jaxpoly._readers.builder import (
    require_small_array,
    unreadable,
)

_PICK = lax.GatherDimensionNumbers(offset_dims=(), collapsed_slice_dims=(0,), start_index_map=(0,))


def varies(values: Any) -> bool:
    """Whether anything in these nested lists depends on the input."""
    return any(map(is_traced, jax.tree.leaves(values)))


def moved(name: str, run: Callable[[Any], Any], operands: Sequence[Any]) -> Any:
    """The results of `run(operands)`, which takes NumPy arrays and copies elements without arithmetic.

    It is run twice: with zeros for the values that depend on the input, and with their elements numbered
    from 1. A result that differs between the runs is the element of that number. Any other is a constant.
    """
    structure: Any = jax.tree.structure(list(operands))
    leaves = jax.tree.leaves(list(operands))
    sources = [leaf for leaf in leaves if is_traced(leaf)]
    is_mask = sources[0].dtype == bool and sources[0] is leaves[0]
    if not is_mask and any(source.dtype != np.float64 for source in sources):
        raise unreadable(f"'{name}' has an index or a mask that depends on the input")
    numbered = list(leaves)
    blank = list(leaves)
    count = 0
    for i, leaf in enumerate(leaves):
        if is_traced(leaf):
            require_small_array(leaf.shape)
            numbered[i] = np.arange(count + 1.0, count + 1 + leaf.size).reshape(leaf.shape)
            blank[i] = np.zeros(leaf.shape)
            count += leaf.size

    def result(numbers: np.ndarray, constants: np.ndarray) -> Any:
        is_in_order = np.array_equal(numbers.ravel(), np.arange(count) + 1)
        if len(sources) == 1 and is_in_order and not constants.any():
            return sources[0].reshape(numbers.shape)
        picked = _pick(sources, numbers.ravel(), constants.ravel()).reshape(numbers.shape)
        return picked > 0.5 if is_mask else picked

    return jax.tree.map(result, run(structure.unflatten(numbered)), run(structure.unflatten(blank)))


def _pick(sources: list[Any], numbers: np.ndarray, constants: np.ndarray) -> Any:
    is_constant = (numbers == constants) | np.isnan(constants)
    parts = [source.astype(np.float64).ravel() for source in sources]
    count = sum(part.size for part in parts)
    index = np.where(is_constant, count + np.cumsum(is_constant), numbers).astype(np.int64) - 1
    if is_constant.any():
        parts.append(constants[is_constant].astype(np.float64))
    return take(jnp.concatenate(parts), index)


def take(vector: Any, index: np.ndarray) -> Any:
    """`vector[index]`, as the one operation that the builder follows without compiling."""
    return lax.gather(vector, index[..., None], _PICK, (1,), mode="promise_in_bounds")
