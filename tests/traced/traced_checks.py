"""Holds a padded complex against the eager call's."""

from functools import partial
from math import prod

import jax
import numpy as np
from scipy.spatial import ConvexHull

import jaxpoly

WIDTHS, BOX, SIZE = (2, 5, 5, 1), jaxpoly.Box(-1, 1), 80
BATCH = 12

# Outside jit, each architecture compiles once for all the tests that make these calls.
in_box = partial(jaxpoly.complex_of, domain=BOX, size=SIZE)


def in_space(members):
    return jax.vmap(partial(jaxpoly.complex_of, size=256))(stack(members))


def float32(layers):
    return jax.tree.map(lambda part: np.asarray(part, np.float32), layers)


def stack(networks):
    return jax.tree.map(lambda *parts: np.stack(parts), *networks)


def member(tree, index):
    return jax.tree.map(lambda part: np.asarray(part)[index], tree)


def assert_same(padded, cx, tolerance=1e-6):
    count = len(cx.vertices)
    assert padded.ok, padded.status
    assert tuple(np.asarray(padded.f_vector).tolist()) == cx.f_vector
    assert np.array_equal(padded.mask, np.arange(len(padded.mask)) < count)
    assert padded.status.counted and padded.status.needed == count
    vertices, signs = np.asarray(padded.vertices), np.asarray(padded.signs)
    assert not vertices[count:].any() and not signs[count:].any()
    # Signs alone do not tell a box's corners apart, so each vertex takes the nearest that has its signs.
    alike = {}
    for row, sequence in enumerate(cx.signs):
        alike.setdefault(sequence.tobytes(), []).append(row)
    for vertex, sequence in zip(vertices[:count], signs[:count], strict=True):
        rows = alike[sequence.tobytes()]
        true = cx.vertices[rows.pop(np.abs(cx.vertices[rows] - vertex).max(1).argmin())]
        assert np.abs(vertex - true).max() <= tolerance * max(1, np.abs(true).max())


def assert_blank(padded):
    assert not padded.ok
    assert not np.any(padded.mask) and not np.any(padded.vertices) and not np.any(padded.signs)
    assert (np.asarray(padded.f_vector) == -1).all()


def hull_measure(cx):
    """The boundary's measure, from the convex hull of each facet's vertices."""
    boundary, d = cx.decision_boundary(), cx.dimension
    if d == 1 or not len(boundary.vertices):
        return len(boundary.vertices)
    corners = boundary.boundary_matrix(1).astype(float)
    for k in range(2, d):
        corners = corners @ boundary.boundary_matrix(k)
    total = 0.0
    for facet in corners.T.toarray() > 0:
        points = boundary.vertices[facet] - boundary.vertices[facet].mean(0)
        flat, spread, _ = (part[..., : d - 1] for part in np.linalg.svd(points, full_matrices=False))
        total += prod(spread) * (np.ptp(flat) if d == 2 else ConvexHull(flat).volume)
    return total
