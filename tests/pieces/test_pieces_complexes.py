"""Fences, boxes and reduced networks change how the work is done, and never the complex."""

from fractions import Fraction

import networks
import numpy as np
import pytest
import strategies
from exactness.compare import as_params, check
from pieces import forced
from same import assert_identical

import jaxpoly
from jaxpoly._exact import ranges
from jaxpoly._pieces import cuts, narrowing, spread, stand_in
from jaxpoly._pieces.reduction import BENDS, Reduced

BOX = jaxpoly.Box(-1, 1)


@pytest.mark.parametrize("kind", networks.MAKERS)
@pytest.mark.parametrize("box", [None, (-1.0, 1.0)])
def test_fences(kind, box, monkeypatch):
    forced.fences(monkeypatch.setattr)
    check(networks.MAKERS[kind]((2, 5, 6, 1), 3), box)


@pytest.mark.parametrize("way", strategies.NAMES)
@pytest.mark.parametrize("kind", ["normal", "ternary", "zero_bias"])
def test_fences_in_a_polyhedron(kind, way, monkeypatch):
    layers = networks.MAKERS[kind]((3, 7, 6, 1), 0)
    pyramid = jaxpoly.Polyhedron([[1, 0, 1], [-1, 0, 1], [0, 1, 1], [0, -1, 1]], [1, 1, 1, 1])
    whole = jaxpoly.complex_of(layers, domain=pyramid)
    forced.fences(monkeypatch.setattr, depth=4)
    with strategies.using(way, piece_scale=1):
        cut = jaxpoly.complex_of(layers, domain=pyramid)
    assert len(cuts.pieces_of(cut._skeleton.problem, 1000, strategies.named("numpy"))) == 16
    assert_identical(cut, whole)


@pytest.mark.parametrize("kind", networks.MAKERS)
def test_boxes_with_vertices_on_the_cuts(kind, monkeypatch):
    forced.boxes(monkeypatch.setattr)
    check(networks.MAKERS[kind]((2, 5, 6, 1), 3), (-1.0, 1.0))


def test_the_chosen_boxes_fill_the_domain(monkeypatch):
    layers = networks.normal((3, 12, 12, 1))
    whole = jaxpoly.complex_of(layers, domain=BOX)
    forced.cutting(monkeypatch.setattr)
    monkeypatch.setattr(cuts, "_fences_for", lambda *_: 0)
    monkeypatch.setattr(cuts, "_LARGEST", 16)
    cut = jaxpoly.complex_of(layers, domain=BOX)
    assert len(cuts.pieces_of(cut._skeleton.problem, 1000, strategies.named("numpy"))) > 2
    assert_identical(cut, whole)


@pytest.mark.parametrize("kind", networks.MAKERS)
@pytest.mark.parametrize("box", [(0.25, 0.5), (-1.0, 1.0)])
def test_reduced_networks(kind, box, monkeypatch):
    forced.reduced(monkeypatch.setattr)
    made = []
    monkeypatch.setattr(spread, "stand_in_for", lambda *a: made.append(stand_in.stand_in_for(*a)) or made[-1])
    check(networks.MAKERS[kind]((2, 5, 4, 4, 1), 4), box)
    assert made and all(made)


def test_a_wide_network_runs_on_the_neurons_that_bend(strategy, monkeypatch):
    monkeypatch.setattr(narrowing, "_WIDTHS", (16,))
    rng = np.random.default_rng(0)
    core = networks.integer((2, 7, 7, 1), seed=1)
    (k0, b0), (k1, b1), (k2, b2) = core
    # The extra neurons come in pairs that cancel, so the function stays the same.
    extra = rng.integers(-2, 3, (2, 200))
    mix = rng.integers(-2, 3, (200, 7))
    offsets = 5.0 * rng.choice([-1, 1], 200)
    first = np.hstack([k0, extra, extra]), np.r_[b0, offsets, offsets]
    wide = [first, (np.vstack([k1, mix, -mix]), b1), (k2, b2)]
    cx = jaxpoly.complex_of(wide, domain=BOX)
    expected = jaxpoly.complex_of(core, domain=BOX)
    assert cx.f_vector == expected.f_vector
    assert (cx.signs[:, 7:407] == np.sign(first[1][7:])).all()
    bent = np.delete(cx.signs, np.s_[7:407], 1)
    assert sorted(bent.tolist()) == sorted(expected.signs.tolist())

    problem = cx._skeleton.problem
    assert Reduced.whole(problem.layers).within(problem.domain.bounds).widths.max() <= 9


