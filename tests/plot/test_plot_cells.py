import subprocess
import sys

import networks
import numpy as np
import pytest
from geometry.geometry_cases import BOX, diamond, drawn, pre_activations, sum_of_kinks
from matplotlib.figure import Figure

import jaxpoly
from jaxpoly import plot


def polygons(collection):
    return [path.vertices[:-1] for path in collection.get_paths()]


def area(polygon):
    x, y = polygon.T
    return abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2


def centres(collection):
    return np.array([polygon.mean(0) for polygon in polygons(collection)])


def limits(ax):
    return np.array([ax.get_xlim(), ax.get_ylim()]).T


@pytest.mark.parametrize("kind", ["normal", "classifier", "zero_bias", "low_rank", "plateau", "far_away"])
@pytest.mark.parametrize("domain", [BOX, None], ids=["box", "all"])
def test_regions_tile_the_view(kind, domain):
    ax = plot.regions(drawn(kind, 2, domain=domain))
    assert sum(map(area, polygons(ax.collections[0]))) == pytest.approx(np.diff(limits(ax), axis=0).prod())
    assert ax.get_aspect() == 1


@pytest.mark.parametrize("color", ["signs", "gradient", "value", "class"])
@pytest.mark.parametrize(("kind", "d"), [("plateau", 1), ("classifier", 1), ("dead", 2), ("classifier", 2)])
def test_plots_draw_on_the_given_axes_and_keep_the_view(kind, d, color):
    cx, ax = drawn(kind, d, 1, domain=None), Figure(figsize=(2, 2)).add_subplot()
    assert plot.regions(cx, ax, color=color, view=jaxpoly.Box(-1, 3)) is ax
    assert plot.hyperplanes(cx, ax) is plot.boundary(cx, ax) is plot.points(np.full((1, d), 9), ax=ax) is ax
    ax.figure.draw_without_rendering()
    assert ax.get_xlim() == (-1, 3)


def test_a_region_keeps_its_colour_in_training_and_its_neighbours_differ():
    layers = networks.normal((2, 5, 4, 1))
    seen = []
    for shift in (0, 0.3):
        cx = jaxpoly.complex_of([(kernel, bias + shift) for kernel, bias in layers], domain=BOX)
        regions, colours = cx.linear_regions(), plot.regions(cx).collections[0].get_facecolors()
        one, other = regions.complex.dual_graph().nonzero()
        assert (colours[one] != colours[other]).any(1).all()
        seen.append(dict(zip(map(bytes, regions.signs), map(tuple, colours), strict=True)))
    shared = seen[0].keys() & seen[1].keys()
    assert seen[0].keys() != seen[1].keys() and len(shared) > 5
    assert all(seen[0][signs] == seen[1][signs] for signs in shared)


def test_numbers_follow_their_regions_into_a_view():
    cx = drawn("normal", 2, domain=None)
    regions = cx.linear_regions()
    norms = np.linalg.norm(regions.weights[:, 0], axis=1)
    for color in (norms, "gradient"):
        filled = plot.regions(cx, color=color, view=BOX).collections[0]
        np.testing.assert_allclose(filled.get_array(), norms[regions.locate(centres(filled))])


def test_values_are_the_networks():
    cx = drawn("normal", 2)
    image = plot.regions(cx, color="value").collections[0]
    corners = image.get_coordinates()
    np.testing.assert_allclose(
        image.get_array(), cx.network((corners[1:, 1:] + corners[:-1, :-1]) / 2)[..., 0]
    )


def test_each_class_has_one_colour():
    cx = drawn("classifier", 2, 2, domain=None)
    filled = plot.regions(cx, color="class").collections[0]
    classes, colours = cx.network(centres(filled)).argmax(1), list(map(tuple, filled.get_facecolors()))
    assert len(set(zip(classes, colours, strict=True))) == len(set(classes)) == len(set(colours)) > 1


def test_hyperplanes_lie_where_their_layer_vanishes():
    cx = drawn("normal", 2)
    first, second = plot.hyperplanes(cx).collections
    for lines, columns in (first, slice(5)), (second, slice(5, 9)):
        values = pre_activations(cx.network, np.mean(lines.get_segments(), 1))[0]
        assert np.abs(values[:, columns]).min(1).max() < 1e-12
    inner = cx.linear_regions().complex.wall_signs(1).all(1).sum()
    assert len(first.get_segments()) + len(second.get_segments()) == inner
    assert [lines.get_label() for lines in plot.hyperplanes(cx, layers=[2]).collections] == ["layer 2"]


