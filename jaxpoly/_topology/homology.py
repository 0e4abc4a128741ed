"""Betti numbers over GF(2), for many networks at once.

The chain complex is shrunk first. Each step cancels cells against facets of theirs, which keeps the
homology (algebraic Morse theory). `galois` takes the ranks of what is left, which is seldom anything.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int
from scipy import sparse

from jaxpoly import _memory
from jaxpoly._topology.cells import Cells
from jaxpoly._topology.groups import odd
from jaxpoly._topology.lattice import Lattice

_DENSE_SIDE = 512  # dense elimination is quick up to here
Entries = Int[np.ndarray, "2 entries"]  # the row and the column of each 1 in a matrix


def betti_numbers(
    lattice: Lattice, members: int, compactified: bool
) -> Int[np.ndarray, "members dimensions"]:
    """Every cell must have a vertex. The set then retracts onto its bounded cells.

    All the cells together give Borel-Moore homology: the reduced homology of the compactification.
    """
    cells = [lattice[k] for k in range(lattice.dimension + 1)]
    incidences = sum(len(level.facets) for level in cells)
    _memory.require(40 * incidences, f"The homology of {sum(map(len, cells)):,} cells")
    chains = _Chains(cells)
    if not compactified:
        for k, level in enumerate(cells):
            chains.keep(k, ~level.unbounded)
    chains.shrink()
    betti = np.stack([np.bincount(member, minlength=members) for member in chains.members], 1)
    for k in range(1, len(cells)):
        betti[:, k - 1 : k + 1] -= chains.ranks(k, members)[:, None]
    if compactified:
        # Each line raises Borel-Moore homology by one dimension. A section has none in its top ones.
        betti = np.roll(betti, lattice.lines, axis=1)
        betti[:, 0] += 1
    return betti


def components(lattice: Lattice, members: int) -> Int[np.ndarray, "members 2"]:
    """How many components are bounded, and how many are not."""
    labels = component_labels(lattice, 0)
    member = np.empty(labels.max(initial=-1) + 1, np.int64)
    member[labels] = lattice[0].member
    unbounded = np.full(len(member), lattice.lines > 0)
    unbounded[labels[lattice[1].ends()[0][lattice[1].unbounded]]] = True
    return np.bincount(2 * member + unbounded, minlength=2 * members).reshape(members, 2)


def component_labels(lattice: Lattice, k: int) -> Int[np.ndarray, " cells"]:
    """The component of each k-cell, numbered by its first vertex. A set is as connected as its edges."""
    _memory.require(64 * len(lattice[1]), f"The components of {len(lattice[1]):,} edges")
    labels = node_labels(len(lattice[0]), *lattice[1].ends())
    for j in range(1, k + 1):
        labels = labels.take(lattice[j].facets.take(lattice[j].starts[:-1]))
    return labels


class _Chains:
    """`maps[k]` takes k-cells, its columns, to their boundaries. `members[k]` has an entry for each."""

    def __init__(self, cells: Sequence[Cells]) -> None:
        self.members = [level.member for level in cells]
        self.maps = [np.stack([level.facets, level.owners]) for level in cells] + [np.zeros((2, 0), np.int32)]

    def shrink(self) -> None:
        """Contracts while that is fast, and eliminates in any map that is then too large for a dense rank."""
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
        """Of what is left of each network's k-th map."""
        ranks = np.zeros(members, np.int64)
        owners = self.members[k][self.maps[k][1]]
        for member in np.unique(owners):
            import galois  # takes a second

            entries = self.maps[k][:, owners == member]
            rows = np.unique(entries[0], return_inverse=True)[1]
            columns = np.unique(entries[1], return_inverse=True)[1]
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
        order = slice(None, None, -1 if transposed else 1)  # swaps the rows with the columns, or not
        nodes, links = self.maps[k][order]
        node_level, link_level = [k - 1, k][order]
        node_count = len(self.members[node_level])
        link_count = len(self.members[link_level])
        weights = np.bincount(links, minlength=link_count)
        light = np.flatnonzero((weights == 1) | (weights == 2))
        if not len(light):
            return
        # The nodes count from 1 here, and 0 is the ground. A link's other end is its total less one end.
        one_end = np.zeros(link_count, np.int32)
        one_end[links] = nodes + 1
        total = np.zeros(link_count, np.int32)
        np.add.at(total, links, nodes + 1)
        forest = spanning_forest(node_count + 1, one_end[light], (total - one_end)[light])
        roots = forest.roots[1:] - 1  # -1 in the ground's tree, whose rows all cancel

        heavy = np.flatnonzero((weights > 2).take(links) & (roots >= 0).take(nodes))
        pairs = odd(roots.take(nodes.take(heavy)).astype(np.int64) << 32 | links.take(heavy))
        self.maps[k] = np.stack([pairs >> 32, pairs & (2**32 - 1)]).astype(np.int32)[order]
        self.keep(node_level, roots == np.arange(node_count))
        self.keep(link_level, np.bincount(light[forest.edges], minlength=link_count) == 0)

    def _eliminate(self, k: int) -> None:
        """Gaussian elimination on many pivots at once. From about five inputs on, contraction can stall."""
        rows, columns = self.maps[k]
        shape = len(self.members[k - 1]), len(self.members[k])
        pivot_rows, pivot_columns = self.maps[k][:, _pivots(self.maps[k], shape)]
        fill = np.bincount(rows)[pivot_rows] @ np.bincount(columns)[pivot_columns]
        _memory.require(48 * (int(fill) + len(rows)), f"The homology of {shape[1]:,} cells")

        matrix = sparse.csr_array((np.ones(len(rows), np.int32), (rows, columns)), shape=shape)
        updated = (matrix + matrix[:, pivot_columns] @ matrix[pivot_rows]).tocoo()
        self.maps[k] = np.stack(updated.coords).astype(np.int32)[:, updated.data % 2 == 1]
        self.keep(k - 1, np.bincount(pivot_rows, minlength=shape[0]) == 0)
        self.keep(k, np.bincount(pivot_columns, minlength=shape[1]) == 0)

    def _size(self) -> int:
        return sum(entries.shape[1] for entries in self.maps)

    def _side(self, k: int) -> int:
        """The rows or the columns of a map that are not empty, whichever are more."""
        return max(int(np.count_nonzero(np.bincount(side))) for side in self.maps[k])


