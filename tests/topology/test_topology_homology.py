"""Homology on sets that shrinking alone does not finish, and the hashing beneath the cells."""

from itertools import combinations

import galois
import numpy as np
import pytest

from jaxpoly._topology import Cells, Index, betti_numbers, distinct, homology
from jaxpoly._topology.keys import group


class Simplicial(list):
    """A random simplicial complex, which stands in for a `Lattice`."""

    dimension = 3

    def __init__(self, vertices, chance, rng):
        faces = [[(v,) for v in range(vertices)]]
        for k in (1, 2, 3):
            known = set(faces[-1])
            spanned = (
                s for s in combinations(range(vertices), k + 1) if known.issuperset(combinations(s, k))
            )
            faces.append([s for s in spanned if k == 1 or rng.random() < chance])
        for k, level in enumerate(faces):
            index = {face: i for i, face in enumerate(faces[k - 1])} if k else {}
            facets = np.array([index[face] for s in level for face in combinations(s, k) if k], np.int32)
            none, starts = np.zeros(len(level), np.int32), (k + 1) * bool(k) * np.arange(len(level) + 1)
            self.append(Cells(None, none, none > 0, facets, starts, len(index)))


@pytest.mark.parametrize("dense_side", [4, 512])
@pytest.mark.parametrize("chance", [0.3, 0.6, 0.8])
def test_betti_numbers_equal_those_of_dense_ranks(chance, dense_side, monkeypatch):
    monkeypatch.setattr(homology, "_DENSE_SIDE", dense_side)
    cells = Simplicial(14, chance, np.random.default_rng(0))
    ranks = [
        0,
        *(np.linalg.matrix_rank(galois.GF2(level.boundary_matrix().toarray())) for level in cells[1:]),
        0,
    ]
    expected = [len(level) - ranks[k] - ranks[k + 1] for k, level in enumerate(cells)]
    assert betti_numbers(cells, 1, False)[0].tolist() == expected


def test_keys_that_share_their_first_half_stay_apart():
    keys = np.random.default_rng(0).integers(0, 5, (2, 200)).astype(np.uint64) << np.uint64(40)
    order, starts = group(keys)
    groups = [{tuple(key) for key in keys.T[rows].tolist()} for rows in np.split(order, starts[1:-1])]
    assert all(len(found) == 1 for found in groups) and len(groups) == len(np.unique(keys, axis=1).T)


def test_rows_are_found_by_their_bits():
    rows = np.random.default_rng(0).integers(0, 3, (300, 4)).astype(np.uint32) << np.uint32(30)
    table, first, places = np.unique(rows, axis=0, return_index=True, return_inverse=True)
    assert np.array_equal(distinct(rows), first[places])
    assert np.array_equal(Index(table).find(rows), places)
    assert (Index(table).find(rows + np.uint32(1)) == -1).all()
