"""Lemma 23's sign filter: a solution is accepted only where every sign that it lacks is certain.

The signs that a candidate inherits hold by construction, and its zeros are never read off a float. The
rest come from a forward pass, and must clear the error bound derived in docs/exactness.md. A candidate
that fails is put to exact arithmetic.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int, UInt32

from jaxpoly._kernel import bits, lanes
from jaxpoly._kernel.layout import COORDINATES, Layout, words_for
from jaxpoly._kernel.solve import Solution
from jaxpoly._kernel.state import Plan, read, take, write
from jaxpoly._kernel.weights import UNIT_ROUNDOFF, Run, Weights


class Signs(NamedTuple):
    positive: UInt32[Array, "words tile"]
    zero: UInt32[Array, "words tile"]
    margin: Float[Array, " tile"]  # X can move this far before a sign that was read off a float changes
    norms: Float[Array, "layers tile"]  # the squared length of each layer's inputs


class _Pass(NamedTuple):
    inputs: Float[Array, "inputs tile"]
    live: UInt32[Array, "words tile"]  # the inputs that may be nonzero
    signs: Signs


def evaluate(
    plan: Plan,
    weights: Weights,
    point: Float[Array, "d+1 tile"],
    positive: UInt32[Array, "words tile"],
    zero: UInt32[Array, "words tile"],
    layer: Int[Array, ""],
) -> Signs:
    """Completes the signs of `layer` and all later ones. A unit with no live input is zero by structure."""
    layout, (d, tile) = plan.layout, point[:-1].shape
    live_coordinates = ~zero[:1] >> COORDINATES
    finite = ~zero[:1] & 1
    unbounded = (finite == 0).any()

    def through(run: Run, span: range, index: Array, carry: _Pass) -> _Pass:
        inputs, live, signs = carry
        kernel, transposed, slopes, size, support = (part[index] for part in run)
        words, depth = words_for(len(slopes)), span.start + index
        word = layout.first_words[span.start] + index * words
        z = lax.dot(transposed, inputs) + kernel[-1][:, None] * point[d]

        # A unit with a bias has a live input at every finite point.
        can_vanish = plan.most((unbounded | ((support[:, -1] == 0) & (size > 0)).any()).astype(np.int32)) > 0
        constant = jnp.broadcast_to(bits.pack(size[:, None] == 0), (words, tile))
        dead = lax.cond(can_vanish, _unreached, lambda *_: constant, support, jnp.concatenate([live, finite]))

        neurons = read(weights.neurons, word, words)[:, None]
        known_zero, known_positive = read(zero, word, words), read(positive, word, words)
        vanishes = known_zero | dead
        sides, nearest = lax.cond(
            depth >= layer,
            _read_off,
            lambda z, known, unknown: (known, jnp.full(tile, np.inf)),
            *(z, known_positive, neurons & ~vanishes),
        )
        signs = Signs(
            write(signs.positive, word, sides),
            write(signs.zero, word, known_zero | vanishes & neurons),
            jnp.minimum(signs.margin, nearest / (jnp.maximum(size.max(), 1) * weights.stretch[depth])),
            write(signs.norms, depth, lanes.total(inputs * inputs)[None]),
        )
        leaks = bits.pack(slopes[:, None] != 0)
        return _Pass(jnp.where(z > 0, z, slopes[:, None] * z), ~vanishes & (sides | leaks), signs)

    signs = Signs(positive, zero, jnp.full(tile, np.inf), jnp.zeros((len(layout.widths), tile)))
    carry = _Pass(point[:d], live_coordinates, signs)
    for run, span in zip(weights.runs, layout.runs, strict=True):
        if len(span) == 1:
            carry = through(run, span, jnp.int32(0), carry)
        else:
            bounds = jnp.int32(0), jnp.int32(len(span))
            carry = lax.fori_loop(*bounds, lambda i, c, r=run, s=span: through(r, s, i, c), carry)
    return carry.signs


def _unreached(
    support: UInt32[Array, "width input_words"], live: UInt32[Array, "input_words tile"]
) -> UInt32[Array, "words tile"]:
    reached = lanes.fold(lax.bitwise_or, support.T[:, :, None] & live[:, None])
    return bits.pack(reached == 0)


def _read_off(
    z: Float[Array, "width tile"], known: UInt32[Array, "words tile"], unknown: UInt32[Array, "words tile"]
) -> tuple[UInt32[Array, "words tile"], Float[Array, " tile"]]:
    """All the sides, and the least size of a value whose sign was unknown."""
    nearest = lanes.least(jnp.where(bits.unpack(unknown, len(z)), jnp.abs(z), np.inf))
    return known & ~unknown | bits.pack(z > 0) & unknown, nearest


def zero_coordinates(layout: Layout, weights: Weights, basis: Int[Array, "d tile"]) -> UInt32[Array, " tile"]:
    """The coordinates that vanish because k independent equations mention only those k.

    That finds the origin of a network with zero biases, and where axis-parallel planes meet infinity.
    """
    every = np.uint32(2 ** (layout.dimension + 1) - 1)
    reads = jnp.where(basis < len(weights.reads), take(weights.reads, basis), every)
    groups = jnp.concatenate([reads, jnp.full_like(reads[:1], every - 1)])
    equations = sum((row & ~groups == 0).astype(np.uint32) for row in reads)
    found = jnp.where(equations >= lax.population_count(groups), groups, bits.NONE)
    return lax.reduce(found, bits.NONE, lax.bitwise_or, (0,))


def error_radius(
    weights: Weights,
    solution: Solution,
    exposure: Float[Array, "layers tile"],
    norms: Float[Array, "layers tile"],
) -> Float[Array, " tile"]:
    """A bound on the distance from each computed point to the true one, or infinity."""
    size = len(solution.point)
    lengths = jnp.sqrt(norms + solution.point[-1] ** 2)
    assembly = weights.roundoff * lanes.total(exposure * lengths)
    # The lengths were taken at the computed point, so the radius feeds back into itself at this rate.
    feedback = weights.roundoff * lanes.total(exposure * weights.stretch[:, None])
    residual = solution.residual + 2 * (size + 2) * UNIT_ROUNDOFF + assembly + feedback * weights.drift
    radius = 1.25 * solution.amplification * residual
    trusted = (
        (solution.amplification < 2.0**30)
        & (solution.amplification * feedback < 1 / 16)
        & (radius < 2.0**-10)
        # The point is X, not -X, where other neurons are active and the lengths could be any size.
        & (solution.height > 2 * size * (radius + solution.amplification * feedback))
    )
    return jnp.where(trusted, radius, np.inf)
