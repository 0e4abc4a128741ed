"""Betti numbers over GF(2), for many networks at once.

The chain complex is shrunk first. Each step cancels cells against facets of theirs, which keeps the
homology (algebraic Morse theory). `galois` takes the ranks of what is left, which is seldom anything.
"""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Int
from scipy import sparse

from jaxpoly._topology.cells import Cells
from jaxpoly._topology.lattice import Lattice

_DENSE_SIDE = 512  # dense elimination is quick up to here
Entries = Int[np.ndarray, "2 entries"]  # the row and the column of each 1 in a matrix


def betti_numbers(lattice: Lattice, members: int, compactified: bool) -> Int[np.ndarray, "members d+1"]:
    """Every cell must have a vertex. The set then retracts onto its bounded cells.

    All the cells together give Borel-Moore homology: the reduced homology of the compactification.
    """
    cells = [lattice[k] for k in range(lattice.dimension + 1)]
    chains = _Chains(cells)
    if not compactified:
        for k, level in enumerate(cells):
            chains.keep(k, ~level.unbounded)
    chains.shrink()
    betti = np.stack([np.bincount(member, minlength=members) for member in chains.members], 1)
    for k in range(1, len(cells)):
        betti[:, k - 1 : k + 1] -= chains.ranks(k, members)[:, None]
    betti[:, 0] += compactified
    return betti


def components(lattice: Lattice, members: int) -> Int[np.ndarray, "members 2"]:
    """How many components are bounded, and how many are not."""
    vertices, edges = lattice[0], lattice[1]
    one, other = edges.facets[edges.starts[:-1]], edges.facets[edges.starts[1:] - 1]
    roots = _forest(len(vertices), one, other)[0]
    unbounded = np.zeros(len(vertices), bool)
    unbounded[roots[one[edges.unbounded]]] = True
    kinds = (2 * vertices.member + unbounded)[roots == np.arange(len(roots))]
    return np.bincount(kinds, minlength=2 * members).reshape(members, 2)