@pytest.mark.parametrize("widths", [(1, 600, 600, 3), (2, 80, 70, 1)])
def test_halves_that_are_reduced_from_their_parents_give_the_whole_complex(widths, monkeypatch):
    (kernel, bias), (second, shifts), *rest = networks.normal(widths)
    layers = [
        (kernel, bias),
        (second * (np.abs(second) > 2 * (widths[0] == 1)), shifts),
        *rest,
    ]  # one is sparse
    box = jaxpoly.Box(-1, 1)
    monkeypatch.setattr(narrowing, "_best_width", lambda *_: (32, 40.0))
    cut = jaxpoly.complex_of(layers, domain=box)
    monkeypatch.setattr(stand_in, "_NARROW", 1000)
    assert_identical(cut, jaxpoly.complex_of(layers, domain=box))


@pytest.mark.slow
def test_a_compiled_program_has_narrower_first_and_last_layers(monkeypatch):
    layers = networks.normal((2, 70, 70, 70, 1))
    monkeypatch.setattr(narrowing, "_best_width", lambda *_: (64, 90.0))
    widths = []
    monkeypatch.setattr(spread, "stand_in_for", lambda *a: widths.append(a[2]) or stand_in.stand_in_for(*a))
    monkeypatch.setattr(narrowing, "_LEAST_GAIN", 0)
    with strategies.using("cpu"):
        cut = jaxpoly.complex_of(layers, domain=BOX)
    assert set(widths) == {(32, 64, 48)}
    monkeypatch.setattr(stand_in, "_NARROW", 1000)
    assert_identical(cut, jaxpoly.complex_of(layers, domain=BOX))


def exactly(array):
    return np.vectorize(Fraction, otypes=[object])(array)


@pytest.mark.parametrize("kind", ["normal", "leaky", "skip", "sparse", "rescaled", "far_away"])
def test_reduced_neurons_are_within_their_errors_and_the_others_keep_their_signs(kind):
    """Each box is reduced from the one before."""
    layers = jaxpoly.Network.from_params(as_params(networks.MAKERS[kind]((2, 12, 12, 12, 12, 1), 0))).layers
    layers = [*layers[:-1], layers[-1]._replace(slopes=np.zeros(1))]
    rng = np.random.default_rng(0)
    unit = 1e9 if kind == "far_away" else 1
    reduced = Reduced.whole(layers)
    for radius in (0.8, 0.3, 0.05):
        box = unit * (0.4 + radius * np.array([[-1.0, -1], [1, 1]]))
        reduced = reduced.within(box)
        x = inputs = exactly(np.vstack([box, rng.uniform(*box, (4, 2))]))
        signs = np.split(reduced.signs, np.cumsum([layer.neurons for layer in layers]))
        for layer, small, error, own in zip(layers, reduced.layers, reduced.errors, signs, strict=False):
            z = x @ exactly(layer.kernel) + exactly(layer.bias)
            x = np.where(z > 0, z, z * exactly(np.r_[layer.slopes, np.ones(layer.units - layer.neurons)]))
            bent, stable = np.flatnonzero(own == BENDS), np.flatnonzero(own != BENDS)
            assert (np.sign(z[:, stable]) == own[stable]).all()
            inputs = inputs @ exactly(small.kernel) + exactly(small.bias)
            assert (abs(inputs[:, : len(bent)] - z[:, bent]) <= exactly(error[: len(bent)])).all()
            assert error.max() < 1e-11 * abs(z).max() or kind == "rescaled"
            inputs[:, : len(bent)] = x[:, bent]
    assert reduced.bending < 24


@pytest.mark.parametrize("depth", [3, 11])
@pytest.mark.parametrize("kind", ["normal", "integer_leaky", "skip", "rescaled", "far_away", "tiny_biases"])
def test_zonotopes_hold_every_exact_value(kind, depth):
    rng = np.random.default_rng(0)
    layers = jaxpoly.Network.from_params(as_params(networks.MAKERS[kind]((2, *[5] * depth, 1), 1))).layers
    corners = rng.normal(size=(12, 1, 2))
    boxes = np.hstack([corners, corners + 2.0 ** np.r_[-50, -30, -9, -4:2, 0:3][:, None, None]])
    steps = ranges.steps_of(layers)
    inputs = ranges.around(boxes, steps[0].rounded.dtype)
    x = exactly(np.stack([boxes[:, [i, j], [0, 1]] for i in (0, 1) for j in (0, 1)]))
    places = (x - exactly(inputs.centre)) / exactly(inputs.generators.sum(0, dtype=float))
    assert (abs(places) <= 1).all()
    with np.errstate(all="ignore"):
        every = list(ranges.ranges(steps, boxes))
    for layer, (values, radius, _) in zip(layers, every, strict=True):
        z = x @ exactly(layer.kernel) + exactly(layer.bias)
        assert (abs(z - exactly(values.centre)) <= exactly(radius)).all()
        linear = sum(exactly(values.generators[axis].astype(float)) * places[..., [axis]] for axis in (0, 1))
        rest = values._replace(generators=values.generators[2:]).ranges().radius
        assert (abs(z - exactly(values.centre) - linear) <= exactly(rest)).all()
        slopes = exactly(np.r_[layer.slopes, np.ones(layer.units - layer.neurons)])
        x = np.where(z > 0, z, slopes * z)
