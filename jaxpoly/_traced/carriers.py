"""How float64 numbers pass through a float32 program without being rounded."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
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


@jax.tree_util.register_static
@dataclass(frozen=True)
class Packing:
    """How a network's numbers lie in one vector. XLA compiles each operation on each array on its own."""

    shapes: tuple[tuple[int, ...], ...]

    def layers(self, numbers: Float[Array, " numbers"]) -> list[Layer]:
        pieces = lax.split(numbers, [prod(shape) for shape in self.shapes])
        parts: list[Any] = [piece.reshape(shape) for piece, shape in zip(pieces, self.shapes, strict=True)]
        return [Layer(*parts[i : i + 3]) for i in range(0, len(parts), 3)]


class Screened(NamedTuple):
    """The folded network in one form, so that one program serves any level, output and float type."""

    numbers: Bits
    packing: Packing
    is_finite: Bool[Array, ""]
    is_exact: Bool[Array, ""]  # XLA reads a denormal as zero


class Model(NamedTuple):
    """The folded network and its domain."""

    exact: Bits
    rounded: Float[Array, " numbers"]  # in the user's float type; only its derivatives are read
    packing: Packing
    domain: Domain  # of Bits

    @property
    def dtype(self) -> Any:
        return self.rounded.dtype

    def numbers(self) -> Float[Array, " numbers"]:
        """The exact numbers, with the derivatives of the rounded ones."""
        return _with_derivative(widened(self.exact), widened(self.rounded))

    def pose(self, numbers: Float[Array, " numbers"]) -> Problem:
        return pose(self.packing.layers(numbers), widened(self.domain), False, jnp)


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
    packing = Packing(tuple(part.shape for layer in layers for part in layer))
    is_finite = jnp.isfinite(_joined([widened(given), layers])).all()
    return Screened(Bits.of(_joined(layers)), packing, is_finite, all_held(given))


def all_held(tree: Any) -> Bool[Array, ""]:
    """Whether the device sees every number of a tree as it is."""
    return _joined(jax.tree.map(_is_held, tree, is_leaf=_is_bits)).all()


def rounded(given: Given, ok: Bool[Array, ""], *, output: Output, dtype: Any) -> Float[Array, " numbers"]:
    """Every derivative passes through here, so none reaches the weights of a network that failed."""
    return jnp.where(ok, _joined(given.folded(output)), 0).astype(dtype)


def _joined(tree: Any) -> Array:
    return jnp.concatenate([leaf.ravel() for leaf in jax.tree.leaves(tree)])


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
