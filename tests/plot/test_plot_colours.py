import networks
import numpy as np
import pytest
from geometry.geometry_cases import BOX, diamond, drawn, sum_of_kinks
from matplotlib import colormaps
from matplotlib.colors import LogNorm, Normalize, to_rgba
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from PIL import Image
from scipy.spatial.distance import pdist

import jaxpoly
from jaxpoly import plot
from jaxpoly.plot import _colours, _style

SCALE = {"cmap": "gray", "norm": Normalize(-2, 2)}
GREY = to_rgba(_colours.NO_NUMBER)


def shade(values):
    return colormaps["gray"](SCALE["norm"](values))


def history(widths, domain=BOX):
    layers = networks.normal(widths, 3)
    return [jaxpoly.complex_of([(k * s, b) for k, b in layers], domain=domain) for s in (1, 1.3, 1.6)]


@pytest.mark.parametrize("color", ["gradient", "value"])
def test_plots_share_a_norm(color):
    for seed in range(2):
        ax = plot.regions(drawn("normal", 2, seed), color=color, **SCALE)
        assert ax.collections[0].norm is SCALE["norm"] and ax.collections[0].cmap.name == "gray"
        assert ax.child_axes[0].get_ylim() == (-2, 2)


def test_volumes_on_a_log_scale_leave_no_region_out():
    cx = drawn("normal", 2, domain=None)
    ax = plot.regions(cx, color=cx.linear_regions().volumes(), norm="log")
    ax.figure.draw_without_rendering()
    filled = ax.collections[0]
    unbounded = np.ma.getmaskarray(filled.get_array())
    assert isinstance(filled.norm, LogNorm) and unbounded.any()
    assert np.array_equal((filled.get_facecolors() == GREY).all(1), unbounded)


def test_a_palette_for_classes_and_signs():
    for color in ("class", "signs"):
        used = plot.regions(drawn("classifier", 2), color=color, cmap="tab10").collections[0].get_facecolors()
        assert set(map(tuple, used[:, :3])) <= set(colormaps["tab10"].colors)


def test_ten_classes_and_a_tie_have_distinct_fills():
    fills = _colours.class_key(10, None)[1]
    linear = ((fills + 0.055) / 1.055) ** 2.4
    x, y, z = np.cbrt([[0.434, 0.376, 0.19], [0.213, 0.715, 0.072], [0.018, 0.109, 0.873]] @ linear.T)
    cielab = np.column_stack([116 * y, 500 * (x - y), 200 * (y - z)])
    assert pdist(cielab).min() > 20


def test_a_class_has_its_number_on_its_own_regions():
    cx = drawn("classifier", 2, 2)
    ax = plot.regions(cx, color="class")
    assert [int(text.get_text()) for text in ax.texts] == [cx.network(text.xy).argmax() for text in ax.texts]
    assert len(ax.get_legend().get_texts()) == len({text.get_text() for text in ax.texts}) > 1


def test_a_legend_stays_legible_in_a_crowded_plot(monkeypatch):
    monkeypatch.setattr(_style, "line_width", lambda count, widest: 0.1)
    ax = plot.points(np.zeros((20_000, 2)), np.zeros(20_000), plot.hyperplanes(drawn("normal", 2)))
    *lines, dots = ax.get_legend().legend_handles
    assert [line.get_linewidth() for line in lines] == [2, 2] and dots.get_sizes() >= 30
    assert ax.collections[0].get_linewidth() == 0.1


@pytest.mark.parametrize("view", [None, jaxpoly.Box(-1.5, 0.7)], ids=["whole", "cut"])
@pytest.mark.parametrize("domain", [BOX, None], ids=["box", "all"])
def test_numbers_stay_with_their_vertices_and_cells(view, domain):
    curve = jaxpoly.complex_of(diamond(2), domain=domain).decision_boundary()
    halves = plot.boundary(curve, color=curve.vertices[:, 0], view=view, **SCALE).collections[0]
    starts = np.array(halves.get_segments())[:, 0]
    is_vertex = np.abs(starts).max(1) > 0.99
    assert_allclose(halves.get_colors()[is_vertex], shade(starts[is_vertex, 0]), atol=0.005)
    assert (halves.get_colors()[~is_vertex] == GREY).all() and is_vertex.all() == (view is None)

    of_cells, of_faces = curve.interior_points(1) @ [2, 1], curve.mesh().normals @ [2, 1] / 2**0.5
    for numbers, per in ((of_cells, "cell"), (of_faces, "face")):
        lines = plot.boundary(curve, color=numbers, per=per, view=view, **SCALE).collections[0]
        quadrants = np.sign(np.mean(lines.get_segments(), 1))
        assert_allclose(lines.get_colors(), shade(quadrants @ [1, 0.5]), atol=0.005)


