"""A tile of candidates, on its side: its lanes are the last axis, so every operation runs along them."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int, Shaped, UInt32

from jaxpoly._kernel import bits
from jaxpoly._kernel.arrays import Array, Scalar, by_columns, entry, is_numpy, kept, read
from jaxpoly._kernel.layout import fields_for
from jaxpoly._kernel.plan import Plan


class Candidates(NamedTuple):
    """All belong to one layer. They know their signs in the layers before it, and their basis's zeros."""

    positive: UInt32[Array, "fields tile"]
    zero: UInt32[Array, "fields tile"]
    basis: Int[Array, "d tile"]  # 0 in an idle lane

    @classmethod
    def of(
        cls,
        positive: UInt32[Array, "tile words"],
        zero: UInt32[Array, "tile words"],
        basis: Int[Array, "tile d"],
        is_busy: Bool[Array, " tile"],
    ) -> "Candidates":
        positive, zero, basis = map(by_columns, (positive, zero, basis))
        return cls(bits.as_fields(positive), bits.as_fields(zero), kept(basis.T, is_busy))


def last_layer(plan: Plan, bit: Int[Array, " tile"]) -> Scalar:
    """The latest layer that any lane's bit is in, in any network of a batch, or -1 if all are walls."""
    return entry(plan.shape.layout.layer_of_field, plan.most(bit.max()) >> 4)


def layer_fields(fields: UInt32[Array, "fields *tile"], first_bit: Scalar, width: int) -> Array:
    return read(fields, first_bit >> 4, fields_for(width))


def gates(
    positive: UInt32[Array, "layer_fields tile"],
    slopes: Float[Array, " width"],
    zero: UInt32[Array, "layer_fields tile"] | None = None,
) -> Shaped[Array, "width tile"]:
    """The factor by which each unit's activation multiplies its value, on a cell with these signs.

    It is 0 for the units that are given as `zero`. Where all factors are 0 or 1, NumPy gives them as flags.
    """
    width = len(slopes)
    if not is_numpy(positive):
        factors = jnp.where(bits.unpack(positive, width), np.ones((), slopes.dtype), slopes[:, None])
        return factors if zero is None else jnp.where(bits.unpack(zero, width), 0, factors)
    is_positive = bits.unpack(positive if zero is None else positive & ~zero, width)
    if not np.count_nonzero(slopes):
        return is_positive
    is_negative = ~is_positive if zero is None else bits.unpack(~(positive | zero), width)
    if np.count_nonzero(slopes) == np.count_nonzero(is_one := slopes == 1):
        return is_positive | is_negative & is_one[:, None]
    return is_positive + is_negative * slopes[:, None]
