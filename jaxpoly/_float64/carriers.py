"""How float64 numbers pass through a float32 program without being rounded."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, UInt32

from jaxpoly._float64.sealed import sealed

_TINY = 2.0**-960  # no difference of two larger numbers is a denormal


class Bits(NamedTuple):
    """A float64 array, as two words for each number."""

    words: UInt32[Array | np.ndarray, "*shape 2"]

    @classmethod
    def of(cls, array: Float[Array, "*shape"]) -> "Bits":
        return cls(lax.bitcast_convert_type(array, np.uint32))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.words.shape[:-1]


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Wide:
    """A traced float64 array. Its value is that of `exact`, and its derivatives are those of `rounded`."""

    exact: Bits
    rounded: Float[Array, "*shape"]  # in the user's float type
    is_held: Bool[Array, ""]  # see `all_held`, of the numbers that it was worked out from

    @property
    def shape(self) -> tuple[int, ...]:
        return self.rounded.shape

    def __len__(self) -> int:
        return self.shape[0]

    def reshape(self, *shape: int) -> "Wide":
        return Wide(Bits(self.exact.words.reshape(*shape, 2)), self.rounded.reshape(shape), self.is_held)

    def widened(self) -> Float[Array, "*shape"]:
        return _with_derivative(_widen(self.exact), _widen(self.rounded))


def in_float64(function: Callable[..., Any], *arguments: Any, **static: Any) -> Any:
    """Runs a function of what `carried` gives, and makes each array that it returns `Wide`."""
    exact, is_held = sealed(_exactly, arguments, work=function, **static)
    rounded = sealed(_roughly, arguments, work=function, dtype=jax.dtypes.canonicalize_dtype(float), **static)
    return jax.tree.map(lambda array, bits: Wide(bits, array, is_held), rounded, exact)


def _exactly(arguments: Sequence[Any], *, work: Any, **static: Any) -> tuple[Any, Bool[Array, ""]]:
    return jax.tree.map(Bits.of, work(*arguments, **static)), all_held(arguments)


def _roughly(arguments: Sequence[Any], *, work: Any, dtype: Any, **static: Any) -> Any:
    return jax.tree.map(lambda array: array.astype(dtype), work(*arguments, **static))


def carried(tree: Any) -> Any:
    """Turns the concrete numbers in a tree into `Bits`, on the host."""

    def carry(leaf: Any) -> Any:
        if isinstance(leaf, jax.core.Tracer) or _is_carrier(leaf):
            return leaf
        return Bits(np.asarray(leaf, np.float64, order="C")[..., None].view(np.uint32))

    return jax.tree.map(carry, tree, is_leaf=_is_carrier)


def widened(tree: Any) -> Any:
    """A tree of carriers and other arrays, in float64."""
    leaves, structure = jax.tree.flatten(tree, _is_carrier)
    wide = {i: leaf.widened() for i, leaf in enumerate(leaves) if isinstance(leaf, Wide)}
    for places, numbers in _by_type(leaves):
        wide |= dict(zip(places, split(_widen(numbers), [leaves[i].shape for i in places]), strict=True))
    return jax.tree.unflatten(structure, [wide[i] for i in range(len(leaves))])


def narrowed(tree: Any) -> Any:
    """With each `Wide` array in the user's float type."""
    return jax.tree.map(lambda leaf: getattr(leaf, "rounded", leaf), tree, is_leaf=_is_carrier)


def all_held(tree: Any) -> Bool[Array, ""]:
    """Whether the device sees every number of a tree as it is. XLA reads a denormal as zero."""
    leaves = jax.tree.leaves(tree, _is_carrier)
    earlier = [leaf.is_held for leaf in leaves if isinstance(leaf, Wide)]
    leaves = [leaf.exact if isinstance(leaf, Wide) else leaf for leaf in leaves]
    return joined([*earlier, *(_is_held(numbers) for _, numbers in _by_type(leaves))]).all()


def joined(arrays: Sequence[Array]) -> Array:
    """XLA compiles each operation on each array on its own, so it pays to work on one vector."""
    return jnp.concatenate([array.ravel() for array in arrays])


def split(numbers: Array, shapes: Sequence[tuple[int, ...]]) -> list[Array]:
    pieces = lax.split(numbers, [prod(shape) for shape in shapes])
    return [piece.reshape(shape) for piece, shape in zip(pieces, shapes, strict=True)]


def _by_type(leaves: Sequence[Any]) -> Iterator[tuple[list[int], Any]]:
    """For each type among the leaves but `Wide`, their places and all their numbers in one vector."""
    types = [type(leaf) if _is_carrier(leaf) else leaf.dtype.name for leaf in leaves]
    for kind in dict.fromkeys(types):
        places = [i for i, own in enumerate(types) if own == kind]
        if kind is Bits:
            yield places, Bits(jnp.concatenate([leaves[i].words.reshape(-1, 2) for i in places]))
        elif kind is not Wide:
            yield places, joined([leaves[i] for i in places])


def _is_carrier(node: Any) -> bool:
    return isinstance(node, Bits | Wide)


def _widen(leaf: Any) -> Float[Array, "..."]:
    if isinstance(leaf, Bits):
        return lax.bitcast_convert_type(leaf.words, np.float64)
    return leaf.astype(np.float64)


def _is_held(leaf: Any) -> Bool[Array, "..."]:
    numbers = _widen(leaf) if isinstance(leaf, Bits) else leaf
    if not jnp.issubdtype(numbers.dtype, jnp.floating):
        return jnp.abs(_widen(numbers)) < 2.0**53 if numbers.dtype.itemsize == 8 else jnp.array(True)
    if (tiny := float(jnp.finfo(numbers.dtype).tiny)) > 2.0**-100:  # its denormals are normal in float32
        return jnp.array(True)
    # Zero wraps round to the top. A test of the bits for zero would be compiled to a float comparison.
    unsigned = np.dtype(f"u{numbers.dtype.itemsize}")
    least = np.array(max(tiny, _TINY), numbers.dtype).view(unsigned)
    return (lax.bitcast_convert_type(numbers, unsigned) << 1) - 1 >= (least << 1) - 1


@jax.custom_jvp
def _with_derivative(value: Array, proxy: Array) -> Array:
    return value


_with_derivative.defjvp(lambda primals, tangents: (_with_derivative(*primals), tangents[1]))
