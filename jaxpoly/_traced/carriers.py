"""How float64 numbers pass through a float32 program without being rounded."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, UInt32

from jaxpoly._domain import Domain, Pins
from jaxpoly._exact.rounding import Errors
from jaxpoly._layers.arrays import is_traced
from jaxpoly._layers.steps import is_exact_product, spans
from jaxpoly._network import Layer
from jaxpoly._problem.problem import Output, Problem, fold
from jaxpoly._traced.posing import posed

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
    pins: Pins | None  # of Bits
    errors: Errors  # of layers whose steps the host has folded

    def folded(self, output: Output) -> tuple[list[Layer], Errors]:
        first, *rest = fold(widened(self.layers), widened(self.level), output)
        if self.pins is None:
            return [first, *rest], widened(self.errors)
        first, error = _pinned(first, widened(self.pins))
        return [first, *rest], [error]


@jax.tree_util.register_static
@dataclass(frozen=True)
class Packing:
    """How a network's numbers lie in one vector. XLA compiles each operation on each array on its own."""

    shapes: tuple[tuple[int, ...], ...]
    depth: int

    @staticmethod
    def arrays(layers: Sequence[Layer], errors: Errors) -> list[Any]:
        """The slopes and errors come last. They have no derivatives, and the rest then stays in one piece."""
        return [
            *(part for layer in layers for part in layer[:2]),
            *(layer.slopes for layer in layers),
            *errors,
        ]

    def pose(self, numbers: Float[Array, " numbers"], domain: Domain) -> Problem:
        parts: list[Any] = _split(numbers, self.shapes)
        layers = [Layer(parts[2 * i], parts[2 * i + 1], parts[2 * self.depth + i]) for i in range(self.depth)]
        return posed(layers, parts[3 * self.depth :], widened(domain))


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
        return self.packing.pose(numbers, self.domain)


def carried(tree: Any) -> Any:
    """Turns the concrete numbers in a tree into `Bits`, on the host."""

    def carry(leaf: Any) -> Any:
        return leaf if is_traced(leaf) else Bits(np.asarray(leaf, np.float64)[..., None].view(np.uint32))

    return jax.tree.map(carry, tree)


def widened(tree: Any) -> Any:
    """A tree of `Bits` and other arrays, in float64."""
    leaves, structure = jax.tree.flatten(tree, _is_bits)
    wide: dict[int, Array] = {}
    for places, numbers in _by_type(leaves):
        wide |= dict(zip(places, _split(_widen(numbers), [_shape(leaves[i]) for i in places]), strict=True))
    return jax.tree.unflatten(structure, [wide[i] for i in range(len(leaves))])


def screened(given: Given, *, output: Output) -> Screened:
    layers, errors = given.folded(output)
    arrays = Packing.arrays(layers, errors)
    numbers = _joined(arrays)
    is_finite = jnp.isfinite(numbers).all()
    if output is not None or given.pins is not None:  # these leave some numbers out
        is_finite &= jnp.isfinite(_joined(jax.tree.leaves(widened(given)))).all()
    return Screened(
        Bits.of(numbers), Packing(tuple(map(_shape, arrays)), len(layers)), is_finite, all_held(given)
    )


def all_held(tree: Any) -> Bool[Array, ""]:
    """Whether the device sees every number of a tree as it is."""
    return _joined([_is_held(numbers) for _, numbers in _by_type(jax.tree.leaves(tree, _is_bits))]).all()


def rounded(given: Given, ok: Bool[Array, ""], *, output: Output, dtype: Any) -> Float[Array, " numbers"]:
    """Every derivative passes through here, so none reaches the weights of a network that failed."""
    return jnp.where(ok, _joined(Packing.arrays(*given.folded(output))), 0).astype(dtype)


def _pinned(first: Layer, pins: Pins) -> tuple[Layer, Float[Array, "rows units"]]:
    """The layer on the free inputs, and how far its true weights may be."""
    weights = lax.stop_gradient(jnp.vstack([first.kernel, first.bias]))
    point = jnp.append(lax.stop_gradient(pins.values), 1)
    is_exact = is_exact_product(spans(point, weights, jnp))
    error = jnp.where(is_exact, 0, (len(point) + 2) * 2.0**-52 * abs(point) @ abs(weights) + 2.0**-900)
    bias = first.bias + pins.values @ first.kernel
    # The kernel takes a first weight of 0 for a true zero.
    layer = Layer(first.kernel[pins.free.astype(np.int32)], bias + (bias == 0) * error, first.slopes)
    return layer, jnp.vstack([jnp.zeros_like(layer.kernel), 2 * error])


def _by_type(leaves: Sequence[Any]) -> Iterator[tuple[list[int], Any]]:
    """For each type among the leaves, their places and all their numbers in one vector."""
    types = [Bits if _is_bits(leaf) else leaf.dtype.name for leaf in leaves]
    for kind in dict.fromkeys(types):
        places = [i for i, own in enumerate(types) if own == kind]
        if kind is Bits:
            yield places, Bits(jnp.concatenate([leaves[i].words.reshape(-1, 2) for i in places]))
        else:
            yield places, _joined([leaves[i] for i in places])


def _joined(arrays: Sequence[Array]) -> Array:
    return jnp.concatenate([array.ravel() for array in arrays])


def _split(numbers: Array, shapes: Sequence[tuple[int, ...]]) -> list[Array]:
    pieces = lax.split(numbers, [prod(shape) for shape in shapes])
    return [piece.reshape(shape) for piece, shape in zip(pieces, shapes, strict=True)]


def _shape(leaf: Any) -> tuple[int, ...]:
    return leaf.words.shape[:-1] if _is_bits(leaf) else leaf.shape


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
