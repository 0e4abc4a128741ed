"""Diagrams and critical points equal those of a plain reduction in fractions."""

import copy
import pickle
from collections import Counter
from math import comb, inf

import networks
import numpy as np
import pytest
from exactness.compare import complex_of, draw, draw_box
from morse.plain_reduction import exact_bars, exact_critical_sets
from morse.terrains import WIDTHS, bars_of, egg_box, in_box, rugged

import jaxpoly
from jaxpoly import InputError

MAKERS = {"rugged": rugged, "integer": networks.integer, "zero_bias": networks.zero_bias}
ODD_KINDS = [kind for kind in networks.MAKERS if "classifier" not in kind]
DIMENSIONS = [1, 2, 3, pytest.param(4, marks=pytest.mark.slow)]


def assert_exact_bars(layers, box, superlevel):
    cx = complex_of(layers, box)
    diagram = cx.persistence(superlevel=superlevel)
    expected = sorted((k, float(a), float(b)) for k, a, b in exact_bars(layers, box, superlevel).elements())
    np.testing.assert_allclose(bars_of(diagram), expected, rtol=1e-14, atol=1e-300)
    for k, bars in enumerate(diagram):
        lengths = (bars[:, 1] - bars[:, 0]) * (-1 if superlevel else 1)
        assert (lengths > 0).all() and (lengths[1:] <= lengths[:-1]).all()
        points, is_finite = diagram.points(k), np.isfinite(bars)
        assert np.isnan(points[~is_finite]).all()
        scale = np.abs(points[is_finite]).max(initial=1)
        np.testing.assert_allclose(cx.network(points[is_finite])[:, 0], bars[is_finite], 1e-7, 1e-7 * scale)


@pytest.mark.parametrize("kind", MAKERS)
@pytest.mark.parametrize("boxed", [False, True], ids=["whole", "box"])
@pytest.mark.parametrize("d", DIMENSIONS)
def test_bars_of_seeded_networks(d, boxed, kind):
    for seed in range(4 if d == 1 else 2):
        assert_exact_bars(MAKERS[kind](WIDTHS[d], seed), (-2.0, 2.0) if boxed else None, seed % 2)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ODD_KINDS)
@pytest.mark.parametrize("boxed", [False, True], ids=["whole", "box"])
def test_bars_of_every_kind_of_network(boxed, kind):
    seed = ODD_KINDS.index(kind)
    assert_exact_bars(draw(kind, 2, seed), draw_box(2, seed) if boxed else None, seed % 2)


@pytest.mark.parametrize("kind", MAKERS)
@pytest.mark.parametrize("d", DIMENSIONS)
def test_critical_points_add_the_homology_of_their_flat_sets(d, kind):
    *hidden, (kernel, bias) = MAKERS[kind](WIDTHS[d], seed=5)
    layers = [*hidden, (kernel, bias + 1000)]  # so that F = 0 does not cut the reference
    expected = list(exact_critical_sets(layers, (-2.0, 2.0)))
    found = in_box(layers).critical_points()
    assert len(found.values) == len(expected) and (np.diff(found.values) >= 0).all()
    for value, ranks, vertices in expected:
        inside = np.linalg.norm(found.points[:, None] - vertices, axis=-1).min(1) < 1e-8
        assert found.values[inside].tolist() == [float(value)]
        assert found.ranks[inside].tolist() == [list(ranks)]


@pytest.mark.parametrize("kind", MAKERS)
@pytest.mark.parametrize("boxed", [False, True], ids=["whole", "box"])
@pytest.mark.parametrize("d", [1, 2, 3])
def test_bars_agree_with_betti_numbers_and_critical_ranks(d, boxed, kind):
    layers, box = MAKERS[kind](WIDTHS[d], seed=7), (-2.0, 2.0) if boxed else None
    cx = complex_of(layers, box)
    diagram, above, critical = cx.persistence(), cx.persistence(superlevel=True), cx.critical_points()

    levels = np.unique([*critical.values, -100, 100])
    for t in (levels[1:] + levels[:-1]) / 2:
        cut = complex_of(layers, box, level=t)
        assert cut.sublevel_set().betti() == tuple(((a[:, 0] <= t) & (t < a[:, 1])).sum() for a in diagram)
        assert cut.superlevel_set().betti() == tuple(((a[:, 0] >= t) & (t > a[:, 1])).sum() for a in above)

    ends = Counter((k + side, bar[side]) for k, *bar in bars_of(diagram) for side in (0, 1))
    for value in critical.values:
        added = critical.ranks[critical.values == value].sum(0)
        assert added.tolist() == [ends[k, value] for k in range(d + 1)]
    assert critical.ranks.sum() == sum(np.isfinite(bars).sum() for bars in diagram)


