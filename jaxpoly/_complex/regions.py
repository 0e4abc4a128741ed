"""The regions on which a network is affine."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int, Int8
from numpy.typing import ArrayLike

from jaxpoly import _geometry
from jaxpoly._arguments import is_index
from jaxpoly._complex.cellular import Cellular, cells_of, frozen, packed, title
from jaxpoly._errors import InputError
from jaxpoly._kernel import WORD
from jaxpoly._lazy import lazy
from jaxpoly._problem.skeleton import Skeleton
from jaxpoly._topology import Coarsening, Index


class Halfspaces(NamedTuple):
    """One inequality `normal @ x <= offset` for each facet of each region, in the order of the regions."""

    normals: Float[np.ndarray, "facets d"]  # of length 1, and outward
    offsets: Float[np.ndarray, " facets"]
    regions: Int[np.ndarray, " facets"]


class LinearRegions:
    """The d-cells of the hidden neurons alone, not cut by the output. `Complex.linear_regions` makes them."""

    def __init__(
        self, whole: Cellular, skeleton: Skeleton, locate: Callable[[ArrayLike], Int[np.ndarray, "..."]]
    ) -> None:
        self._whole, self._locate, self._skeleton = whole, locate, skeleton
        self._complex = Cellular(whole.network, whole.domain, skeleton)

    def __len__(self) -> int:
        return self.complex.f_vector[-1]

    @property
    def complex(self) -> Cellular:
        """The regions with all their faces: `vertices`, `cells(k)`, `boundary_matrix(k)` and so on."""
        return self._complex

    @property
    def signs(self) -> Int8[np.ndarray, "R N-outputs"]:
        """The sign of every hidden neuron. It is 0 only where one vanishes on a whole region."""
        return self.complex.cells(self.complex.dimension)

    @property
    def weights(self) -> Float[np.ndarray, "R outputs d"]:
        """On region r, the network is `weights[r] @ x + biases[r]`."""
        return self._maps[..., :-1]

    @property
    def biases(self) -> Float[np.ndarray, "R outputs"]:
        return self._maps[..., -1]

    def interior_points(self) -> Float[np.ndarray, "R d"]:
        return self.complex.interior_points(self.complex.dimension)

    def volumes(self) -> Float[np.ndarray, " R"]:
        """Infinite for an unbounded region."""
        return self.complex.volumes(self.complex.dimension)

    def halfspaces(self, region: int | None = None) -> Halfspaces:
        """The inequalities of all regions, or of one. None is redundant, and the box's walls are included."""
        if region is None:
            return self._halfspaces
        if not is_index(region, len(self)):
            raise InputError(f"region must be an index from 0 to {len(self) - 1}, but got {region!r}.")
        first, last = self._cells[self.complex.dimension].starts[int(region) :][:2]
        return Halfspaces(*(part[first:last] for part in self._halfspaces))

    def locate(self, points: ArrayLike) -> Int[np.ndarray, " *points"]:
        """The region that holds each point, exactly. On a facet either side; -1 outside the box."""
        cells = self._locate(points)
        return np.where(cells < 0, -1, self._of_cells[cells])

    def __repr__(self) -> str:
        return f"LinearRegions({len(self):_} of {title(self.complex)})"

    @property
    def _cells(self) -> Coarsening:
        return cells_of(self.complex)

    @lazy
    def _maps(self) -> Float[np.ndarray, "R outputs d+1"]:
        return frozen(_geometry.output_maps(self.complex.network.layers, self.signs))

    @lazy
    def _of_cells(self) -> Int[np.ndarray, " f_d"]:
        signs = self._whole.cells(self.complex.dimension)[:, : self.signs.shape[1]]
        return Index(packed(self.signs)).find(packed(signs))

    @lazy
    def _halfspaces(self) -> Halfspaces:
        d, columns, bounds = self.complex.dimension, self._skeleton.columns, self._skeleton.problem.bounds
        regions, cuts = self._cells[d].owners.astype(np.int64), columns.column_of_bit[self._facet_bits()]
        rows, on_wall = np.empty((len(cuts), d + 1)), cuts < 2 * d
        if bounds is not None:
            walls = np.column_stack([np.repeat(np.eye(d), 2, 0), -bounds.T.ravel()])
            rows[on_wall] = (walls * np.tile([1, -1], d)[:, None])[cuts[on_wall]]
        owners, neurons = regions[~on_wall], cuts[~on_wall] - 2 * d - columns.axes
        planes = _geometry.neuron_planes(self.complex.network.layers, self.signs, owners, neurons)
        rows[~on_wall] = planes * self.signs[owners, neurons][:, None]
        # Each row is positive inside. Subtracting from 0 leaves no negative zeros.
        return Halfspaces(*map(frozen, (0 - rows[:, :-1], 0 + rows[:, -1], regions)))

    def _facet_bits(self) -> Int[np.ndarray, " facets"]:
        """A wall or a neuron that vanishes on each facet, and not on the region that it bounds."""
        facets, regions = (self._cells[self.complex.dimension + k] for k in (-1, 0))
        bits = np.zeros(len(regions.facets), np.int64)
        for word in reversed(range(regions.zero.shape[1])):
            new = facets.zero[:, word].take(regions.facets) & ~regions.zero[:, word].take(regions.owners)
            found = np.flatnonzero(new)
            lowest = np.bitwise_count((new[found] - 1) & ~new[found])
            bits[found] = WORD * word + lowest.astype(np.int64)
        return bits
