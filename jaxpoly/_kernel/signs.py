"""Lemma 23's sign filter: a solution is accepted only where every sign that it lacks is certain.

The signs that a candidate inherits hold by construction, and its zeros are never read off a float. The rest
come from a forward pass. Beside each unit's value, the pass works out its *stretch*: a bound on how far the
value moves when the point does. A sign is certain if the value clears its stretch times the point's error.

A unit whose stretch is 0 has no live input, so it is zero by structure. A unit that neither test settles is a
*suspect*. It is marked as zero, and its candidate is in doubt until that is proved or refuted.

A *plain* plan takes every unit to be active for the stretches, so the whole tile shares them. That is quicker
and just as sound, but it is looser and finds no zeros by structure.
"""

from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, Int, UInt32

from jaxpoly._kernel import bits, bounds, ellipsoids, lanes
from jaxpoly._kernel.bounds import Rounding
from jaxpoly._kernel.candidates import Candidates, gates, last_layer, layer_fields
from jaxpoly._kernel.ellipsoids import Ellipsoid
from jaxpoly._kernel.layout import COORDINATES, FIELD, Shape
from jaxpoly._kernel.plan import Plan, Scalar
from jaxpoly._kernel.solve import Solutions
from jaxpoly._kernel.state import Vertices, entry, take, write
from jaxpoly._kernel.tables import Tables
from jaxpoly._kernel.weights import Run, Weights

# Stretches are float32. One that is not zero is kept above this, and so are weights above LEAST_MAGNITUDE.
# Their product cannot underflow, so a stretch is 0 only by structure.
_LEAST_STRETCH = 2.0**-60
_LEAST_SHARP_STRETCH = 2.0**-300  # beside ellipsoids, stretches are float64
_LEAST_SLOPE = 2.0**-20


class Verdicts(NamedTuple):
    vertices: Vertices
    is_certain: Bool[Array, " tile"]  # it has no suspect


class _Signs(NamedTuple):
    positive: UInt32[Array, "fields tile"]
    zero: UInt32[Array, "fields tile"]
    suspects: UInt32[Array, " tile"]  # not 0 if there is one


class _Pass(NamedTuple):
    """The state of the forward pass between two layers."""

    values: Float[Array, "units tile"]
    stretch: Float[Array, "units tile"]
    ellipsoid: Ellipsoid | None
    rounding: Rounding
    positive: UInt32[Array, "fields tile"]
    zero: UInt32[Array, "fields tile"]
    suspects: UInt32[Array, " tile"]  # not 0 if there is one


class _Setting(NamedTuple):
    """What stays the same from layer to layer."""

    plan: Plan
    reads_signs: bool
    first_bits: Int[Array, " slots+1"]
    cutting: UInt32[Array, "fields 1"]
    solutions: Solutions
    layer: Scalar  # that of the candidates
    newest: Int[Array, " tile"]  # the last bit of each basis
    last_value: Float[Array, " tile"]  # X[d], which multiplies the biases
    last_stretch: Float[Array, " tile"]


class Passed(NamedTuple):
    point: Float[Array, "d+1 tile"]  # the X that it started from
    rounding: Rounding
    signs: _Signs  # of all the layers


def filter_signs(
    plan: Plan,
    tables: Tables,
    weights: Weights,
    tile: Candidates,
    solutions: Solutions,
    *,
    sharply: bool = False,
) -> Verdicts:
    """Completes the signs of the candidates' layer and all later ones. `sharply` adds the ellipsoids."""
    _, rounding, signs = forward_pass(
        plan, tables, weights, tile, solutions, sharply=sharply, reads_signs=True
    )
    radius = bounds.error_radius(solutions.null, rounding)
    x, error = bounds.coordinates(weights.frame, solutions, radius, signs.zero[0] | signs.zero[1] << FIELD)
    vertices = Vertices(bits.as_words(signs.positive), bits.as_words(signs.zero), tile.basis.T, x.T, error)
    return Verdicts(vertices, signs.suspects == 0)


