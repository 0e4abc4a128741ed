"""Reads the numbers that describe a domain."""

import reprlib

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from jaxpoly._errors import InputError


def read_numbers(value: ArrayLike, name: str) -> Float[np.ndarray, "*shape"]:
    """A float64 copy, which may hold infinities, and holds no NaN or negative zero."""
    try:
        if np.iscomplexobj(value):
            raise TypeError("it is complex")
        numbers = np.array(value, dtype=np.float64)
    except OverflowError:
        raise InputError(
            f"{name} must fit in float64, but got a number beyond 1e308. For no limit, give inf."
        ) from None
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be concrete real numbers, but got {reprlib.repr(value)}.") from error
    if np.isnan(numbers).any():
        raise InputError(f"{name} must be real numbers, but got NaN or None in {reprlib.repr(value)}.")
    numbers += 0.0
    return numbers
