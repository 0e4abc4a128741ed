"""Subcomplexes, contours and layers, and several plots in one figure."""

import matplotlib.pyplot as plt
import networks
import numpy as np
import pytest
from matplotlib.collections import LineCollection, PolyCollection

import jaxpoly
from jaxpoly import Box, InputError, plot

DIAMOND = [(np.hstack([np.eye(2), -np.eye(2)]), np.zeros(4)), (np.ones((4, 1)), -np.ones(1))]


def filled_area(ax):
    paths = [path for each in ax.collections if isinstance(each, PolyCollection) for path in each.get_paths()]
    return sum(x[:-1] @ y[1:] - y[:-1] @ x[1:] for x, y in (path.vertices.T for path in paths)) / 2


def lines_of(ax):
    return [np.array(each.get_segments()) for each in ax.collections if isinstance(each, LineCollection)]


def test_sets_are_filled_and_cut_to_the_view():
    cx, view = jaxpoly.complex_of(DIAMOND), Box(-2, 2)
    quadrant = cx.linear_regions().complex.subcomplex(cx.linear_regions().locate([[1, 1]]))
    for cells, area in (cx.sublevel_set(), 2), (cx.superlevel_set(), 14), (quadrant, 4), (cx.zero_set(0), 0):
        assert filled_area(plot.boundary(cells, view=view)) == pytest.approx(area)
    (axis,) = lines_of(plot.boundary(cx.zero_set(0), view=view))
    assert not axis[..., 0].any() and np.ptp(axis[..., 1], axis=1).sum() == pytest.approx(4)


@pytest.mark.parametrize("domain", [Box(-2, 2), jaxpoly.Polyhedron([[-1, 0], [1, 1]], [2, 3])])
def test_chosen_cells_on_a_wall_are_not_taken_for_the_view_s_own(domain):
    cx = jaxpoly.complex_of(DIAMOND, domain=domain)
    wall = cx.subcomplex(cx.wall_signs(1)[:, 0] == 0, dimension=1)
    (lines,) = lines_of(plot.boundary(wall, view=Box([-3, -1], [0, 1])))
    assert np.allclose(lines[..., 0], -2) and np.ptp(lines[..., 1], axis=1).sum() == pytest.approx(2)


def test_a_solid_shows_its_outer_faces():
    layers = [(np.hstack([np.eye(3), -np.eye(3)]), np.zeros(6)), (np.ones((6, 1)), -np.ones(1))]
    ax = plot.boundary(jaxpoly.complex_of(layers).sublevel_set())
    ax.figure.draw_without_rendering()
    assert len(ax.collections[0].get_paths()) == 8


def test_contours_lie_at_their_levels():
    cx = jaxpoly.complex_of(DIAMOND)
    ax = plot.boundary(cx, levels=[1, -0.5, 0], view=Box(-3, 3))
    assert [set(cx.network(lines).round(9).ravel()) for lines in lines_of(ax)] == [{-0.5}, {0}, {1}]
    ax = plot.boundary(cx, levels=[0, 1], color="red", label="contours")
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["contours"]
    for cells, levels in (cx, []), (cx, [np.nan]), (cx, 3), (cx.sublevel_set(), [0]):
        with pytest.raises(InputError, match="levels"):
            plot.boundary(cells, levels=levels)


def test_the_regions_of_the_first_layer():
    cx = jaxpoly.complex_of(networks.normal((2, 4, 4, 1)), domain=Box(-2, 2))
    count = len(cx.linear_regions(layers=1))
    assert count < cx.num_regions
    for color in "signs", "gradient", "value", "class", np.arange(count):
        assert len(plot.regions(cx, color=color, layers=1).collections[-1].get_paths()) == count


@pytest.mark.parametrize("grid", [(1, 3), (2, 2)])
def test_plots_over_one_another_make_one_figure(grid):
    cx = jaxpoly.complex_of(networks.normal((2, 8, 6, 4), 3), domain=Box(-2, 2))
    x = cx.interior_points(2)
    classes = cx.network(x).argmax(1)
    figure, axes = plt.subplots(*grid, figsize=(4 * grid[1], 4 * grid[0]))
    for ax in axes.flat:
        plot.points(x, classes, plot.hyperplanes(cx, plot.regions(cx, ax, color="class")))
    figure.draw_without_rendering()
    for ax in axes.flat:
        names = [text.get_text() for text in ax.get_legend().get_texts()]
        assert names == [*(f"class {c}" for c in np.unique(classes)), "layer 1", "layer 2"]
        extent = ax.get_legend().get_window_extent()
        assert figure.bbox.contains(*extent.min) and figure.bbox.contains(*extent.max)
        assert not any(extent.overlaps(other.get_tightbbox()) for other in axes.flat if other is not ax)
