"""Polyhedra and boxes by themselves: their corners against a brute-force enumeration, and their errors."""

import copy
import pickle
from collections import Counter
from fractions import Fraction
from itertools import combinations, product

import numpy as np
import pytest
from scipy.optimize import linprog
from scipy.spatial import ConvexHull

from jaxpoly import Box, InputError, Polyhedron, TooLargeError
from jaxpoly._domain import Domain, cone, read_domain, split_pins

INF = np.inf


def solve(matrix, right):
    """In fractions. None if the matrix is singular."""
    rows = [[*row, value] for row, value in zip(matrix, right, strict=True)]
    for column in range(len(rows)):
        pivot = next((i for i in range(column, len(rows)) if rows[i][column]), None)
        if pivot is None:
            return None
        rows[column], rows[pivot] = rows[pivot], rows[column]
        top = [value / rows[column][column] for value in rows[column]]
        rows = [[a - row[column] * b for a, b in zip(row, top, strict=True)] for row in rows]
        rows[column] = top
    return np.array([row[-1] for row in rows])


def brute_force(domain, rng):
    """Moves the walls by tiny fractions, draws the seeds at random, and tries every d columns."""
    d = domain.dimension
    seeds = rng.integers(-999, 999, (len(domain.lines), d + 1))
    rows = np.frompyfunc(Fraction, 1, 1)(np.vstack([np.eye(d + 1)[d], domain.walls, seeds]))
    walls = 1 + len(domain.walls)
    present = np.r_[True, domain.walls[:, :-1].any(1), np.ones(len(seeds), bool)]
    moves = np.array([Fraction(2) ** (400 * (i - walls)) * (i < walls) for i in range(len(rows))])
    corners = set()
    for sides in product((1, -1), repeat=len(seeds)):
        inward = np.array([1] * walls + list(sides))
        height = (inward * present) @ rows  # positive on this orthant of the domain
        for basis in map(list, combinations(np.flatnonzero(present), d)):
            moved = solve([*rows[basis], height], [*-moves[basis], 1])
            if moved is not None and ((rows @ moved + moves) * inward >= 0)[present].all():
                true = solve([*rows[basis], height], [Fraction(0)] * d + [1])
                positive = (rows @ moved + moves > 0) | ~present
                corners.add((tuple(positive), tuple((rows @ true == 0) & present), tuple(basis)))
    return corners


def as_set(corners):
    found = {tuple(tuple(part.tolist()) for part in corner) for corner in zip(*corners, strict=True)}
    assert len(found) == len(corners.basis)
    return found


def assert_simple(domain):
    """Every edge, which is a corner less one of its columns, has two ends."""
    edges = Counter()
    first_seed = 1 + len(domain.walls)
    for positive, basis in zip(domain.corners.positive, domain.corners.basis.tolist(), strict=True):
        for column in basis:
            for side in (True, False) if column >= first_seed else (True,):
                signs = positive.copy()
                signs[column] = side
                edges[signs.tobytes(), tuple(c for c in basis if c != column)] += 1
    assert set(edges.values()) == {2}


@pytest.mark.parametrize("d", [1, 2, 3])
def test_corners_of_small_polyhedra_are_those_of_brute_force(d):
    rng = np.random.default_rng(d)
    seen = Counter()
    for trial in range(40):
        count = rng.integers(0, 7)
        rank = rng.integers(1, d + 1) if trial % 2 else d
        normals = rng.integers(-1, 2, (count, rank)) @ rng.integers(-2, 3, (rank, d))
        offsets = rng.integers(-1, 3, count) if trial % 3 else rng.normal(1, 1, count)
        margins = np.column_stack([normals, normals.any(1)])
        ball = linprog(-np.eye(d + 1)[d], margins, offsets, bounds=[(None, None)] * d + [(None, 1)])
        if not ball.success or ball.x[d] < 1e-9:
            fault = "flat" if ball.success and ball.x[d] > -1e-9 else "empty"
            with pytest.raises(InputError, match=fault):
                read_domain(Polyhedron(normals, offsets), d)
            seen[fault] += 1
            continue
        domain = read_domain(Polyhedron(normals, offsets), d)
        assert len(domain.lines) == d - (np.linalg.matrix_rank(normals) if count else 0)
        assert np.allclose(domain.lines @ domain.lines.T, np.eye(len(domain.lines)))
        assert np.allclose(normals @ domain.lines.T, 0)
        assert as_set(domain.corners) == brute_force(domain, rng)
        assert_simple(domain)
        for axis, (row, side) in product(range(d), enumerate((1, -1))):
            best = linprog(side * np.eye(d)[axis], normals, offsets, bounds=(None, None))
            assert domain.bounds[row, axis] == pytest.approx(side * (best.fun if best.success else -INF))
        seen[len(domain.lines)] += 1
    assert seen["empty"] and seen[0] and seen[d - 1]


def test_corners_of_open_boxes_are_those_of_brute_force():
    rng = np.random.default_rng(0)
    sides = [(-2, 3), (-INF, 3), (-2, INF), (-INF, INF)]
    for axes in [*product(sides, repeat=2), (sides[0], sides[3], sides[0]), (sides[3], sides[1], sides[3])]:
        domain = Domain.box(np.array(axes, float).T)
        assert len(domain.walls) == 2 * len(axes)
        assert as_set(domain.corners) == brute_force(domain, rng)


