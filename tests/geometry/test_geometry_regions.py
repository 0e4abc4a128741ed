from math import factorial

import networkx as nx
import numpy as np
import pytest
from geometry_cases import BOX, DEGENERATE, DELICATE, GENERIC, diamond, drawn, pre_activations, sum_of_kinks
from scipy.spatial import ConvexHull, HalfspaceIntersection

import jaxpoly

ROBUST = GENERIC + DEGENERATE
each_dimension = pytest.mark.parametrize("d", [1, 2, 3])
each_domain = pytest.mark.parametrize("domain", [BOX, None], ids=["box", "all"])


@each_dimension
@each_domain
@pytest.mark.parametrize("kind", ROBUST)
def test_regions_carry_the_networks_map(kind, d, domain):
    cx = drawn(kind, d, domain=domain)
    regions = cx.linear_regions()
    hidden = sum(cx.network.widths[1:-1])
    assert sorted(map(tuple, regions.signs)) == sorted({tuple(row[:hidden]) for row in cx.cells(d)})
    assert np.array_equal(regions.locate(regions.interior_points()), np.arange(len(regions)))
    x = np.random.default_rng(0).uniform(-2, 2, (200, d))
    found = regions.locate(x)
    mapped = np.einsum("pod,pd->po", regions.weights[found], x) + regions.biases[found]
    np.testing.assert_allclose(mapped, cx.network(x), atol=1e-10)


@each_dimension
@each_domain
@pytest.mark.parametrize("kind", ROBUST + DELICATE)
def test_halfspaces_hold_each_point_in_its_own_region_alone(kind, d, domain):
    regions = drawn(kind, d, domain=domain).linear_regions()
    normals, offsets, owners = regions.halfspaces()
    np.testing.assert_allclose(np.linalg.norm(normals, axis=1), 1)
    assert len(owners) == regions.complex.boundary_matrix(d).nnz
    x = np.random.default_rng(1).uniform(-2.5, 2.5, (100, d))
    broken = (x @ normals.T > offsets) @ (owners[:, None] == np.arange(len(regions)))
    assert np.array_equal(~broken, regions.locate(x)[:, None] == np.arange(len(regions)))


@each_dimension
@pytest.mark.parametrize("kind", ROBUST + DELICATE)
def test_volumes_add_up_to_the_box(kind, d):
    cx = drawn(kind, d)
    assert cx.linear_regions().volumes().sum() == pytest.approx(4**d, rel=1e-12)
    assert cx.volumes(d).sum() == pytest.approx(4**d, rel=1e-12)
    on_walls = ~cx.wall_signs(d - 1).all(1)
    assert cx.volumes(d - 1)[on_walls].sum() == pytest.approx(2 * d * 4 ** (d - 1), rel=1e-12)


@pytest.mark.parametrize("d", [2, 3])
@each_domain
@pytest.mark.parametrize("kind", ["normal", "integer", "classifier"])
def test_volumes_agree_with_qhull(kind, d, domain):
    regions = drawn(kind, d, domain=domain).linear_regions()
    bounded = np.flatnonzero(np.isfinite(regions.volumes()))
    assert len(bounded)
    for r in bounded[:15]:
        normals, offsets, _ = regions.halfspaces(r)
        corners = HalfspaceIntersection(np.c_[normals, -offsets], regions.interior_points()[r]).intersections
        assert regions.volumes()[r] == pytest.approx(ConvexHull(corners).volume, rel=1e-7)


@pytest.mark.slow
def test_the_corner_of_a_cube_in_many_dimensions():
    d = 8
    regions = jaxpoly.complex_of([(np.ones((d, 1)), [-0.5]), ([[1.0]], [1.0])], domain=jaxpoly.Box(0, 1))
    corner = 0.5**d / factorial(d)
    np.testing.assert_allclose(np.sort(regions.linear_regions().volumes()), [corner, 1 - corner])


@each_dimension
@each_domain
@pytest.mark.parametrize("kind", ROBUST)
def test_interior_points_have_their_cells_signs(kind, d, domain):
    cx = drawn(kind, d, domain=domain)
    for k in range(d + 1):
        points = cx.interior_points(k)
        values, outputs = pre_activations(cx.network, points)
        if outputs.shape[1] > 1:
            second, first = np.sort(outputs)[:, -2:].T[..., None]
            outputs = outputs - np.where(outputs == first, second, first)
        values = np.hstack([values, outputs]) / np.abs(points).max(1, keepdims=True, initial=1)
        assert np.array_equal(np.sign(values.round(11)), cx.cells(k))


