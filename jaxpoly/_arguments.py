"""Checks of the plain arguments that many public functions take. Arrays are read by `_layers.arrays`."""

import os
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxpoly._errors import InputError


def is_index(value: Any, size: float = np.inf) -> bool:
    """Whether this is one whole number in range(size)."""
    return _is_whole(value) and bool(0 <= value < size)


def read_index(value: Any, size: int, name: str, kind: str) -> int:
    """The argument `name`, which picks one of `size` things. `kind` is one of them, as in "a class"."""
    if not is_index(value, size):
        raise InputError(f"{name} must be {kind} from 0 to {size - 1}, but got {value!r}.")
    return int(value)


def read_place(value: Any, size: int, name: str) -> int:
    """An index that may also count from the end, as in a list."""
    if not _is_whole(value) or not -size <= value < size:
        raise InputError(f"{name} must be an int from {-size} to {size - 1}, but got {value!r}.")
    return int(value) % size


def read_count(value: Any, name: str, least: int = 0) -> int:
    if isinstance(value, jax.core.Tracer):
        raise InputError(f"Expected a whole number {name}, but got a tracer. Make it static under jit.")
    if not is_index(value) or value < least:
        raise InputError(f"Expected a whole number {name} >= {least}, but got {value!r}.")
    return int(value)


def read_dimension(k: Any, highest: int) -> int:
    """The argument `k` of a method that gives the cells or faces of one dimension."""
    return read_index(k, highest + 1, "k", "a dimension")


def read_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"Expected the path of a file, but got a {type(path).__name__}.")
    return Path(path).expanduser()


def _is_whole(value: Any) -> bool:
    """Whether this is one integer, of Python, NumPy or JAX, whose value is known."""
    if isinstance(value, np.generic | np.ndarray | jax.Array):
        return value.shape == () and value.dtype.kind in "iu" and not isinstance(value, jax.core.Tracer)
    return isinstance(value, int) and not isinstance(value, bool)
