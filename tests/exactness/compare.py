"""Hold everything that jaxpoly says about a network against the exact reference."""

import numpy as np
from networks import MAKERS
from reference import Reference, to_fractions

import jaxpoly

# The widest hidden layer by dimension, which keeps the reference near a tenth of a second.
WIDEST = {1: 8, 2: 7, 3: 5, 4: 4}


def draw(kind, d, seed):
    """A network of this kind with up to three hidden layers, often with a bottleneck."""
    rng = np.random.default_rng([seed, d, list(MAKERS).index(kind)])
    depth = rng.choice([0, 1, 2, 3], p=[0.05, 0.2, 0.5, 0.25])
    hidden = rng.integers(1, WIDEST[d] + 1, size=(depth, 2)).max(axis=1)
    return MAKERS[kind]((d, *hidden.tolist(), 1), int(rng.integers(2**31)))


def draw_box(d, seed):
    """In turn: a cube, a cube with a corner at the origin, and a lopsided box with bounds that round."""
    return [(-1.0, 1.0), (0.0, 2.0), (-0.7 - np.arange(d), 0.3 * np.arange(1, d + 1))][seed % 3]


def as_params(layers):
    return jaxpoly.Network(layers) if len(layers[0]) == 3 else layers


def complex_of(layers, box=None, **options):
    return jaxpoly.complex_of(as_params(layers), domain=box and jaxpoly.Box(*box), **options)


def cells_of(cx, k):
    """In the reference's form."""
    return list(zip(map(tuple, cx.cells(k).tolist()), map(tuple, cx.wall_signs(k).tolist()), strict=True))


def assert_same_cells(cx, exact):
    assert tuple(cx.f_vector) == exact.f_vector, f"f-vector {cx.f_vector}, not {exact.f_vector}"
    cells = [cells_of(cx, k) for k in range(exact.d + 1)]
    for k, found in enumerate(cells):
        assert sorted(found) == sorted(exact.cells[k]), f"{k}-cells"
    for k in range(1, exact.d + 1):
        matrix = cx.boundary_matrix(k).tocoo()
        pairs = [(cells[k - 1][i], cells[k][j]) for i, j in zip(*matrix.coords, strict=True)]
        assert matrix.shape == exact.f_vector[k - 1 : k + 1], f"shape of boundary matrix {k}"
        assert sorted(pairs) == sorted(exact.incidence[k]) and (matrix.data == 1).all(), (
            f"boundary matrix {k}"
        )
    sides = cx.boundary_matrix(exact.d).astype(int)
    touching = (sides.T @ sides).toarray() * (1 - np.eye(len(cells[-1])))
    assert np.array_equal(cx.dual_graph().toarray(), touching), "dual graph"


def assert_same_vertices(cx, exact):
    assert np.array_equal(cx.signs, cx.cells(0)), "signs"
    true = np.array([exact.vertices[cell] for cell in cells_of(cx, 0)], dtype=float).reshape(-1, exact.d)
    assert cx.vertices.shape == true.shape and cx.vertices.dtype == np.float64, "type of vertices"
    error = np.linalg.norm(cx.vertices - true, axis=1) / np.maximum(1, np.linalg.norm(true, axis=1))
    assert (error <= 1e-9).all(), f"a vertex is off by {error.max():.1e}"


def assert_same_set(found, exact, name):
    def summary(closed):
        return [
            tuple(x)
            for x in (closed.f_vector, closed.betti(), closed.betti(compactified=True), closed.components())
        ]

    assert summary(found) == summary(exact), f"{name}: {summary(found)}, not {summary(exact)}"


def assert_same_topology(cx, exact):
    assert_same_set(cx.decision_boundary(), exact.decision_boundary(), "boundary")
    if exact.cuts.outputs == 1:
        assert_same_set(cx.sublevel_set(), exact.sublevel_set(), "sublevel set")
        assert_same_set(cx.superlevel_set(), exact.superlevel_set(), "superlevel set")
    else:
        for c in range(exact.cuts.outputs):
            assert_same_set(cx.class_region(c), exact.class_region(c), f"class {c}")


def assert_locates(cx, exact, box, halfspaces=None):
    """On a grid of halves, which often meets facets. There, the region on either side will do."""
    points = np.random.default_rng(0).integers(-4, 5, size=(12, exact.d)) / 2
    regions = cx.cells(exact.d)
    for point, index in zip(points, cx.locate(points), strict=True):
        if box and not ((box[0] <= point) & (point <= box[1])).all():
            assert index == -1, f"{point} is outside the box"
        elif halfspaces and (to_fractions(halfspaces[0]) @ to_fractions(point) > halfspaces[1]).any():
            assert index == -1, f"{point} is outside the polyhedron"
        else:
            pairs = zip(exact.signs_at(point), regions[index], strict=True)
            assert index >= 0 and all(s in (0, r) for s, r in pairs), f"{point} is not in region {index}"


def assert_exact(cx, exact, box=None, halfspaces=None):
    assert_same_cells(cx, exact)
    assert_same_vertices(cx, exact)
    assert_same_topology(cx, exact)
    assert_locates(cx, exact, box, halfspaces)
    if exact.cuts.outputs == 1:
        assert cx.is_generic == exact.is_generic, f"is_generic is {cx.is_generic}"


def check(layers, box=None):
    exact = Reference(layers, box)
    assert_exact(complex_of(layers, box), exact, box)
    alone = jaxpoly.boundary_of(as_params(layers), domain=box and jaxpoly.Box(*box))
    assert_same_set(alone, exact.decision_boundary(), "boundary alone")
