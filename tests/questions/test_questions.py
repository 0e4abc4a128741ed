"""Extrema, Lipschitz constants and distances, against general solvers on each region's half-spaces."""

from fractions import Fraction
from itertools import combinations

import networks
import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import linprog

import jaxpoly
from jaxpoly import Box, InputError, Polyhedron
from jaxpoly._questions import distance

INF = np.inf
NORMS = (1, 2, INF)
DIAMOND = [(np.hstack([np.eye(2), -np.eye(2)]), np.zeros(4)), (np.ones((4, 1)), -np.ones(1))]
CASES = {
    "normal": (networks.normal((2, 4, 4, 1), 1), None),
    "box": (networks.normal((2, 4, 4, 1), 1), Box(-2, 1)),
    "integer": (networks.integer((2, 4, 4, 1), 3), None),
    "plateau": (networks.plateau((2, 4, 4, 1), 1), Box(-2, 2)),
    "no vertices": (networks.low_rank((2, 4, 4, 1), 4), None),
    "three inputs": (networks.normal((3, 4, 1), 2), None),
    "triangle": (
        networks.normal((2, 4, 4, 1), 1),
        Polyhedron([[-1, 0], [0, -1], [1, 1], [1, 0]], [3, 3, 2, 5]),
    ),
    "wedge": (networks.integer((2, 4, 4, 1), 3), Polyhedron([[1, 2], [1, -3]], [4, 3])),
    "slanted strip": (networks.low_rank((2, 4, 4, 1), 4), Polyhedron([[1, 2], [-1, -2]], 9)),
    "half plane": (networks.normal((2, 4, 3), 0), Box([-1, -INF], INF)),
    "classifier": (networks.normal((2, 4, 3), 0), None),
}


def pieces(cx):
    """Each region as (normals, offsets, weights, biases)."""
    regions = cx.linear_regions()
    return [(*regions.halfspaces(r)[:2], regions.weights[r], regions.biases[r]) for r in range(len(regions))]


def sets_of(cx):
    """Each closed set of the complex, with polyhedra whose union it is."""

    def where(choose):
        """`choose` gives matrices M, for the sets M @ outputs <= 0."""
        return [(np.vstack([a, m @ w]), np.r_[b, -m @ c]) for a, b, w, c in pieces(cx) for m in choose]

    unit = np.eye(cx.network.widths[-1])
    if len(unit) == 1:
        return [
            (cx.decision_boundary(), where([np.vstack([unit, -unit])])),
            (cx.sublevel_set(), where([unit])),
        ]
    ties = [np.vstack([unit - one, unit - other]) for one, other in combinations(unit, 2)]
    return [(cx.decision_boundary(), where(ties)), (cx.class_region(1), where([unit - unit[1]]))]


def by_projection(polyhedron, points):
    """The least distance to a feasible projection onto some of the planes."""
    a, b = polyhedron
    best = np.full(len(points), INF)
    for count in range(points.shape[1] + 1):
        for rows in map(list, combinations(range(len(a)), count)):
            steps = (b[rows] - points @ a[rows].T) @ np.linalg.pinv(a[rows]).T
            feasible = ((points + steps) @ a.T <= b + 1e-10).all(1)
            best = np.minimum(best, np.where(feasible, np.linalg.norm(steps, axis=1), INF))
    return best


def by_linear_program(polyhedron, points, ord):
    """The unknowns are the step from each point, and bounds on its entries."""
    a, b = polyhedron
    count, d = points.shape
    spread = np.eye(d) if ord == 1 else np.ones((d, 1))
    one = np.block([[a, np.zeros((len(a), spread.shape[1]))], [np.eye(d), -spread], [-np.eye(d), -spread]])
    limits = np.hstack([b - points @ a.T, np.zeros((count, 2 * d))]).ravel()
    cost = np.r_[np.zeros(d), np.ones(spread.shape[1])]
    blocks = sparse.block_diag([sparse.coo_array(one)] * count)
    best = linprog(np.tile(cost, count), blocks, limits, bounds=(None, None))
    return best.x.reshape(count, -1) @ cost if best.success else np.full(count, INF)


@pytest.fixture(scope="module", params=CASES)
def cx(request):
    layers, domain = CASES[request.param]
    return jaxpoly.complex_of(layers, domain=domain)


def test_distances_are_those_of_general_solvers(cx):
    rng = np.random.default_rng(0)
    points = np.vstack([rng.normal(size=(8, cx.dimension)) * 2, rng.integers(-2, 3, (6, cx.dimension))])
    for subset, polyhedra in sets_of(cx):
        assert sum(subset.f_vector)
        polyhedra = [p for p in polyhedra if np.isfinite(by_projection(p, points[:1]))[0]]
        for ord in NORMS:
            expected = [
                by_projection(p, points) if ord == 2 else by_linear_program(p, points, ord) for p in polyhedra
            ]
            distances, nearest = subset.distance(points, ord)
            np.testing.assert_allclose(distances, np.min(expected, 0), atol=1e-9)
            np.testing.assert_allclose(np.linalg.norm(nearest - points, ord, 1), distances, atol=1e-12)
            assert np.any([(nearest @ a.T <= b + 1e-9).all(1) for a, b in polyhedra], 0).all()


