"""Lemma 23's sign filter: a solution is accepted only where every sign that it lacks is certain.

The signs that a candidate inherits hold by construction, and its zeros are never read off a float. The rest
come from a forward pass. Beside each unit's value, the pass works out its *stretch*: a bound on how far the
value moves when the point does. A sign is certain if the value clears its stretch times the point's error.

A unit whose stretch is 0 has no live input, so it is zero by structure. A unit that neither test settles is a
*suspect*. It is marked as zero, and its candidate is in doubt until that is proved or refuted.

A plan that *shares stretches* takes every unit to be active for them, so one set serves the whole tile. That
is quicker and just as sound, but it is looser and finds no zeros by structure.
"""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, UInt32

from jaxpoly._kernel import arrays, bits, bounds, ellipsoids
from jaxpoly._kernel.arrays import Array, Scalar, chosen, entry, kept, reduced, take, write
from jaxpoly._kernel.bounds import Rounding
from jaxpoly._kernel.candidates import Candidates, gates, last_layer, layer_fields
from jaxpoly._kernel.ellipsoids import Ellipsoid
from jaxpoly._kernel.layout import COORDINATES, FIELD
from jaxpoly._kernel.plan import Plan
from jaxpoly._kernel.solve import Solutions
from jaxpoly._kernel.state import Vertices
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
    radius: Float[Array, " tile"]  # of the point's error, once the pass has reached the candidates' layer
    signs: _Signs


class _Setting(NamedTuple):
    """What stays the same from layer to layer."""

    plan: Plan
    reads_signs: bool
    cutting: UInt32[Array, "fields 1"]
    solutions: Solutions
    layer: Scalar  # that of the candidates
    newest: Int[Array, " tile"]  # the last bit of each basis
    last_value: Float[Array, " tile"]  # X[d], which multiplies the biases
    last_stretch: Float[Array, " tile"]


def filter_signs(
    plan: Plan,
    weights: Weights,
    tile: Candidates,
    solutions: Solutions,
    *,
    sharply: bool = False,
) -> Verdicts:
    """Completes the signs of the candidates' layer and all later ones. `sharply` adds the ellipsoids."""
    _, (*_, radius, signs) = forward_pass(plan, weights, tile, solutions, sharply=sharply, reads_signs=True)
    x, error = bounds.coordinates(weights.domain, solutions, radius, signs.zero[0] | signs.zero[1] << FIELD)
    vertices = Vertices(bits.as_words(signs.positive), bits.as_words(signs.zero), tile.basis.T, x.T, error)
    return Verdicts(vertices, signs.suspects == 0)


def forward_pass(
    plan: Plan,
    weights: Weights,
    tile: Candidates,
    solutions: Solutions,
    *,
    sharply: bool,
    reads_signs: bool,
) -> tuple[Float[Array, "d+1 tile"], _Pass]:
    """The X that it starts from, and its last state. Without `reads_signs`, it takes the signs as given."""
    xp = plan.xp
    d = plan.shape.dimension
    zero = xp.array(tile.zero)  # a copy, which the pass may write to
    if not plan.shares_stretches:
        zero = write(zero, 0, zero[:1] | _zero_coordinates(weights, tile.basis))
    # X[d] is zero on the wall at infinity, which has bit 0. The other coordinates' bits follow it.
    is_live = zero[0] >> np.array([*range(COORDINATES, COORDINATES + d), 0], np.uint32)[:, None] & 1 == 0
    units = xp.concatenate([is_live[:d], is_live[d:] * solutions.systems.nearness])
    point = solutions.null.point * units
    if plan.shares_stretches:
        stretch = xp.ones((d + 1, 1), np.float32)
    else:
        stretch = kept(xp.maximum(units, _LEAST_STRETCH), is_live).astype(float if sharply else np.float32)

    def as_inputs(rows: Array) -> Array:
        return arrays.padded(rows[:d], plan.shape.runs[0].inputs)

    layers = plan.shape.layers
    drift = weights.roundoff * (layers + sharply * np.sqrt(layers * (plan.shape.widest + 1)))
    nothing = xp.zeros_like(point[0])
    state = _Pass(
        as_inputs(point),
        as_inputs(stretch),
        ellipsoids.with_axes(xp.concatenate([as_inputs(stretch), stretch[d:]])) if sharply else None,
        Rounding(nothing, nothing, weights.roundoff, drift),
        nothing + np.inf,
        _Signs(xp.array(tile.positive), zero, xp.zeros_like(zero[0])),
    )
    layer = last_layer(plan, tile.basis[-1])
    cutting = bits.as_fields(weights.cutting[None])
    setting = _Setting(plan, reads_signs, cutting, solutions, layer, tile.basis[-1], point[d], stretch[d])
    for run, shape in zip(weights.runs, plan.shape.runs, strict=True):
        state = plan.over_run(shape.layers, partial(_through_layer, setting, run, shape.start), state)
    return point, state


