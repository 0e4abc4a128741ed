"""How float64 numbers pass through a float32 program without being rounded."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, UInt32

from jaxpoly._complex.problem import Output, Problem, fold, pose
from jaxpoly._network import Layer
from jaxpoly._network.arrays import is_traced

_TINY = 2.0**-960  # no difference of two larger numbers is a denormal


class Bits(NamedTuple):
    """A float64 array, as two words for each number."""

    words: UInt32[Array, "*shape 2"]

    @classmethod
    def of(cls, array: Float[Array, "*shape"]) -> "Bits":
        return cls(lax.bitcast_convert_type(array, np.uint32))


class Given(NamedTuple):
    """What the user passed. Each leaf is their own tracer, or the `Bits` of a concrete array."""

    layers: Sequence[Layer]
    level: Any

    def folded(self, output: Output) -> list[Layer]:
        return fold(*widened(self), output)


class Model(NamedTuple):
    """The folded network and its box."""

    exact: Sequence[Layer]  # of Bits
    rounded: Sequence[Layer]  # in the user's float type; only their derivatives are read
    bounds: Bits | None

    def pose(self) -> Problem:
        layers = jax.tree.map(_with_derivative, widened(self.exact), widened(self.rounded))
        return pose(layers, widened(self.bounds), False, jnp)


def carried(tree: Any) -> Any:
    """Turns the concrete numbers in a tree into `Bits`, on the host."""

    def carry(leaf: Any) -> Any:
        return leaf if is_traced(leaf) else Bits(np.asarray(leaf, np.float64)[..., None].view(np.uint32))

    return jax.tree.map(carry, tree)


def widened(tree: Any) -> Any:
    """A tree of `Bits` and other arrays, in float64."""
    return jax.tree.map(_widen, tree, is_leaf=_is_bits)


def is_finite(tree: Any) -> Bool[Array, ""]:
    return jnp.stack([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(tree)]).all()


def is_representable(tree: Any) -> Bool[Array, ""]:
    """Whether the device's float64 holds every number exactly. XLA reads a denormal as zero."""
    return jnp.stack([_is_held(leaf).all() for leaf in jax.tree.leaves(tree, is_leaf=_is_bits)]).all()


def _is_bits(node: Any) -> bool:
    return isinstance(node, Bits)


def _widen(leaf: Any) -> Float[Array, "..."]:
    return lax.bitcast_convert_type(leaf.words, np.float64) if _is_bits(leaf) else leaf.astype(np.float64)


def _is_held(leaf: Any) -> Bool[Array, "..."]:
    size = jnp.abs(_widen(leaf))
    if _is_bits(leaf):
        pattern = lax.bitcast_convert_type(leaf.words, np.uint64)
    elif jnp.issubdtype(leaf.dtype, jnp.integer):
        return size < 2.0**53
    elif leaf.dtype.itemsize == 1:  # every such float is a normal float32
        return jnp.ones(leaf.shape, bool)
    else:
        pattern = lax.bitcast_convert_type(leaf, np.dtype(f"u{leaf.dtype.itemsize}"))
    return (size >= _TINY) | (pattern << 1 == 0)


@jax.custom_jvp
def _with_derivative(value: Array, proxy: Array) -> Array:
    return value


_with_derivative.defjvp(lambda primals, tangents: (_with_derivative(*primals), tangents[1]))