@each_dimension
@pytest.mark.parametrize("kind", ROBUST)
def test_rays_stay_in_their_edges(kind, d):
    cx = drawn(kind, d, domain=None)
    edges, origins, directions = cx.rays()
    ends = cx.boundary_matrix(1).sum(0)
    assert np.array_equal(np.bincount(edges, minlength=len(ends)), 2 - ends)
    assert np.array_equal(np.isinf(cx.volumes(1)), ends < 2)
    np.testing.assert_allclose(np.linalg.norm(directions, axis=1), 1)
    for step in (1, 1000):
        points = origins + step * directions
        values = pre_activations(cx.network, points)[0] / np.abs(points).max(1, keepdims=True, initial=1)
        assert np.array_equal(np.sign(values.round(11)), cx.cells(1)[edges, : values.shape[1]])


def test_a_box_has_no_rays():
    assert [part.shape for part in drawn("normal", 2).rays()] == [(0,), (0, 2), (0, 2)]


def test_a_line_has_two_opposite_rays():
    edges, origins, directions = jaxpoly.complex_of([([[3.0], [4.0]], [-5.0])]).rays()
    assert edges.tolist() == [0, 0]
    np.testing.assert_allclose(origins @ [3, 4], 5)
    np.testing.assert_allclose(sorted(directions.tolist()), [[-0.8, 0.6], [0.8, -0.6]])


@each_domain
def test_no_hidden_layer_leaves_one_region(domain):
    regions = jaxpoly.complex_of([([[3.0], [4.0]], [-5.0])], domain=domain, level=1).linear_regions()
    assert (len(regions), regions.signs.shape) == (1, (1, 0))
    assert (regions.weights.tolist(), regions.biases.tolist()) == ([[[3, 4]]], [[-6]])
    assert regions.volumes() == pytest.approx([16 if domain else np.inf])
    assert len(regions.halfspaces(0).offsets) == (4 if domain else 0)
    assert regions.locate([[0, 0], [9, 9]]).tolist() == [0, -1 if domain else 0]


def test_a_halfspace_whose_normal_cancels_in_floats():
    first = (np.array([[1.0, 2.0**-70, 1.0], [1.0, 0.0, 1.0]]), np.zeros(3), [])
    network = jaxpoly.Network([first, ([[1.0], [1.0], [-1.0]], [-(2.0**-70)], [0.0]), ([[1.0]], [1.0], [])])
    regions = jaxpoly.complex_of(network).linear_regions()
    normals, offsets, _ = regions.halfspaces(regions.locate([0, 0]))
    assert (normals.tolist(), offsets.tolist()) == ([[1, 0]], [1])


def test_a_needle_with_a_far_tip_keeps_its_area():
    network = sum_of_kinks([[1, 0], [0, 1], [-(2.0**-43), -1]], [0, 0, 1], [1, 1, 1], 1)
    assert jaxpoly.complex_of(network).linear_regions().volumes().min() == pytest.approx(2.0**42, rel=1e-9)


def test_the_dual_graph_goes_to_networkx():
    cx = jaxpoly.complex_of(diamond(2))
    assert nx.is_isomorphic(nx.Graph(cx.dual_graph()), nx.hypercube_graph(3))
    assert nx.is_isomorphic(nx.Graph(cx.linear_regions().complex.dual_graph()), nx.cycle_graph(4))


def test_a_loaded_complex_has_the_same_geometry(tmp_path):
    cx = drawn("classifier", 2, domain=None)
    cx.save(tmp_path / "cx.npz")
    loaded = jaxpoly.load(tmp_path / "cx.npz")
    assert np.array_equal(loaded.linear_regions().volumes(), cx.linear_regions().volumes())
    assert np.array_equal(loaded.rays().directions, cx.rays().directions)


def test_kept_arrays_are_read_only():
    regions = drawn("normal", 2).linear_regions()
    kept = regions.weights, regions.volumes(), regions.interior_points(), *regions.halfspaces(1)
    assert not any(array.flags.writeable for array in kept)


@pytest.mark.parametrize("bad", [-1, 10**6, 1.0, "1"])
def test_bad_indices_are_refused(bad):
    cx = drawn("normal", 2)
    for method in (cx.volumes, cx.interior_points, cx.linear_regions().halfspaces):
        with pytest.raises(jaxpoly.InputError, match="from 0 to"):
            method(bad)
