"""The max-plus and min-plus semirings on arrays."""

from dataclasses import dataclass
from functools import partial
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import ArrayLike

from jaxpoly._arguments import read_count
from jaxpoly._errors import InputError
from jaxpoly._layers.arrays import as_numpy
from jaxpoly.tropical._terms import Array

Axis = int | tuple[int, ...] | None


@dataclass(frozen=True, repr=False)
class Semiring:
    """`max_plus` or `min_plus`: a ⊕ b is the larger or the smaller, and a ⊙ b is a + b.

    Every operation broadcasts, and works under `jit`, `vmap` and `grad`. JAX arrays give a JAX array of their
    float type; anything else gives NumPy float64. Sums round as floats do.

    Every operation raises `InputError` for shapes that do not fit. It does so too for NaN and for the other
    semiring's infinity, except when traced, where the result is NaN.
    """

    zero: float
    one: float = 0.0

    def add(self, a: ArrayLike, b: ArrayLike) -> Float[Any, "*shape"]:
        """a ⊕ b."""
        xp, x, y = self._pair(a, b)
        return xp.maximum(x, y) if self.zero < 0 else xp.minimum(x, y)

    def multiply(self, a: ArrayLike, b: ArrayLike) -> Float[Any, "*shape"]:
        """a ⊙ b."""
        _, x, y = self._pair(a, b)
        return x + y

    def divide(self, a: ArrayLike, b: ArrayLike) -> Float[Any, "*shape"]:
        """a ⊘ b. Dividing by `zero` is an error, or NaN when traced."""
        xp, x, y = self._pair(a, b)
        return x - self._forbid(xp, y, y == self.zero, f"Cannot divide by {self.zero}, the zero of {self}.")

    def power(self, a: ArrayLike, exponent: ArrayLike) -> Float[Any, "*shape"]:
        """a ⊙ ... ⊙ a, for any real exponent. The power 0 of anything is `one`."""
        xp, x = self._read(a, xp=_library(a, exponent))
        k = _floats(xp, exponent)
        _check_broadcast(x.shape, k.shape)
        k = self._forbid(xp, k, ~xp.isfinite(k), "An exponent must be finite.")
        absent = x == self.zero
        k = self._forbid(xp, k, absent & (k < 0), f"{self.zero}, the zero of {self}, has no negative power.")
        return xp.where(absent & (k > 0), self.zero, xp.where(absent, 0, x) * k)

    def sum(self, a: ArrayLike, axis: Axis = None) -> Float[Any, "*rest"]:
        """⊕ along an axis, or over everything."""
        _, x = self._read(a)
        return (x.max if self.zero < 0 else x.min)(axis=_read_axis(axis, x.ndim), initial=self.zero)

    def product(self, a: ArrayLike, axis: Axis = None) -> Float[Any, "*rest"]:
        """⊙ along an axis, or over everything."""
        _, x = self._read(a)
        return x.sum(axis=_read_axis(axis, x.ndim))

    def eye(self, n: int) -> Float[np.ndarray, "n n"]:
        """The identity matrix, of shape (n, n)."""
        n = read_count(n, "n")
        return np.where(np.eye(n, dtype=bool), self.one, self.zero)

    def matmul(self, a: ArrayLike, b: ArrayLike) -> Float[Any, "*shape"]:
        """The matrix product, with the shape rules of `@`."""
        xp, x, y = self._read(a, b)
        if not x.ndim or not y.ndim or x.shape[-1] != y.shape[-min(2, y.ndim)]:
            raise InputError(f"matmul needs shapes (..., n, k) and (..., k, m), not {x.shape} and {y.shape}.")
        _check_broadcast(x.shape[:-2], y.shape[:-2])
        left = x[None] if x.ndim == 1 else x
        right = y[:, None] if y.ndim == 1 else y
        result = _fused_matmul(self, left, right) if xp is jnp else self._looped_matmul(left, right)
        return result.squeeze((-2,) * (x.ndim == 1) + (-1,) * (y.ndim == 1))

    def matrix_power(self, a: ArrayLike, k: int) -> Float[Array, "*batch n n"]:
        """The k-th power of matrices of shape (..., n, n), for an int k >= 0: the best walks of k steps."""
        k = read_count(k, "k")
        xp, square = self._square(a)
        result = square if k else xp.zeros_like(square) + self.eye(square.shape[-1]).astype(square.dtype)
        for bit in f"{k:b}"[1:]:
            result = self.matmul(result, result)
            result = self.matmul(result, square) if bit == "1" else result
        return result

    def determinant(self, a: ArrayLike) -> Float[Any, "*batch"]:
        """The best assignment of matrices of shape (..., n, n), in O(n³). The result has shape (...)."""
        xp, square = self._square(a)
        if square.size == 0:
            return xp.zeros(square.shape[:-2], square.dtype)
        cost = -square if self.zero < 0 else square
        assign = _assign_on_device if xp is jnp else _assign_on_host
        columns = xp.vectorize(assign, signature="(n,n)->(n)")(cost)
        return xp.take_along_axis(square, columns[..., None], axis=-1).sum(axis=(-2, -1))

    def _looped_matmul(self, a: np.ndarray, b: np.ndarray) -> Float[np.ndarray, "*batch n m"]:
        result = np.full(np.broadcast_shapes((*a.shape[:-1], 1), (*b.shape[:-2], 1, b.shape[-1])), self.zero)
        add = np.maximum if self.zero < 0 else np.minimum
        for k in range(a.shape[-1]):
            add(result, a[..., :, k, None] + b[..., None, k, :], out=result)
        return result

    def _read(self, *operands: ArrayLike, xp: ModuleType | None = None) -> tuple[Any, ...]:
        """NumPy or JAX, and then each operand as an array of floats in it."""
        xp = xp or _library(*operands)
        arrays = [_floats(xp, a) for a in operands]
        message = (
            f"{self} takes real numbers and its zero, {self.zero}, but got {-self.zero} or NaN. "
            f"Mark an absent entry with {self.zero}, or use {Semiring(-self.zero)}."
        )
        return xp, *(self._forbid(xp, x, (x == -self.zero) | xp.isnan(x), message) for x in arrays)

    def _pair(self, a: ArrayLike, b: ArrayLike) -> tuple[ModuleType, Any, Any]:
        xp, x, y = self._read(a, b)
        _check_broadcast(x.shape, y.shape)
        return xp, x, y

    def _square(self, a: ArrayLike) -> tuple[ModuleType, Any]:
        xp, x = self._read(a)
        if x.ndim < 2 or x.shape[-1] != x.shape[-2]:
            raise InputError(f"Expected square matrices, of shape (..., n, n), but got {x.shape}.")
        return xp, x

    @staticmethod
    def _forbid(xp: ModuleType, values: Any, bad: Any, message: str) -> Any:
        """Compiled code cannot raise, so there a bad value becomes NaN."""
        if isinstance(bad, jax.core.Tracer):
            return xp.where(bad, xp.nan, values)
        if np.asarray(bad).any():
            raise InputError(message)
        return values

    def __repr__(self) -> str:
        return "max_plus" if self.zero < 0 else "min_plus"