def forward_pass(
    plan: Plan,
    tables: Tables,
    weights: Weights,
    tile: Candidates,
    solutions: Solutions,
    *,
    sharply: bool,
    reads_signs: bool,
) -> Passed:
    """Without `reads_signs`, it takes the candidates' signs as they are."""
    d = plan.shape.dimension
    zero = tile.zero.at[0].set(tile.zero[0] | _zero_coordinates(weights, tile.basis))
    is_live = zero[0] >> np.roll(np.arange(d + 1, dtype=np.uint32), -1)[:, None] & 1 == 0
    units = jnp.where(np.arange(d + 1)[:, None] < d, 1, solutions.systems.nearness) * is_live
    point = solutions.null.point * units
    stretch = jnp.where(is_live, jnp.maximum(units, _LEAST_STRETCH), 0).astype(
        float if sharply else np.float32
    )

    if plan.is_plain:
        stretch = jnp.ones((d + 1, 1), np.float32)

    def as_inputs(rows: Array) -> Array:
        return jnp.pad(rows[:d], ((0, plan.shape.runs[0].inputs - d), (0, 0)))

    drift = weights.roundoff * _roundings(plan.shape, tables.layers, sharply)
    nothing = jnp.zeros_like(point[0])
    state = _Pass(
        as_inputs(point),
        as_inputs(stretch),
        ellipsoids.with_axes(jnp.concatenate([as_inputs(stretch), stretch[d:]])) if sharply else None,
        Rounding(nothing, nothing, weights.roundoff, drift),
        tile.positive,
        zero,
        jnp.zeros_like(zero[0]),
    )
    layer = last_layer(plan, tables, tile.basis[-1])
    cutting = bits.as_fields(weights.cutting[None])
    setting = _Setting(
        plan, reads_signs, tables.first_bits, cutting, solutions, layer, tile.basis[-1], point[d], stretch[d]
    )
    for index, run in enumerate(weights.runs):
        step = partial(_through_layer, setting, run, tables.run_starts[index])
        state = plan.over_run(tables.run_starts, index, step, state)
    return Passed(point, state.rounding, _Signs(state.positive, state.zero, state.suspects))


def _roundings(shape: Shape, layers: Scalar, sharply: bool) -> Float[Array, ""]:
    """A forward pass errs no more than moving the point by so many times `roundoff` could."""
    for_norms = shape.is_wide * layers * np.sqrt(shape.widest)
    for_ellipsoids = sharply * np.sqrt(shape.slots * (shape.widest + 1))
    return layers + for_norms + for_ellipsoids


def _through_layer(setting: _Setting, run: Run, start: Scalar, slot: Scalar, state: _Pass) -> _Pass:
    own = Run(*(entry(part, slot) for part in run))
    depth = start + slot
    width = len(own.slopes)
    first_bit = entry(setting.first_bits, depth)
    magnitudes = own.magnitudes.astype(state.stretch.dtype)
    z = lax.dot(own.transposed, state.values) + own.kernel[-1][:, None] * setting.last_value
    stretch = lax.dot(magnitudes[:, :-1], state.stretch) + magnitudes[:, -1:] * setting.last_stretch
    if setting.plan.shape.is_wide:
        stretch = jnp.minimum(stretch, own.steepest[:, None])

    ellipsoid = state.ellipsoid
    if ellipsoid is not None:
        length = _length(setting, own, state.values)
        ellipsoid = ellipsoids.through_kernel(ellipsoid, own, length, state.rounding.roundoff)
        stretch = jnp.minimum(stretch, 1.01 * ellipsoids.reach(ellipsoid))

    # The systems were assembled from the layers up to the candidates' own, and no later ones.
    rounding = setting.plan.either(
        depth <= jnp.maximum(setting.layer, 0),
        partial(_with_layer, setting, own, depth, state),
        lambda: state.rounding,
    )
    known = _Signs(
        layer_fields(state.positive, first_bit, width),
        layer_fields(state.zero, first_bit, width),
        state.suspects,
    )
    signs = known
    if setting.reads_signs:
        threshold = 1.01 * (bounds.error_radius(setting.solutions.null, rounding) + rounding.drift)
        read_off = partial(_read_off, setting, own, first_bit, known, z, stretch, threshold)
        signs = setting.plan.either(depth >= setting.layer, read_off, lambda: known)

    is_zero = bits.unpack(signs.zero, width)
    factors = jnp.where(is_zero, 0, gates(signs.positive, own.slopes))
    steepness = jnp.maximum(jnp.abs(own.slopes), (own.slopes != 0) * _LEAST_SLOPE).astype(stretch.dtype)
    if setting.plan.is_plain:
        stretch *= jnp.maximum(steepness, 1)[:, None]
    else:
        stretch *= jnp.where(is_zero, 0, gates(signs.positive, steepness))
    return _Pass(
        values=z * factors,
        stretch=_kept_live(stretch),
        ellipsoid=None if ellipsoid is None else ellipsoids.through_gates(ellipsoid, factors),
        rounding=rounding,
        positive=write(state.positive, first_bit >> 4, signs.positive),
        zero=write(state.zero, first_bit >> 4, signs.zero),
        suspects=signs.suspects,
    )