def _pivots(entries: Entries, shape: tuple[int, int]) -> Bool[np.ndarray, " entries"]:
    """Entries whose rows and columns cross in an identity matrix, chosen to add few others (Markowitz)."""
    rows, columns = entries
    cost = (np.bincount(rows)[rows] - 1) * (np.bincount(columns)[columns] - 1)
    priority = np.argsort(np.argsort(cost, kind="stable"))  # 0 is the best
    best_in_row = np.full(shape[0], len(cost))
    best_in_column = np.full(shape[1], len(cost))
    np.minimum.at(best_in_row, rows, priority)
    np.minimum.at(best_in_column, columns, priority)
    one = best_in_row[rows]
    other = best_in_column[columns]

    # By priority. An entry that is beaten in its row or its column waits.
    chosen = np.zeros(len(cost), bool)
    chosen[priority[(one == priority) & (other == priority)]] = True
    # So does the worse of two pivots, if an entry lies in the row of one and the column of the other.
    links_two = chosen[one] & chosen[other] & (one != other)
    chosen[np.maximum(one, other)[links_two]] = False
    return chosen[priority]


class Forest(NamedTuple):
    roots: Int[np.ndarray, " nodes"]  # the lowest node of each node's component
    edges: Int[np.ndarray, " tree_edges"]


def spanning_forest(nodes: int, one: Int[np.ndarray, " edges"], other: Int[np.ndarray, " edges"]) -> Forest:
    """In Borůvka's rounds: every root hooks on to the lowest root beside it, and edges move to the roots."""
    roots = np.arange(nodes, dtype=np.int32)
    edges = np.arange(len(one))
    best_offers = np.full(nodes, 2**62)
    tree = [np.zeros(0, np.int64)]
    hooked_by_round = []
    while len(open_edges := np.flatnonzero(one != other)):
        one, other, edges = (part.take(open_edges) for part in (one, other, edges))
        # An offer is the lower end, with the edge in its low bits, so that no two are equal.
        higher = np.maximum(one, other)
        offers = (np.minimum(one, other).astype(np.int64) << 32) | edges
        np.minimum.at(best_offers, higher, offers)
        taken = np.flatnonzero(best_offers.take(higher) == offers)
        hooked = higher.take(taken)
        parents = (offers.take(taken) >> 32).astype(np.int32)
        roots[hooked] = parents
        while not np.array_equal(parents, grandparents := roots.take(parents)):
            roots[hooked] = parents = grandparents
        tree.append(edges.take(taken))
        hooked_by_round.append(hooked)
        one = roots.take(one)
        other = roots.take(other)
    # A node still points to the root of its own round, which a later round may have hooked.
    for hooked in reversed(hooked_by_round):
        roots[hooked] = roots.take(roots.take(hooked))
    return Forest(roots, np.concatenate(tree))


def node_labels(
    nodes: int, one: Int[np.ndarray, " edges"], other: Int[np.ndarray, " edges"]
) -> Int[np.ndarray, " nodes"]:
    """The component of each node. They count from 0, in the order of their first nodes."""
    roots = spanning_forest(nodes, one, other).roots
    return (np.cumsum(roots == np.arange(nodes)) - 1).take(roots)
