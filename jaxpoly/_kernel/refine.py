"""A tighter bound on a vertex's coordinates, from its true residual.

The filter's bound assumes that every rounding of the assembly goes the worst way. The true error is some
hundred times smaller. To show that, this evaluates the basis's neurons at the computed point, with about 20
more bits than float64 has.

A product of numbers on coarse enough grids is exact in floats, and so is a sum of such products, in any
order. So each layer is the exact product of its weights' and inputs' leading bits, plus a small rest that
rounds.
"""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxpoly._kernel import bits, bounds
from jaxpoly._kernel.arrays import Array, Scalar, dots, entry, namespace, padded, product, reduced, total
from jaxpoly._kernel.candidates import Candidates, gates, layer_fields
from jaxpoly._kernel.plan import Plan
from jaxpoly._kernel.scaling import exponents_of, power_of_two
from jaxpoly._kernel.signs import forward_pass
from jaxpoly._kernel.solve import GUESS_LENGTH, Solutions, null_vectors, solve
from jaxpoly._kernel.state import Vertices
from jaxpoly._kernel.weights import Run, Weights

_LEADING_26_BITS = np.uint64(2**64 - 2**27)


class _Doubled(NamedTuple):
    """The number is the sum of the two."""

    high: Array
    low: Array


def refine(plan: Plan, weights: Weights, vertices: Vertices) -> Vertices:
    """The same vertices, with their points worked out again. They must have all their signs."""
    xp = plan.xp
    # Zeros are ignored, since the bound must hold for the cell's affine maps as the assembly took them.
    walls_only = xp.where(np.arange(plan.shape.words) < plan.shape.layout.wall_words, vertices.zero, 0)
    tile = Candidates.of(vertices.positive, walls_only, vertices.basis, xp.ones(len(walls_only), bool))
    systems, first = solve(plan, weights, tile)
    # A guess that is nearly orthogonal to the solution leaves a large residual. The solution itself does not.
    solutions = Solutions(systems, null_vectors(plan, systems.rows, first.point))
    passed = forward_pass(plan, weights, tile, solutions, sharply=plan.shape.is_deep, reads_signs=False)

    stretched = xp.concatenate([passed.point[:-1], passed.point[-1:] / systems.nearness])
    on_walls = dots(systems.rows, stretched)
    on_neurons = systems.scales * _basis_values(plan, weights, tile, passed.point)
    residuals = xp.where(tile.basis < plan.shape.first_bits[0], on_walls, on_neurons)
    null = solutions.null._replace(
        residual=1.01 * reduced(np.maximum, abs(residuals)),
        # The radius is about this point, so it is this one that must be told from its opposite.
        height=first.height - GUESS_LENGTH * total(abs(stretched - first.point)),
    )
    rounding = passed.rounding._replace(assembly=passed.rounding.assembly * _share_of_rounding(plan))
    radius = xp.where(weights.is_exact, bounds.error_radius(null, rounding), np.inf)
    point, error = bounds.coordinates(
        weights.frame, solutions, radius, bits.as_words(passed.signs.zero)[:, 0]
    )
    return vertices._replace(point=point.T, error=error)


def _grid_bits(plan: Plan) -> int:
    return (53 - (max(plan.shape.widest, plan.shape.runs[0].inputs) + 1).bit_length()) // 2


def _share_of_rounding(plan: Plan) -> float:
    """A layer here errs by at most this share of the bound for one in plain float64."""
    return 64 * np.sqrt(plan.shape.widest + 16) * 2.0 ** -_grid_bits(plan)


def _basis_values(
    plan: Plan, weights: Weights, tile: Candidates, point: Float[Array, "d+1 tile"]
) -> Float[Array, "d tile"]:
    xp = plan.xp

    def through(run: Run, start: int, index: Scalar, state: tuple[_Doubled, Array]) -> tuple[_Doubled, Array]:
        inputs, values = state
        own = Run(*(entry(part, index) for part in run))
        first_bit = entry(plan.shape.first_bits, start + index)
        z = _product(own, inputs, point[-1], _grid_bits(plan))
        units = tile.basis - first_bit
        is_here = (units >= 0) & (units < len(z.high))
        values = xp.where(is_here, xp.take_along_axis(z.high, units.clip(0, len(z.high) - 1), 0), values)
        factors = gates(layer_fields(tile.positive, first_bit, len(z.high)), own.slopes)
        return _gated(z, factors.astype(float)), values

    inputs = padded(point[:-1], plan.shape.runs[0].inputs)
    state = _Doubled(inputs, xp.zeros_like(inputs)), xp.zeros(tile.basis.shape)
    for run, shape in zip(weights.runs, plan.shape.runs, strict=True):
        state = plan.over_run(shape.layers, partial(through, run, shape.start), state)
    return state[1]


def _product(layer: Run, inputs: _Doubled, last: Float[Array, " tile"], grid_bits: int) -> _Doubled:
    xp = namespace(last)
    # X[d] joins the inputs, in a unit that brings the biases near 1.
    unit = power_of_two(exponents_of(layer.largest_bias, xp), xp)
    matrix = xp.concatenate([layer.transposed, layer.kernel[-1][:, None] / unit], 1)
    high = xp.concatenate([inputs.high, (last * unit)[None]])
    low = padded(inputs.low, len(high))

    leading_matrix = _on_grid(matrix, np.int32(-grid_bits))
    largest = xp.maximum(exponents_of(reduced(np.maximum, abs(high)), xp), -900)
    leading = _on_grid(high, largest - grid_bits)
    rest = product(leading_matrix, high - leading + low) + product(matrix - leading_matrix, high + low)
    return _two_sum(product(leading_matrix, leading), rest)


def _on_grid(values: Array, exponents: Int[Array, "..."]) -> Array:
    """The nearest multiple of 2^exponents. The difference from it is a float."""
    xp = namespace(values)
    return xp.round(values * power_of_two(-exponents, xp)) * power_of_two(exponents, xp)


def _two_sum(a: Array, b: Array) -> _Doubled:
    """Knuth's sum, which loses nothing."""
    high = a + b
    from_b = high - a
    return _Doubled(high, (a - (high - from_b)) + (b - from_b))


def _gated(z: _Doubled, factors: Array) -> _Doubled:
    """Cuts by masking bits, since XLA may fuse a product with a sum, and so round less than is written."""

    def leading(values: Array) -> Array:
        return (values.view(np.uint64) & _LEADING_26_BITS).view(np.float64)

    rest = (z.high - leading(z.high) + z.low) * factors + leading(z.high) * (factors - leading(factors))
    return _Doubled(leading(z.high) * leading(factors), rest)
