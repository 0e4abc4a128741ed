"""Assembles each candidate's linear system, by backpropagation through its cell."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int, UInt32

from jaxpoly._kernel import lanes
from jaxpoly._kernel.candidates import Candidates, gates, last_layer, layer_fields
from jaxpoly._kernel.layout import RunShape
from jaxpoly._kernel.plan import Plan, Scalar
from jaxpoly._kernel.state import entry, take, write
from jaxpoly._kernel.tables import Tables
from jaxpoly._kernel.weights import Run, Weights

_UNDERFLOW = 2.0**-400  # covers flushed denormals, and distrusts rows too short to square


class Systems(NamedTuple):
    """Equations in Y = (X[:d], X[d] / nearness), which keeps those of a distant wall well conditioned."""

    rows: Float[Array, "d d+1 tile"]  # of length 1
    scales: Float[Array, "d tile"]  # what each was multiplied by to make it so
    nearness: Float[Array, " tile"]
    # A layer's rounding changes a row's value at the true vertex by at most this * roundoff * |its inputs|.
    exposure: Float[Array, "slots tile"]


class _Equation(NamedTuple):
    """A neuron as an affine map of some layer's inputs."""

    coefficients: Float[Array, "inputs+1 tile"]  # the last is that layer's share of the constant ...
    constant: Float[Array, " tile"]  # ... and this is the later layers' share
    exposure: Float[Array, "slots tile"]


def assemble(plan: Plan, tables: Tables, weights: Weights, tile: Candidates) -> Systems:
    frame = weights.frame
    d = plan.shape.dimension
    is_wall = tile.basis < len(frame.nearness)
    nearness = lanes.reduced(lax.min, take(frame.nearness, jnp.where(is_wall, tile.basis, 0)))

    def row(bit: Int[Array, " tile"]) -> tuple[Array, Array]:
        neuron = _equation(plan, tables, weights, tile.positive, bit)
        wall = take(frame.walls.T, bit).T
        is_wall = bit < len(frame.nearness)
        gradient = jnp.where(is_wall, wall[:d], neuron.coefficients[:d])
        constant = jnp.where(is_wall, wall[d], neuron.coefficients[-1] + neuron.constant)
        return jnp.concatenate([gradient, (constant * nearness)[None]]), neuron.exposure

    # A basis runs from old to new, so one row at a time spares a CPU many layers for the first rows.
    rows, exposure = jax.vmap(row)(tile.basis) if plan.for_gpu else lax.map(row, tile.basis)
    scales = 1 / jnp.sqrt(lanes.total((rows * rows).swapaxes(0, 1)))
    exposure = lanes.reduced(lax.max, (exposure + _UNDERFLOW) * scales[:, None])
    return Systems(rows * scales[:, None], scales, nearness, exposure)


def _equation(
    plan: Plan,
    tables: Tables,
    weights: Weights,
    positive: UInt32[Array, "fields tile"],
    bit: Int[Array, " tile"],
) -> _Equation:
    """Each lane's neuron as a map of X. A lane that holds a wall gets zeros."""
    runs = plan.shape.runs
    places = [
        _Place(weights.runs[index], shape, tables.run_starts[index], tables.first_bits, positive, bit)
        for index, shape in enumerate(runs)
    ]
    nothing = jnp.zeros(len(bit))
    equation = _Equation(
        jnp.zeros((runs[-1].width + 1, len(bit))), nothing, jnp.zeros((plan.shape.slots, len(bit)))
    )
    if not plan.for_gpu:
        return _from_top(plan, places, jnp.maximum(last_layer(plan, tables, bit), 0), equation)
    for index, place in reversed(list(enumerate(places))):
        equation = _through_run(plan, place, tables.run_starts[index + 1] - place.start, equation)
    return equation


class _Place(NamedTuple):
    """What a pass through one run reads."""

    run: Run
    shape: RunShape
    start: Scalar  # its first layer
    first_bits: Int[Array, " slots+1"]
    positive: UInt32[Array, "fields tile"]
    bit: Int[Array, " tile"]


def _from_top(plan: Plan, places: list[_Place], top: Scalar, blank: _Equation) -> _Equation:
    """Pulls the equations back through these runs, from the latest layer that any of them is in.

    In that layer each is zero or a column of the kernel, and looking that up is quicker than a product.
    """
    place, *later = places
    looked_up = partial(_columns, place, top - place.start, blank)
    if not later:
        equation = looked_up()
        return _through_run(plan, place, top - place.start, equation) if place.shape.slots > 1 else equation

    end = later[0].start
    from_later = partial(_from_top, plan, later, top, blank)
    if place.shape.slots == 1:
        return lax.cond(top >= end, lambda: _through_layer(place, jnp.int32(0), from_later()), looked_up)
    equation = lax.cond(top >= end, from_later, looked_up)
    return _through_run(plan, place, jnp.minimum(top, end) - place.start, equation)


def _through_run(plan: Plan, place: _Place, count: Scalar, equation: _Equation) -> _Equation:
    """Pulls the equations back through the run's first `count` layers."""
    if place.shape.slots == 1:
        return _through_layer(place, jnp.int32(0), equation)
    return plan.over_slots(
        count, place.shape.slots, lambda i, e: _through_layer(place, count - 1 - i, e), equation
    )


def _through_layer(place: _Place, slot: Scalar, equation: _Equation) -> _Equation:
    """An equation of one of the layer's own neurons starts here."""
    run = place.run
    width = place.shape.width
    first_bit = entry(place.first_bits, place.start + slot)
    passed = equation.coefficients[:-1] * gates(
        layer_fields(place.positive, first_bit, width), entry(run.slopes, slot)
    )
    adjoint = jnp.where(place.bit - first_bit == np.arange(width, dtype=np.int32)[:, None], 1.0, passed)
    exposure = lanes.total(jnp.abs(adjoint) * entry(run.size, slot)[:, None])
    return _Equation(
        lax.dot(entry(run.kernel, slot), adjoint),
        equation.constant + equation.coefficients[-1],
        write(equation.exposure, place.start + slot, exposure[None]),
    )


def _columns(place: _Place, slot: Scalar, equation: _Equation) -> _Equation:
    """What `_through_layer` gives if all the equations so far are zero."""
    unit = place.bit - entry(place.first_bits, place.start + slot)
    starts = (unit >= 0) & (unit < place.shape.width)
    # Gathering whole columns would leave them transposed in memory, which costs a slow copy.
    rows = np.arange(place.shape.inputs + 1, dtype=np.int32)[:, None]
    columns = take(entry(place.run.kernel, slot).reshape(-1), rows * place.shape.width + unit)
    exposure = jnp.where(starts, take(entry(place.run.size, slot), unit), 0)
    return _Equation(
        jnp.where(starts, columns, 0),
        equation.constant,
        write(equation.exposure, place.start + slot, exposure[None]),
    )