def test_fractions_give_the_distances_that_floats_do(cx, monkeypatch):
    points = np.random.default_rng(1).integers(-6, 7, (4, cx.dimension)) / 2
    expected = [cx.decision_boundary().distance(points, ord).distances for ord in NORMS]
    monkeypatch.setattr(distance, "_ACCURACY", -1)
    found = [cx.decision_boundary().distance(points, ord).distances for ord in NORMS]
    np.testing.assert_allclose(found, expected, atol=1e-12)


@pytest.mark.parametrize("ord", NORMS)
def test_a_smaller_ball_keeps_its_class_and_a_larger_one_does_not(ord):
    cx = jaxpoly.complex_of(networks.normal((2, 4, 3), 0))
    rng = np.random.default_rng(0)
    points = rng.normal(size=(200, 2)) * 3
    classes = cx.network(points).argmax(1)
    radii, nearest = cx.decision_boundary().distance(points, ord)
    around = rng.normal(size=(500, 200, 2))
    around *= (radii / np.linalg.norm(around, ord, 2))[..., None]
    steps = np.concatenate([around, (nearest - points)[None]])
    assert (cx.network(points + (1 - 1e-6) * steps).argmax(2) == classes).all()
    assert (cx.network(points + (1 + 1e-6) * steps[-1]).argmax(1) != classes).all()


@pytest.mark.parametrize("size", [1e-30, 1e12, 1e100])
def test_distance_to_a_line_whose_vertices_are_near_or_far(size):
    layers = [(np.array([[3.0, 0, 0, 0], [4, 0, 0, 0]]), np.zeros(4)), (np.eye(4, 1), np.zeros(1))]
    ramp = jaxpoly.complex_of(layers, domain=Box(-size, size)).sublevel_set()
    unit = min(size, 1) / 10
    found = [ramp.distance(np.array([1, 1]) * unit, ord).distances / unit for ord in NORMS]
    np.testing.assert_allclose(found, [7 / 4, 7 / 5, 1], rtol=1e-9)


def test_distance_at_the_edges_of_its_inputs():
    cx = jaxpoly.complex_of(DIAMOND)
    boundary = cx.decision_boundary()
    assert boundary.distance([0.25, 0.75]).distances == 0
    assert cx.sublevel_set().distance([[0.1, 0.2]]).nearest.tolist() == [[0.1, 0.2]]
    assert boundary.distance([1e300, 0]).distances == pytest.approx(1e300)
    assert [part.shape for part in boundary.distance(np.zeros((3, 0, 2)))] == [(3, 0), (3, 0, 2)]
    distances, nearest = jaxpoly.complex_of(DIAMOND, level=-2).decision_boundary().distance([[0, 0]])
    assert distances.tolist() == [INF] and np.isnan(nearest).all()
    point = jaxpoly.complex_of(DIAMOND, level=-1).decision_boundary()
    assert [point.distance([3, 4], ord).distances for ord in NORMS] == pytest.approx([7, 5, 4])


def test_extrema_are_those_of_linear_programs(cx):
    for output in range(cx.network.widths[-1]):
        found = cx.extrema(output=output)
        for side, value, point in ((1, found.minimum, found.argmin), (-1, found.maximum, found.argmax)):
            values = []
            for a, b, w, c in pieces(cx):
                best = linprog(side * w[output], a, b, bounds=(None, None))
                values.append(best.fun + side * c[output] if best.success else -INF)
            assert side * value == pytest.approx(min(values), abs=1e-9)
            assert point is None if np.isinf(value) else cx.network(point)[output] == pytest.approx(value)


def test_an_extremum_wins_by_less_than_rounding():
    layers = [(np.hstack([np.eye(2), -np.eye(2)]), np.zeros(4)), (np.array([[1, 0, 1, 1e-30]]).T, np.ones(1))]
    found = jaxpoly.complex_of(layers, domain=Box([-1, -1], [0.5, 1])).extrema()
    assert (found.minimum, found.maximum, found.argmax.tolist()) == (1, 2, [-1, -1])


@pytest.mark.parametrize("ord", NORMS)
def test_lipschitz_is_the_steepest_difference_quotient(cx, ord):
    step = 1e-5 * np.eye(cx.dimension)
    centres = cx.linear_regions().interior_points()[:, None]
    jacobians = (cx.network(centres + step) - cx.network(centres - step)).mT / 2e-5
    assert cx.lipschitz(ord) == pytest.approx(np.linalg.matrix_norm(jacobians, ord=ord).max(), rel=1e-6)


def test_lipschitz_survives_cancellation():
    first = np.array([[0.1, 0.3, 0, 0], [0, 0, 0, 0]]), np.ones(4)
    cx = jaxpoly.complex_of([first, (np.array([[3.0, -1, 0, 0]]).T, np.zeros(1))], domain=Box(-1, 1))
    assert cx.lipschitz() == 3 * Fraction(0.1) - Fraction(0.3) != 3 * 0.1 - 0.3


def test_bad_questions_are_refused():
    cx = jaxpoly.complex_of(CASES["classifier"][0])
    for ask, cause in [
        (cx.extrema, "output=j"),
        (lambda: cx.extrema(output=3), "from 0 to 2"),
        (lambda: cx.lipschitz(3), "1, 2 or"),
        (lambda: cx.decision_boundary().distance([0, 0], "2"), "1, 2 or"),
        (lambda: cx.decision_boundary().distance([0, 0, 0]), "shape"),
        (lambda: cx.decision_boundary().distance([0, np.nan]), "NaN"),
    ]:
        with pytest.raises(InputError, match=cause):
            ask()
