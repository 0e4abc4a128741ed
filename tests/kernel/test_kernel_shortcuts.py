"""Two streams, stable neurons and pruning change how the work is done, and never the result."""

import networks
import numpy as np
import pytest
from exactness.compare import as_params, check
from same import assert_same_in_any_order

import jaxpoly
from jaxpoly._exact import preactivations
from jaxpoly._extraction import limits, pruning, reduction

BOX = jaxpoly.Box(-1, 1)
ONE_OUTPUT = [kind for kind in networks.MAKERS if "classifier" not in kind]


@pytest.mark.parametrize("kind", networks.MAKERS)
@pytest.mark.parametrize("box", [None, (-1.0, 1.0)])
def test_two_streams(kind, box, monkeypatch):
    monkeypatch.setattr(limits, "_TWO_STREAMS", 0)
    check(networks.MAKERS[kind]((2, 5, 6, 1), 3), box)


@pytest.mark.parametrize("kind", networks.MAKERS)
@pytest.mark.parametrize("box", [(0.25, 0.5), (0.0, 1.0)])
def test_stable_neurons(kind, box, monkeypatch):
    monkeypatch.setattr(limits, "_NARROW", 0)
    monkeypatch.setattr(reduction, "_LEAST_GAIN", 0)
    check(networks.MAKERS[kind]((2, 7, 7, 1), 4), box)


def test_a_wide_network_runs_on_the_neurons_that_bend(compilations):
    rng, core = np.random.default_rng(0), networks.integer((2, 7, 7, 1), seed=1)
    (k0, b0), (k1, b1), (k2, b2) = core
    # The extra neurons come in pairs that cancel, so the function stays the same.
    extra, mix = rng.integers(-2, 3, (2, 200)), rng.integers(-2, 3, (200, 7))
    offsets = 5.0 * rng.choice([-1, 1], 200)
    first = np.hstack([k0, extra, extra]), np.r_[b0, offsets, offsets]
    wide = [first, (np.vstack([k1, mix, -mix]), b1), (k2, b2)]
    cx, expected = jaxpoly.complex_of(wide, domain=BOX), jaxpoly.complex_of(core, domain=BOX)
    assert cx.f_vector == expected.f_vector
    assert (cx.signs[:, 7:407] == np.sign(first[1][7:])).all()
    bent = np.delete(cx.signs, np.s_[7:407], 1)
    assert sorted(bent.tolist()) == sorted(expected.signs.tolist())
    assert reduction.reduce(cx._skeleton.problem).problem.columns.neurons <= (7, 7, 1)


@pytest.mark.parametrize("kind", ONE_OUTPUT)
def test_ranges_hold_every_value(kind):
    rng = np.random.default_rng(0)
    network = jaxpoly.Network.from_params(as_params(networks.MAKERS[kind]((3, 8, 8, 8, 1), 1)))
    corners = rng.normal(size=(40, 1, 3))
    boxes = np.hstack([corners, corners + 2.0 ** rng.integers(-30, 2, (40, 1, 1))])
    x = boxes[:, :1] + rng.choice([0, 0.25, 0.5, 1], (40, 50, 3)) * (boxes[:, 1:] - boxes[:, :1])
    with np.errstate(all="ignore"):
        ranges = list(preactivations(network.layers, boxes))
    for layer, (values, radius) in zip(network.layers, ranges, strict=True):
        z = x @ layer.kernel + layer.bias
        assert (np.abs(z - values.centre[:, None]) <= radius[:, None]).all()
        x = layer.activate(z)


@pytest.fixture
def pieces(monkeypatch):
    """Makes small networks worth pruning, and lists the boxes that the kernel is given."""
    boxes, extract = [], pruning.extract
    monkeypatch.setattr(pruning, "_WORTH_HALVING", 0)
    monkeypatch.setattr(pruning, "_LAUNCH", 0)
    monkeypatch.setattr(pruning, "_LARGEST_PIECE", 16)
    monkeypatch.setattr(
        pruning, "extract", lambda p, *a, **k: boxes.append(p.domain.bounds) or extract(p, *a, **k)
    )
    return boxes


@pytest.mark.parametrize("kind", networks.MAKERS)
def test_the_boundary_alone_is_the_whole_boundary(kind, pieces):
    for seed in range(3):
        params = as_params(networks.MAKERS[kind]((2, 8, 8, 1), seed))
        box = jaxpoly.Box(-4, 4)
        alone, whole = jaxpoly.boundary_of(params, domain=box), jaxpoly.complex_of(params, domain=box)
        assert_same_in_any_order(alone, whole.decision_boundary())
        assert alone.betti() == whole.decision_boundary().betti()
        assert alone.measure() == pytest.approx(whole.decision_boundary().measure())


def test_pruning_keeps_a_speck_and_drops_the_rest(pieces):
    normals = np.stack([np.cos(angles := np.arange(8) * np.pi / 4 + 0.1), np.sin(angles)])
    layers = [
        (normals, -np.array([0.3, -0.4]) @ normals),
        (np.eye(8), np.zeros(8)),
        (np.ones((8, 1)), [-1e-9]),
    ]
    speck = jaxpoly.boundary_of(layers, domain=BOX)
    assert speck.betti() == (1, 1, 0)
    assert_same_in_any_order(speck, jaxpoly.complex_of(layers, domain=BOX).decision_boundary())
    assert sum(np.prod(box[1] - box[0]) for box in pieces) < 0.5
    assert jaxpoly.boundary_of(layers, domain=BOX, level=-1).f_vector == (0, 0, 0)
