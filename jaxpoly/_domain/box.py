"""An axis-aligned domain."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from jaxpoly._errors import InputError

Bound = float | tuple[float, ...]


@dataclass(frozen=True, init=False)
class Box:
    """The closed box `lower <= x <= upper`. Each bound is a scalar, or one number per axis."""

    lower: Bound
    upper: Bound

    def __init__(self, lower: ArrayLike, upper: ArrayLike) -> None:
        low, high = _read_bound(lower, "lower"), _read_bound(upper, "upper")
        if low.ndim and high.ndim and len(low) != len(high):
            raise InputError(f"Box got {len(low)} lower and {len(high)} upper bounds. Give one per axis.")
        if not (low < high).all():
            raise InputError(
                f"Box needs lower < upper on every axis, but got {low.tolist()} and {high.tolist()}. "
                "To hold a coordinate fixed, use slice_through."
            )
        for name, bound in (("lower", low), ("upper", high)):
            object.__setattr__(self, name, tuple(bound.tolist()) if bound.ndim else float(bound))

    def bounds(self, dimension: int) -> Float[np.ndarray, "2 d"]:
        """The lower and the upper corner in a space of this dimension."""
        for bound in (self.lower, self.upper):
            if isinstance(bound, tuple) and len(bound) != dimension:
                raise InputError(
                    f"The box has {len(bound)} axes, but the network has {dimension} inputs. "
                    "Give one bound per input, or scalars."
                )
        return np.stack([np.broadcast_to(bound, dimension) for bound in (self.lower, self.upper)])


def _read_bound(value: ArrayLike, name: str) -> Float[np.ndarray, "*axes"]:
    expected = f"Box's {name} bound must be a concrete real number, or one per axis"
    try:
        if np.iscomplexobj(value):
            raise TypeError("it is complex")
        bound = np.array(value, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{expected}, but got {value!r}.") from error
    if bound.ndim > 1 or bound.size == 0:
        raise InputError(f"{expected}, but has shape {bound.shape}.")
    if not np.isfinite(bound).all():
        raise InputError(f"Box's {name} bound is {value!r}. Give finite bounds, or no domain for all of R^d.")
    return bound
