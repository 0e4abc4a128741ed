"""The f-vector of a generic complex, from its vertices alone.

Take a height that is affine on cells and grows along every ray. Each cell has one lowest vertex, at which
all its edges rise, so counting the sets of rising edges at each vertex counts every cell once.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, Int, UInt32

from jaxpoly._kernel import Vertices
from jaxpoly._problem.problem import Problem
from jaxpoly._traced.stars import stars_of

_ROUNDING = (
    2.0**-47
)  # far above the relative error of a height's two sums, if they have at most 11 terms each
_ODD = np.uint64(0x9E3779B97F4A7C15)  # 2^64 over the golden ratio


def f_vector(
    problem: Problem, vertices: Vertices, mask: Bool[Array, " size"]
) -> tuple[Int[Array, " d+1"], Bool[Array, ""]]:
    """The cells of each dimension, and whether every comparison of heights was certified."""
    d = problem.columns.dimension
    stars = stars_of(problem.columns, vertices.positive, vertices.basis)
    real = stars.real & mask[:, None, None]
    if problem.domain.is_bounded and d <= 2:  # every edge has two ends, and Euler's relation does the rest
        points, edges = mask.sum(), real.sum() // 2
        return jnp.stack([points, edges, 1 - points + edges][: d + 1]), jnp.array(True)

    halves = _partners(lax.collapse(stars.names, 0, 3), real.reshape(-1)).reshape(real.shape)
    is_ray, other = halves < 0, halves // (2 * d)
    height, error = _heights(problem, vertices)
    rise, doubt = height[other] - height[:, None, None], error[other] + error[:, None, None]
    rising = (real & (is_ray | (rise > 0))).astype(np.int32)

    # The coefficient of t^k counts a vertex's k-cells. Only a match can be released to both sides at once.
    counts = jnp.where(mask, np.eye(d + 1, 1, dtype=np.int32), 0)
    for one, both in zip(rising.sum(-1).T, (rising.min(-1) * stars.is_match).T, strict=True):
        shifted = jnp.pad(counts, ((2, 0), (0, 0)))
        counts = counts + one * shifted[1:-1] + both * shifted[:-2]
    return counts.sum(1), (~real | is_ray | (jnp.abs(rise) > doubt)).all()


def _heights(problem: Problem, vertices: Vertices) -> tuple[Float[Array, " size"], Float[Array, " size"]]:
    """A sum of the coordinates, or in an unbounded domain of |seeds| and walls, with a bound on its error."""
    d, first = problem.columns.dimension, problem.layers[0]
    if problem.domain.is_bounded:
        planes = jnp.eye(d, d + 1)
    else:
        seeds = jnp.column_stack([first.kernel.T, first.bias])[problem.seeds]
        planes = jnp.concatenate([seeds, problem.domain.walls])
    count = len(planes)
    factors = np.exp(np.arange(count) / count)  # in no simple ratio, so that whole numbers make no edge level
    sizes = jnp.abs(planes[:, :d]).max(1)
    scales = jnp.where(sizes > 0, factors / sizes, 0)
    normals, offsets = planes[:, :d].T * scales, planes[:, d] * scales
    terms = vertices.point @ normals + offsets
    heights = (terms if problem.domain.is_bounded else jnp.abs(terms)).sum(1)
    rounding = _ROUNDING * max(count / 10, 1)
    slips = 1.01 * vertices.error[:, None] + rounding * jnp.abs(vertices.point)
    return heights, slips @ jnp.abs(normals).sum(1) + rounding * jnp.abs(offsets).sum()


def _partners(names: UInt32[Array, "halves words"], real: Bool[Array, " halves"]) -> Int[Array, " halves"]:
    """The other real row of the same name, or -1. Names are compared in full, so no collision misleads."""
    rows, slots = jnp.arange(len(real), dtype=np.int32), 2 * len(real)

    def attempt(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        # Each slot settles the name that wins it, and the rest go to other slots next time.
        keys, waiting, holders = state
        keys = _scramble(keys)
        slot = ((keys >> 32) * np.uint64(slots) >> 32).astype(np.int32)
        holder = jnp.zeros(slots, np.int32).at[slot].max(jnp.where(waiting, rows, 0))[slot]
        settled = waiting & (names[holder] == names).all(1)
        return keys, waiting & ~settled, jnp.where(settled, holder, holders)

    keys = jnp.zeros(len(real), np.uint64)
    for word in names.T:
        keys = _scramble(keys + word)
    holders = lax.while_loop(lambda state: state[1].any(), attempt, (keys, real, rows))[2]
    finders = jnp.where(holders == rows, -1, rows)
    return jnp.where(holders == rows, jnp.full_like(rows, -1).at[holders].max(finders), holders)


def _scramble(keys: Array) -> Array:
    return (keys ^ keys >> 29) * _ODD
