"""Homology on sets that shrinking alone does not finish, and the hashing beneath the cells."""

from itertools import combinations

import galois
import numpy as np
import pytest

from jaxpoly._topology import Cells, betti_numbers, homology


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