def _through_layer(setting: _Setting, run: Run, start: int, index: Scalar, state: _Pass) -> _Pass:
    plan = setting.plan
    xp = plan.xp
    own = Run(*(entry(part, index) for part in run))
    depth = start + index
    width = len(own.slopes)
    first_bit = entry(plan.shape.first_bits, depth)
    magnitudes = xp.asarray(own.magnitudes, state.stretch.dtype)
    z = arrays.affine(own.transposed, own.kernel[-1], state.values, setting.last_value)
    stretch = arrays.affine(magnitudes[:, :-1], magnitudes[:, -1], state.stretch, setting.last_stretch)

    ellipsoid = state.ellipsoid
    if ellipsoid is not None:
        length = _length(setting, own, state.values)
        ellipsoid = ellipsoids.through_kernel(ellipsoid, own, length, state.rounding.roundoff)
        stretch = xp.minimum(stretch, 1.01 * ellipsoids.reach(ellipsoid))

    last = xp.maximum(setting.layer, 0)
    # The systems were assembled from the layers up to the candidates' own, and no later ones.
    rounding = plan.either(
        depth <= last,
        partial(_with_layer, setting, own, depth, state),
        lambda: state.rounding,
    )
    radius = plan.either(
        depth == last, partial(bounds.error_radius, setting.solutions.null, rounding), lambda: state.radius
    )
    positive, zero, suspects = state.signs
    known = _Signs(layer_fields(positive, first_bit, width), layer_fields(zero, first_bit, width), suspects)
    signs = known
    if setting.reads_signs:
        read_off = partial(
            _read_off, setting, own, first_bit, known, z, stretch, 1.01 * (radius + rounding.drift)
        )
        signs = plan.either(depth >= setting.layer, read_off, lambda: known)

    factors = gates(signs.positive, own.slopes, signs.zero)
    steepness = xp.maximum(abs(own.slopes), (own.slopes != 0) * _LEAST_SLOPE).astype(stretch.dtype)
    if plan.shares_stretches:
        stretch *= xp.maximum(steepness, 1)[:, None]
    else:
        stretch *= factors if factors.dtype == bool else gates(signs.positive, steepness, signs.zero)
    field = first_bit >> 4
    return _Pass(
        values=z * factors,
        stretch=_kept_live(stretch),
        ellipsoid=None if ellipsoid is None else ellipsoids.through_gates(ellipsoid, factors),
        rounding=rounding,
        radius=radius,
        signs=_Signs(write(positive, field, signs.positive), write(zero, field, signs.zero), signs.suspects),
    )


def _with_layer(setting: _Setting, own: Run, depth: Scalar, state: _Pass) -> Rounding:
    exposure = entry(setting.solutions.systems.exposure, depth)
    stretch = 1.01 * arrays.total(state.stretch) + own.largest_bias * setting.last_stretch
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
    error = stretch * threshold
    # With a stretch of 0, a unit is both above and below. With NaN or infinity about, it is neither.
    is_above, is_below = z - error >= 0, z + error <= 0
    if not setting.plan.without_host and setting.plan.needs(own.twins != np.arange(len(z))):
        # A twin of the neuron that made the candidate is zero there too.
        unit = setting.newest - first_bit
        is_twin = own.twins[:, None] == chosen((unit >= 0) & (unit < len(z)), take(own.twins, unit), -1)
        is_above, is_below = is_above | is_twin, is_below | is_twin
    above, below = bits.pack(is_above, is_below)

    unknown = layer_fields(setting.cutting, first_bit, len(z)) & ~known.zero
    signed = unknown & (above ^ below)
    return _Signs(
        positive=known.positive & ~signed | above & signed,
        zero=known.zero | unknown & ~signed,
        suspects=known.suspects | reduced(np.bitwise_or, unknown & ~above & ~below),
    )


def _kept_live(stretch: Float[Array, "units tile"]) -> Float[Array, "units tile"]:
    least = _LEAST_STRETCH if stretch.dtype == np.float32 else _LEAST_SHARP_STRETCH
    return arrays.namespace(stretch).maximum(stretch, kept(stretch.dtype.type(least), stretch > 0))


def _length(setting: _Setting, own: Run, values: Float[Array, "units tile"]) -> Float[Array, " tile"]:
    """Of a layer's inputs, as `Run.size` needs it. The stretch covers values too small to square."""
    return setting.plan.xp.sqrt(arrays.squared_length(values)) + own.largest_bias * abs(setting.last_value)


def _zero_coordinates(weights: Weights, basis: Int[Array, "d tile"]) -> UInt32[Array, " tile"]:
    """The bits of the coordinates that vanish by structure.

    A basis's equations are independent. So if k of them have weights on only some k coordinates of X, those
    are zero. That finds the origin under zero biases, and where axis-parallel planes meet infinity.
    A set of coordinates is a word, with a bit for each. The sets that are tried are what each equation
    mentions, and all the coordinates but X[d]. A neuron of a later layer counts as mentioning `every` one.
    """
    xp = arrays.namespace(basis)
    every = np.uint32(2 ** (len(basis) + COORDINATES) - 1)
    mentions = chosen(basis < len(weights.mentions), take(weights.mentions, basis), every)
    sets = xp.concatenate([mentions, xp.full_like(mentions[:1], every & ~bits.ONE)])
    equations_within = reduced(np.add, (mentions[:, None] & ~sets == 0).astype(np.uint8))
    return reduced(np.bitwise_or, kept(sets, equations_within >= xp.bitwise_count(sets)))
