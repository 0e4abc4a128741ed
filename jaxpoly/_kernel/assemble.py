"""Assembles each candidate's linear system, by backpropagation through its cell.

Tiles are the last axis throughout, so that every operation runs along a long vector.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int, UInt32

from jaxpoly._kernel import bits, lanes
from jaxpoly._kernel.layout import WORD, Layout, unit_bits, words_for
from jaxpoly._kernel.state import Plan, read, take, write
from jaxpoly._kernel.weights import Run, Weights

_UNDERFLOW = 2.0**-400  # covers flushed denormals, and distrusts rows too short to square


class Equations(NamedTuple):
    """The walls and the units in one list, each as an affine map of the inputs of its own layer."""

    # The first table has the walls and the first layer. Each other has the layers that read one run.
    columns: tuple[Float[Array, "inputs equations+1"], ...]  # the last column is zero
    constants: Float[Array, " equations"]
    sizes: Float[Array, " equations"]


class _Row(NamedTuple):
    gradient: Float[Array, "inputs tile"]
    constant: Float[Array, " tile"]
    exposure: Float[Array, "layers tile"]


def equations(weights: Weights) -> Equations:
    tables, constants = [[weights.walls[:-1]]], [weights.walls[-1]]
    for run in weights.runs:
        layers, _, width = run.kernel.shape
        columns = jnp.moveaxis(run.kernel, 0, 1).reshape(-1, layers * width)
        constants.append(columns[-1])
        # A run's first layer reads the run before, and its other layers read the run itself.
        tables[-1].append(columns[:-1, :width])
        tables.append([columns[:-1, width:]] if layers > 1 else [])
    return Equations(
        tuple(jnp.concatenate([*parts, jnp.zeros((len(parts[0]), 1))], 1) for parts in tables if parts),
        jnp.concatenate(constants),
        jnp.concatenate([jnp.zeros(weights.walls.shape[1]), *(run.size.reshape(-1) for run in weights.runs)]),
    )


def assemble(
    plan: Plan,
    weights: Weights,
    listed: Equations,
    positive: UInt32[Array, "words tile"],
    basis: Int[Array, "d tile"],
) -> tuple[Float[Array, "d d+1 tile"], Float[Array, "layers tile"]]:
    """The unit rows of each basis, as affine maps on the cell with signs `positive`.

    The second result is each layer's exposure: its rounding changes a row's value at the true vertex by at
    most roundoff * exposure * |the layer's inputs|.
    """

    def add(i: Array, system: tuple[Array, Array]) -> tuple[Array, Array]:
        gradient, constant, exposure = _row(plan, weights, listed, positive, basis[i])
        scale = lax.rsqrt(lanes.total(gradient * gradient) + constant * constant)
        row = jnp.concatenate([gradient, constant[None]]) * scale
        return write(system[0], i, row[None]), jnp.maximum(system[1], (exposure + _UNDERFLOW) * scale)

    d, tile = basis.shape
    empty = jnp.zeros((d, d + 1, tile)), jnp.zeros((len(plan.layout.widths), tile))
    return lax.fori_loop(jnp.int32(0), jnp.int32(d), add, empty)


def _row(
    plan: Plan,
    weights: Weights,
    listed: Equations,
    positive: UInt32[Array, "words tile"],
    bit: Int[Array, " tile"],
) -> _Row:
    """Bases run from old to new, so a tile's first rows need few layers, or none."""
    layout = plan.layout
    equation = take(jnp.asarray(layout.equation_of_bit), bit)
    layer = take(jnp.asarray(layout.layer_of_word), bit // WORD)
    top = plan.most(jnp.maximum(layer.max(), 0))

    def entering(table: int, first: int, wanted: Array) -> Array:
        columns = listed.columns[table]
        index = jnp.where(wanted, equation - first, columns.shape[1] - 1)
        return columns.at[:, index].get(mode="clip", wrap_negative_indices=False)

    def pulled_back(r: int) -> _Row:
        """The row as a map of the inputs of run r, which starts before `top`."""
        span = layout.runs[r]

        def from_top() -> _Row:
            return _Row(entering(r + 1, layout.first_equations[span.start + 1], layer == top), constant, own)

        last = r + 2 == len(listed.columns)
        row = from_top() if last else lax.cond(top > span.stop, lambda: pulled_back(r + 1), from_top)
        return _through_run(layout, weights.runs[r], span, positive, bit, top, row)

    constant = take(listed.constants, equation)
    own = jnp.where(layer == np.arange(len(layout.widths))[:, None], take(listed.sizes, equation), 0)
    row = _Row(jnp.zeros((layout.dimension, len(bit))), constant, own)
    if len(layout.widths) > 1:
        row = lax.cond(top > 0, lambda: pulled_back(0), lambda: row)
    return row._replace(gradient=row.gradient + entering(0, 0, (layer < 0) | (top == 0)))


def _through_run(
    layout: Layout,
    run: Run,
    span: range,
    positive: UInt32[Array, "words tile"],
    bit: Int[Array, " tile"],
    top: Int[Array, ""],
    row: _Row,
) -> _Row:
    """Pulls a row back through the run's layers before `top`. A row of such a layer enters there."""

    def through(index: Array, row: _Row) -> _Row:
        kernel, _, slopes, size, _ = (part[index] for part in run)
        width = len(slopes)
        word = layout.first_words[span.start] + index * words_for(width)
        gates = jnp.where(bits.unpack(read(positive, word, words_for(width)), width), 1.0, slopes[:, None])
        adjoint = jnp.where(bit - WORD * word == unit_bits(width)[:, None], 1.0, row.gradient * gates)
        exposure = lanes.total(jnp.abs(adjoint) * size[:, None])
        enters = (bit >= WORD * word) & (bit < WORD * (word + words_for(width)))
        return _Row(
            lax.dot(kernel[:-1], adjoint),
            row.constant + jnp.where(enters, 0, lax.dot(kernel[-1], adjoint)),
            write(row.exposure, span.start + index, exposure[None]),
        )

    if len(span) == 1:
        return through(jnp.int32(0), row)
    depth = jnp.minimum(top - span.start, len(span))
    return lax.fori_loop(jnp.int32(0), depth, lambda i, row: through(depth - 1 - i, row), row)
