"""A network's layers, padded to one square shape. A pass through them is slower, but is compiled once."""

from dataclasses import replace

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from jaxpoly._kernel.candidates import Candidates
from jaxpoly._kernel.layout import WORD, RunShape, fields_for, words_for
from jaxpoly._kernel.plan import Plan
from jaxpoly._kernel.tables import Tables
from jaxpoly._kernel.weights import Run, Weights


def as_one_run(
    plan: Plan, tables: Tables, weights: Weights, tile: Candidates
) -> tuple[Plan, Tables, Weights, Candidates]:
    """For a plan with no spare slots. The run has only its kernels and slopes.

    The signs stay where they are. So a layer's padding, whose values are zero, shares bits with later layers.
    """
    width = plan.shape.widest
    spare_words = words_for(width)  # for the last layer's padding
    spare_fields = 0, fields_for(WORD * spare_words)

    def padded(array: Array, *sizes: int) -> Array:
        return jnp.pad(
            array, [(0, 0), *((0, new - old) for new, old in zip(sizes, array.shape[1:], strict=True))]
        )

    def square(kernel: Float[Array, "slots inputs+1 units"]) -> Float[Array, "slots width+1 width"]:
        return jnp.concatenate([padded(kernel[:, :-1], width, width), padded(kernel[:, -1:], 1, width)], 1)

    run = Run(*[None] * len(Run._fields))._replace(
        kernel=jnp.concatenate([square(run.kernel) for run in weights.runs]),
        slopes=jnp.concatenate([padded(run.slopes, width) for run in weights.runs]),
    )
    positive, zero = (jnp.pad(signs, (spare_fields, (0, 0))) for signs in (tile.positive, tile.zero))
    return (
        replace(plan, shape=replace(plan.shape, runs=(RunShape(plan.shape.slots, width, width),))),
        tables._replace(
            run_starts=tables.run_starts[:: len(weights.runs)],
            layer_of_field=jnp.pad(tables.layer_of_field, spare_fields),
        ),
        weights._replace(runs=(run,), cutting=jnp.pad(weights.cutting, (0, spare_words))),
        Candidates(positive, zero, tile.basis),
    )
