"""Volumes where the vertices' floats cannot give them."""

from fractions import Fraction

import networks
import numpy as np
import pytest
from geometry_cases import BOX, WIDTHS, sum_of_kinks

import jaxpoly
from jaxpoly._geometry import sizes

BOXES = {
    "thin at the origin": ([-1, -1, 0], [1, 1, 1e-16]),
    "thin, and away from it": ([-1, 0.5, -1], [1, 0.5 + 2**-52, 1]),
    "a needle": ([0, -1, 0], [1e-20, 1, 1e-120]),
    "vast and thin": ([-1e150, 0, -1], [1e150, 1e-200, 1]),
    "tiny": ([-1e-90] * 3, [1e-90] * 3),
    "distant": ([1e15, -1, -1], [1e15 + 1, 1, 1]),
}


@pytest.mark.parametrize("kind", ["normal", "zero_bias", "classifier"])
@pytest.mark.parametrize("name", BOXES)
def test_cells_fill_their_box_and_its_walls(name, kind):
    lower, upper = np.array(BOXES[name], float)
    cx = jaxpoly.complex_of(networks.MAKERS[kind](WIDTHS[3], 0), domain=jaxpoly.Box(lower, upper))
    sides = upper - lower
    np.testing.assert_allclose(cx.volumes(3).sum(), sides.prod(), 1e-12)
    np.testing.assert_allclose(cx.linear_regions().volumes().sum(), sides.prod(), 1e-12)
    walls = [np.delete(sides, wall // 2).prod() for wall in range(6)]
    np.testing.assert_allclose(cx.volumes(2) @ (cx.wall_signs(2) == 0), walls, 1e-12)
    if kind == "normal":
        halves = cx.sublevel_set().measure() + cx.superlevel_set().measure()
        np.testing.assert_allclose(halves, sides.prod(), 1e-12)


def test_a_tiny_triangle_far_out_keeps_its_area_and_its_sides():
    """Its corners are 1/3 and 1/7 from one at 2^60, where floats are 256 apart."""
    far = 2.0**60
    shift = (np.eye(2), np.full(2, -far), [])
    sides = (np.array([[1.0, 0, -3], [0, 1, -7]]), np.array([0, 0, 1.0]), np.zeros(3))
    network = jaxpoly.Network([shift, sides, (np.ones((3, 1)), [1.0], [])])
    cx = jaxpoly.complex_of(network, domain=jaxpoly.Box(far - 1024, far + 1024))
    np.testing.assert_allclose(cx.volumes(2).min(), 1 / 42, 1e-14)
    np.testing.assert_allclose(np.sort(cx.volumes(1))[:3], [1 / 7, 1 / 3, np.hypot(1 / 3, 1 / 7)], 1e-14)


@pytest.mark.parametrize("gap", [1e-9, 1e-17, 1e-60, 1e-300])
def test_a_slanted_sliver_keeps_its_area(gap):
    """Between the lines x + 3y = 0 and x + 3y = gap, across a box that is 4 wide."""
    cx = jaxpoly.complex_of(sum_of_kinks([[1, 3], [1, 3]], [0, -gap], [1, 1], 1), domain=BOX)
    np.testing.assert_allclose(cx.volumes(2).min(), float(Fraction(gap) * 4 / 3), 1e-14)


@pytest.mark.parametrize("kind", ["normal", "integer", "classifier"])
@pytest.mark.parametrize("domain", [BOX, None])
def test_exact_vertices_give_what_floats_do_on_plain_cells(kind, domain, monkeypatch):
    params = networks.MAKERS[kind](WIDTHS[3], 0)
    expected = [jaxpoly.complex_of(params, domain=domain).volumes(k) for k in range(4)]
    monkeypatch.setattr(sizes, "_ACCURACY", 0)
    for k in range(4):
        np.testing.assert_allclose(jaxpoly.complex_of(params, domain=domain).volumes(k), expected[k], 1e-9)
