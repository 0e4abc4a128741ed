import networks
import numpy as np
import pytest

import jaxpoly


@pytest.mark.parametrize("kind", ["normal", "integer", "zero_bias", "low_rank", "integer_classifier"])
@pytest.mark.parametrize("domain", [None, jaxpoly.Box(-1, 2)])
def test_cell_vertices_follow_the_boundary_matrices(kind, domain):
    cx = jaxpoly.complex_of(networks.MAKERS[kind]((3, 5, 4, 1), 0), domain=domain)
    for cells in (cx, cx.decision_boundary(), cx.linear_regions().complex):
        paths = np.eye(cells.f_vector[0])
        for k in range(4):
            paths = cells.boundary_matrix(k).T @ paths if k else paths
            found = cells.cell_vertices(k)
            assert found.has_canonical_format and np.array_equal(found.toarray(), paths > 0)


def test_the_cells_of_a_cube_have_their_corners():
    cube = jaxpoly.complex_of([(np.zeros((3, 1)), np.ones(1))], domain=jaxpoly.Box(0, 1))
    assert [set(cube.cell_vertices(k).sum(1)) for k in range(4)] == [{1}, {2}, {4}, {8}]
    with pytest.raises(jaxpoly.InputError, match="from 0 to 3"):
        cube.cell_vertices(4)
