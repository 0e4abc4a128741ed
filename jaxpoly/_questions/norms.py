"""The 1-, 2- and ∞-norms."""

from numbers import Real
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxpoly._errors import InputError

DUAL = {1.0: np.inf, 2.0: 2.0, np.inf: 1.0}


def read_norm(value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or value not in DUAL:
        raise InputError(f"ord must be 1, 2 or numpy.inf, but got {value!r}.")
    return float(value)


def lengths(vectors: Float[np.ndarray, "*shape d"], norm: float) -> Float[np.ndarray, "*shape"]:
    """Unlike `numpy.linalg.norm`, this squares nothing, so it serves the whole range of float64."""
    combine = {1.0: np.add, 2.0: np.hypot, np.inf: np.maximum}[norm]
    total = np.abs(vectors[..., 0])
    for axis in range(1, vectors.shape[-1]):
        total = combine(total, np.abs(vectors[..., axis]))
    return total
