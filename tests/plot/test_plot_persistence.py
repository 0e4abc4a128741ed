"""Diagrams and critical points are drawn where they are."""

import networks
import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.collections import PathCollection
from morse.terrains import egg_box, in_box

import jaxpoly
from jaxpoly import InputError, plot


def markers(ax):
    dots = (artist for artist in ax.collections if isinstance(artist, PathCollection))
    return {artist.get_label(): sorted(artist.get_offsets().round(12).tolist()) for artist in dots}


def test_infinite_ends_lie_beyond_the_finite_ones_and_in_sight():
    ax = plot.persistence(jaxpoly.complex_of(egg_box(2)).persistence(superlevel=True))
    (peak, (top, bottom)), loops = markers(ax)["$H_{0}$"], markers(ax)["$H_{1}$"]
    assert peak == [2, 1] and loops == [[1, 0]] * 3 + [[top, 0]]
    assert 2 < top < ax.get_xlim()[1] and ax.get_ylim()[0] < bottom < 0
    assert sorted(text.get_text() for text in ax.texts) == ["+∞", "×3", "−∞"]


def test_fixed_limits_are_kept():
    ax = pyplot.axes(xlim=(-1, 9), ylim=(-1, 4))
    plot.persistence(in_box(egg_box(2)).persistence(), ax, legend=False)
    assert (ax.get_xlim(), ax.get_ylim(), ax.get_legend()) == ((-1, 9), (-1, 4), None)
    assert 3 < markers(ax)["$H_{0}$"][-1][1] < 4


def test_a_diagram_with_no_finite_value():
    ax = plot.persistence(jaxpoly.complex_of([(np.ones((2, 1)), np.ones(1))]).persistence())
    [(birth, death)] = markers(ax)["$H_{0}$"]
    assert ax.get_xlim()[0] < birth < death < ax.get_ylim()[1]


def test_critical_points_are_those_of_the_complex_and_not_of_the_view():
    ax = plot.regions(jaxpoly.complex_of(egg_box(2)), view=jaxpoly.Box(-0.5, 2), critical_points=True)
    assert markers(ax) == {"minimum": [[1, 1]], "saddle": [[0, 1], [1, 0]], "maximum": [[0, 0]]}


def test_on_a_line_critical_points_lie_on_the_graph():
    ax = plot.regions(in_box(egg_box(1)), critical_points=True)
    assert markers(ax) == {"minimum": [[-1, 0], [1, 0]], "maximum": [[0, 1]]}


def test_refusals_leave_no_figure():
    classifier = in_box(networks.normal((2, 7, 6, 3)))
    with pytest.raises(InputError, match=r"cx\.persistence"):
        plot.persistence(classifier)
    with pytest.raises(InputError, match="output=j"):
        plot.regions(classifier, critical_points=True)
    assert pyplot.get_fignums() == []
