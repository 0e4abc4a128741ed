import numpy as np
import pytest
import trimesh
from geometry_cases import BOX, DEGENERATE, GENERIC, diamond, drawn, sum_of_kinks
from numpy.testing import assert_allclose

import jaxpoly

each_dimension = pytest.mark.parametrize("d", [2, 3])


def with_last_layers(network, slope):
    first, (kernel, bias, _), last = network.layers
    return jaxpoly.Network([first, (kernel, bias, [slope]), last])


@each_dimension
@pytest.mark.parametrize("radius", [1.0, 1e-14, 1e200])
def test_gauss_bonnet_on_a_sphere(d, radius):
    cx = jaxpoly.complex_of(diamond(d, radius))
    assert_allclose(cx.decision_boundary().curvature(), np.full(2 * d, (d - 1) * np.pi / d))
    assert np.nansum(cx.sublevel_set().curvature()) == pytest.approx(2 * (d - 1) * np.pi)
    assert np.nansum(cx.superlevel_set().curvature()) == pytest.approx(-2 * np.pi if d == 2 else 4 * np.pi)


def test_gauss_bonnet_on_a_torus():
    """F = | |x| + |y| - 2 | + |z| - 1."""
    first = np.hstack([np.eye(3), -np.eye(3)]), np.zeros(6)
    around = np.array([1.0, 1, 0, 1, 1, 0])
    second = np.column_stack([around, -around, 1 - around]), np.array([-2.0, 2, 0])
    torus = jaxpoly.complex_of([first, second, (np.ones((3, 1)), -np.ones(1))]).decision_boundary()
    curvature = torus.curvature()
    radii = np.abs(torus.vertices[:, :2]).sum(1)
    assert torus.betti() == (1, 2, 1, 0) and curvature.sum() == pytest.approx(0, abs=1e-12)
    assert (curvature[radii > 2.5] > 0.1).all() and (curvature[radii < 1.5] < -0.1).all()


@each_dimension
def test_a_shape_smaller_than_the_spacing_of_floats(d):
    normals = np.vstack([np.eye(d), -np.eye(d)])
    cx = jaxpoly.complex_of(sum_of_kinks(normals, -normals.sum(1), np.ones(2 * d), -1e-30))
    assert_allclose(cx.decision_boundary().curvature(), (d - 1) * np.pi / d)


@pytest.mark.slow
@each_dimension
@pytest.mark.parametrize("kind", sorted({*GENERIC, *DEGENERATE} - {"plateau", "low_rank"}))
def test_against_the_angles_of_the_mesh(kind, d):
    """The boundaries of the two kinds that are left out have no vertex with a curvature."""
    checked = 0
    for seed in range(40):
        if checked == 3:
            break
        boundary = drawn(kind, d, seed).decision_boundary()
        curvature, (vertices, faces) = boundary.curvature(), boundary.mesh()
        inner = boundary.wall_signs(0).all(1)
        defined = ~np.isnan(curvature)
        assert not defined[~inner].any()
        if kind in GENERIC and kind != "classifier":
            assert defined[inner].all()
        if boundary.f_vector[d] or not defined.any():
            continue
        if d == 3:
            expected = trimesh.Trimesh(vertices, faces, process=False).vertex_defects
        else:
            steps = (vertices[faces[:, 1]] - vertices[faces[:, 0]]) @ [1, 1j]
            leaving, arriving = np.ones((2, len(vertices)), complex)
            leaving[faces[:, 0]], arriving[faces[:, 1]] = steps, steps
            expected = np.angle(leaving / arriving)
        assert_allclose(curvature[defined], expected[defined], atol=1e-6)
        checked += 1
    assert checked


@each_dimension
@pytest.mark.parametrize("kind", ["normal", "zero_bias", "low_rank", "classifier"])
def test_a_vertex_on_an_unbounded_cell_has_the_curvature_that_it_has_in_a_box(kind, d):
    for seed in range(4):
        whole, part = (drawn(kind, d, seed, domain).decision_boundary() for domain in (None, BOX))
        curvature = dict(zip(map(bytes, whole.signs), whole.curvature(), strict=True))
        inner = part.wall_signs(0).all(1)
        assert_allclose([curvature[bytes(s)] for s in part.signs[inner]], part.curvature()[inner], atol=1e-7)


@each_dimension
def test_where_it_is_undefined(d):
    """A point, a filled region, and two cones that meet at their tips."""
    axes = np.vstack([np.eye(d), -np.eye(d)])
    cones = sum_of_kinks(axes, 0, np.tile([-1] + [1] * (d - 1), 2), 0)
    for network in (diamond(d, 0.0), with_last_layers(diamond(d), 0.0), cones):
        curvature = jaxpoly.complex_of(network).decision_boundary().curvature()
        assert len(curvature) and np.isnan(curvature).all()
    assert jaxpoly.complex_of(diamond(d, -1.0)).decision_boundary().curvature().shape == (0,)


def test_curvature_needs_two_or_three_inputs():
    with pytest.raises(jaxpoly.InputError, match="2 or 3 inputs"):
        jaxpoly.boundary_of(diamond(1)).curvature()
