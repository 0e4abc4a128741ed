import copy
import pickle
from math import factorial

import networks
import numpy as np
import pytest
import trimesh
from geometry_cases import BOX, DEGENERATE, DELICATE, GENERIC, WIDTHS, diamond, drawn, sum_of_kinks

import jaxpoly

each_dimension = pytest.mark.parametrize("d", [2, 3])


def normals_of(mesh):
    """As long as each face is large."""
    corners = mesh.vertices[mesh.faces]
    sides = corners[:, 1:] - corners[:, :1]
    return sides[:, 0, ::-1] * [1, -1] if sides.shape[1] == 1 else np.cross(sides[:, 0], sides[:, 1]) / 2


def enclosed(mesh):
    """By the divergence theorem."""
    return (normals_of(mesh) * mesh.vertices[mesh.faces[:, 0]]).sum() / mesh.faces.shape[1]


def is_closed(faces):
    """Whether the faces' oriented boundaries cancel."""
    if faces.shape[1] == 2:
        return sorted(faces[:, 0]) == sorted(faces[:, 1])
    tails, heads = faces.ravel().tolist(), np.roll(faces, -1, 1).ravel().tolist()
    return sorted(zip(tails, heads, strict=True)) == sorted(zip(heads, tails, strict=True))


def outcome(network, x):
    y = network(x).round(12)
    top = y == y.max(1, keepdims=True)
    return np.sign(y[:, 0]) if y.shape[1] == 1 else top @ np.arange(y.shape[1]) / top.sum(1)


@each_dimension
@pytest.mark.parametrize("kind", GENERIC + DEGENERATE)
def test_normals_point_to_the_greater_side(kind, d):
    for seed in range(4):
        boundary = drawn(kind, d, seed).decision_boundary()
        mesh = boundary.mesh()
        centres, normals = mesh.vertices[mesh.faces].mean(1), normals_of(mesh)
        steps = 1e-7 * normals / np.linalg.norm(normals, axis=1, keepdims=True)
        ahead, behind = (outcome(boundary.network, (centres + s).clip(-2, 2)) for s in (steps, -steps))
        assert (ahead > behind).all() if kind in GENERIC else (ahead >= behind).all()
        np.testing.assert_allclose(1e-7 * mesh.normals, steps, atol=1e-14)
        if boundary.f_vector[d] == 0:
            areas = np.bincount(mesh.cells, np.linalg.norm(normals, axis=1))
            np.testing.assert_allclose(areas, boundary.volumes(d - 1), atol=1e-12)
            assert np.linalg.norm(normals, axis=1).sum() == pytest.approx(boundary.measure())
            assert np.array_equal(mesh.vertices, boundary.vertices)


@each_dimension
@pytest.mark.parametrize("kind", GENERIC + DEGENERATE + DELICATE)
def test_solids_have_closed_outward_surfaces(kind, d):
    checked = 0
    for seed in range(20):
        if checked >= 3:
            break
        cx = drawn(kind, d, seed)
        classes = range(cx.network.widths[-1])
        for solid in map(cx.class_region, classes) if len(classes) > 1 else [cx.superlevel_set()]:
            if solid.boundary_matrix(d).sum(1).all():  # it has no sheets of zero thickness
                assert is_closed(solid.mesh().faces)
                assert enclosed(solid.mesh()) == pytest.approx(solid.measure(), abs=1e-10)
                checked += solid.f_vector[d] > 0
    assert checked


@each_dimension
@pytest.mark.parametrize("radius", [1.0, 1e-14, 1e9])
def test_the_cross_polytope(d, radius):
    boundary = jaxpoly.complex_of(diamond(d, radius)).decision_boundary()
    mesh = boundary.mesh()
    assert (mesh.vertices.shape, mesh.faces.shape) == ((2 * d, d), (2**d, d))
    assert is_closed(mesh.faces)
    assert enclosed(mesh) / radius**d == pytest.approx(2**d / factorial(d), rel=1e-9 + 1e-15 / radius)
    assert boundary.measure() / radius ** (d - 1) == pytest.approx(2**d * d**0.5 / factorial(d - 1))


@each_dimension
def test_a_shape_smaller_than_the_spacing_of_floats_is_still_oriented(d):
    """Its vertices all round to one point, but their signs say which is which."""
    normals = np.vstack([np.eye(d), -np.eye(d)])
    network = sum_of_kinks(normals, -normals.sum(1), np.ones(2 * d), -1e-30)
    boundary = jaxpoly.complex_of(network).decision_boundary()
    mesh = boundary.mesh()
    np.testing.assert_allclose(mesh.vertices, 1)
    magnified = mesh._replace(vertices=boundary.signs[:, :d].astype(float))
    assert enclosed(magnified) == pytest.approx(2**d / factorial(d))
    np.testing.assert_allclose(mesh.normals, magnified.vertices[mesh.faces].sum(1) / d**0.5)


def test_a_mesh_is_still_a_pair():
    mesh = jaxpoly.boundary_of(diamond(2)).mesh()
    vertices, faces = mesh
    assert len(mesh) == 2 and mesh[0] is vertices and mesh._asdict()["faces"] is faces
    assert type(mesh)(vertices, faces) == mesh == (vertices, faces)
    for twin in (pickle.loads(pickle.dumps(mesh)), copy.deepcopy(mesh)):
        assert np.array_equal(twin.normals, mesh.normals) and np.array_equal(twin.cells, mesh.cells)


