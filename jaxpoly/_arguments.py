"""Checks of the plain arguments that many public functions take. Arrays are read by `_layers.arrays`."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from jaxpoly._errors import InputError


def is_index(value: Any, size: float = np.inf) -> bool:
    """Whether this is one whole number in range(size), of Python, NumPy or JAX."""
    whole = isinstance(value, int) or (np.shape(value) == () and np.asarray(value).dtype.kind in "iu")
    return whole and not isinstance(value, bool) and bool(0 <= value < size)


def read_index(value: Any, size: int, name: str, kind: str) -> int:
    """The argument `name`, which picks one of `size` things. `kind` is one of them, as in "a class"."""
    if not is_index(value, size):
        raise InputError(f"{name} must be {kind} from 0 to {size - 1}, but got {value!r}.")
    return int(value)


def read_dimension(k: Any, highest: int) -> int:
    """The argument `k` of a method that gives the cells or faces of one dimension."""
    return read_index(k, highest + 1, "k", "a dimension")


def read_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"Expected the path of a file, but got a {type(path).__name__}.")
    return Path(path).expanduser()