class _Chains:
    """`maps[k]` takes k-cells, its columns, to their boundaries. `members[k]` has an entry for each."""

    def __init__(self, cells: Sequence[Cells]) -> None:
        self.members = [level.member for level in cells]
        self.maps = [np.stack([level.facets, level.owners]) for level in cells] + [np.zeros((2, 0), np.int32)]

    def shrink(self) -> None:
        steps = [k for k in range(1, len(self.members)) if self.maps[k].size]
        while size := self._size():
            # From both ends, as the first and the last map are graphs, and each cancellation thins the next.
            for up, down in zip(steps, reversed(steps), strict=True):
                self._contract(up, transposed=False)
                self._contract(down, transposed=True)
            if self._size() > 0.9 * size:
                large = [k for k in steps if self._side(k) > _DENSE_SIDE]
                if not large and self._size() == size:
                    return
                for k in large:
                    self._eliminate(k)

    def ranks(self, k: int, members: int) -> Int[np.ndarray, " members"]:
        ranks, owners = np.zeros(members, np.int64), self.members[k][self.maps[k][1]]
        for member in np.unique(owners):
            import galois  # takes a second

            rows, columns = (
                np.unique(side, return_inverse=True)[1] for side in self.maps[k][:, owners == member]
            )
            matrix = np.zeros((rows.max() + 1, columns.max() + 1), np.uint8)
            matrix[rows, columns] = 1
            ranks[member] = np.linalg.matrix_rank(galois.GF2(matrix))
        return ranks

    def keep(self, k: int, kept: Bool[np.ndarray, " cells"]) -> None:
        """Strikes the other k-cells from both of their maps."""
        if kept.all():
            return
        places = np.cumsum(kept, dtype=np.int32) - 1
        self.members[k] = self.members[k][kept]
        for j, axis in ((k, 1), (k + 1, 0)):
            self.maps[j] = self.maps[j].compress(kept.take(self.maps[j][axis]), 1)
            self.maps[j][axis] = places.take(self.maps[j][axis])

    def _contract(self, k: int, transposed: bool) -> None:
        """Columns with two entries join rows into a graph, and those with one join them to the ground.

        A spanning forest of that graph cancels all but one row of each tree, which becomes their sum.
        """
        if not self.maps[k].size:
            return
        order = slice(None, None, -1 if transposed else 1)
        nodes, links = self.maps[k][order]
        node_level, link_level = [k - 1, k][order]
        node_count, link_count = len(self.members[node_level]), len(self.members[link_level])
        weights = np.bincount(links, minlength=link_count)
        light = np.flatnonzero((weights == 1) | (weights == 2))
        if not len(light):
            return
        # Node 0 is the ground.
        one, both = np.zeros(link_count, np.int32), np.zeros(link_count, np.int32)
        one[links] = nodes + 1
        np.add.at(both, links, nodes + 1)
        roots, tree = _forest(node_count + 1, one[light], (both - one)[light])
        roots = roots[1:] - 1

        heavy = np.flatnonzero((weights > 2).take(links) & (roots >= 0).take(nodes))
        self.maps[k] = _odd(roots.take(nodes.take(heavy)), links.take(heavy))[order]
        self.keep(node_level, roots == np.arange(node_count))
        self.keep(link_level, np.bincount(light[tree], minlength=link_count) == 0)

    def _eliminate(self, k: int) -> None:
        """Gaussian elimination on many pivots at once, chosen to add few entries (Markowitz)."""
        rows, columns = self.maps[k]
        shape = len(self.members[k - 1]), len(self.members[k])
        cost = (np.bincount(rows)[rows] - 1) * (np.bincount(columns)[columns] - 1)
        priority = np.argsort(np.argsort(cost, kind="stable"))
        best_in_row, best_in_column = (np.full(size, len(cost)) for size in shape)
        np.minimum.at(best_in_row, rows, priority)
        np.minimum.at(best_in_column, columns, priority)
        # An entry beaten in its row or column waits, and so does the worse of two that an entry links.
        chosen = np.zeros(len(cost) + 1, bool)
        chosen[priority[(best_in_row[rows] == priority) & (best_in_column[columns] == priority)]] = True
        one, other = best_in_row[rows], best_in_column[columns]
        chosen[np.maximum(one, other)[chosen[one] & chosen[other] & (one != other)]] = False
        pivot_rows, pivot_columns = self.maps[k][:, chosen[priority]]

        matrix = sparse.csr_array((np.ones(len(rows), np.int32), (rows, columns)), shape=shape)
        updated = (matrix + matrix[:, pivot_columns] @ matrix[pivot_rows]).tocoo()
        self.maps[k] = np.stack(updated.coords).astype(np.int32)[:, updated.data % 2 == 1]
        self.keep(k - 1, np.bincount(pivot_rows, minlength=shape[0]) == 0)
        self.keep(k, np.bincount(pivot_columns, minlength=shape[1]) == 0)

    def _size(self) -> int:
        return sum(entries.shape[1] for entries in self.maps)

    def _side(self, k: int) -> int:
        return max(int(np.count_nonzero(np.bincount(side))) for side in self.maps[k])


def _odd(rows: Int[np.ndarray, " n"], columns: Int[np.ndarray, " n"]) -> Entries:
    """The entries that occur an odd number of times."""
    entries, counts = np.unique(rows.astype(np.int64) << 32 | columns, return_counts=True)
    entries = entries[counts & 1 == 1]
    return np.stack([entries >> 32, entries & 2**32 - 1]).astype(np.int32)


def _forest(
    nodes: int, one: Int[np.ndarray, " edges"], other: Int[np.ndarray, " edges"]
) -> tuple[Int[np.ndarray, " nodes"], Int[np.ndarray, " tree_edges"]]:
    """The lowest node of each node's component, and the edges of a spanning forest, by Borůvka's rounds."""
    roots, edges, tree = np.arange(nodes, dtype=np.int32), np.arange(len(one)), [np.zeros(0, np.int64)]
    hooks, rounds = np.full(nodes, 2**62), []
    while len(open_edges := np.flatnonzero(one != other)):
        one, other, edges = one.take(open_edges), other.take(open_edges), edges.take(open_edges)
        high = np.maximum(one, other)
        offers = np.minimum(one, other).astype(np.int64) << 32 | edges
        np.minimum.at(hooks, high, offers)
        taken = np.flatnonzero(hooks.take(high) == offers)
        hooked, parents = high.take(taken), (offers.take(taken) >> 32).astype(np.int32)
        roots[hooked] = parents
        while not np.array_equal(parents, grandparents := roots.take(parents)):
            roots[hooked] = parents = grandparents
        tree.append(edges.take(taken))
        rounds.append(hooked)
        one, other = roots.take(one), roots.take(other)
    for hooked in reversed(rounds):
        roots[hooked] = roots.take(roots.take(hooked))
    return roots, np.concatenate(tree)
