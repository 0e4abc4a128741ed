"""A tile of candidates, on its side: its lanes are the last axis, so every operation runs along them."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int, UInt32

from jaxpoly._kernel import bits
from jaxpoly._kernel.layout import fields_for
from jaxpoly._kernel.plan import Plan, Scalar
from jaxpoly._kernel.state import entry, read
from jaxpoly._kernel.tables import Tables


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
        return cls(bits.as_fields(positive), bits.as_fields(zero), jnp.where(is_busy, basis.T, 0))


def last_layer(plan: Plan, tables: Tables, bit: Int[Array, " tile"]) -> Scalar:
    """The latest layer that any lane's bit is in, in any network of a batch, or -1 if all are walls."""
    return entry(tables.layer_of_field, plan.most(bit.max()) >> 4)


def layer_fields(fields: UInt32[Array, "fields *tile"], first_bit: Scalar, width: int) -> Array:
    return read(fields, first_bit >> 4, fields_for(width))


def gates(
    positive: UInt32[Array, "layer_fields tile"], slopes: Float[Array, " width"]
) -> Float[Array, "width tile"]:
    """The factor by which each unit's activation multiplies its value, on a cell with these signs."""
    return jnp.where(bits.unpack(positive, len(slopes)), np.ones((), slopes.dtype), slopes[:, None])
