"""Each step of the error bound against exact arithmetic, on the inputs that need each of its terms.

Real rounding stays far below the bound, so whole runs would not miss a term. Here each one meets its worst
case. The steps are linear algebra on a cell, so any signs, any basis and any point will do.
"""

from fractions import Fraction
from functools import cache
from itertools import pairwise, product
from typing import NamedTuple

import jax
import networks
import numpy as np
import pytest
from exact_vertices import cofactors, distance, length
from reference import to_fractions

import jaxpoly
from jaxpoly._bits import pack
from jaxpoly._domain import Domain
from jaxpoly._kernel import Layout, Plan, bounds, counting, prepare
from jaxpoly._kernel.assemble import Systems
from jaxpoly._kernel.candidates import Candidates
from jaxpoly._kernel.refine import _basis_values, _share_of_rounding
from jaxpoly._kernel.signs import forward_pass
from jaxpoly._kernel.solve import NullVector, Solutions, null_vectors, solve
from jaxpoly._kernel.weights import ScaledDomain
from jaxpoly._network import Layer
from jaxpoly._problem.counting import question_for

U = Fraction(2) ** -53
NARROW = Layout.fitting(2, (16, 16, 16, 1), walls=4)
WIDE = Layout.fitting(2, (64, 64, 64, 1), walls=4)
TIERS = {"narrow": (NARROW, False), "wide": (WIDE, False), "ellipsoids": (NARROW, True)}
SOLVED = (np.nan,) * 3


@pytest.fixture(autouse=True)
def kernel_settings():
    with np.errstate(all="ignore"):
        yield


def assert_at_most(exact, bound, what):
    """A bound that is infinite or NaN claims nothing."""
    for index, (one, most) in enumerate(np.broadcast(exact, bound)):
        assert not most < np.inf or one <= most, f"{what}, at {index}"


def as_fraction(value):
    return Fraction(float(value)) if np.isfinite(value) else np.inf


# One cell of a network with four layers


class Case(NamedTuple):
    layers: list  # of (kernel, bias, slopes)
    point: tuple = SOLVED
    negative: tuple = ()  # the (layer, unit) whose sign is -
    basis: tuple = ((2, 0), (3, 0))  # None is the wall at infinity
    slack: float = 0  # the second layer's true weights are larger by this share


