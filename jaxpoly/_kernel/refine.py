"""A tighter bound on a vertex's coordinates, from its true residual. It runs only in NumPy.

The filter's bound assumes that every rounding of the assembly goes the worst way. The true error is some
hundred times smaller. To show that, this evaluates the basis's neurons at the computed point, with about 20
more bits than float64 has.

A product of numbers on coarse enough grids is exact in floats, and so is a sum of such products, in any
order. So each layer is the exact product of its weights' and inputs' leading bits, plus a small rest that
rounds.
"""

import numpy as np
from jaxtyping import Float, Int

from jaxpoly._kernel import bits, bounds
from jaxpoly._kernel.arrays import Array, dots, padded, total
from jaxpoly._kernel.candidates import Candidates, gates, layer_fields
from jaxpoly._kernel.plan import Plan
from jaxpoly._kernel.scaling import exponents_of, power_of_two
from jaxpoly._kernel.signs import forward_pass
from jaxpoly._kernel.solve import GUESS_LENGTH, Solutions, null_vectors, solve
from jaxpoly._kernel.state import Vertices
from jaxpoly._kernel.weights import Run, Weights

_LEADING_26_BITS = np.uint64(2**64 - 2**27)
Doubled = tuple[Array, Array]  # a number as the sum of a high part and a low one


def refine(plan: Plan, weights: Weights, vertices: Vertices) -> Vertices:
    """The same vertices, with their points worked out again. They must have all their signs."""
    # Zeros are ignored, since the bound must hold for the cell's affine maps as the assembly took them.
    walls_only = np.where(np.arange(plan.shape.words) < plan.shape.layout.wall_words, vertices.zero, 0)
    tile = Candidates.of(vertices.positive, walls_only, vertices.basis, np.ones(len(walls_only), bool))
    systems, first = solve(plan, weights, tile)
    # A guess that is nearly orthogonal to the solution leaves a large residual. The solution itself does not.
    solutions = Solutions(systems, null_vectors(plan, systems.rows, first.point))
    x, passed = forward_pass(plan, weights, tile, solutions, sharply=plan.shape.is_deep, reads_signs=False)

    stretched = np.concatenate([x[:-1], x[-1:] / systems.nearness])
    on_walls = dots(systems.rows, stretched)
    on_neurons = systems.scales * _basis_values(plan, weights, tile, x)
    residuals = np.where(tile.basis < plan.shape.first_bits[0], on_walls, on_neurons)
    null = solutions.null._replace(
        residual=1.01 * abs(residuals).max(0),
        # The radius is about this point, so it is this one that must be told from its opposite.
        height=first.height - GUESS_LENGTH * total(abs(stretched - first.point)),
    )
    rounding = passed.rounding._replace(assembly=passed.rounding.assembly * _share_of_rounding(plan))
    radius = np.where(weights.is_exact, bounds.error_radius(null, rounding), np.inf)
    point, error = bounds.coordinates(
        weights.domain, solutions, radius, bits.as_words(passed.signs.zero)[:, 0]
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
    """The neurons of each basis at its point, with the extra bits until the last rounding."""
    high = padded(point[:-1], plan.shape.runs[0].inputs)
    inputs, values = (high, np.zeros_like(high)), np.zeros(tile.basis.shape)
    layers = (Run(*layer) for run in weights.runs for layer in zip(*run, strict=True))
    for layer, first_bit in zip(layers, plan.shape.first_bits, strict=False):
        high, low = _product(layer, inputs, point[-1], _grid_bits(plan))
        units = tile.basis - first_bit
        is_here = (units >= 0) & (units < len(high))
        values[is_here] = high[units[is_here], np.nonzero(is_here)[1]]
        factors = gates(layer_fields(tile.positive, first_bit, len(high)), layer.slopes).astype(float)
        # The product of two numbers of 26 bits is exact.
        top, gate = ((part.view(np.uint64) & _LEADING_26_BITS).view(float) for part in (high, factors))
        inputs = top * gate, (high - top + low) * factors + top * (factors - gate)
    return values


def _product(layer: Run, inputs: Doubled, last: Float[Array, " tile"], grid_bits: int) -> Doubled:
    # X[d] joins the inputs, in a unit that brings the biases near 1.
    unit = power_of_two(exponents_of(layer.largest_bias, np), np)
    matrix = np.column_stack([layer.transposed, layer.kernel[-1] / unit])
    high = np.vstack([inputs[0], last * unit])
    low = padded(inputs[1], len(high))

    leading_matrix = _on_grid(matrix, np.int32(-grid_bits))
    leading = _on_grid(high, np.maximum(exponents_of(abs(high).max(0), np), -900) - grid_bits)
    exact = leading_matrix @ leading
    rest = leading_matrix @ (high - leading + low) + (matrix - leading_matrix) @ (high + low)
    # Knuth's two-sum, which loses nothing.
    rounded = exact + rest
    from_rest = rounded - exact
    return rounded, (exact - (rounded - from_rest)) + (rest - from_rest)


def _on_grid(values: Array, exponents: Int[Array, "..."]) -> Array:
    """The nearest multiple of 2^exponents. The difference from it is a float."""
    return np.round(values * power_of_two(-exponents, np)) * power_of_two(exponents, np)
