"""The kernel's rows on the device: the vertices of the perturbed complex, and what their bits say.

That complex is simple, and the true one is its limit. Each row has both kinds of signs.
"""

import operator
from dataclasses import dataclass, replace
from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Int, UInt32

from jaxpoly._bits import has_surplus
from jaxpoly._kernel import WORD
from jaxpoly._kernel.bits import only
from jaxpoly._problem.columns import Columns


@jax.tree_util.register_static
@dataclass(frozen=True)
class Form:
    """What is known of the rows at compile time. One output counts as two logits, F and 0."""

    columns: Columns
    lineality: int  # the rows are those of a section, and each cell is R^lineality times its section

    def is_wall(self, bits: Int[Array, "*bits"]) -> Bool[Array, "*bits"]:
        """The wall at infinity is one too."""
        return bits < self.columns.layout.first_unit_bit

    def is_match(self, bits: Int[Array, "*bits"]) -> Bool[Array, "*bits"]:
        """Whether each bit is the output, or compares two logits."""
        return bits >= int(self.columns.head_bits[0])

    def top_logits(
        self, positive: UInt32[Array, "*cells words"], zero: UInt32[Array, "*cells words"]
    ) -> Bool[Array, "*cells logits"]:
        """The logits that have lost no match."""
        first_word = self.columns.head_bits[0] // WORD
        left, right = self.columns.beaten_by[..., first_word:]
        positive = positive[..., None, first_word:]
        losses = (~positive & left | positive & right) & ~zero[..., None, first_word:]
        return (losses == 0).all(-1)

    def is_boundary(
        self, positive: UInt32[Array, "*cells words"], zero: UInt32[Array, "*cells words"]
    ) -> Bool[Array, "*cells"]:
        if self.columns.outputs == 1:
            word, position = divmod(int(self.columns.head_bits[0]), WORD)
            return zero[..., word] & np.uint32(1 << position) != 0
        return self.top_logits(positive, zero).sum(-1) > 1


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Rows:
    """Perturbed vertices, those at infinity included. Rows outside `mask` may hold anything."""

    form: Form
    positive: UInt32[Array, "rows words"]  # the perturbed sign is +
    zero: UInt32[Array, "rows words"]  # the true sign is 0; elsewhere the two signs agree
    basis: Int[Array, "rows d"]  # the d bits whose perturbed sign is 0, in rising order
    mask: Bool[Array, " rows"]

    @property
    def dimension(self) -> int:
        return self.basis.shape[-1]

    def basis_words(self) -> UInt32[Array, "rows d words"]:
        """For each bit of each basis, words in which that alone is set."""
        return only(self.basis, self.zero.shape[-1])

    def perturbed_zero(self) -> UInt32[Array, "rows words"]:
        return reduce(operator.or_, jnp.unstack(self.basis_words(), axis=1))

    def is_irregular(self) -> Bool[Array, " rows"]:
        return self.mask & has_surplus(self.dimension, self.zero, ~np.uint32(0))

    def without_output(self) -> "Rows":
        """Those of the hidden neurons' complex."""
        columns = self.form.columns
        kept = ~columns.mask(columns.head_bits)
        mask = self.mask & ~self.form.is_match(self.basis[:, -1])
        return replace(self, positive=self.positive & kept, zero=self.zero & kept, mask=mask)
