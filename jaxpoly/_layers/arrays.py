"""Arrays of any library and any real type, read exactly into float64."""

import sys
from contextlib import suppress
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxpoly._errors import InputError
from jaxpoly._float64.carriers import Wide


def is_array(value: Any) -> bool:
    return hasattr(value, "shape") and hasattr(value, "dtype")


def is_traced(value: Any) -> bool:
    return isinstance(value, jax.core.Tracer | Wide)


def has_traced(*trees: Any) -> bool:
    return any(map(is_traced, jax.tree.leaves(trees)))


def namespace(*arrays: Any) -> ModuleType:
    """`jax.numpy` if any of them is JAX's, or else NumPy."""
    return jnp if any(isinstance(array, jax.Array) for array in arrays) else np


def as_numpy(value: Any, name: str) -> np.ndarray:
    """The same real numbers in a NumPy array, which may share its memory with `value`."""
    try:
        torch = sys.modules.get("torch")
        array = np.asarray(_from_torch(value) if torch and isinstance(value, torch.Tensor) else value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(
            f"{name} must be an array of real numbers, but reading it failed: "
            + str(error).partition("\n")[0]
        ) from error
    _require_real(array.dtype, name)
    return array


def read_number(value: Any, name: str) -> float:
    with suppress(InputError):
        if (array := as_numpy(value, name)).shape == () and np.isfinite(number := float(array)):
            return number
    raise InputError(f"{name} must be one finite, concrete number, but got {value!r}.")


def read_inputs(points: Any, *shape: int) -> Float[Any, "..."]:
    """Any number of points of this shape: traced ones as they are, and others in float64."""
    x = jnp.asarray(points) if has_traced(points) else as_numpy(points, "points").astype(float, copy=False)
    if x.shape[-len(shape) :] != shape:
        expected = ", ".join(map(str, shape))
        hint = " Add an axis, as in points[..., None]." if shape == (1,) else ""
        raise InputError(
            f"Got points of shape {x.shape}, but expected (..., {expected}): one point a row.{hint}"
        )
    return x


def read_weights(value: Any, name: str, *, stacked: bool = False) -> Float[Any, "..."]:
    """A finite float64 copy of the very same numbers. A tracer is left as it is.

    NumPy does the cast, since XLA's flushes denormals. With `stacked`, errors name the member on axis 0.
    """
    if is_traced(value):
        _require_real(value.dtype, name)
        return value
    array = as_numpy(value, name)
    weights = array.astype(np.float64, order="C")
    require_finite(weights, name, stacked=stacked)
    if array.itemsize >= 8 and array.dtype != np.float64 and (rounded := _is_rounded(array, weights)).any():
        raise InputError(
            f"{_first(rounded, array, name, stacked)}, which float64 cannot hold exactly. "
            "Round the weights to float64 yourself."
        )
    return weights


def require_finite(array: np.ndarray, name: str, *, stacked: bool = False) -> None:
    if np.count_nonzero(finite := np.isfinite(array)) < array.size:  # Twice as quick as all() when small.
        raise InputError(
            f"{_first(~finite, array, name, stacked)}, but it must be finite, with no NaN or infinity. "
            "If training diverged, use an earlier checkpoint."
        )


def _require_real(dtype: np.dtype, name: str) -> None:
    # bfloat16, float8 and int4 are no NumPy numbers, but JAX knows them.
    if getattr(dtype, "kind", None) not in ("f", "i", "u") and not (
        jnp.issubdtype(dtype, jnp.floating) or (jnp.issubdtype(dtype, jnp.integer) and dtype.kind == "V")
    ):
        raise InputError(f"{name} has type {dtype}, but must hold real numbers. Give floats or integers.")


def _from_torch(tensor: Any) -> np.ndarray:
    tensor = tensor.detach().cpu()
    return (tensor.double() if tensor.is_floating_point() else tensor).numpy()


def _is_rounded(array: np.ndarray, weights: np.ndarray) -> np.ndarray:
    if array.dtype.kind == "f":
        return weights != array
    if np.abs(weights).max(initial=0) < 2**53:
        return np.zeros(array.shape, bool)
    return np.asarray(weights.astype(object) != array.astype(object))


def _first(bad: np.ndarray, array: np.ndarray, name: str, stacked: bool) -> str:
    index = tuple(np.argwhere(bad)[0].tolist())
    member, where = (f"Network {index[0]}: ", index[1:]) if stacked and index else ("", index)
    return f"{member}{name} holds {array[index]}" + (f" at index {list(where)}" if where else "")
