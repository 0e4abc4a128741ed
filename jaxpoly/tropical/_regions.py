"""A network together with its linear regions, from which all of its tropical form is read."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int, UInt32

from jaxpoly._bits import pack, pack_in_order, unpack, words_for
from jaxpoly._complex import Complex, LinearRegions, complex_of
from jaxpoly._complex.cellular import Cellular
from jaxpoly._domain import GivenDomain
from jaxpoly.tropical._stages import Stage, as_network

Facets = Int[np.ndarray, " facets"]
Signs = Sequence[UInt32[np.ndarray, "regions _"]]  # for each stage, a bit for each unit with z > t


class Regions(NamedTuple):
    stages: Sequence[Stage]
    keywords: dict[str, Any]  # of `complex_of`, for every complex of this network
    linear: LinearRegions
    signs: Signs

    @classmethod
    def of(cls, stages: Sequence[Stage], keywords: dict[str, Any]) -> "Regions":
        # The outputs' zeros are not wanted, so the complex is given a constant output, which cuts nothing.
        constant = Stage.affine(np.zeros((len(stages[-1].bias), 1)), np.ones(1))
        linear = complex_of(as_network([*stages, constant]), **keywords).linear_regions()
        by_stage = np.split(linear.signs > 0, np.cumsum([stage.bent.sum() for stage in stages]), axis=1)
        signs = [
            pack(active, np.flatnonzero(stage.bent), words_for(len(stage.bent)))
            for active, stage in zip(by_stage, stages, strict=False)
        ]
        return cls(stages, keywords, linear, signs)

    @property
    def domain(self) -> GivenDomain:
        return self.keywords["domain"]

    def ending_at(self, depth: int, unit: int) -> "Regions":
        """The same regions, with the network whose one output is this unit of this stage."""
        stages = [*self.stages[:depth], self.stages[depth].take([unit])]
        signs = [*self.signs[:depth], pack_in_order(unpack(self.signs[depth], np.array([unit])))]
        return self._replace(stages=stages, signs=signs)

    def complex_at(self, level: float) -> Complex:
        """That of the output less `level`."""
        return complex_of(as_network(self.stages), level=level, **self.keywords)


def inner_facets(cells: Cellular) -> tuple[Facets, Facets, Facets]:
    """The (d - 1)-cells that are off the walls, and the d-cell on each side of them."""
    sides = cells.boundary_matrix(cells.dimension).tocsr()
    inner = np.flatnonzero(np.diff(sides.indptr) == 2)
    one, other = sides[inner].indices.reshape(-1, 2).T
    return inner, one, other
