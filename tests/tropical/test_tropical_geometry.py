from fractions import Fraction
from itertools import product
from math import comb

import numpy as np
import pytest
import tropical_oracles as oracle
from numpy.testing import assert_allclose, assert_array_equal

from jaxpoly import InputError, TooLargeError, tropical
from jaxpoly.tropical import Polynomial, Polytope, _hull, variables

x, y = variables(2)


def cloud(kind, count, d, seed):
    rng = np.random.default_rng([seed, d])
    lattice = rng.integers(0, 3, (count, d)).astype(float)
    return {
        "normal": lambda: rng.normal(size=(count, d)),
        "lattice": lambda: lattice,
        "tenths": lambda: 0.1 * lattice @ rng.integers(1, 4, (d, d)),
        "rotated": lambda: lattice @ np.linalg.qr(rng.normal(size=(d, d)))[0],
        "flat": lambda: lattice[:, : (d + 1) // 2] @ rng.integers(-2, 3, ((d + 1) // 2, d)),
        "thin": lambda: rng.normal(size=(count, 1)) * rng.normal(size=d),
        "far": lambda: 1e9 + lattice + 1e-7 * rng.normal(size=(count, d)),
        "scales": lambda: rng.normal(size=(count, d)) * 2.0 ** rng.integers(-90, 90, (count, 1)),
    }[kind]()


kinds = pytest.mark.parametrize(
    "kind", ["normal", "lattice", "tenths", "rotated", "flat", "thin", "far", "scales"]
)


def as_set(points):
    return set(map(tuple, np.asarray(points).tolist()))


def rays_of(surface):
    unbounded = [cell for cell in surface.cells(1) if len(cell.rays)]
    return {(tuple(cell.points[0]), tuple(cell.rays[0]), cell.weight) for cell in unbounded}


def test_the_cubic():
    f = 1 + 2 * x**3 + 2 * y**3 + 3 * x * y
    surface, corners = f.hypersurface(), [(-1 / 3, -5 / 3), (-5 / 3, -1 / 3), (1, 1)]
    assert f.num_linear_regions() == 4
    assert as_set(surface.vertices) == set(corners)
    assert rays_of(surface) == set(zip(corners, [(0, -1), (-1, 0), (1, 1)], [3] * 3, strict=True))
    origins = surface.vertices[surface.ray_origins]
    assert as_set(np.hstack([origins, surface.rays])) == {(*p, *ray) for p, ray, _ in rays_of(surface)}
    assert as_set(surface.edges) == {(0, 1), (0, 2), (1, 2)}
    assert sorted(surface.weights) == [1, 1, 1, 3, 3, 3]
    assert as_set(f.newton_polytope().vertices) == {(0, 0), (3, 0), (0, 3)}
    assert (f.dual_subdivision().f_vector, surface.f_vector) == ((4, 6, 3), (3, 6, 0))
    assert len(f.lifted_polytope().upper_faces(2)) == 3


@pytest.mark.parametrize("c", [Fraction(5, 3), np.nextafter(5 / 3, 0), 1, -7])
def test_the_cubic_with_its_middle_term_hidden(c):
    f = 1 + 2 * x**3 + 2 * y**3 + c * x * y
    assert f.num_linear_regions() == 3
    assert_array_equal(f.hypersurface().vertices, [[-1 / 3, -1 / 3]])


def test_the_float_nearest_five_thirds_is_above_it():
    assert Fraction(5 / 3) > Fraction(5, 3)
    assert (1 + 2 * x**3 + 2 * y**3 + 5 / 3 * x * y).num_linear_regions() == 4


def test_the_line():
    surface = (x + y + 0).hypersurface()
    assert_array_equal(surface.vertices, [[0, 0]])
    assert as_set(surface.rays) == {(-1, 0), (0, -1), (1, 1)}


def test_flat_polynomials():
    monomial = (3 * x * y).hypersurface()
    assert (monomial.f_vector, monomial.vertices.shape, monomial.rays.shape) == ((0, 0, 0), (0, 2), (0, 2))
    parallel = (0 + 1 * x * y + x**3 * y**3).hypersurface()
    assert (parallel.f_vector, len(parallel.vertices), len(parallel.edges)) == ((0, 2, 0), 0, 0)
    assert {(cell.points.sum(), cell.weight) for cell in parallel.cells(1)} == {(-1, 1), (0.5, 2)}
    assert as_set(parallel.lines) <= {(1, -1), (-1, 1)}
    roots = Polynomial([0, 1, 0], [0, 1, 3]).hypersurface()
    assert (roots.vertices.tolist(), roots.weights.tolist()) == ([[-1], [0.5]], [1, 2])
    assert Polynomial(np.zeros(30), np.eye(30, 200)).num_linear_regions() == 30


@kinds
@pytest.mark.parametrize("d", [1, 2, 3, 4])
def test_vertices_and_essential_terms_against_linear_programming(kind, d):
    points = cloud(kind, 14, d + 1, 0)
    polytope, upper = Polytope(points), oracle.extreme(points, upper=True)
    assert as_set(polytope.vertices) == as_set(oracle.extreme(points))
    assert as_set(polytope.upper_vertices) == as_set(upper)
    assert Polynomial(points[:, -1], points[:, :-1]).essential().terms() == {p[:-1]: p[-1] for p in upper}
    assert sum((-1) ** k * count for k, count in enumerate(polytope.f_vector)) == 1


@pytest.mark.parametrize("kind", ["normal", "lattice", "rotated", "thin", "scales"])
def test_facets_against_every_hyperplane(kind):
    polytope = Polytope(cloud(kind, 8, 3, 1))
    assert set(map(frozenset, polytope.faces(2))) == oracle.facets(polytope.vertices)


@pytest.mark.parametrize("kind", ["normal", "lattice", "flat"])
@pytest.mark.parametrize("d", [1, 2, 3])
def test_each_cell_is_where_its_dual_terms_tie(kind, d):
    rng = np.random.default_rng(d)
    for seed in range(4):
        f = Polynomial(rng.integers(0, 3, 12), cloud(kind, 12, d, seed)).essential()
        surface = f.hypersurface()
        assert_array_equal(surface.dual.vertices, f.exponents)
        for k in range(d):
            assert [cell.dual for cell in surface.cells(k)] == surface.dual.cells(d - k)
            for points, rays, lines, dual, _ in surface.cells(k):
                spanning = np.concatenate([points - points[0], rays, lines])
                assert np.linalg.matrix_rank(spanning, tol=1e-9) == k
                inside = points.mean(axis=0) + rays.sum(axis=0) + rng.normal(size=len(lines)) @ lines
                values = f.exponents @ inside + f.coefficients
                assert tuple(np.flatnonzero(values > values.max() - 1e-9)) == dual


@pytest.mark.parametrize("seed", range(4))
def test_curves_are_balanced(seed):
    rng = np.random.default_rng(seed)
    exponents = rng.normal(size=(15, 2)) if seed % 2 else rng.integers(0, 6, (15, 2))
    surface = Polynomial(rng.normal(size=15), exponents).hypersurface()
    for vertex in surface.vertices:
        pull = np.zeros(2)
        for cell in surface.cells(1):
            if tuple(vertex) in as_set(cell.points):
                step = cell.rays[0] if len(cell.rays) else cell.points.sum(axis=0) - 2 * vertex
                edge = np.subtract(*surface.dual.vertices[list(cell.dual)])
                assert cell.weight == pytest.approx(
                    np.hypot(*edge) if seed % 2 else np.gcd(*edge.astype(int))
                )
                pull += step / np.hypot(*step) * np.hypot(*edge)
        assert_allclose(pull, 0, atol=1e-9)


@kinds
def test_lifted_polytopes_follow_the_algebra(kind):
    f, g = (Polynomial(p[:, -1], p[:, :-1]) for p in (cloud(kind, 6, 3, seed) for seed in (2, 3)))
    p, q = f.lifted_polytope(), g.lifted_polytope()
    for polynomial, polytope in [(f * g, p + q), (f + g, p | q), (f**3, 3 * p)]:
        assert as_set(polynomial.lifted_polytope().upper_vertices) == as_set(polytope.upper_vertices)
    assert (f * g).newton_polytope() == f.newton_polytope() + g.newton_polytope()


def test_a_cube_full_of_points():
    cube = Polytope(list(product(range(3), repeat=4)))
    assert cube.f_vector == (16, 32, 24, 8, 1)
    assert [len(cube.upper_faces(k)) for k in range(5)] == [8, 12, 6, 1, 0]
    assert cube == tropical.zonotope(2 * np.eye(4))
    assert Polytope([[1, 2]] * 3).f_vector == (1, 0, 0)
    assert_array_equal(Polytope([[1, 2], [1, 5], [1, 3]]).upper_vertices, [[1, 5]])


def test_the_zonotope_that_attains_both_bounds():
    generators = [(1, k, k * k) for k in range(4)]
    zonotope = tropical.zonotope(generators)
    assert (len(zonotope.vertices), len(zonotope.upper_vertices)) == (14, 11)
    assert tropical.minkowski_bound([[(0, 0, 0), g] for g in generators]) == (14, 14)
    assert tropical.zonotope_bound(generators) == (11, 11)


@kinds
@pytest.mark.parametrize("d", [1, 2, 3, 4])
def test_zonotopes_against_repeated_sums(kind, d):
    generators = cloud(kind, 5, d, 0)
    segments = [Polytope([np.zeros(d), generator]) for generator in generators]
    zonotope, total = tropical.zonotope(generators), sum(segments[1:], segments[0])
    assert zonotope == total == tropical.minkowski_sum(segments)
    assert (3 * zonotope).f_vector == total.f_vector
    assert as_set(zonotope.upper_vertices) == as_set(total.upper_vertices)


def test_a_zonotope_in_six_dimensions():
    zonotope = tropical.zonotope(cloud("normal", 12, 6, 0))
    assert (len(zonotope.vertices), len(zonotope.faces(5))) == (2048, 2 * comb(12, 5))
    assert tropical.zonotope(np.zeros((3, 2))).f_vector == (1, 0, 0)
    moved = tropical.minkowski_sum([[(1, 1), (2, 1)], [(0.5, 0)], [(0, 3), (0, 2)]])
    assert as_set(moved.vertices) == set(product((1.5, 2.5), (3, 4)))


def test_large_hulls_are_refused_before_they_are_built(monkeypatch):
    honest, sizes = _hull.integer_cone, []

    def counting(rows, require):
        return honest(rows, lambda corners, row: (sizes.append(corners), require(corners, row)))

    monkeypatch.setattr(_hull, "integer_cone", counting)
    for points in (cloud("normal", 200, 20, 0), list(product((0, 1), repeat=10))):
        assert "points" in repr(Polytope(points))
        with pytest.raises(TooLargeError, match="200,000 facets"):
            Polytope(points).faces(0)
    assert max(sizes) < 20_000
    for generators in (cloud("normal", 40, 8, 0), np.eye(30)):
        with pytest.raises(TooLargeError, match="200,000 facets"):
            tropical.zonotope(generators)


@kinds
@pytest.mark.parametrize("d", [1, 2, 3])
def test_bounds_on_sums(kind, d):
    actual, bound = tropical.minkowski_bound([cloud(kind, 3, d, seed) for seed in range(3)])
    assert 1 <= actual <= bound
    actual, bound = tropical.zonotope_bound(cloud(kind, 5, d + 1, 0))
    assert actual <= bound == sum(comb(5, j) for j in range(d + 1))
    assert actual == bound or kind != "normal"


def test_parallel_edges_count_once():
    assert tropical.minkowski_bound([[(0, 0), (1, 1)], [(3, 3), (0, 0)], [(5, 0)]]) == (2, 2)
    assert tropical.minkowski_bound([[(5, 0)]]) == (1, 1)


def test_bad_input_and_limits(monkeypatch):
    segment = Polytope([[0], [1]])
    for call, message in [
        (lambda: Polytope([1, 2]), "shape"),
        (lambda: Polytope([[np.nan]]), "finite"),
        (lambda: segment + Polytope([[0, 0]]), "coordinates"),
        (lambda: segment.faces(2), "0 to 1"),
        (lambda: tropical.minkowski_sum([]), "none"),
        (lambda: tropical.minkowski_sum(segment), "list"),
    ]:
        with pytest.raises(InputError, match=message):
            call()
    monkeypatch.setattr(_hull, "MAX_FACETS", 1000)
    with pytest.raises(TooLargeError, match="facets"):
        Polytope(cloud("normal", 200, 20, 0)).faces(0)
