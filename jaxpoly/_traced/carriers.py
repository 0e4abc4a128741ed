"""How float64 numbers pass through a float32 program without being rounded."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, UInt32

from jaxpoly._domain import Domain, Pins
from jaxpoly._layers.arrays import is_traced
from jaxpoly._network import Layer
from jaxpoly._problem.problem import Output, Problem, fold, pose

_TINY = 2.0**-960  # no difference of two larger numbers is a denormal


class Bits(NamedTuple):
    """A float64 array, as two words for each number."""

    words: UInt32[Array | np.ndarray, "*shape 2"]

    @classmethod
    def of(cls, array: Float[Array, "*shape"]) -> "Bits":
        return cls(lax.bitcast_convert_type(array, np.uint32))


class Given(NamedTuple):
    """What the user passed. Each leaf is their own tracer, or the `Bits` of a concrete array."""

    layers: Sequence[Layer]
    level: Any
    pins: Pins | None = None  # of Bits

    def folded(self, output: Output) -> list[Layer]:
        first, *rest = widened(self.layers)
        if (pins := widened(self.pins)) is not None:
            bias = first.bias + pins.values @ first.kernel
            first = Layer(first.kernel[pins.free.astype(np.int32)], bias, first.slopes)
        return fold([first, *rest], widened(self.level), output)


class Screened(NamedTuple):
    """The folded network in one form, so that one program serves any level, output and float type."""

    layers: Sequence[Layer]  # of Bits
    is_finite: Bool[Array, ""]
    is_exact: Bool[Array, ""]  # XLA reads a denormal as zero


class Model(NamedTuple):
    """The folded network and its domain."""

    exact: Sequence[Layer]  # of Bits
    rounded: Sequence[Layer]  # in the user's float type; only their derivatives are read
    domain: Domain  # of Bits

    def pose(self) -> Problem:
        layers = jax.tree.map(_with_derivative, widened(self.exact), widened(self.rounded))
        return pose(layers, widened(self.domain), False, jnp)


def carried(tree: Any) -> Any:
    """Turns the concrete numbers in a tree into `Bits`, on the host."""

    def carry(leaf: Any) -> Any:
        return leaf if is_traced(leaf) else Bits(np.asarray(leaf, np.float64)[..., None].view(np.uint32))

    return jax.tree.map(carry, tree)


def widened(tree: Any) -> Any:
    """A tree of `Bits` and other arrays, in float64."""
    return jax.tree.map(_widen, tree, is_leaf=_is_bits)


def screened(given: Given, *, output: Output) -> Screened:
    layers = given.folded(output)
    finite = [jnp.isfinite(leaf).all() for leaf in jax.tree.leaves([widened(given), layers])]
    held = [_is_held(leaf).all() for leaf in jax.tree.leaves(given, is_leaf=_is_bits)]
    return Screened(jax.tree.map(Bits.of, layers), jnp.stack(finite).all(), jnp.stack(held).all())


def rounded(given: Given, ok: Bool[Array, ""], *, output: Output, dtype: Any) -> list[Layer]:
    """Every derivative passes through here, so none reaches the weights of a network that failed."""
    return jax.tree.map(lambda part: jnp.where(ok, part, 0).astype(dtype), given.folded(output))


def _is_bits(node: Any) -> bool:
    return isinstance(node, Bits)


def _widen(leaf: Any) -> Float[Array, "..."]:
    return lax.bitcast_convert_type(leaf.words, np.float64) if _is_bits(leaf) else leaf.astype(np.float64)


def _is_held(leaf: Any) -> Bool[Array, "..."]:
    """Whether float64 arithmetic on the device sees each number as it is."""
    numbers = _widen(leaf) if _is_bits(leaf) else leaf
    if jnp.issubdtype(numbers.dtype, jnp.integer):
        return jnp.abs(_widen(numbers)) < 2.0**53
    if (tiny := float(jnp.finfo(numbers.dtype).tiny)) > 2.0**-100:  # its denormals are normal in float32
        return jnp.ones(numbers.shape, bool)
    # Zero wraps round to the top. A test of the bits for zero would be compiled to a float comparison.
    unsigned = np.dtype(f"u{numbers.dtype.itemsize}")
    least = np.array(max(tiny, _TINY), numbers.dtype).view(unsigned)
    return (lax.bitcast_convert_type(numbers, unsigned) << 1) - 1 >= (least << 1) - 1


@jax.custom_jvp
def _with_derivative(value: Array, proxy: Array) -> Array:
    return value


_with_derivative.defjvp(lambda primals, tangents: (_with_derivative(*primals), tangents[1]))