def test_the_boundary_is_clipped_to_the_view():
    view = jaxpoly.Box([0, -2], [2, 2])
    for found in (jaxpoly.complex_of, jaxpoly.boundary_of):
        segments = np.array(plot.boundary(found(diamond(2)), view=view).collections[0].get_segments())
        assert sorted(segments.mean(1).round(9).tolist()) == [[0.5, -0.5], [0.5, 0.5]]


def test_a_distant_boundary_comes_into_its_own_view():
    ax = plot.boundary(jaxpoly.complex_of(diamond(2, 1e6)))
    assert len(ax.collections[0].get_segments()) == 4


def test_a_lone_point_is_a_dot_and_a_plateau_is_hatched():
    assert plot.boundary(jaxpoly.complex_of(diamond(2, 0))).collections[-1].get_offsets().tolist() == [[0, 0]]
    filled = plot.boundary(jaxpoly.complex_of(sum_of_kinks([[1, 0]], 0, [1], 0), domain=BOX)).collections[0]
    assert filled.get_hatch() and sum(map(area, polygons(filled))) == pytest.approx(8)


def test_the_dual_has_the_cubes_of_the_sign_complex():
    cx = drawn("normal", 2)
    patches, links, dots = plot.dual(cx).collections[-3:]
    counts = len(dots.get_offsets()), len(links.get_segments()), len(patches.get_paths())
    assert counts == cx.sign_complex().f_vector
    assert np.array_equal(cx.locate(dots.get_offsets()), np.arange(cx.f_vector[2]))


def test_a_line_shows_the_graph_and_its_zeros():
    cx = jaxpoly.complex_of(diamond(1), domain=BOX)
    ax = plot.boundary(cx, plot.regions(cx))
    np.testing.assert_allclose(ax.lines[-1].get_xydata(), [[-2, 1], [0, -1], [2, 1]], atol=1e-12)
    assert sorted(ends[0, 0] for ends in ax.collections[-1].get_segments()) == pytest.approx([-1, 1])


def test_a_surface_in_space():
    cx = jaxpoly.complex_of(diamond(3))
    ax = plot.boundary(cx)
    ax.figure.draw_without_rendering()
    assert ax.name == "3d" and len(ax.collections[0].get_paths()) == 8
    surface, edges = plot.interactive_boundary(cx).data
    assert (len(surface.x), len(surface.i), len(edges.x)) == (6, 8, 3 * 12)


@pytest.mark.parametrize("kind", ["normal", "zero_bias", "plateau", "low_rank"])
def test_an_unbounded_surface_is_clipped(kind):
    figure = plot.interactive_boundary(drawn(kind, 3, domain=None), view=jaxpoly.Box(-30, 30))
    assert np.abs([figure.data[0][axis] for axis in "xyz"]).max() == 30


@pytest.mark.parametrize("d", [1, 2, 3])
def test_an_empty_boundary_draws_nothing(d):
    ax = plot.boundary(jaxpoly.complex_of(diamond(d, -1)))
    ax.figure.draw_without_rendering()
    assert not any(collection.get_paths() for collection in ax.collections)


def test_data_on_the_axes_stay_in_view():
    ax = plot.regions(jaxpoly.complex_of(diamond(2)), plot.points([[40, 50]]))
    assert (limits(ax)[1] > [40, 50]).all() and (limits(ax)[0] < -1).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda cx: plot.regions(cx.network), "result of complex_of"),
        (lambda cx: plot.regions(drawn("normal", 3)), "slice_through"),
        (lambda cx: plot.regions(cx, color="red"), "color must be one of"),
        (lambda cx: plot.regions(cx, color=[1, 2]), "each linear region"),
        (lambda cx: plot.regions(cx, view=(-1, 1)), "must be a jaxpoly.Box"),
        (lambda cx: plot.regions(cx, view=jaxpoly.Box(5, 6)), "misses"),
        (lambda cx: plot.regions(cx, Figure()), "one matplotlib Axes"),
        (lambda cx: plot.hyperplanes(cx, layers=[0]), "from 1 to 2"),
        (lambda cx: plot.regions(cx.sublevel_set()), "draws any subcomplex"),
        (lambda cx: plot.boundary(cx, color="signs"), "matplotlib colour"),
        (lambda cx: plot.boundary(drawn("normal", 3), Figure().add_subplot()), "projection='3d'"),
        (lambda cx: plot.interactive_boundary(cx), "needs 3 inputs"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(jaxpoly.InputError, match=message):
        call(drawn("normal", 2))


def test_a_missing_library_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(jaxpoly.JaxpolyError, match=r"needs matplotlib.*'plot' extra"):
        plot.regions(drawn("normal", 2))


def test_importing_the_plots_needs_no_plotting_library():
    code = "import sys, jaxpoly.plot; assert not {'matplotlib', 'plotly'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