def random_case(seed):
    """Sparse, and for most seeds with weights and slopes of very different sizes."""
    rng = np.random.default_rng(seed)
    places = [0, 4, 40, 250][seed % 4]

    def draw(*shape):
        return np.ldexp(rng.normal(size=shape), rng.integers(-places, places // 4 + 1, shape))

    layers = [
        (draw(inputs, units) * (rng.random((inputs, units)) < 0.7), draw(units) * (seed % 3 > 0), draw(units))
        for inputs, units in pairwise((2, 2, 2, 2, 1))
    ]
    point = rng.normal(size=3) * 2.0 ** rng.integers(-places, 1, 3)
    negative = [unit for unit in product(range(3), range(2)) if rng.random() < 0.5]
    basis = None if seed % 5 == 0 else (int(rng.integers(3)), 1), (3, 0)
    return Case(layers, SOLVED if seed % 8 < 3 else point / np.linalg.norm(point), negative, basis)


def chain(weight, slope=1.0, **options):
    """One unit in each layer, which reads the one before it. All are negative."""
    first = np.array([[weight], [0]]), np.zeros(1), np.full(1, slope)
    later = np.full((1, 1), weight), np.zeros(1), np.full(1, slope)
    return Case([first, later, later, later], (-1, 0, 0), ((0, 0), (1, 0), (2, 0)), **options)


def aligned(width):
    """Hadamard matrices that keep a flat vector flat, so that all the roundings add up in the output."""
    matrix = np.ones((1, 1))
    while len(matrix) < width:
        matrix = np.kron(matrix, 1 - 2 * np.eye(4))
    kernels = np.outer([1, 0], np.ones(width)), matrix, matrix, np.ones((width, 1))
    return Case(
        [(kernel, np.zeros(kernel.shape[1]), np.ones(kernel.shape[1])) for kernel in kernels], (1, 0, 0)
    )


def cancelling(seed):
    """The difference of two units that are nearly equal, at a point where both vanish."""
    first = np.random.default_rng(seed).uniform(0.5, 0.9, (2, 1)) * [1, 1 + 2.0**-30]
    rest = chain(1.0).layers[2:]
    return Case(
        [(first, np.zeros(2), np.ones(2)), (np.array([[1.0], [-1]]), np.zeros(1), np.ones(1)), *rest],
        (0, 0, 1),
    )


def flushed():
    """The adjoint underflows on its way back to a unit that is huge."""
    layers = [
        (k, b, np.full(1, 2.0**e))
        for (k, b, _), e in zip(chain(1.0).layers, (505, -512, -512, 0), strict=True)
    ]
    layers[-1] = layers[-1][0], np.full(1, 2.0**-500), layers[-1][2]
    return chain(1.0, basis=((3, 0), (3, 0)))._replace(layers=layers)


def faint():
    """Tiny slopes, and weights that are tiny beside those of a unit which is switched off."""
    slopes = np.array([2.0**-100, 0])
    kernel = np.array([[2.0**-200, 0], [1, 1]])
    layers = [(own, np.zeros(2), slopes) for own in (np.eye(2), kernel, kernel, kernel)]
    layers[-1] = kernel[:, :1], np.zeros(1), np.ones(1)
    return Case(layers, (1, 0, 0), list(product(range(3), range(2))))


def cases(tier):
    yield from map(random_case, range(48))
    yield from map(cancelling, range(8))
    yield from (
        chain(0.7),
        chain(0.9, slope=8.0),
        chain(1.0, slope=2.0**-200),
        chain(0.9, 2.0**10, slack=2.0**-30),
    )
    yield chain(1.0, slope=2.0**-600, basis=(None, (3, 0)))
    yield from (faint(), flushed(), aligned(TIERS[tier][0].widths[0]))


@cache
def watching(tier):
    """A pass that also returns the values and stretches of every layer."""
    layout, sharply = TIERS[tier]
    plan = Plan(layout.shape, room=0, tile=1, pair_tile=0, window=1)

    def run(weights, positive, zero, basis, point):
        seen = []

        class Watched(Plan):
            def over_run(self, layers, step, state):
                for index in range(layers):
                    state = step(index, state)
                    seen.append((state.values, state.stretch))
                return state

        tile = Candidates.of(positive, zero, basis, np.ones(1, bool))
        systems, null = solve(plan, weights, tile)
        solutions = Solutions(systems, null._replace(point=np.where(np.isnan(point), null.point, point)))
        start, passed = forward_pass(
            Watched(**vars(plan)), weights, tile, solutions, sharply=sharply, reads_signs=False
        )
        doubled = _basis_values(plan, weights, tile, start)
        return systems, start, passed.signs.zero[0], passed.rounding, seen, doubled

    return run, _share_of_rounding(plan)


class Cell:
    """What the kernel makes of a case, and the same in fractions, both in the kernel's own units."""

    def __init__(self, tier, case):
        layout = TIERS[tier][0]
        layers = [Layer(*layer) for layer in case.layers]
        slacks = [0, case.slack, 0, 0]
        errors = [s * np.abs(np.vstack(layer[:2])) for s, layer in zip(slacks, layers, strict=True)]
        square = Domain.box(np.array([[-1.0, -1], [1, 1]]))
        with np.errstate(all="ignore"):
            weights = prepare(layers, square, np.zeros(0, int), layout.shape, np, errors)

        def bits(units):
            return np.array([layout.first_bits[unit[0]] + unit[1] if unit else 0 for unit in units], np.int32)

        def words(units):
            return pack(np.ones((1, len(units)), bool), bits(units), layout.words)

        program, self.share = watching(tier)
        zero = words([None]) * (None in case.basis)
        point = np.array(case.point, float)[:, None]
        found = program(weights, ~words(case.negative), zero, bits(case.basis)[None], point)
        found = jax.tree.map(
            lambda part: np.asarray(part)[..., 0] if np.ndim(part) else np.asarray(part), found
        )
        self.systems, point, zero, rounding, self.seen, self.doubled = found
        self.is_finite = np.isfinite(point).all()
        self.point = to_fractions(np.nan_to_num(point))
        self.rounding = bounds.Rounding(*map(as_fraction, rounding))
        self.live = [axis for axis, bit in enumerate((1, 2, 0)) if not zero >> bit & 1]
        self.rows = [(index, unit) for index, unit in enumerate(case.basis) if unit]
        self.slack = case.slack

        self.kernels, self.errors, self.gates, self.largest_biases = [], [], [], []
        slots = [(run, slot) for run in weights.runs for slot in range(len(run.kernel))]
        for depth, (layer, (run, slot)) in enumerate(zip(layers, slots, strict=True)):
            kernel = to_fractions(run.kernel[slot][np.r_[: len(layer.kernel), -1], : layer.units])
            is_negative = [(depth, unit) in case.negative for unit in range(layer.units)]
            self.kernels.append(kernel * (1 + Fraction(slacks[depth])))
            self.errors.append(abs(kernel) * (self.rounding.roundoff + Fraction(slacks[depth])))
            self.gates.append(to_fractions(np.where(is_negative, layer.slopes, 1)))
            self.largest_biases.append(as_fraction(run.largest_bias[slot]))
        self.inputs = self.forward(self.point)
        self.along_axes = [self.forward(np.eye(3, dtype=int).astype(object)[axis]) for axis in self.live]

    def forward(self, point):
        """Each layer's inputs, with X[d] last, and then the outputs."""
        inputs = [point]
        for kernel, gates in zip(self.kernels, self.gates, strict=True):
            inputs.append(np.append(inputs[-1] @ kernel * gates, point[-1]))
        return inputs

    def value(self, depth, unit):
        return self.inputs[depth] @ self.kernels[depth][:, unit]

    def worst_rounding(self, depth, unit):
        """The most that a unit's value changes, to first order, if each weight is off by all that it may."""
        adjoint = np.eye(len(self.gates[depth]), dtype=int).astype(object)[unit]
        total = 0
        for layer in range(depth, -1, -1):
            total += abs(self.inputs[layer]) @ self.errors[layer] @ abs(adjoint)
            adjoint = self.kernels[layer][:-1] @ adjoint * self.gates[layer - 1] if layer else None
        return total

    def exposed(self, inputs):
        """The sum of exposure * |inputs| over the layers."""
        parts = zip(self.systems.exposure, inputs, self.largest_biases, strict=False)
        return sum(Fraction(e) * (length(own[:-1]) + bias * abs(own[-1])) for e, own, bias in parts)


@cache
def cells(tier):
    return [cell for case in cases(tier) if (cell := Cell(tier, case)).is_finite]


def assembled(tier):
    found = [cell for cell in cells(tier) if all(np.isfinite(part).all() for part in cell.systems)]
    assert len(found) > 40
    return found


@pytest.mark.parametrize("tier", TIERS)
def test_a_stretch_is_at_least_the_gradient(tier):
    for cell in cells(tier):
        for depth, (_, stretch) in enumerate(cell.seen):
            gradients = np.array([inputs[depth + 1][:-1] for inputs in cell.along_axes]).T
            lengths = [length(gradient) for gradient in gradients]
            assert_at_most(lengths, stretch[: len(lengths)].astype(float), f"layer {depth}")


@pytest.mark.parametrize("tier", TIERS)
def test_the_drift_covers_a_forward_pass(tier):
    for cell in cells(tier):
        for depth, (values, stretch) in enumerate(cell.seen):
            if np.isfinite(stretch[0]):
                most = Fraction(float(stretch[0])) * cell.rounding.drift
                assert abs(Fraction(values[0]) - cell.inputs[depth + 1][0]) <= most, "its rounding"
                assert cell.worst_rounding(depth, 0) * abs(cell.gates[depth][0]) <= most, "the worst"


@pytest.mark.parametrize("tier", ["narrow", "wide"])
def test_the_exposure_covers_the_assembly(tier):
    for cell in assembled(tier):
        most = cell.rounding.roundoff * cell.exposed(cell.inputs) * Fraction(1001, 1000)
        for index, unit in cell.rows:
            scale = Fraction(cell.systems.scales[index])
            row = to_fractions(cell.systems.rows[index])
            assert abs(row @ cell.point - scale * cell.value(*unit)) <= most + U, "its rounding"
            assert scale * cell.worst_rounding(*unit) <= most, "the worst"


@pytest.mark.parametrize("tier", TIERS)
def test_assembly_and_feedback_cover_the_exposed_inputs(tier):
    for cell in assembled(tier):
        assembly, feedback, _, drift = cell.rounding
        if np.inf not in (assembly, feedback):
            assert cell.exposed(cell.inputs) <= (assembly + feedback * drift) * Fraction(1001, 1000)
            assert all(cell.exposed(inputs) <= feedback for inputs in cell.along_axes)


@pytest.mark.parametrize("tier", ["narrow", "wide"])
def test_a_residual_in_doubled_floats_errs_by_its_share(tier):
    for cell in assembled(tier):
        assembly, feedback, roundoff, drift = cell.rounding
        if np.inf not in (assembly, feedback) and not cell.slack:
            for index, unit in cell.rows:
                error = abs(Fraction(cell.doubled[index]) - cell.value(*unit)) - 2 * U * abs(
                    cell.value(*unit)
                )
                most = roundoff * (Fraction(cell.share) * assembly + feedback * drift)
                assert error * Fraction(cell.systems.scales[index]) <= most


# From a system to a radius, and on to coordinates

LANES = 256
PLAN = Plan(NARROW.shape, room=0, tile=LANES, pair_tile=0, window=0)


def unit_vectors(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def solved_systems(height):
    """Rows from orthogonal to nearly parallel, and guesses at about this height above their span."""
    rng = np.random.default_rng(0)
    first, second, null = np.linalg.qr(rng.normal(size=(LANES, 3, 3)))[0].swapaxes(0, 1)
    angles = rng.choice([np.pi / 2, 0.5, 0.01], (LANES, 1))
    rows = np.stack([first, np.cos(angles) * first + np.sin(angles) * second], 1)
    guess = height * null + rng.uniform(-1, 1, (LANES, 1)) * first + rng.uniform(-1, 1, (LANES, 1)) * second
    return rows, guess, null_vectors(PLAN, rows.transpose(1, 2, 0), guess.T)


def radii(null, assembly=0.0, feedback=0.0, drift=0.0):
    """With a roundoff that is too small to matter by itself."""
    tiny = 2.0**-80
    sums = (np.broadcast_to(part / tiny, LANES) for part in (assembly, feedback))
    return bounds.error_radius(null, bounds.Rounding(*sums, tiny, drift))


@pytest.mark.parametrize("height", [1, 1e-4])
def test_the_radius_covers_the_solve(height):
    rows, guess, null = solved_systems(height)
    radius = radii(null)
    assert (radius < 1e-6).all()
    for own, towards, point, most in zip(to_fractions(rows), guess, null.point.T, radius, strict=True):
        true = cofactors(own)
        assert distance(point, [*true * int(np.sign(true @ towards)), 0]) <= most


@pytest.mark.parametrize(
    ("height", "by_drift", "by_distance"),
    [(1, 0, 0), (1, 1, 0), (1, 0, 0.05), (1, 0, 0.5), (1e-7, 0, 0)],
    ids=["assembly", "drift", "weak feedback", "strong feedback", "either of two opposites"],
)
def test_the_radius_covers_rows_that_miss_the_true_vertex(height, by_drift, by_distance):
    """They miss it by all that the rounding allows, which is shared out among the terms."""
    rows, guess, null = solved_systems(height)
    miss, drift = 1e-6, 1e-2
    sides = np.random.default_rng(1).choice([-1, 1], (LANES, 2, 1))
    true = unit_vectors(null.point.T + miss * (np.linalg.pinv(rows) @ sides)[..., 0])
    nearest = np.linalg.norm(true - null.point.T, axis=1)
    if by_drift:
        radius = radii(null, feedback=miss / drift, drift=drift)
    else:
        radius = radii(null, (1 - by_distance) * miss, by_distance * miss / nearest)
    true *= np.sign((true * guess).sum(1, keepdims=True))
    assert_at_most(np.linalg.norm(true - null.point.T, axis=1), radius, "the distance")
    assert np.isfinite(radius).any() == (height == 1 and by_distance < 0.5)


@pytest.mark.parametrize("scale", [2.0**-1000, 1.0, 2.0**40])
@pytest.mark.parametrize("radius", [0, 2.0**-11])
@pytest.mark.parametrize("is_infinite", [False, True])
def test_coordinates_are_within_their_error(scale, radius, is_infinite):
    rng = np.random.default_rng(0)
    point = unit_vectors(rng.normal(size=(LANES, 3)) * [1, 1, not is_infinite])
    point[:, -1] = np.abs(point[:, -1]) * 2.0 ** rng.integers(-10, 1, LANES)
    true = to_fractions(point) + to_fractions(0.999 * radius * unit_vectors(rng.normal(size=(LANES, 3))))
    true *= to_fractions(np.array([scale / 4, scale, 0 if is_infinite else 1 / 2]))

    def coordinates(scales, point, radius, zero):
        domain = ScaledDomain(None, None, np.array([[-np.inf] * 2, [np.inf] * 2]), np.uint32(0), scales)
        solutions = Solutions(Systems(None, None, 1 / 2, None), NullVector(point, None, None, None))
        return bounds.coordinates(domain, solutions, radius, zero)

    zero = np.full(LANES, is_infinite, np.uint32)
    x, error = coordinates(np.array([scale / 4, scale]), point.T, np.float64(radius), zero)
    assert np.isfinite(error).mean() > 0.7
    assert_at_most([distance(*pair) for pair in zip(x.T, true, strict=True)], error, "the distance")


# The heights by which cells are counted


@pytest.mark.parametrize("moved", [0, 1e-6])
@pytest.mark.parametrize("domain", [None, jaxpoly.Box(-3, 2)], ids=["space", "box"])
def test_heights_are_within_their_error(moved, domain):
    skeleton = jaxpoly.complex_of(networks.normal((2, 6, 1)), domain=domain)._skeleton
    question = question_for(skeleton.problem, hidden=False)
    rng = np.random.default_rng(0)
    true = rng.normal(size=(LANES, 2))
    point = true + 0.999 * moved * unit_vectors(rng.normal(size=(LANES, 2)))
    vertices = skeleton.vertices._replace(point=point, error=np.full(LANES, moved, float))
    height, error = counting._heights(question, vertices, np.zeros(LANES, np.int32))
    exact = abs(to_fractions(np.c_[true, np.ones(LANES)]) @ to_fractions(question.terms[0]).T).sum(1)
    assert (error < 1e-4).all()
    assert_at_most(abs(to_fractions(height) - exact), error, "the height")
