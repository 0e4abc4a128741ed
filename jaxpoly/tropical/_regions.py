"""What the complex says about a network: its regions, and how they join into pieces and components."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int, UInt32
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from jaxpoly import _memory
from jaxpoly._bits import Words, pack_in_order, words_for
from jaxpoly._complex import Complex, complex_of
from jaxpoly._complex.regions import LinearRegions
from jaxpoly._domain import GivenDomain
from jaxpoly._network import Layer, Network
from jaxpoly._topology import Index
from jaxpoly._topology.keys import group, row_keys
from jaxpoly.tropical._pullback import refine
from jaxpoly.tropical._stages import Stage, as_network


class Scope(NamedTuple):
    """The keywords of `complex_of` that hold for every complex of one network."""

    domain: GivenDomain
    max_vertices: int | None
    progress: bool | None

    def complex_of(self, network: Network) -> Complex:
        return complex_of(network, **self._asdict())


class Regions:
    """The full-dimensional cells that the bent units cut out."""

    def __init__(self, stages: Sequence[Stage], scope: Scope) -> None:
        self.scope = scope
        self.dimension = len(stages[0].kernel)
        self._bent = [stage.bent for stage in stages]
        *hidden, last = as_network(stages).layers
        # A constant output cuts nothing.
        constant = Layer(np.zeros((len(last.kernel), 1)), np.ones(1), np.zeros(0))
        self._complex = scope.complex_of(Network([*hidden, constant]))
        self._words = self._sign_words()
        ends = np.cumsum([words_for(len(bent)) for bent in self._bent])
        self.signs = np.split(self._words, ends[:-1], axis=1)

    @property
    def linear(self) -> LinearRegions:
        """The same regions with their faces, in another order."""
        return self._complex.linear_regions()

    def linear_order(self) -> Int[np.ndarray, " regions"]:
        """The row of `signs` that each of `linear` has."""
        return Index(self._words).find(self._pack(self.linear.signs > 0))

    def __len__(self) -> int:
        return len(self._words)

    def after_each_stage(self) -> list[int]:
        """How many regions the stages so far cut out."""
        groups = np.zeros(len(self), dtype=np.int64)
        counts = []
        for words in self.signs:
            groups, members = refine(groups, words)
            counts.append(len(members))
        return counts

    def pieces(self, labels: Int[np.ndarray, " regions"]) -> int:
        """How many sets are left when regions with the same label join across their shared facets."""
        labels = labels[self.linear_order()]
        first, second = self.linear.complex.dual_graph().nonzero()
        joined = labels[first] == labels[second]
        graph = sparse.coo_array((joined[joined], (first[joined], second[joined])), (len(self),) * 2)
        return _components(graph)

    def _sign_words(self) -> Words:
        """Where every vertex is simple, the regions are their orthants, and no other cell need be built."""
        cx = self._complex
        d = self.dimension
        signs = cx.signs
        zeros = np.hstack([signs, cx.wall_signs(0)]) == 0
        if not len(signs) or np.count_nonzero(zeros) != d * len(signs):
            return self._pack(cx.cells(d) > 0)
        # A wall has only its inside, so releasing it sets no bit.
        bits = self._pack(np.eye(zeros.shape[1], signs.shape[1], dtype=bool))
        basis = (np.flatnonzero(zeros) % zeros.shape[1]).reshape(-1, d)
        return _orthants(self._pack(signs > 0), basis, bits)

    def _pack(self, active: Bool[np.ndarray, "cells N"]) -> Words:
        """From a flag for each neuron to a bit for each unit. Each stage starts a word."""
        words = []
        start = 0
        for bent in self._bent:
            units = neurons = active[:, start : start + bent.sum()]
            start += neurons.shape[1]
            if not bent.all():
                units = np.zeros((len(active), len(bent)), dtype=bool)
                units[:, bent] = neurons
            words.append(pack_in_order(units))
        return np.hstack(words)


def open_components(cx: Complex, side: int) -> int:
    """Of the open set where the output has this sign."""
    d = cx.dimension
    facets, regions = (np.flatnonzero(cx.cells(k)[:, -1] == side) for k in (d - 1, d))
    incidence = cx.boundary_matrix(d).tocsr()[facets][:, regions].astype(bool)
    return _components(incidence.T @ incidence)


def _orthants(
    vertices: Words, basis: Int[np.ndarray, "cells d"], bits: UInt32[np.ndarray, "columns words"]
) -> UInt32[np.ndarray, "regions words"]:
    """The distinct rows that come of setting any of a vertex's d zeros, `bits[basis]` (Lemma 21)."""
    count, d = basis.shape
    _memory.require(64 * count * 2**d, "The regions")
    # A row's key is a sum over its bits, so the keys of a vertex's orthants are found by adding.
    keys = np.empty((2**d, count), dtype=np.uint64)
    changes = row_keys(bits)
    keys[0] = row_keys(vertices)
    for i, zero in enumerate(basis.T):
        np.add(keys[: 2**i], changes.take(zero), out=keys[2**i : 2 ** (i + 1)])

    def rows_of(places: Int[np.ndarray, " n"]) -> UInt32[np.ndarray, "n words"]:
        orthant, vertex = np.divmod(places, count)
        rows = vertices.take(vertex, 0)
        for i, zero in enumerate(basis.T):
            rows |= bits.take(zero.take(vertex), 0) * (orthant[:, None] >> i & 1).astype(np.uint32)
        return rows

    order, starts = group(keys.ravel(), rows_of)
    return rows_of(order[starts[:-1]])


def _components(graph: sparse.sparray) -> int:
    return int(connected_components(graph, directed=False)[0])
