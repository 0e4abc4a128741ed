"""The numbered results of Masden (2022) hold on what jaxpoly returns for generic networks."""

from itertools import product

import networks
import numpy as np
import pytest
from exactness.compare import complex_of
from reference import Reference

import jaxpoly

WIDTHS = [(1, 4, 3, 1), (2, 5, 4, 1), (2, 3, 3, 3, 1), (3, 4, 3, 1), (4, 5, 1)]


@pytest.fixture(scope="module", params=WIDTHS, ids=str)
def layers(request):
    return networks.normal(request.param, seed=16)


@pytest.fixture(scope="module")
def cx(layers):
    return complex_of(layers)


@pytest.fixture(scope="module")
def cells(cx):
    return np.vstack([cx.cells(k) for k in range(cx.dimension + 1)])


@pytest.fixture(scope="module")
def faces(layers, cells):
    """`faces[i, j]`: cell i is a face of cell j, by the reference's geometry and not by signs."""
    index = {tuple(row): i for i, row in enumerate(cells.tolist())}
    faces = np.eye(len(cells), dtype=bool)
    for pairs in Reference(layers).incidence:
        for (facet, _), (cell, _) in pairs:
            faces[:, index[cell]] |= faces[:, index[facet]]
    return faces


def rows(signs):
    return {tuple(row) for row in signs.tolist()}


def cofacets(signs):
    return {(*signs[:i], s, *signs[i + 1 :]) for i, old in enumerate(signs) if old == 0 for s in (-1, 1)}


def test_theorem_14_sign_sequences_are_injective(cells):
    assert len(rows(cells)) == len(cells)


def test_theorem_15_regions_do_not_fix_the_topology():
    loop, line = (complex_of(layers) for layers in networks.theorem_15_pair())
    assert loop.is_generic and line.is_generic
    assert rows(loop.cells(2)) == rows(line.cells(2))
    assert (loop.f_vector, line.f_vector) == ((7, 17, 11), (6, 16, 11))
    assert (loop.decision_boundary().betti(), line.decision_boundary().betti()) == ((1, 1, 0), (1, 0, 0))
    assert (loop.decision_boundary().components(), line.decision_boundary().components()) == ((1, 0), (0, 1))


def test_lemma_16_zeros_count_the_codimension(cx):
    assert cx.is_generic
    for k in range(cx.dimension + 1):
        assert set((cx.cells(k) == 0).sum(axis=1)) == {cx.dimension - k}


def test_lemma_18_a_product_of_cells_is_a_cell(cells):
    products = jaxpoly.sign_product(cells[:, None], cells[None])
    np.testing.assert_array_equal(products, np.where(cells[:, None] != 0, cells[:, None], cells[None]))
    digits = 3 ** np.arange(cells.shape[1])
    assert set(np.unique(products @ digits)) == set(cells @ digits)


def test_lemma_19_faces_are_absorbed(cells, faces):
    products = jaxpoly.sign_product(cells[:, None], cells[None])
    np.testing.assert_array_equal((products == cells[None]).all(axis=-1), faces)
    np.testing.assert_array_equal(jaxpoly.is_face(cells[:, None], cells[None]), faces)


def test_lemma_19_faces_of_one_cell_commute(cells, faces):
    products = jaxpoly.sign_product(cells[:, None], cells[None])
    share_a_coface = np.float32(faces) @ np.float32(faces).T > 0
    np.testing.assert_array_equal((products == products.swapaxes(0, 1)).all(axis=-1), share_a_coface)


def test_theorem_20_the_vertices_fix_every_cell(cx, cells):
    filled = {
        cell for signs in cx.signs.tolist() for cell in product(*([s] if s else [-1, 0, 1] for s in signs))
    }
    assert filled == rows(cells)


def test_theorem_20_the_dual_is_a_pure_cubical_complex(cx):
    dual, d = cx.sign_complex(), cx.dimension
    for k in range(d + 1):
        assert rows(dual.cubes(k)) == rows(cx.cells(d - k))
    for k in range(1, d + 1):
        matrix = dual.boundary_matrix(k).toarray()
        assert matrix.any(axis=1).all()
        for cube, column in zip(dual.cubes(k).tolist(), matrix.T, strict=True):
            assert rows(dual.cubes(k - 1)[column == 1]) == cofacets(cube)


def test_lemma_21_cofacets_replace_one_zero(cx):
    for k in range(cx.dimension):
        for cell, row in zip(cx.cells(k).tolist(), cx.boundary_matrix(k + 1).toarray(), strict=True):
            assert rows(cx.cells(k + 1)[row == 1]) == cofacets(cell)


def test_a_degenerate_network_has_no_cubical_dual():
    with pytest.raises(jaxpoly.JaxpolyError, match="generic"):
        complex_of(networks.zero_bias((2, 5, 1))).sign_complex()
