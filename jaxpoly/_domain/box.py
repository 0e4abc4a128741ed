"""An axis-aligned domain."""

import reprlib
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from jaxpoly._errors import InputError
from jaxpoly._layers.arrays import has_traced, is_traced

Bound = float | tuple[float, ...]

_LARGEST = np.finfo(np.float64).max


@dataclass(frozen=True, init=False)
class Box:
    """The closed box `lower <= x <= upper`.

    Args:
        lower: a scalar, or one number per axis. -inf leaves that side open.
        upper: likewise, with inf. Where it equals `lower`, that input is pinned, and the complex lives in
            the other coordinates. A box that pins all its axes can be a target, but not a domain.

    For `complex_of(..., size=...)`, any bound may be traced. That one must then be finite, and pins nothing.

    Raises:
        InputError: if the box is empty, or a bound is no number.
    """

    lower: Bound
    upper: Bound

    def __init__(self, lower: ArrayLike, upper: ArrayLike) -> None:
        low = _read_bound(_known(lower, -_LARGEST), "lower")
        high = _read_bound(_known(upper, _LARGEST), "upper")
        if low.ndim and high.ndim and len(low) != len(high):
            raise InputError(f"Box got {len(low)} lower and {len(high)} upper bounds. Give one per axis.")
        is_empty = (low > high) | np.isposinf(low) | np.isneginf(high)
        if is_empty.any():
            axis = is_empty.argmax()
            least, most = (np.broadcast_to(bound, is_empty.shape).flat[axis] for bound in (low, high))
            raise InputError(
                "The box is empty. It needs lower < upper on every axis, or the same finite number twice to "
                f"pin an input, but got {least} and {most}" + (f" on axis {axis}." if is_empty.ndim else ".")
            )
        for name, given, bound in (("lower", lower, low), ("upper", upper, high)):
            numbers = tuple(bound.tolist()) if bound.ndim else float(bound)
            object.__setattr__(self, name, given if has_traced(given) else numbers)

    def bounds(self, dimension: int) -> Float[np.ndarray, "2 d"]:
        """The lower and the upper corner in a space of this dimension.

        Raises:
            InputError: if the box has bounds for another number of axes, or traced ones.
        """
        if has_traced([self.lower, self.upper]):
            raise InputError("The box has traced bounds, which only complex_of(..., size=...) can take.")
        for bound in (self.lower, self.upper):
            if isinstance(bound, tuple) and len(bound) != dimension:
                raise InputError(
                    f"The box has {len(bound)} axes, but the network has {dimension} inputs. "
                    "Give one bound per input, or scalars."
                )
        return np.stack([np.broadcast_to(bound, dimension) for bound in (self.lower, self.upper)])


def stand_in(box: Box) -> Box:
    """With the widest finite bounds in place of traced ones. It has the same pins and the same corners."""
    return Box(_known(box.lower, -_LARGEST), _known(box.upper, _LARGEST))


def _known(bound: Any, value: float) -> Any:
    if not has_traced(bound):
        return bound
    if any(map(np.iscomplexobj, jax.tree.leaves(bound))):
        raise InputError(f"Box's bounds must be real numbers, but got {bound!r}.")
    return jax.tree.map(lambda own: np.full(own.shape, value) if is_traced(own) else own, bound)


def _read_bound(value: ArrayLike, name: str) -> Float[np.ndarray, "*axes"]:
    bound = read_numbers(value, f"Box's {name} bounds")
    if bound.ndim > 1 or bound.size == 0:
        raise InputError(
            f"Box's {name} bound must be one number, or one per axis, but has shape {bound.shape}. "
            "Flatten the bounds of an image."
        )
    return bound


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
