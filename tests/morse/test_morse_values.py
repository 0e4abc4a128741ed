"""Values at vertices lie within their bounds, and come in the order of the exact ones."""

import networks
import numpy as np
import pytest
from exactness.compare import complex_of, draw, draw_box
from morse.plain_reduction import value_at
from reference import Reference, exact_layers

import jaxpoly
from jaxpoly._morse import VertexValues


def values_of(cx, output=0):
    return VertexValues(cx._skeleton, output), cx._cells.vertex_rows


@pytest.fixture
def exact_rows(monkeypatch):
    """Lists the rows that go to exact arithmetic."""
    sent, exact = [], VertexValues.exact
    monkeypatch.setattr(VertexValues, "exact", lambda self, rows: sent.extend(rows) or exact(self, rows))
    return sent


@pytest.mark.parametrize("kind", networks.MAKERS)
@pytest.mark.parametrize("boxed", [False, True], ids=["whole", "box"])
def test_values_against_the_reference(boxed, kind):
    seed = list(networks.MAKERS).index(kind)
    layers, box = draw(kind, 2, seed), draw_box(2, seed) if boxed else None
    cx, vertices = complex_of(layers, box), Reference(layers, box).vertices
    output = len(layers[-1][1]) - 1
    cells = zip(map(tuple, cx.signs.tolist()), map(tuple, cx.wall_signs(0).tolist()), strict=True)
    expected = [value_at(exact_layers(layers), vertices[cell])[output] for cell in cells]

    values, rows = values_of(cx, output)
    assert list(values.exact(rows)) == expected
    assert values.ranks(rows).tolist() == [sorted(set(expected)).index(value) for value in expected]
    for sharp in (False, True):
        floats, errors = values._estimator.estimate(rows, 0 * rows, sharp)
        assert (np.abs(floats - np.array(expected, float)) <= errors).all()

    rays = cx._cells.fine.ray_rows
    assert values.slope_signs(rays).tolist() == [np.sign(slope) for slope in values.exact(rays)]


def test_slopes_along_rays():
    hidden = np.array([[1.0, -1]]), np.zeros(2)
    cx = jaxpoly.complex_of([hidden, (np.array([[1.0, 0, -1], [0, -2, 3]]), np.zeros(3))])
    rays = cx._cells.fine.ray_rows
    rays = rays[np.argsort(cx._skeleton.points(rays)[:, 0])]
    slopes = [values_of(cx, output)[0].slope_signs(rays).tolist() for output in range(3)]
    assert slopes == [[0, 1], [-1, 0], [1, -1]]


@pytest.mark.parametrize("slope", [-1e-14, 0, 1e-14])
def test_a_nearly_level_ray_that_ends_where_neurons_are_parallel(slope):
    """For x, y >= 0, F is 2 |x - y| + slope (x + y) plus a constant. One neuron is pruned."""
    third = [[1, 1, 0, 1], [-1, 0, 1, 1], [0, 0, 0, 1]], np.zeros(4)
    layers = [(np.eye(2), [0, 0]), (np.eye(2, 3), [1, 1, -1]), third, ([[4], [-2], [2], [slope]], [1])]
    cx = jaxpoly.complex_of([(np.float32(kernel), np.float32(bias)) for kernel, bias in layers])
    values = values_of(cx)[0]
    far = np.flatnonzero(cx._skeleton.vertices.zero[:, 0] & 1)
    assert values.slope_signs(far).tolist() == [np.sign(exact) for exact in values.exact(far)]
    assert (cx.persistence()[0][0, 0] == -np.inf) == (slope < 0)


@pytest.mark.parametrize("last_weights", [1, 0])
def test_a_flat_region_needs_no_exact_arithmetic(exact_rows, last_weights):
    layers = networks.normal((2, 8, 8, 1), seed=3)
    layers[1][1][:] -= 6
    layers[2][0][:] *= last_weights
    layers[2][1][:] = 100  # so that F = 0 makes no vertices, which tie for another reason
    values, rows = values_of(complex_of(layers, (-2.0, 2.0)))
    assert np.bincount(values.ranks(rows)).max() > 10
    assert exact_rows == []


@pytest.mark.parametrize("scale", [2.0**-900, 1, 2.0**900])
def test_the_bound_is_blind_to_the_scale_of_neurons(exact_rows, scale):
    *hidden, (kernel, bias) = networks.rescaled((2, 8, 8, 1))
    values, rows = values_of(complex_of([*hidden, (scale * kernel, scale * (bias + 100))], (-2.0, 2.0)))
    assert values.ranks(rows).max() > 50
    assert exact_rows == []


@pytest.mark.slow
def test_thirty_layers_need_little_exact_arithmetic(exact_rows):
    layers = [(k * np.sqrt(2 / len(k)), b / 10) for k, b in networks.normal((2, *[12] * 30, 1))]
    values, rows = values_of(complex_of(layers, (-1.0, 1.0)))
    ranks = values.ranks(rows)
    assert len(exact_rows) < len(rows) / 20
    some = np.argsort(ranks)[::10]
    assert (np.sign(np.diff(values.exact(rows[some]))) == np.sign(np.diff(ranks[some]))).all()