def test_a_cube_in_ten_dimensions_is_found_behind_many_redundant_rows():
    normals = np.random.default_rng(0).normal(size=(180, 10))
    rows = np.vstack([normals / np.abs(normals).sum(1, keepdims=True) / 1.01, np.eye(10), -np.eye(10)])
    domain = read_domain(Polyhedron(rows, 1), 10)
    assert len(domain.corners.basis) == 1024 and not domain.corners.zero[:, :181].any()
    assert (np.abs(domain.bounds) == 1).all()


def test_many_walls_through_each_corner():
    domain = read_domain(Polyhedron(list(product((1, -1), repeat=5)) * 2, 1), 5)
    assert_simple(domain)
    assert len(np.unique(domain.corners.zero, axis=0)) == 10
    assert (domain.corners.zero.sum(1) == 32).all()


def test_contains_is_exact():
    domain = read_domain(Polyhedron([[1, 1], [-1, 0], [0, -1]], [1, 0, 0]), 2)
    points = np.array([[0.5, 0.5], [1, 1e-300], [1, 0], [0.1, 0.9], [0.3, 0.7], [-5e-324, 0], [1e308, 1e308]])
    expected = [min(x, y) >= 0 and Fraction(x) + Fraction(y) <= 1 for x, y in points]
    assert domain.contains(points).tolist() == expected
    assert domain.contains(points[:0]).shape == (0,)


@pytest.mark.parametrize("d", [1, 2, 3, 4])
def test_a_hull_holds_its_points_and_little_else(d):
    points = np.random.default_rng(d).normal(size=(60, d)) * 1e3 + 1e5
    hull = Polyhedron.hull(points)
    assert read_domain(hull, d).contains(points).all()
    assert len(hull.offsets) == (2 if d == 1 else len(ConvexHull(points).simplices))
    slack = hull.offsets - points @ hull.normals.T
    assert ((slack < 1e-9).sum(0) == d).all()


def test_the_hull_of_integers_is_exact():
    grid = np.array(list(product(range(4), repeat=3)))
    domain = read_domain(Polyhedron.hull(grid @ [[3, 1, 0], [1, 5, 1], [0, 2, 7]]), 3)
    assert len(domain.walls) == 6 and len(domain.corners.basis) == 8
    pyramid = Polyhedron.hull([[0, 0, 0], [3, 0, 0], [0, 5, 0], [3, 5, 0], [1, 2, 7]])
    assert len(np.unique(read_domain(pyramid, 3).corners.zero, axis=0)) == 5


def test_a_polyhedron_is_a_value():
    normals = np.array([[1.0, 0], [-0.0, 1]])
    one = Polyhedron(normals, [1, INF])
    normals[0] = 5
    same = [Polyhedron(np.eye(2), [1, INF]), pickle.loads(pickle.dumps(one)), copy.deepcopy(one)]
    assert len({one, *same}) == 1 and one != Polyhedron(np.eye(2), 1)
    assert one.offsets.tolist() == [1, INF] and not one.normals.flags.writeable


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Box(0, 10**400), "1e308"),
        (lambda: Box(0, np.nan), "NaN"),
        (lambda: Box([0, 2], 1), "empty.*axis 1"),
        (lambda: Box(INF, INF), "empty"),
        (lambda: split_pins(Box(1, 1), 2), "single point"),
        (lambda: Polyhedron([[1, 0], [-1, 0]], [0, -1e-300]), "empty"),
        (lambda: Polyhedron([[0, 0]], [-1]), "empty"),
        (lambda: read_domain(Polyhedron([[0, 1], [1, 0], [-1, 0]], [1, 3, -3]), 2), r"flat.*\[1, 2\]"),
        (lambda: Polyhedron([1, 0], 1), "shape"),
        (lambda: read_domain(Polyhedron(np.eye(11), 1), 11), "at most 10"),
        (lambda: Polyhedron.hull(np.eye(11)), "10 columns"),
        (lambda: Polyhedron(np.eye(2), [1, 2, 3]), "shape"),
        (lambda: Polyhedron([[INF, 0]], 1), "finite"),
        (lambda: Polyhedron([[1e-300]], 1e300), "1e308"),
        (lambda: Polyhedron.hull([[0, 0], [1, 1], [2, 2]]), "flat.*1 of the 2"),
        (lambda: Polyhedron.hull(np.zeros((0, 2))), "empty"),
        (lambda: read_domain(Polyhedron(np.eye(3), 1), 2), "2 inputs"),
    ],
)
def test_bad_domains_are_refused_with_the_cause(make, cause):
    with pytest.raises(InputError, match=cause):
        make()


def test_polyhedra_past_the_limits_are_refused(monkeypatch):
    with pytest.raises(TooLargeError, match="4,096"):
        Polyhedron(np.ones((5000, 2)), 1)
    monkeypatch.setattr(cone, "MAX_CORNERS", 500)
    with pytest.raises(TooLargeError, match="500 corners"):
        Polyhedron(np.random.default_rng(0).normal(size=(200, 10)), 1)


def test_a_hull_has_each_facet_once():
    grid = np.indices((3,) * 4).reshape(4, -1).T
    assert len(Polyhedron.hull(grid).normals) == 8
    for seed in range(4):
        normals = Polyhedron.hull(np.random.default_rng(seed).integers(0, 3, (14, 5))).normals
        assert len(np.unique(normals, axis=0)) == len(normals)