@pytest.mark.parametrize("d", DIMENSIONS)
def test_an_egg_box(d):
    cx = jaxpoly.complex_of(egg_box(d))
    critical = cx.critical_points()
    assert critical.ranks.sum(0).tolist() == [comb(d, k) * 2 ** (d - k) for k in range(d + 1)]
    assert (critical.ranks.argmax(1) == critical.values).all()
    assert ((critical.points == 0).sum(1) == critical.values).all()
    assert cx.persistence()[0].tolist() == [[0, inf]] + [[0, 1]] * (2**d - 1)
    assert cx.persistence()[d - 1][-1].tolist() == [d - 1, d]
    assert cx.persistence(superlevel=True)[d - 1][0].tolist() == [inf, -inf if d == 1 else 0]


def test_a_flat_ring_counts_once():
    """F is the distance of |x| + |y| from 1."""
    first, second = (np.hstack([np.eye(2), -np.eye(2)]), np.zeros(4)), (np.ones((4, 1)) * [1, -1], [-1.0, 1])
    critical = jaxpoly.complex_of([first, second, (np.ones((2, 1)), np.zeros(1))]).critical_points()
    assert critical.values.tolist() == [0, 1]
    assert critical.ranks.tolist() == [[1, 1, 0], [0, 0, 1]]
    assert np.abs(critical.points).sum(1).tolist() == [1, 0]


def test_saddles_on_the_decision_boundary_stay_apart():
    assert np.array_equal(*(in_box(egg_box(2), level=t).critical_points().ranks for t in (1, 0.25)))


def test_a_bar_shorter_than_a_float_keeps_its_length():
    *hidden, (kernel, _) = egg_box(1)
    bars = in_box([*hidden, (1e-30 * kernel, np.ones(1))]).persistence()[0]
    assert bars.tolist() == [[1, inf], [1, np.nextafter(1, 2)]]


@pytest.mark.parametrize(
    ("params", "bar"),
    [
        ([(np.zeros((2, 1)), np.ones(1))], [1, inf]),
        ([(np.ones((2, 1)), np.ones(1))], [-inf, inf]),
        ([(np.ones((2, 1)), np.ones(1)), (np.ones((1, 1)), np.ones(1))], [1, inf]),
    ],
)
def test_a_complex_with_no_vertex(params, bar):
    cx = jaxpoly.complex_of(params)
    assert bars_of(cx.persistence()) == [(0, *bar)]
    values = cx.network(cx.critical_points().points).ravel().tolist()
    assert values == pytest.approx(bar[: int(np.isfinite(bar[0]))], rel=1e-12)


@pytest.mark.slow
def test_gudhi_takes_the_arrays_and_finds_the_same_bars():
    gudhi = pytest.importorskip("gudhi")
    cx = in_box(rugged((2, 16, 16, 1)))
    values, tree = cx.network(cx.vertices)[:, 0], gudhi.SimplexTree()
    for region in cx.cell_vertices(2).tolil().rows:
        tree.insert(region, values.max())  # a convex cell is as good as the simplex on its vertices
    for simplex, _ in list(tree.get_simplices()):
        tree.assign_filtration(simplex, values[simplex].max())
    tree.compute_persistence(2)
    assert len(cx.persistence()[0]) > 3 and len(cx.persistence()[1]) > 1
    for k in (0, 1):
        assert (
            gudhi.bottleneck_distance(cx.persistence()[k], tree.persistence_intervals_in_dimension(k)) < 1e-9
        )


def test_a_diagram_can_be_copied_and_its_arrays_changed():
    diagram = in_box(egg_box(2)).persistence()
    diagram[0][:] = 7
    for twin in (pickle.loads(pickle.dumps(diagram)), copy.deepcopy(diagram)):
        assert bars_of(twin) == [(0, 0, 1)] * 3 + [(0, 0, inf), (1, 1, 2)]
        assert repr(twin) == "Diagram(sublevel sets, bars=(4, 1, 0))"


def test_errors_name_the_remedy():
    classifier, diagram = in_box(networks.normal((2, 7, 6, 3))), in_box(egg_box(2)).persistence()
    for question in (classifier.persistence, classifier.critical_points):
        with pytest.raises(InputError, match="output=j"):
            question()
    for k in (3, -1, 0.0, "0"):
        with pytest.raises(InputError, match="dimension from 0 to 2"):
            diagram[k]
