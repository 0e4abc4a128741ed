"""What a complex and its closed subsets have in common: cells, their signs and their incidence."""

from functools import cached_property
from typing import TypeVar

import numpy as np
from jaxtyping import Float, Int8
from scipy import sparse

from jaxpoly._complex.columns import unpack
from jaxpoly._complex.signs import read_dimension
from jaxpoly._complex.skeleton import Skeleton
from jaxpoly._network import Box, Network
from jaxpoly._topology import Cells, Coarsening

ArrayType = TypeVar("ArrayType", bound=np.ndarray)


class Cellular:
    """Each result is worked out when it is first asked for. Arrays that are kept are read-only."""

    def __init__(self, network: Network, domain: Box | None, skeleton: Skeleton, cells: Coarsening) -> None:
        self._network, self._domain, self._skeleton, self._cells = network, domain, skeleton, cells
        self._signs: dict[int, np.ndarray] = {}

    @property
    def network(self) -> Network:
        """The float64 network for which all of this is exact, with any `level` and `output` folded in."""
        return self._network

    @property
    def domain(self) -> Box | None:
        """The box, or None for all of R^d."""
        return self._domain

    @property
    def dimension(self) -> int:
        """The dimension d of the input space."""
        return self._skeleton.columns.dimension

    @cached_property
    def vertices(self) -> Float[np.ndarray, "V d"]:
        """Each is within 1e-9 of the true vertex (relative, beyond norm 1)."""
        return frozen(self._skeleton.points(self._cells.vertex_rows))

    @property
    def signs(self) -> Int8[np.ndarray, "V N"]:
        """The sign of every neuron at each vertex."""
        return self.cells(0)

    @property
    def f_vector(self) -> tuple[int, ...]:
        """The number of cells of each dimension from 0 to d, unbounded ones included."""
        return tuple(len(self._cells[k]) for k in range(self.dimension + 1))

    def cells(self, k: int) -> Int8[np.ndarray, "f_k N"]:
        """The sign sequence of each k-cell. The order is the same on every run."""
        if (k := read_dimension(k, self.dimension)) not in self._signs:
            level = self._cells[k]
            self._signs[k] = frozen(
                self._skeleton.columns.signs(level.positive, level.zero, self._skeleton.tally)
            )
        return self._signs[k]

    def wall_signs(self, k: int) -> Int8[np.ndarray, "f_k 2*d"]:
        """0 where a k-cell lies in a wall of the box, else 1. Walls go lower, upper for each axis in turn."""
        walls = np.arange(0 if self.domain is None else 2 * self.dimension)
        return (~unpack(self._level(k).zero, walls)).astype(np.int8)

    def boundary_matrix(self, k: int) -> sparse.csc_array:
        """1 where the (k - 1)-cell of the row is a facet of the k-cell of the column."""
        matrix = self._level(k).boundary_matrix()
        matrix.sort_indices()
        return matrix

    def _level(self, k: int) -> Cells:
        return self._cells[read_dimension(k, self.dimension)]

    def _where(self) -> str:
        return (
            f"R^{self.dimension}" if self.domain is None else f"Box({self.domain.lower}, {self.domain.upper})"
        )


def frozen(array: ArrayType) -> ArrayType:
    array.flags.writeable = False
    return array
