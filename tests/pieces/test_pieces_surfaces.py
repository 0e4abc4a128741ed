"""`boundary_of` finds the whole boundary, in a small part of the domain."""

import networks
import numpy as np
import pytest
import strategies
from exactness.compare import as_params
from pieces import forced
from same import assert_same_in_any_order

import jaxpoly
from jaxpoly._exact import ranges
from jaxpoly._pieces import bounding, pruning, skeletons

BOX = jaxpoly.Box(-1, 1)


@pytest.fixture
def leaves(monkeypatch):
    """Makes small networks worth pruning, and lists the leaves that came to be cut in slabs."""
    forced.pruned(monkeypatch.setattr)
    found = []
    around = skeletons.pieces_around

    def recording(leaves, *others):
        pieces = around(leaves, *others)
        if pieces is not None:
            found.append(leaves)
        return pieces

    monkeypatch.setattr(skeletons, "pieces_around", recording)
    return found


def assert_whole_boundary(params, box, **options):
    alone = jaxpoly.boundary_of(params, domain=box, **options)
    whole = jaxpoly.complex_of(params, domain=box, **options).decision_boundary()
    assert_same_in_any_order(alone, whole)
    assert alone.betti() == whole.betti()
    assert alone.measure() == pytest.approx(whole.measure())
    return alone


@pytest.mark.parametrize("kind", networks.MAKERS)
def test_the_boundary_alone_is_the_whole_boundary(kind, leaves):
    for seed in range(3):
        assert_whole_boundary(as_params(networks.MAKERS[kind]((2, 8, 8, 1), seed)), jaxpoly.Box(-4, 4))
    assert leaves


@pytest.mark.slow
@pytest.mark.parametrize("kind", networks.MAKERS)
def test_in_three_dimensions(kind, leaves, monkeypatch):
    monkeypatch.setattr(pruning, "_MOST_HALVINGS", 3)
    box = jaxpoly.Box([-2, -1, 0], [2, 3, 1.7])
    for seed in range(2):
        assert_whole_boundary(as_params(networks.MAKERS[kind]((3, 7, 7, 1), seed)), box)
    assert leaves


def diamonds(centres, radii):
    """A network that is positive inside each of these, and negative elsewhere."""
    arms = np.hstack([np.eye(2), -np.eye(2)])
    each = np.eye(len(radii))
    first = np.tile(arms, len(radii)), np.ravel(-np.array(centres) @ arms)
    return [first, (-np.repeat(each, 4, 0), 2 * np.array(radii)), (1 / np.array(radii)[:, None], [-1.0])]


def test_specks_beside_a_large_component_and_far_from_it(leaves, monkeypatch):
    monkeypatch.setattr(pruning, "_MOST_HALVINGS", 7)
    layers = diamonds([[-0.5, -0.5], [-0.09, -0.5], [0.83, 0.71]], [0.2, 1e-9, 1e-12])
    assert assert_whole_boundary(layers, BOX).betti() == (3, 3, 0)
    assert np.prod(np.diff(leaves[0].boxes, axis=1), 2).sum() < 0.1
    assert jaxpoly.boundary_of(layers, domain=BOX, level=-5).f_vector == (0, 0, 0)


@pytest.mark.parametrize("way", strategies.NAMES[:2])
def test_a_classifier_sheds_most_of_the_domain_too(way, leaves, monkeypatch):
    monkeypatch.setattr(bounding, "_ROOMS", (32,))
    monkeypatch.setattr(pruning, "_MOST_HALVINGS", 6)
    with strategies.using(way):
        assert assert_whole_boundary(networks.normal((2, 12, 12, 5), 1), jaxpoly.Box(-4, 4)).f_vector[0] > 10
    assert np.prod(np.diff(leaves[0].boxes, axis=1), 2).sum() < 0.2 * 64
    assert np.isfinite(leaves[0].spread).mean() > 0.8


@pytest.mark.parametrize("scale", [1e-200, 1e-30, 1e30, 1e200])
def test_ranges_that_float32_cannot_hold_drop_nothing(scale, leaves):
    (k0, b0), (k1, b1), last = networks.normal((2, 8, 8, 1), 1)
    layers = [(scale * k0, scale * b0), (k1 / scale, b1), last]
    assert assert_whole_boundary(layers, jaxpoly.Box(-4, 4)).f_vector[0] > 0


def test_bounds_that_overflow_give_way_to_the_whole_complex(leaves):
    assert assert_whole_boundary(networks.normal((2, 8, 8, 1), 1), jaxpoly.Box(-1e50, 1e50)).f_vector[0] > 0
    assert not leaves


def test_a_slope_that_underflows_stays_in_the_spread():
    layers = [(np.full((1, 1), 2.0**-72), np.zeros(1), np.ones(1))] * 15
    network = jaxpoly.Network([*layers, (np.ones((1, 1)), np.zeros(1), np.zeros(0))])
    steps = ranges.steps_of(network.layers)
    with np.errstate(all="ignore"):
        found = bounding._bounds(steps, np.array([[[-(2.0**1015)], [2.0**1015]]]))
    assert found.slope[0, 0] == 0 and found.spread[0] >= 2.0 ** (1015 - 15 * 72)
