"""Keys only bring cells together, so the cells are right however the keys collide."""

import networks
import numpy as np
import pytest
from reference import Reference

import jaxpoly
from jaxpoly._topology import Index, distinct, keys, perturbed


@pytest.fixture(params=[0, 2, 6])
def weak_keys(request, monkeypatch):
    """Keys of so many bits."""
    factors = keys._factors
    kept = np.uint64(2**64 - 2 ** (64 - request.param))
    monkeypatch.setattr(keys, "_factors", lambda stream, count: factors(stream, count) & kept)


def test_rows_are_told_apart_by_their_bits(weak_keys):
    rows = np.random.default_rng(0).integers(0, 3, (300, 4)).astype(np.uint32)
    table, first, places = np.unique(rows, axis=0, return_index=True, return_inverse=True)
    assert np.array_equal(distinct(rows), first[places])
    assert np.array_equal(distinct(rows, np.arange(300)), np.arange(300))
    assert np.array_equal(Index(table).find(rows), places)
    assert (Index(table).find(rows + np.uint32(3)) == -1).all()


@pytest.mark.parametrize("kind", ["normal", "integer", "low_rank", "classifier"])
def test_cells_do_not_rest_on_their_keys(kind, weak_keys):
    for widths, box in ((3, 4, 3, 1), None), ((3, 4, 3, 1), (-1.0, 2.0)), ((4, 4, 1), (-2.0, 2.0)):
        layers = networks.MAKERS[kind](widths, 1)
        exact = Reference(layers, box)
        cx = jaxpoly.complex_of(layers, domain=box and jaxpoly.Box(*box))
        for k, cells in enumerate(exact.cells):
            assert sorted(np.hstack([cx.cells(k), cx.wall_signs(k)]).tolist()) == sorted(
                [*signs, *walls] for signs, walls in cells
            )
            assert cx.boundary_matrix(k).nnz == len(exact.incidence[k])
        assert cx.decision_boundary().f_vector == exact.decision_boundary().f_vector
        assert cx.decision_boundary().betti() == exact.decision_boundary().betti()


def test_a_pruned_neuron_changes_no_count(weak_keys):
    layers = networks.normal((3, 5, 4, 1))
    layers[0][0][:, 0] = layers[0][1][0] = 0
    cx, exact = jaxpoly.complex_of(layers, domain=jaxpoly.Box(-2, 2)), Reference(layers, (-2, 2))
    assert tuple(len(cx.cells(k)) for k in range(4)) == cx.zero_set(0).f_vector == exact.f_vector
    assert cx.sublevel_set().f_vector == exact.sublevel_set().f_vector


def test_signs_that_cancel_in_a_key_are_two_cells():
    apart = np.array(
        [6, 14, -21, -31, 7, -6, 0, 2, 0, 3, 10, -7, -16, 12, 4, -1, -5, 3, 4, 7, -9, -19, -4, -8]
    )
    left, right = (np.unpackbits((s * apart).clip(0).astype(np.uint8), bitorder="little") for s in (1, -1))
    slopes = right.astype(float) - left
    kinks = np.cumsum(slopes != 0)
    layers = [(slopes[None], np.where(slopes, -slopes * kinks, -1.0)), (np.zeros((192, 1)), np.ones(1))]
    assert jaxpoly.complex_of(layers).f_vector == (kinks[-1], kinks[-1] + 1)


def test_more_cells_than_can_be_numbered_are_refused(monkeypatch):
    cx = jaxpoly.complex_of(networks.normal((2, 6, 1)))
    monkeypatch.setattr(perturbed, "MOST_CELLS", len(cx.vertices))
    with pytest.raises(jaxpoly.TooLargeError, match="can be listed"):
        cx.cells(1)
