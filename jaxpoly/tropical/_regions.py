"""What the complex says about a network: its regions, and how they join into pieces and components."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Int

import jaxpoly
from jaxpoly._network import Layer, Network
from jaxpoly.tropical._pullback import pack, refine
from jaxpoly.tropical._stages import Stage, as_network


class Regions:
    """The full-dimensional cells that the bent units cut out. `options` are keywords of `complex_of`."""

    def __init__(self, stages: Sequence[Stage], options: dict[str, Any]) -> None:
        self.options = options
        self.dimension = len(stages[0].kernel)
        *hidden, last = as_network(stages).layers
        # A constant output cuts nothing.
        constant = Layer(np.zeros((len(last.kernel), 1)), np.ones(1), np.zeros(0))
        self._complex = jaxpoly.complex_of(Network([*hidden, constant]), **options)
        cells = self._complex.cells(self.dimension)
        self.signs, start = [], 0
        for stage in stages:
            active = cells[:, start : start + stage.bent.sum()] > 0
            start += active.shape[1]
            if not stage.bent.all():
                neurons, active = active, np.zeros((len(cells), len(stage.bent)), dtype=bool)
                active[:, stage.bent] = neurons
            self.signs.append(pack(active))

    def __len__(self) -> int:
        return len(self.signs[0])

    def after_each_stage(self) -> list[int]:
        """How many regions the stages so far cut out."""
        groups, counts = np.zeros(len(self), dtype=np.int64), []
        for words in self.signs:
            groups = refine(groups, words)
            counts.append(int(groups.max()) + 1)
        return counts

    def pieces(self, labels: Int[np.ndarray, " regions"]) -> int:
        """How many sets are left when regions with the same label join across their shared facets."""
        from scipy.sparse import coo_array

        first, second = self._complex.dual_graph().nonzero()
        joined = labels[first] == labels[second]
        return _components(coo_array((joined[joined], (first[joined], second[joined])), (len(self),) * 2))

    def components(self, stages: Sequence[Stage], level: float) -> tuple[int, int]:
        """Of the open sets where the one output of these stages is above and below the level."""
        cx, d = jaxpoly.complex_of(as_network(stages, level), **self.options), self.dimension
        counts = []
        for side in (1, -1):
            facets, regions = (np.flatnonzero(cx.cells(k)[:, -1] == side) for k in (d - 1, d))
            incidence = cx.boundary_matrix(d).tocsr()[facets][:, regions].astype(bool)
            counts.append(_components(incidence.T @ incidence))
        return counts[0], counts[1]


def _components(graph: Any) -> int:
    from scipy.sparse.csgraph import connected_components

    return int(connected_components(graph, directed=False)[0])
