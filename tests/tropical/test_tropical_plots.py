import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxpoly import Box, InputError
from jaxpoly.tropical import plot, rational_of, variables

matplotlib = pytest.importorskip("matplotlib")
matplotlib.use("Agg")
pyplot = pytest.importorskip("matplotlib.pyplot")

x, y = variables(2)
AXES = (np.array([[1.0, -1, 0, 0], [0, 0, 1, -1]]), np.zeros(4))
DIAMOND = [AXES, (-np.ones((4, 1)), np.ones(1))]


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def test_a_curve_beside_its_subdivision():
    left, right = plot.curve_and_subdivision(1 + 2 * x**3 + 2 * y**3 + 3 * x * y + -9 * x)
    left.figure.canvas.draw()
    edges, duals = (np.diff(ax.collections[0].get_segments(), axis=1)[:, 0] for ax in (left, right))
    assert len(edges) == 6
    assert_allclose((edges * duals).sum(axis=1), 0, atol=1e-12)
    labels = [text.get_text() for text in left.texts]
    assert labels.count("×3") == 3
    assert {"$1$", "$3x y$", "$2x^{3}$", "$2y^{3}$"} < set(labels)
    assert left.get_aspect() == right.get_aspect() == 1


@pytest.mark.parametrize(("f", "count"), [(3 * x, 0), (0 + x * y, 1), (0 + x**0.5 + 1e9 * y, 3)])
def test_degenerate_curves(f, count):
    left, _ = plot.curve_and_subdivision(f)
    left.figure.canvas.draw()
    assert len(left.collections[0].get_segments()) == count


def test_a_network_s_curve_shows_signed_weights_and_a_legend():
    nu = rational_of([AXES, (np.array([[1.0], [2], [-1], [0]]), np.zeros(1))])
    for drawn in (nu, nu.hypersurface()):
        ax = plot.curve(drawn)
        ax.figure.canvas.draw()
        convex, concave = ax.collections
        assert not np.array(convex.get_segments())[..., 0].any()
        assert not np.array(concave.get_segments())[..., 1].any()
        assert min(convex.get_linewidths()) > max(concave.get_linewidths())
        assert sorted(text.get_text() for text in ax.texts) == ["+3", "+3", "−1", "−1"]
        assert [text.get_text()[:7] for text in ax.get_legend().get_texts()] == ["convex:", "concave"]
    flat = rational_of([AXES, (np.array([[1.0], [-1], [0], [0]]), np.zeros(1))], domain=Box(0, 3))
    assert not plot.curve(flat).collections and plot.curve(flat).get_xlim() == (0, 3)


def test_weights_that_would_cover_each_other_give_way_to_a_scale():
    ax = plot.curve(rational_of(DIAMOND), view=Box(-0.05, 2))  # two rays barely show, side by side
    assert not ax.texts
    assert "|weight| = 2" in [text.get_text() for text in ax.get_legend().get_texts()]


def test_a_decision_boundary_in_its_hypersurface():
    ax = pyplot.subplots()[1]
    assert plot.boundary(rational_of(DIAMOND), ax, level=0.5, view=Box(-2, 2)) is ax
    ax.figure.canvas.draw()
    above, _, edges, surface = ax.collections
    assert_allclose([np.abs(path.vertices).sum(axis=1).max() for path in above.get_paths()], [0.5] * 4)
    assert_allclose(np.abs(edges.get_segments()).sum(axis=-1), np.full((4, 2), 0.5))
    assert (len(surface.get_segments()), ax.get_xlim()) == (8, (-2, 2))


def test_a_plateau_is_hatched_and_outlined():
    ramp = [(np.array([[1.0], [0]]), np.zeros(1)), (np.ones((1, 1)), np.zeros(1))]
    _, _, plateau, edges, _ = plot.boundary(rational_of(ramp, domain=Box(-1, 1))).collections
    assert plateau.get_hatch() and len(edges.get_segments()) == 4
    assert_allclose(plateau.get_paths()[0].get_extents().intervalx, [-1, 0], atol=1e-9)


def test_a_boundary_that_is_one_point():
    *_, points, _ = plot.boundary(rational_of(DIAMOND), level=1).collections
    assert_allclose(points.get_offsets().data, [[0, 0]], atol=1e-9)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: plot.curve(variables(3)[0]), "2 variables"),
        (lambda: plot.curve(x / y), "Polynomial"),
        (lambda: plot.curve(x + y, view=(0, 1)), "Box"),
        (lambda: plot.curve(x + y, Box(0, 1)), "Axes"),
        (lambda: plot.curve_and_subdivision(x + y, pyplot.gca()), "pair"),
        (lambda: plot.boundary(x + y), "rational_of"),
        (lambda: plot.boundary(rational_of(DIAMOND, domain=Box(-1, 1)), view=Box(-2, 2)), "inside"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(InputError, match=message):
        call()
