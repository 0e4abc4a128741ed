"""What the complex says about a network: its regions, and how they join into pieces and components."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from jaxpoly._bits import pack, words_for
from jaxpoly._complex import Complex, complex_of
from jaxpoly._domain import GivenDomain
from jaxpoly._network import Layer, Network
from jaxpoly._topology import node_labels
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
        bents = [stage.bent for stage in stages]
        *hidden, last = as_network(stages).layers
        # A constant output cuts nothing.
        constant = Layer(np.zeros((len(last.kernel), 1)), np.ones(1), np.zeros(0))
        self.linear = scope.complex_of(Network([*hidden, constant])).linear_regions()
        by_stage = np.split(self.linear.signs > 0, np.cumsum([bent.sum() for bent in bents]), axis=1)
        # A bit for each unit.
        self.signs = [
            pack(active, np.flatnonzero(bent), words_for(len(bent)))
            for active, bent in zip(by_stage, bents, strict=False)
        ]

    def after_each_stage(self) -> list[int]:
        """How many regions the stages so far cut out."""
        groups = np.zeros(len(self.linear), dtype=np.int64)
        counts = []
        for words in self.signs:
            groups, members = refine(groups, words)
            counts.append(len(members))
        return counts

    def pieces(self, labels: Int[np.ndarray, " regions"]) -> int:
        """How many sets are left when regions with the same label join across their shared facets."""
        first, second = self.linear.complex.dual_graph().nonzero()
        joined = labels[first] == labels[second]
        return int(node_labels(len(labels), first[joined], second[joined]).max()) + 1


def open_components(cx: Complex, side: int) -> int:
    """Of the open set where the output has this sign."""
    d = cx.dimension
    facets, regions = (np.flatnonzero(cx.cells(k)[:, -1] == side) for k in (d - 1, d))
    incidence = cx.boundary_matrix(d).tocsr()[facets][:, regions].astype(bool)
    return int(node_labels(len(regions), *(incidence.T @ incidence).nonzero()).max(initial=-1)) + 1
