"""Layers, zero sets and chosen cells, against the exact reference."""

import pickle

import networks
import numpy as np
import pytest
from exactness.compare import assert_same_cells, assert_same_set, cells_of, complex_of, draw, draw_box
from reference import ClosedSet, Reference

import jaxpoly
from jaxpoly import Box, InputError

SLOW_KINDS = ["normal", "integer", "zero_bias", "dead", "integer_skip", "twins"]
KINDS = [
    "low_rank",
    "integer_classifier",
    *(pytest.param(kind, marks=pytest.mark.slow) for kind in SLOW_KINDS),
]
cases = pytest.mark.parametrize("kind", KINDS)


def examples(kind, seed=0):
    for d, is_boxed in (1, False), (2, False), (2, True), (3, False), (3, True):
        yield draw(kind, d, seed), draw_box(d, seed) if is_boxed else None


def grid():
    """Three by three squares with sides of 2."""
    hidden = np.kron(np.eye(2), [1, 1]), np.tile([-1.0, 1], 2)
    return jaxpoly.complex_of([hidden, (np.zeros((4, 1)), np.ones(1))], domain=Box(-3, 3))


def first_layers(layers, k):
    """With a constant output, which cuts nothing."""
    head = np.zeros((len(layers[k - 1][1]), 1)), np.ones(1), np.zeros(0)
    return [*layers[:k], head[: len(layers[0])]]


def closure(exact, k, chosen):
    kept = set(chosen)
    for j in range(k, 0, -1):
        kept |= {facet for facet, cell in exact.incidence[j] if cell in kept}
    closed = ClosedSet(exact, lambda _: False)
    closed.pieces = [piece for piece, cell in exact.cell_of.items() if cell in kept]
    closed.f_vector = tuple(len(cells & kept) for cells in exact.cells)
    return closed, kept


def assert_labels(cells):
    """Faces share their labels, and there are as many labels as components."""
    labels = [cells.component_labels(k) for k in range(cells.dimension + 1)]
    assert [len(own) for own in labels] == list(cells.f_vector)
    for k in range(1, len(labels)):
        facets, owners = cells.boundary_matrix(k).nonzero()
        assert np.array_equal(labels[k - 1][facets], labels[k][owners])
    assert np.unique(np.concatenate(labels)).tolist() == list(range(sum(cells.components())))


def assert_survives(cells, path):
    cells.save(path)
    points = np.random.default_rng(0).integers(-4, 5, (6, cells.dimension)) / 2
    for again in jaxpoly.load(path), pickle.loads(pickle.dumps(cells)):
        assert (again.name, again.betti()) == (cells.name, cells.betti())
        assert all(cells_of(again, k) == cells_of(cells, k) for k in range(cells.dimension + 1))
        assert again.measure() == pytest.approx(cells.measure())
        np.testing.assert_allclose(again.distance(points)[0], cells.distance(points)[0], atol=1e-8)


@cases
def test_the_regions_of_the_first_layers(kind):
    for layers, box in examples(kind):
        cx = complex_of(layers, box)
        for k in range(1, len(layers)):
            regions, exact = cx.linear_regions(layers=k), Reference(first_layers(layers, k), box)
            assert regions.complex.f_vector == exact.f_vector
            for j, cells in enumerate(exact.cells):
                assert {((*signs, 1), walls) for signs, walls in cells_of(regions.complex, j)} == cells
            x = values = regions.interior_points()
            for layer in cx.network.layers[:k]:
                values = layer.activate(values @ layer.kernel + layer.bias)
            found = np.einsum("rod,rd->ro", regions.weights, x) + regions.biases
            np.testing.assert_allclose(found, values[:, : layer.neurons], atol=1e-8)
            assert regions.locate(x).tolist() == list(range(len(regions)))
            normals, offsets, owners = regions.halfspaces()
            assert ((normals * x[owners]).sum(1) < offsets).all()


