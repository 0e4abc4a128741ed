"""Plots of complexes on polyhedra and open boxes."""

import networks
import numpy as np
import pytest
from matplotlib.colors import to_rgba

import jaxpoly
from jaxpoly import Box, Polyhedron, plot, tropical
from jaxpoly.plot import _view

LAYERS = networks.normal((2, 8, 8, 1), 5)
VIEW = Box(-4, 4)
# Each with a point of the view that is inside it, and one that is not.
DOMAINS = {
    "triangle": (Polyhedron([[-1, 0], [0, -1], [1, 1]], [2, 2, 3]), (0.1, 0.2), (3, 3)),
    "wedge": (Polyhedron([[1, 2], [1, -3]], [4, 3]), (-3, 0.2), (3, 3)),
    "half plane": (Box([-1, -np.inf], np.inf), (3, 3), (-3, 0)),
}


def is_painted(ax, point):
    ax.figure.canvas.draw()
    x, y = ax.transData.transform(point).astype(int)
    pixel = np.asarray(ax.figure.canvas.buffer_rgba())[-y, x] / 255
    return not np.allclose(pixel, to_rgba(ax.get_facecolor()))


@pytest.mark.parametrize("color", ["signs", "value"])
@pytest.mark.parametrize("name", DOMAINS)
def test_only_the_domain_is_painted(name, color):
    domain, inside, outside = DOMAINS[name]
    ax = plot.regions(jaxpoly.complex_of(LAYERS, domain=domain), color=color, view=VIEW)
    assert is_painted(ax, inside) and not is_painted(ax, outside)


@pytest.mark.parametrize("name", DOMAINS)
def test_the_default_view_is_finite_and_meets_the_domain(name):
    domain = DOMAINS[name][0]
    cx = jaxpoly.complex_of(LAYERS, domain=domain)
    nu = tropical.rational_of(LAYERS, domain=domain)
    for ax in (plot.regions(cx), plot.boundary(cx), plot.dual(cx), tropical.plot.boundary(nu)):
        centre = np.mean([ax.get_xlim(), ax.get_ylim()], 1)
        assert cx.locate(centre) >= 0 and ax.has_data()


@pytest.mark.parametrize("name", DOMAINS)
def test_a_vertex_of_a_view_is_known_by_its_signs_and_walls(name):
    whole = jaxpoly.complex_of(LAYERS, domain=DOMAINS[name][0]).zero_set(9)
    shown = _view.clip(whole, VIEW.bounds(2))
    rows = _view.rows_in(whole, shown, 0)
    is_old = np.abs(shown.vertices).max(1) < 4 - 1e-6
    assert is_old.any() and np.array_equal(rows >= 0, is_old)
    assert np.allclose(whole.vertices[rows[is_old]], shown.vertices[is_old])


def test_a_view_outside_the_domain_is_refused():
    with pytest.raises(jaxpoly.InputError, match="misses"):
        plot.regions(jaxpoly.complex_of(LAYERS, domain=DOMAINS["triangle"][0]), view=Box(2, 3))
