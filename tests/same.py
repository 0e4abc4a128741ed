"""Comparing two results that should be one."""

import numpy as np


def assert_identical(one, other):
    """The same cells in the same order."""
    assert one.f_vector == other.f_vector
    np.testing.assert_allclose(one.vertices, other.vertices, 2e-9, 2e-9)
    for k in range(one.dimension + 1):
        assert np.array_equal(one.cells(k), other.cells(k))
        assert np.array_equal(one.wall_signs(k), other.wall_signs(k))


def assert_same_in_any_order(one, other):
    assert one.f_vector == other.f_vector
    for k in reversed(range(one.dimension + 1)):
        labels = [np.hstack([cx.cells(k), cx.wall_signs(k)]) for cx in (one, other)]
        orders = [np.lexsort(rows.T) for rows in labels]
        assert np.array_equal(labels[0][orders[0]], labels[1][orders[1]])
    np.testing.assert_allclose(one.vertices[orders[0]], other.vertices[orders[1]], 2e-9, 2e-9)
