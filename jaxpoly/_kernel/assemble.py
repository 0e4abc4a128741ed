"""Assembles each candidate's linear system, by backpropagation through its cell."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int, UInt32

from jaxpoly._kernel import arrays
from jaxpoly._kernel.arrays import Array, Scalar, entry, kept, reduced, take, write
from jaxpoly._kernel.candidates import Candidates, gates, last_layer, layer_fields
from jaxpoly._kernel.layout import RunShape
from jaxpoly._kernel.plan import Plan
from jaxpoly._kernel.weights import Run, Weights

_UNDERFLOW = 2.0**-400  # covers flushed denormals, and distrusts rows too short to square


class Systems(NamedTuple):
    """Equations in Y = (X[:d], X[d] / nearness), which keeps those of a distant wall well conditioned."""

    rows: Float[Array, "d d+1 tile"]  # of length 1
    scales: Float[Array, "d tile"]  # what each was multiplied by to make it so
    nearness: Float[Array, " tile"]
    # A layer's rounding changes a row's value at the true vertex by at most this * roundoff * |its inputs|.
    exposure: Float[Array, "layers tile"]


class _Equation(NamedTuple):
    """A neuron as an affine map of some layer's inputs."""

    coefficients: Float[Array, "inputs+1 tile"]  # the last is that layer's share of the constant ...
    constant: Float[Array, " tile"]  # ... and this is the later layers' share
    exposure: Float[Array, "layers tile"]


class _Place(NamedTuple):
    """What a pass through one run reads."""

    plan: Plan
    run: Run
    shape: RunShape
    positive: UInt32[Array, "fields tile"]
    bit: Int[Array, " tile"]


def assemble(plan: Plan, weights: Weights, tile: Candidates) -> Systems:
    xp = plan.xp
    domain = weights.domain
    d = plan.shape.dimension
    wall_bits = len(domain.nearness)
    nearness = reduced(np.minimum, take(domain.nearness, kept(tile.basis, tile.basis < wall_bits)))

    def row(bit: Int[Array, " tile"]) -> tuple[Array, Array]:
        """Each lane holds a wall or a neuron. Its terms for the other are zero."""
        coefficients, constant, exposure = _equation(plan, weights, tile.positive, bit)
        gradient, constant = coefficients[:d], coefficients[-1] + constant
        if plan.needs(is_wall := bit < wall_bits):
            wall = kept(take(domain.walls.T, bit).T, is_wall)
            gradient, constant = gradient + wall[:d], constant + wall[d]
        return xp.concatenate([gradient, (constant * nearness)[None]]), exposure

    # A basis runs from old to new, so taking one row at a time spares the first rows many layers.
    rows, exposure = plan.over_rows(row, tile.basis)
    scales = 1 / xp.sqrt(arrays.squared_length(rows.swapaxes(0, 1)))
    exposure = reduced(np.maximum, (exposure + _UNDERFLOW) * scales[:, None])
    return Systems(rows * scales[:, None], scales, nearness, exposure)


def _equation(
    plan: Plan, weights: Weights, positive: UInt32[Array, "fields tile"], bit: Int[Array, " tile"]
) -> _Equation:
    """Each lane's neuron as a map of X. A lane that holds a wall gets zeros."""
    runs = plan.shape.runs
    top = last_layer(plan, bit)
    exposure = plan.xp.zeros((plan.shape.layers, len(bit)))
    equation = _Equation(_zeros(plan, runs[-1].width + 1, len(bit)), _zeros(plan, len(bit)), exposure)
    for run, shape in zip(weights.runs[::-1], runs[::-1], strict=True):
        place = _Place(plan, run, shape, positive, bit)
        equation = _from_top(place, top, equation) if plan.branches else _through_run(place, equation)
    return equation


def _zeros(plan: Plan, *shape: int) -> Array:
    """Read-only, so that NumPy need not fill them in."""
    return plan.xp.broadcast_to(np.float64(0), shape)


def _from_top(place: _Place, top: Scalar, equation: _Equation) -> _Equation:
    """What `_through_run` gives, with no work on the layers after `top`, the latest that any lane is in.

    In that layer each equation is zero or a column of the kernel, which is quicker to look up than to find.
    """
    plan, _, shape, _, bit = place

    def blank() -> _Equation:
        return equation._replace(coefficients=_zeros(plan, shape.inputs + 1, len(bit)))

    def looked_up() -> _Equation:
        return plan.either(top >= shape.start, partial(_columns, place, top - shape.start, equation), blank)

    def passed() -> _Equation:
        return _through_layer(place, 0, equation) if shape.layers == 1 else equation

    is_last = shape.stop == plan.shape.layers
    started = looked_up() if is_last else plan.either(top >= shape.stop, passed, looked_up)
    if shape.layers == 1:
        return started
    count = plan.xp.minimum(top, shape.stop) - shape.start
    return plan.loop(0, count, lambda done, so_far: _through_layer(place, count - 1 - done, so_far), started)


def _through_run(place: _Place, equation: _Equation) -> _Equation:
    count = place.shape.layers
    return place.plan.over_run(
        count, lambda done, so_far: _through_layer(place, count - 1 - done, so_far), equation
    )


def _through_layer(place: _Place, index: Scalar, equation: _Equation) -> _Equation:
    """Pulls the equations back through one layer of the run. Those of the layer's own neurons start here."""
    plan, run, shape, positive, bit = place
    first_bit = entry(plan.shape.first_bits, shape.start + index)
    factors = gates(layer_fields(positive, first_bit, shape.width), entry(run.slopes, index))
    adjoint = arrays.with_ones(equation.coefficients[:-1] * factors, bit - first_bit)
    exposure = arrays.weighted_total(entry(run.size, index), abs(adjoint))
    return _Equation(
        arrays.product(entry(run.kernel, index), adjoint),
        equation.constant + equation.coefficients[-1],
        write(equation.exposure, shape.start + index, exposure[None]),
    )


def _columns(place: _Place, index: Scalar, equation: _Equation) -> _Equation:
    """What `_through_layer` gives if all the equations so far are zero."""
    plan, run, shape, _, bit = place
    unit = bit - entry(plan.shape.first_bits, shape.start + index)
    starts = (unit >= 0) & (unit < shape.width)
    unit = kept(unit, starts)
    exposure = kept(take(entry(run.size, index), unit), starts)
    return _Equation(
        kept(arrays.columns_of(entry(run.kernel, index), unit), starts),
        equation.constant,
        write(equation.exposure, shape.start + index, exposure[None]),
    )