max_plus = Semiring(-np.inf)
min_plus = Semiring(np.inf)


def _library(*arrays: Any) -> ModuleType:
    return jnp if any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(arrays)) else np


def _floats(xp: ModuleType, a: Any) -> Any:
    on_device = _library(a) is jnp
    x = jnp.asarray(a) if on_device else as_numpy(a, "An operand")
    if x.dtype.kind == "c":
        raise InputError(f"An operand has type {x.dtype}, but must hold real numbers.")
    if on_device and jnp.issubdtype(x.dtype, jnp.floating):
        return x
    return xp.asarray(x.astype(float))


def _read_axis(axis: Axis, ndim: int) -> Axis:
    try:
        return None if axis is None else normalize_axis_tuple(axis, ndim)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"axis must be None, or distinct axes of the operand's {ndim}, but got {axis!r}."
        ) from error


def _check_broadcast(first: tuple[int, ...], second: tuple[int, ...]) -> None:
    try:
        np.broadcast_shapes(first, second)
    except ValueError as error:
        raise InputError(f"Shapes {first} and {second} do not broadcast together.") from error


@partial(jax.jit, static_argnums=0)
def _fused_matmul(semiring: Semiring, a: jax.Array, b: jax.Array) -> Float[Array, "*batch n m"]:
    return semiring.sum(a[..., :, :, None] + b[..., None, :, :], axis=-2)


def _assign_on_host(cost: Float[np.ndarray, "n n"]) -> np.ndarray:
    from scipy.optimize import linear_sum_assignment

    try:
        return linear_sum_assignment(cost)[1]
    except ValueError:  # every permutation meets an infinite entry, so any will do
        return np.arange(len(cost))


@jax.jit
def _assign_on_device(cost: Float[jax.Array, "n n"]) -> jax.Array:
    from optax.assignment import hungarian_algorithm

    cost = jax.lax.stop_gradient(cost).astype(jnp.promote_types(cost.dtype, jnp.float32))
    finite = jnp.isfinite(cost)
    shifted = jnp.where(finite, cost - cost.min(axis=1, keepdims=True, where=finite, initial=jnp.inf), 0)
    # The solver needs finite costs. This one is dearer than any assignment that avoids it.
    dear = jnp.where(shifted.any(), 2 * shifted.max(axis=1).sum(), 1)
    rows, columns = hungarian_algorithm(jnp.where(finite, shifted, dear))
    poisoned = jnp.isnan(cost)
    chosen = jnp.zeros_like(columns).at[rows].set(columns)
    return jnp.where(poisoned.any(axis=1), poisoned.argmax(axis=1), chosen)