@cases
def test_zero_sets(kind, tmp_path):
    for layers, box in examples(kind):
        cx, exact = complex_of(layers, box), Reference(layers, box)
        for column in range(sum(cx.network.widths[1:])):
            found = cx.zero_set(column)
            assert_same_set(found, ClosedSet(exact, lambda signs, j=column: signs[j] == 0), found.name)
        found = cx.zero_set(column // 2)
        assert_labels(found)
        assert_survives(found, tmp_path / "zeros.npz")


@cases
def test_chosen_cells(kind, tmp_path):
    rng = np.random.default_rng(0)
    for layers, box in examples(kind):
        cx, exact = complex_of(layers, box), Reference(layers, box)
        for k, count in enumerate(cx.f_vector):
            rows = np.flatnonzero(rng.random(count) < 0.4)
            found = cx.subcomplex(rows, dimension=k)
            closed, kept = closure(exact, k, [cells_of(cx, k)[row] for row in rows])
            assert_same_set(found, closed, f"chosen {k}-cells")
            for j in range(cx.dimension + 1):
                assert cells_of(found, j) == [cell for cell in cells_of(cx, j) if cell in kept]
            assert found.measure() == pytest.approx(cx.volumes(k)[rows].sum())
            assert found.distance(cx.interior_points(k)[rows])[0].max(initial=0) < 1e-8
            assert_labels(found)
            assert_survives(found, tmp_path / "chosen.npz")
        whole = cx.subcomplex(np.ones(count, bool))
        assert_same_cells(whole, exact)
        np.testing.assert_allclose(whole.rays().directions, cx.rays().directions)


@cases
def test_cells_chosen_from_regions_and_from_subcomplexes(kind, tmp_path):
    for layers, box in examples(kind):
        cx = complex_of(layers, box)
        k = cx.dimension - 1
        exact = Reference(layers, box)
        rows = np.arange(0, cx.decision_boundary().f_vector[k], 2)
        found = cx.decision_boundary().subcomplex(rows, k)
        assert_same_set(
            found, closure(exact, k, cells_of(cx.decision_boundary(), k)[::2])[0], "of a boundary"
        )
        assert_survives(found, tmp_path / "boundary.npz")
        if len(layers) > 1:
            regions = cx.linear_regions(layers=1).complex
            found = regions.subcomplex(np.arange(0, regions.f_vector[-1], 3))
            chosen = [((*signs, 1), walls) for signs, walls in cells_of(regions, k + 1)[::3]]
            assert_same_set(
                found, closure(Reference(first_layers(layers, 1), box), k + 1, chosen)[0], "regions"
            )
            assert_survives(found, tmp_path / "regions.npz")


@pytest.mark.parametrize("kind", [*KINDS, "near_concurrent", "tiny_biases"])
def test_polygons(kind):
    for d in 2, 3:
        layers, box = networks.MAKERS[kind]((d, 4, 3, 1), 1), (-1.0, 2.0)
        cx, exact = complex_of(layers, box), Reference(layers, box)
        points = np.array([exact.vertices[cell] for cell in cells_of(cx, 0)])
        ends = cx.cell_vertices(1).indices.reshape(-1, 2)
        for polygon, sides in zip(cx.polygons(), cx.boundary_matrix(2).T.toarray(), strict=True):
            steps = np.sort(np.column_stack([polygon, np.roll(polygon, 1)]))
            assert sorted(steps.tolist()) == sorted(ends[sides > 0].tolist())
            x, y = points[polygon].T[:2]
            assert d > 2 or x @ np.roll(y, -1) - y @ np.roll(x, -1) > 0


@pytest.mark.parametrize("kind", ["normal", "integer", "classifier"])
def test_meshes_of_chosen_cells_and_zero_sets(kind):
    cx = complex_of(networks.MAKERS[kind]((3, 4, 4, 1), 2), (-1.0, 2.0))
    for cells in cx, cx.linear_regions(layers=1).complex:
        solid = cells.subcomplex(np.arange(0, cells.f_vector[3], 2))
        vertices, faces = solid.mesh()
        assert np.linalg.det(vertices[faces]).sum() / 6 == pytest.approx(solid.measure())
        sheet = cells.subcomplex(np.arange(0, cells.f_vector[2], 2), 2)
        a, b, c = sheet.mesh().vertices[sheet.mesh().faces.T]
        assert np.linalg.norm(np.cross(b - a, c - a), axis=1).sum() / 2 == pytest.approx(sheet.measure())
    first = cx.network.layers[0]
    for unit in range(4):
        assert (cx.zero_set(unit).mesh().normals @ first.kernel[:, unit] > 0).all()


def test_a_ring_of_squares():
    cx = grid()
    ring = cx.subcomplex(np.arange(9) != cx.locate([0, 0]))
    assert ring.betti() == (1, 1, 0) and ring.measure() == pytest.approx(32)
    assert ring.distance([[0, 0.25], [3, 3], [2, 0], [5, 0]]).distances.tolist() == pytest.approx(
        [0.75, 0, 0, 2]
    )
    wall = cx.subcomplex(cx.wall_signs(1)[:, 0] == 0, dimension=1)
    assert wall.distance([[-3, 0.1], [-2, 0.1]]).distances.tolist() == [0, pytest.approx(1)]
    nothing = cx.subcomplex([])
    assert (nothing.betti(), nothing.measure(), nothing.polygons()) == ((0, 0, 0), 0, [])


@cases
def test_what_changes_between_two_networks(kind):
    for layers, box in examples(kind):
        moved = [(kernel, bias + 0.25, *slopes) for kernel, bias, *slopes in layers]
        for k in [None, *range(1, len(layers))]:
            old, new = (complex_of(each, box).linear_regions(layers=k) for each in (layers, moved))
            rows = {signs.tobytes(): row for row, signs in enumerate(old.signs)}
            assert new.match(old).tolist() == [rows.get(signs.tobytes(), -1) for signs in new.signs]
            before, now = cells_of(old.complex, 0), cells_of(new.complex, 0)
            gained, lost = new.complex.vertex_changes(old.complex)
            assert {now[row] for row in gained} == set(now) - set(before)
            assert {before[row] for row in lost} == set(before) - set(now)


def test_networks_with_other_helpers_are_compared_by_their_signs():
    full = networks.integer((2, 4, 3, 1), 1)
    flat = [(full[0][0] * [[1], [0]], full[0][1]), *full[1:]]
    regions = [complex_of(layers).linear_regions() for layers in (full, flat)]
    for old, new in regions, regions[::-1]:
        rows = {signs.tobytes(): row for row, signs in enumerate(old.signs)}
        assert new.match(old).tolist() == [rows.get(signs.tobytes(), -1) for signs in new.signs]
        assert new.match(old).max() >= 0


def test_bad_choices_are_refused():
    cx, unbounded = grid(), complex_of(networks.normal((2, 3, 3, 1)))
    for mistake, message in (
        (lambda: cx.subcomplex(cx.locate([[9, 9]])), "outside the domain"),
        (lambda: cx.subcomplex([9]), "there are 9"),
        (lambda: cx.subcomplex([0.5]), "float64"),
        (lambda: cx.subcomplex([True, False]), r"shape \(2,\)"),
        (lambda: cx.subcomplex([0], dimension=3), "from 0 to 2"),
        (lambda: cx.zero_set(5), "from 0 to 4"),
        (lambda: cx.linear_regions(layers=2), "1 hidden layers"),
        (lambda: cx.linear_regions().match(cx), "linear_regions"),
        (lambda: unbounded.linear_regions(1).match(unbounded.linear_regions()), "2-3 and 2-3-3"),
        (lambda: cx.vertex_changes(cx.linear_regions().complex), "equal widths"),
        (unbounded.polygons, "unbounded"),
    ):
        with pytest.raises(InputError, match=message):
            mistake()
