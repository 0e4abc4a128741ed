"""Fences, boxes and folding change how the work is done, and never the complex."""

from fractions import Fraction

import jax
import jax.numpy as jnp
import networks
import numpy as np
import pytest
import strategies
from exactness.compare import as_params, check
from pieces import forced
from same import assert_identical

import jaxpoly
from jaxpoly._exact import ranges
from jaxpoly._extraction.settings import eagerly
from jaxpoly._pieces import cuts, folding, narrowing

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
def test_folding(kind, box, monkeypatch):
    forced.folds(monkeypatch.setattr)
    folded = []
    fold = folding.Folder.fold
    monkeypatch.setattr(folding.Folder, "fold", lambda *given: folded.append(fold(*given)) or folded[-1])
    check(networks.MAKERS[kind]((2, 5, 4, 4, 1), 4), box)
    assert folded and all(folded)


def test_a_wide_network_runs_on_the_neurons_that_bend(monkeypatch):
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
    folder = folding.Folder(problem.layers)
    assert folder.widths(folder.stable_signs(problem.domain.bounds[None]))[0] <= 9


def exactly(array):
    return np.vectorize(Fraction, otypes=[object])(array)


@pytest.mark.parametrize("kind", ["normal", "leaky", "skip", "sparse", "rescaled", "far_away"])
def test_folded_weights_are_within_their_errors(kind):
    layers = jaxpoly.Network.from_params(as_params(networks.MAKERS[kind]((2, 12, 12, 12, 12, 1), 0))).layers
    layers = [*layers[:-1], layers[-1]._replace(slopes=np.zeros(1))]
    rng = np.random.default_rng(0)
    signs = [rng.choice([-1, 1, 1, folding.BENDS], layer.neurons).astype(np.int8) for layer in layers]
    signs[-1][:] = folding.BENDS
    found = folding.Folder(layers)._bent_maps(signs)
    inputs = exactly(np.eye(3, 2))
    for layer, own, (matrix, error) in zip(layers, signs, found, strict=True):
        values = inputs @ exactly(layer.kernel)
        values[-1] += exactly(layer.bias)
        bent = np.flatnonzero(own == folding.BENDS)
        assert (abs(values[:, bent] - exactly(matrix)) <= exactly(error)).all()
        gates = np.r_[np.where(own == -1, layer.slopes, own == 1), np.ones(layer.units - layer.neurons)]
        inputs = np.vstack([exactly(np.eye(layer.units)[bent]), values * exactly(gates)])
    assert (error <= 1e-13 * np.abs(matrix).max()).all() or kind == "rescaled"


TRACED = jax.jit(lambda *given: list(ranges.ranges(*given, jnp)), static_argnums=2)


@pytest.mark.parametrize(("depth", "room"), [(3, None), (11, None), (3, 4)])
@pytest.mark.parametrize("kind", ["normal", "integer_leaky", "skip", "rescaled", "far_away", "tiny_biases"])
def test_zonotopes_hold_every_exact_value(kind, depth, room):
    rng = np.random.default_rng(0)
    layers = jaxpoly.Network.from_params(as_params(networks.MAKERS[kind]((2, *[5] * depth, 1), 1))).layers
    corners = rng.normal(size=(12, 1, 2))
    boxes = np.hstack([corners, corners + 2.0 ** np.r_[-50, -30, -9, -4:2, 0:3][:, None, None]])
    steps = ranges.steps_of(layers)
    inputs = ranges.around(boxes, steps)
    x = exactly(np.stack([boxes[:, [i, j], [0, 1]].T for i in (0, 1) for j in (0, 1)]))
    places = (x - exactly(inputs.centre)) / exactly(np.diagonal(inputs.generators).T.astype(float))
    assert (abs(places) <= 1).all()
    with np.errstate(all="ignore"):
        every = list(ranges.ranges(steps, inputs))
    if room:  # which is too little for most of these boxes
        with eagerly():
            every = jax.device_get(TRACED(steps, inputs, (room,) * depth))
    for layer, (values, radius, _) in zip(layers, every, strict=True):
        z = exactly(layer.kernel.T) @ x + exactly(layer.bias)[:, None]
        assert (abs(z - exactly(values.centre)) <= exactly(radius)).all()
        linear = (exactly(values.generators[:, :2].astype(float)) * places[:, None]).sum(2)
        rest = values._replace(generators=values.generators[:, 2:]).radius()
        assert (abs(z - exactly(values.centre) - linear) <= exactly(rest)).all()
        slopes = exactly(np.r_[layer.slopes, np.ones(layer.units - layer.neurons)])
        x = np.where(z > 0, z, slopes[:, None] * z)
