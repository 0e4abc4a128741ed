import networks
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import nnls

from jaxpoly import Box, Network
from jaxpoly.tropical import Hypersurface, rational_of


def kinks(normals, offsets, weights):
    """The sum of weight * relu(normal @ x + offset)."""
    first = np.array(normals, float).T, np.zeros(len(normals)) + offsets
    return [first, (np.array(weights, float)[:, None], np.zeros(1))]


def described(surface):
    return sorted(
        (cell.weight, cell.points.round(9).tolist(), cell.rays.tolist()) for cell in surface.cells(1)
    )


def test_the_diamond_is_concave_along_four_rays():
    surface = rational_of(kinks([[1, 0], [-1, 0], [0, 1], [0, -1]], 0, [-1] * 4)).hypersurface()
    assert isinstance(surface, Hypersurface) and surface.dual is None
    assert (surface.f_vector, surface.vertices.tolist()) == ((1, 4, 0), [[0, 0]])
    assert sorted(surface.rays.tolist()) == [[-1, 0], [0, -1], [0, 1], [1, 0]]
    assert (surface.weights.tolist(), surface.ray_origins.tolist()) == ([-2] * 4, [0] * 4)


def test_a_convex_network_has_the_curve_of_its_numerator():
    nu = rational_of(kinks([[1, 0], [0, 2], [-1, -3]], [0, 0, 1], [1, 2, 3]))
    mine, theirs = nu.hypersurface(), nu.numerator.hypersurface()
    assert mine.f_vector == theirs.f_vector and len(mine.edges) == 3
    assert [(w, sorted(p), r) for w, p, r in described(mine) if r] == [c for c in described(theirs) if c[2]]


def test_what_cancels_is_left_out():
    line = rational_of(kinks([[1, 0], [0, 1], [0, -1]], [-1, 0, 0], [3, 1, -1])).hypersurface()
    assert (line.f_vector, line.weights.tolist(), np.abs(line.lines).tolist()) == ((0, 1, 0), [3], [[0, 1]])
    assert line.cells(1)[0].points[0, 0] == pytest.approx(1) and not len(line.rays)
    for d in (1, 2, 3):
        flat = rational_of(kinks([[1] * d, [-1] * d, [1] * d], 0, [1, -1, 0])).hypersurface()
        assert flat.f_vector == (0,) * (d + 1) and not flat.cells(d - 1) and flat.vertices.shape == (0, d)


def test_a_bend_far_below_rounding_is_kept_with_its_sign():
    nu = rational_of(kinks([[1], [1], [1]], 0, [1, -1, -1e-30]))
    assert nu.hypersurface().weights.tolist() == [-1e-30]


@pytest.mark.parametrize("maker", ["normal", "integer", "zero_bias", "twins", "dead", "low_rank", "leaky"])
@pytest.mark.parametrize("domain", [None, Box(-1, 1)], ids=["everywhere", "box"])
@pytest.mark.parametrize("widths", [(2, 6, 5, 1), (3, 5, 4, 1), (3, 2, 3, 1)], ids=str)
def test_the_weights_are_the_jumps_of_the_gradient(maker, domain, widths):
    """Along a segment, the facets that it crosses account for the whole change of slope."""
    layers, d = getattr(networks, maker)(widths, 11), widths[0]
    nu = rational_of(Network(layers) if len(layers[0]) == 3 else layers, domain=domain)
    terms = [*nu.numerator.terms(), *nu.denominator.terms()]
    on_lattice = all(type(power) is int for exponents in terms for power in exponents)
    rng = np.random.default_rng(0)
    facets = nu.hypersurface().cells(d - 1)
    for start, end in rng.uniform(-1, 1, (3, 2, d)) * (1 if domain else 4):
        step = end - start
        change = 0.0
        for facet in facets:
            spanning = np.vstack([facet.points - facet.points[0], facet.rays, facet.lines])
            normal = np.linalg.svd(spanning)[2][-1]
            share = (facet.points[0] - start) @ normal / (step @ normal)
            if 0 < share < 1 and holds(facet, start + share * step):
                change += facet.weight * abs((primitive(normal) if on_lattice else normal) @ step)
        slopes = [(nu(point + 1e-6 * step) - nu(point)) / 1e-6 for point in (start, end)]
        assert_allclose(change, slopes[1] - slopes[0], atol=1e-5)


def holds(cell, point):
    columns = np.vstack([cell.points, cell.rays, cell.lines, -cell.lines]).T
    convex = np.arange(columns.shape[1]) < len(cell.points)
    return nnls(np.vstack([columns, convex]), np.append(point, 1))[1] < 1e-8


def primitive(normal):
    multiples = np.arange(1, 2000)[:, None] * normal / np.abs(normal).max()
    return multiples[np.abs(multiples - multiples.round()).max(1) < 1e-6][0]