@each_dimension
def test_a_valley_is_wound_consistently(d):
    """F = | |x|_1 - 1 | is positive on both sides."""
    first, (kernel, bias, _), last = diamond(d).layers
    mesh = jaxpoly.boundary_of(jaxpoly.Network([first, (kernel, bias, [-1.0]), last])).mesh()
    assert len(mesh.faces) == 2**d and is_closed(mesh.faces)


@each_dimension
def test_a_plateau_has_infinite_measure_and_its_border_is_meshed(d):
    first, (kernel, bias, _), last = diamond(d).layers
    boundary = jaxpoly.boundary_of(jaxpoly.Network([first, (kernel, bias, [0.0]), last]))
    assert boundary.measure() == np.inf
    assert len(boundary.mesh().vertices) == 2 * d
    assert enclosed(boundary.mesh()) == pytest.approx(2**d / factorial(d))


@each_dimension
@pytest.mark.parametrize("sign", [1, -1])
def test_a_boundary_in_a_wall(d, sign):
    mesh = jaxpoly.boundary_of(sum_of_kinks(np.eye(d)[:1], 2, [sign], 0), domain=BOX).mesh()
    np.testing.assert_allclose(normals_of(mesh).sum(0), sign * 4 ** (d - 1) * np.eye(d)[0])


@each_dimension
@pytest.mark.parametrize(("radius", "points"), [(0.0, 1), (-1.0, 0)])
def test_a_boundary_that_is_a_point_or_empty(d, radius, points, tmp_path):
    boundary = jaxpoly.boundary_of(diamond(d, radius))
    assert boundary.measure() == 0
    assert [part.shape for part in boundary.mesh()] == [(points, d), (0, d)]
    boundary.export(tmp_path / "point.obj")
    assert (tmp_path / "point.obj").read_text().count("v ") == points


def test_the_measure_on_a_line_counts_points():
    assert jaxpoly.boundary_of(diamond(1)).measure() == 2


@each_dimension
@pytest.mark.parametrize("kind", ["normal", "zero_bias", "classifier"])
def test_the_boundary_alone_has_the_same_geometry(kind, d):
    whole = drawn(kind, d, 1).decision_boundary()
    alone = jaxpoly.boundary_of(networks.MAKERS[kind](WIDTHS[d], 1), domain=BOX)
    assert alone.measure() == pytest.approx(whole.measure())
    np.testing.assert_allclose(*(normals_of(db.mesh()).sum(0) for db in (alone, whole)), atol=1e-12)


def test_an_unbounded_boundary_needs_a_box(tmp_path):
    boundary = jaxpoly.boundary_of([([[3.0], [4.0]], [-5.0])])
    assert boundary.measure() == np.inf
    with pytest.raises(jaxpoly.InputError, match="unbounded, so its mesh needs a box"):
        boundary.export(tmp_path / "line.ply")
    assert not list(tmp_path.iterdir())


def test_a_mesh_needs_two_or_three_inputs():
    with pytest.raises(jaxpoly.InputError, match="2 or 3 inputs"):
        jaxpoly.boundary_of(diamond(1)).mesh()


@pytest.mark.parametrize("name", ["solid.ply", "solid.OBJ"])
def test_trimesh_reads_the_files_back(name, tmp_path):
    solid = drawn("normal", 3, 1).superlevel_set()
    solid.export(str(tmp_path / name))
    loaded = trimesh.load(tmp_path / name, process=False)
    assert np.array_equal(loaded.vertices[loaded.faces], solid.mesh().vertices[solid.mesh().faces])
    assert loaded.is_watertight and loaded.is_winding_consistent
    assert loaded.volume == pytest.approx(solid.measure())


def test_segments_are_exported_in_the_plane_z_0(tmp_path):
    boundary = jaxpoly.boundary_of(diamond(2))
    vertices, faces = boundary.mesh()
    boundary.export(tmp_path / "loop.obj")
    lines = [line.split() for line in (tmp_path / "loop.obj").read_text().splitlines()]
    assert [list(map(float, rest)) for kind, *rest in lines if kind == "v"] == [[*v, 0] for v in vertices]
    assert [list(map(int, rest)) for kind, *rest in lines if kind == "l"] == (faces + 1).tolist()
    boundary.export(tmp_path / "loop.ply")
    assert trimesh.load(tmp_path / "loop.ply").length == pytest.approx(boundary.measure())


@pytest.mark.parametrize(
    ("path", "message"), [("mesh.stl", r"\.ply or \.obj"), ("missing/mesh.ply", "Cannot write"), (3, "path")]
)
def test_bad_paths_are_refused(path, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(jaxpoly.InputError, match=message):
        jaxpoly.boundary_of(diamond(2)).export(path)
    assert not list(tmp_path.iterdir())


def test_a_failed_export_keeps_the_earlier_file(tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    boundary, path = jaxpoly.boundary_of(diamond(2)), tmp_path / "mesh.ply"
    path.write_text("earlier")
    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(jaxpoly.InputError, match="No space left"):
        boundary.export(path)
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "earlier"