@pytest.mark.parametrize("view", [None, jaxpoly.Box(-1, 1.5)], ids=["whole", "cut"])
@pytest.mark.parametrize(("kind", "d"), [("normal", 1), ("plateau", 2), ("classifier", 3), ("zero_bias", 3)])
def test_every_kind_of_array_is_drawn(kind, d, view):
    cx = drawn(kind, d, 1)
    boundary = cx.decision_boundary()
    counts = {"vertex": boundary.f_vector[0], "cell": boundary.f_vector[d - 1]}
    counts |= {"face": len(boundary.mesh().faces)} if d > 1 else {}
    for per, count in counts.items():
        ax = Figure(figsize=(2, 2)).add_subplot(projection="3d" if d == 3 else None)
        plot.boundary(cx, ax, color=np.arange(count), per=per, view=view, legend=False)
        ax.figure.draw_without_rendering()
        assert any(len(collection.get_paths()) for collection in ax.collections) or not count


def test_an_rgb_triple_is_still_a_colour():
    cx = jaxpoly.complex_of(diamond(2))
    for color in ((0.1, 0.2, 0.3, 1), np.array([0.1, 0.2, 0.3])):
        assert_allclose(plot.boundary(cx, color=color).collections[0].get_colors(), [[0.1, 0.2, 0.3, 1]])


def test_a_boundary_with_no_number_to_show():
    for network in (diamond(2, -1), diamond(2, 0), sum_of_kinks([[1, 0]], 0, [1], -1)):
        boundary = jaxpoly.complex_of(network).decision_boundary()
        ax = plot.boundary(boundary, color=boundary.curvature())
        ax.figure.draw_without_rendering()
        assert all((lines.get_edgecolors() == GREY).all() for lines in ax.collections)


@pytest.mark.parametrize("domain", [BOX, None], ids=["box", "all"])
def test_an_animation_keeps_its_view_and_its_scale(domain, tmp_path):
    frames = history((2, 5, 4, 1), domain)
    ax = plot.points([[0, 0]], ax=Figure(figsize=(2, 2)).add_subplot())
    film = plot.animate(frames, ax, color="gradient", titles=["$a", "b", "c"])
    seen, steepest = set(), []

    def watch(index, _):
        _, filled, _ = ax.collections
        steepest.append(filled.get_array().max())
        seen.add((ax.get_xlim(), ax.get_ylim(), filled.norm.vmin, filled.norm.vmax, len(ax.child_axes)))

    film.save(tmp_path / "film.gif", writer="pillow", progress_callback=watch)
    (state,) = seen
    assert state[3:] == (max(steepest), 1) and len(set(steepest)) == 3
    assert Image.open(tmp_path / "film.gif").n_frames == 3


@pytest.mark.parametrize(("d", "color"), [(1, "class"), (3, lambda cx: cx.decision_boundary().curvature())])
def test_animations_on_a_line_and_in_space(d, color, tmp_path):
    ax = Figure(figsize=(2, 2)).add_subplot(projection="3d" if d == 3 else None)
    film = plot.animate(iter(history((d, 5, 4, 1))), ax, color=color)
    seen = set()
    film.save(tmp_path / "film.gif", "pillow", progress_callback=lambda *_: seen.add(ax.get_ylim()))
    assert len(seen) == 1 and ax.get_title() == "frame 2"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda cx: plot.regions(cx, color="gradient", cmap="nope"), "cmap must be"),
        (lambda cx: plot.regions(cx, color="gradient", norm=3), "norm must be"),
        (lambda cx: plot.regions(cx, color="gradient", norm="nope"), "norm must be"),
        (lambda cx: plot.regions(cx, color=-cx.linear_regions().volumes(), norm="log"), "positive"),
        (lambda cx: plot.regions(cx, norm="log"), "norm needs numbers"),
        (lambda cx: plot.regions(cx, view=jaxpoly.Box(-1e308, 1e308)), "beyond"),
        (lambda cx: plot.boundary(cx, view=jaxpoly.Box(1, 1 + 1e-15)), "too thin"),
        (lambda cx: plot.boundary(cx, color=np.zeros(99)), "per vertex"),
        (lambda cx: plot.boundary(cx, color="red", per="edge"), "per must be"),
        (lambda cx: plot.boundary(cx, cmap="gray"), "need numbers"),
        (lambda cx: plot.animate(cx), "a list of"),
        (lambda cx: plot.animate([]), "a list of"),
        (lambda cx: plot.animate([cx, cx.network]), "holds a Network"),
        (lambda cx: plot.animate([cx, drawn("normal", 3)]), "must agree"),
        (lambda cx: plot.animate([cx], titles=[1, 2]), "titles"),
        (lambda cx: plot.animate([cx], interval=0), "interval"),
        (lambda cx: plot.animate([cx], color="red"), "color must be"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(jaxpoly.InputError, match=message):
        call(drawn("normal", 2))