def _with_layer(setting: _Setting, own: Run, depth: Scalar, state: _Pass) -> Rounding:
    exposure = entry(setting.solutions.systems.exposure, depth)
    stretch = 1.01 * lanes.total(state.stretch) + own.largest_bias * setting.last_stretch
    return state.rounding._replace(
        assembly=state.rounding.assembly + exposure * _length(setting, own, state.values),
        feedback=state.rounding.feedback + exposure * stretch,
    )


def _read_off(
    setting: _Setting,
    own: Run,
    first_bit: Scalar,
    known: _Signs,
    z: Float[Array, "width tile"],
    stretch: Float[Array, "width tile"],
    threshold: Float[Array, " tile"],
) -> _Signs:
    """A zero keeps the perturbed sign that it came with."""
    # A twin of the neuron that made the candidate is zero there too.
    unit = setting.newest - first_bit
    newest = jnp.where((unit >= 0) & (unit < len(z)), take(own.twins, unit), -1)
    is_twin = own.twins[:, None] == newest
    # With a stretch of 0, a unit is both above and below. With NaN or infinity about, it is neither.
    error = stretch * threshold
    packed = bits.pack((z - error >= 0) | is_twin, (z + error <= 0) | is_twin)
    above = packed & bits.LOW_FIELD
    below = packed >> FIELD

    unknown = layer_fields(setting.cutting, first_bit, len(z)) & ~known.zero
    signed = unknown & (above ^ below)
    return _Signs(
        positive=known.positive & ~signed | above & signed,
        zero=known.zero | unknown & ~signed,
        suspects=known.suspects | lanes.reduced(lax.bitwise_or, unknown & ~above & ~below),
    )


def _kept_live(stretch: Float[Array, "units tile"]) -> Float[Array, "units tile"]:
    least = _LEAST_STRETCH if stretch.dtype == np.float32 else _LEAST_SHARP_STRETCH
    return jnp.where((stretch > 0) & (stretch < least), least, stretch)


def _length(setting: _Setting, own: Run, values: Float[Array, "units tile"]) -> Float[Array, " tile"]:
    """Of a layer's inputs, as `Run.size` needs it. The stretch covers values too small to square."""
    return jnp.sqrt(lanes.total(values * values)) + own.largest_bias * jnp.abs(setting.last_value)


def _zero_coordinates(weights: Weights, basis: Int[Array, "d tile"]) -> UInt32[Array, " tile"]:
    """The coordinates that vanish because k independent equations mention only those k.

    That finds the origin of a network with zero biases, and where axis-parallel planes meet infinity.
    """
    every = np.uint32(2 ** (len(basis) + COORDINATES) - 1)
    mentions = jnp.where(basis < len(weights.mentions), take(weights.mentions, basis), every)
    groups = jnp.concatenate([mentions, jnp.full_like(mentions[:1], every & ~bits.ONE)])
    equations = lanes.reduced(lax.add, (mentions[:, None] & ~groups == 0).astype(np.uint32))
    return lanes.reduced(
        lax.bitwise_or, jnp.where(equations >= lax.population_count(groups), groups, bits.NONE)
    )
