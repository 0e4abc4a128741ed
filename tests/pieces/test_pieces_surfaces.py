"""`boundary_of` finds the whole boundary, in a small part of the domain."""

import networks
import numpy as np
import pytest
import strategies
from exactness.compare import as_params
from pieces import forced
from same import assert_same_in_any_order

import jaxpoly
from jaxpoly._extraction.progress import Progress
from jaxpoly._pieces import pruning, skeletons, surfaces

BOX = jaxpoly.Box(-1, 1)


@pytest.fixture
def leaves(monkeypatch):
    """Makes small networks worth pruning, and lists the leaves of those that were."""
    forced.pruned(monkeypatch.setattr)
    found = []
    in_leaves = skeletons._Joiner.in_leaves
    monkeypatch.setattr(skeletons._Joiner, "in_leaves", lambda *a: found.append(a[1]) or in_leaves(*a))
    return found


@pytest.fixture
def left(monkeypatch):
    """Lists the boxes that the patches leave to the kernel."""
    found = []
    side_by_side = skeletons.side_by_side
    monkeypatch.setattr(skeletons, "side_by_side", lambda *a: found.extend(a[1]) or side_by_side(*a))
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


@pytest.mark.parametrize("kind", ["normal", "leaky", "skip", "rescaled"])
@pytest.mark.parametrize("widths", [(1, 20, 20, 1), (2, 16, 16, 16, 1), (3, 9, 9, 1), (3, 9, 9, 2)])
def test_a_generic_boundary_needs_no_complex(kind, widths, leaves, left):
    network = jaxpoly.Network.from_params(as_params(networks.MAKERS[kind](widths, 1)))
    *hidden, last = network.layers
    network = jaxpoly.Network([*hidden, last._replace(bias=last.bias - network(np.full(widths[0], 0.3)))])
    assert assert_whole_boundary(network, BOX).f_vector[0] > 0
    assert leaves and not left


@pytest.mark.parametrize("miss", [0, 2.0**-50, -(2.0**-44), 2.0**-30])
def test_the_kernel_gets_only_the_boxes_in_which_three_lines_nearly_meet(miss, leaves, left, monkeypatch):
    monkeypatch.setattr(pruning, "_FEW", 0)
    kernel = np.array([[1.0, 0, 1, 1], [0, 1, 1, -1]])
    bias = np.array([-0.25, -0.5 + miss, 4, -0.7])
    assert_whole_boundary([(kernel, bias), (np.array([[0.5], [0.25], [1], [0.125]]), [-4.75])], BOX)
    assert all(((box[0] <= [0.25, 0.5]) & (box[1] >= [0.25, 0.5])).all() for box in left)
    assert leaves and (left or miss)


def test_the_kernel_gets_the_boxes_of_more_dimensions(leaves, left, monkeypatch):
    monkeypatch.setattr(surfaces, "_MOST_INPUTS", 1)
    assert assert_whole_boundary(networks.normal((2, 8, 8, 1), 1), jaxpoly.Box(-4, 4)).f_vector[0] > 0
    assert len(left) == len(leaves[0].boxes) > 1


def test_the_share_that_is_done_shows_from_the_start(leaves, monkeypatch):
    shown = []
    monkeypatch.setattr(Progress, "show_share", lambda _, *figures: shown.append(figures))
    found = jaxpoly.boundary_of(networks.normal((2, 8, 8, 1), 1), domain=jaxpoly.Box(-4, 4))
    assert len({done for done, count in shown if not count}) > 3
    assert shown[-1][0] > 0.9 and shown[-1][1] >= found.f_vector[0] > 0


def diamonds(centres, radii):
    """A network that is positive inside each of these, and negative elsewhere."""
    arms = np.hstack([np.eye(2), -np.eye(2)])
    each = np.eye(len(radii))
    first = np.tile(arms, len(radii)), np.ravel(-np.array(centres) @ arms)
    return [first, (-np.repeat(each, 4, 0), 2 * np.array(radii)), (1 / np.array(radii)[:, None], [-1.0])]


def test_specks_beside_a_large_component_and_far_from_it(leaves, monkeypatch):
    monkeypatch.setattr(pruning, "_MOST_HALVINGS", 7)
    monkeypatch.setattr(pruning, "_FEW", 0)
    layers = diamonds([[-0.5, -0.5], [-0.09, -0.5], [0.83, 0.71]], [0.2, 1e-9, 1e-12])
    assert assert_whole_boundary(layers, BOX).betti() == (3, 3, 0)
    assert np.prod(np.diff(leaves[0].boxes, axis=1), 2).sum() < 0.2
    assert jaxpoly.boundary_of(layers, domain=BOX, level=-5).f_vector == (0, 0, 0)


@pytest.mark.parametrize("way", strategies.NAMES[:2])
def test_a_classifier_sheds_most_of_the_domain_too(way, leaves, monkeypatch):
    monkeypatch.setattr(pruning, "_FEW", 1)
    monkeypatch.setattr(pruning, "_MOST_HALVINGS", 6)
    with strategies.using(way):
        assert assert_whole_boundary(networks.normal((2, 12, 12, 5), 1), jaxpoly.Box(-4, 4)).f_vector[0] > 10
    assert np.prod(np.diff(leaves[0].boxes, axis=1), 2).sum() < 0.2 * 64
    assert (leaves[0].match >= 0).mean() > 0.8


@pytest.mark.parametrize("scale", [1e-200, 1e-30, 1e30, 1e200])
def test_ranges_that_float32_cannot_hold_drop_nothing(scale, leaves):
    (k0, b0), (k1, b1), last = networks.normal((2, 8, 8, 1), 1)
    layers = [(scale * k0, scale * b0), (k1 / scale, b1), last]
    assert assert_whole_boundary(layers, jaxpoly.Box(-4, 4)).f_vector[0] > 0


def test_bounds_that_overflow_give_way_to_the_whole_complex(leaves):
    assert assert_whole_boundary(networks.normal((2, 8, 8, 1), 1), jaxpoly.Box(-1e50, 1e50)).f_vector[0] > 0
    assert not leaves
