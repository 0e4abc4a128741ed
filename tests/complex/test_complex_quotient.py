"""A first layer of rank below d. The complex is a smaller one times lines, and is worked out as that."""

import networks
import numpy as np
import pytest
from exactness.compare import assert_exact
from numpy.testing import assert_allclose, assert_array_equal
from reference import Reference
from same import assert_identical

import jaxpoly
from jaxpoly._problem import problem

NETWORKS = {
    "one line": networks.normal((3, 2, 5, 1), 2),
    "two lines": networks.normal((3, 1, 5, 1), 2),
    "integer": networks.integer((3, 2, 5, 1), 4),
    "classifier": networks.classifier((3, 2, 5, 1), 5),
    "low rank": networks.low_rank((3, 5, 5, 1), 3),
}
HALF_SPACE = np.array([[1.0, 2, -3]]), np.array([0.5])


def with_every_axis(layers, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(problem, "idle_lines", lambda *_: np.zeros((), int))
        return jaxpoly.complex_of(layers)


def rows_in(other, cells, k):
    """The row of `other.cells(k)` that each of `cells.cells(k)` is."""
    rows = {row.tobytes(): i for i, row in enumerate(other.cells(k))}
    return np.array([rows[row.tobytes()] for row in cells.cells(k)], int)


@pytest.mark.parametrize("name", NETWORKS)
def test_the_cells_are_exact_and_none_is_cut_along_a_line(name, tmp_path):
    cx = jaxpoly.complex_of(NETWORKS[name])
    assert cx._lines > 0 and not len(cx._cells.fine[4 - cx._lines])
    assert_exact(cx, Reference(NETWORKS[name]))
    assert_array_equal(cx.locate(cx.interior_points(3)), np.arange(cx.f_vector[3]))
    for result in (cx, cx.decision_boundary()):
        result.save(tmp_path / "saved.npz")
        assert_identical(jaxpoly.load(tmp_path / "saved.npz"), result)


def test_in_a_half_space():
    layers = NETWORKS["two lines"]
    cx = jaxpoly.complex_of(layers, domain=jaxpoly.Polyhedron(*HALF_SPACE))
    assert cx._lines == 1
    assert_exact(cx, Reference(layers, halfspaces=HALF_SPACE), halfspaces=HALF_SPACE)


@pytest.mark.parametrize("name", NETWORKS)
def test_geometry_and_answers_are_those_of_the_cut_complex(name, monkeypatch):
    cx = jaxpoly.complex_of(NETWORKS[name])
    cut = with_every_axis(NETWORKS[name], monkeypatch)
    points = np.random.default_rng(0).normal(size=(5, 3))
    for one, other in ((cx, cut), (cx.decision_boundary(), cut.decision_boundary())):
        for k in range(4):
            assert_array_equal(one.volumes(k), other.volumes(k)[rows_in(other, one, k)])
        assert_array_equal(np.sort(rows_in(other, one, 1)[one.rays().edges]), other.rays().edges)
        assert_allclose(one.rays().directions @ NETWORKS[name][0][0], 0, atol=1e-9)
        assert_allclose(one.rays().directions.sum(0), 0)
    assert one.measure() == other.measure() and one.curvature().shape == (0,)
    assert_allclose(one.distance(points).distances, other.distance(points).distances)
    assert cx.extrema(0)[:2] == cut.extrema(0)[:2] and cx.lipschitz() == cut.lipschitz()
    assert len(cx.linear_regions().halfspaces().offsets) == len(cut.linear_regions().halfspaces().offsets)


def test_persistence_and_an_empty_boundary(monkeypatch):
    layers = networks.normal((3, 2, 5, 1), 1)
    cx = jaxpoly.complex_of(layers)
    cut = with_every_axis(layers, monkeypatch)
    for superlevel in (False, True):
        assert len(cx.persistence(superlevel=superlevel)[0])
        np.testing.assert_equal(*(list(each.persistence(superlevel=superlevel)) for each in (cx, cut)))
    with pytest.raises(jaxpoly.InputError, match="unbounded"):
        jaxpoly.boundary_of(layers, level=cx.network([0, 0, 0])[0]).mesh()

    empty = jaxpoly.boundary_of([*layers[:2], (np.abs(layers[2][0]), np.ones(1))])
    assert empty.measure() == 0 and empty.mesh().faces.shape == empty.rays().origins.shape == (0, 3)
    assert empty.betti(compactified=True) == (1, 0, 0, 0)


@pytest.mark.slow
def test_a_stack_of_several_ranks():
    members = [networks.low_rank((3, 5, 5, 1), seed) for seed in range(4)] + [networks.normal((3, 5, 5, 1))]
    batch = jaxpoly.complexes_of(members)
    assert {cx._lines for cx in batch} == {0, 1, 2}
    for i, layers in enumerate(members):
        alone = jaxpoly.complex_of(layers)
        assert_identical(batch[i], alone)
        assert tuple(batch.f_vectors[i]) == alone.f_vector
        assert batch.num_regions[i] == len(alone.linear_regions())
        assert batch.boundary_measures()[i] == alone.decision_boundary().measure()
        assert tuple(batch.boundary_components()[i]) == alone.decision_boundary().components()
        for compactified in (False, True):
            betti = alone.decision_boundary().betti(compactified=compactified)
            assert tuple(batch.boundary_betti(compactified=compactified)[i]) == betti
