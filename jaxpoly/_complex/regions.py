"""The regions on which a network is affine."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int, Int8
from numpy.typing import ArrayLike

from jaxpoly import _geometry, _memory
from jaxpoly._arguments import read_index
from jaxpoly._bits import WORD
from jaxpoly._complex.cellular import column_widths, frozen, require_same_neurons, rows_among
from jaxpoly._complex.subcomplex import CellComplex
from jaxpoly._errors import InputError
from jaxpoly._lazy import lazy
from jaxpoly._network import Layer
from jaxpoly._topology import Cells


class Halfspaces(NamedTuple):
    """One inequality `normal @ x <= offset` for each facet of each region, in the order of the regions."""

    normals: Float[np.ndarray, "facets d"]  # of length 1, and outward
    offsets: Float[np.ndarray, " facets"]
    regions: Int[np.ndarray, " facets"]


class LinearRegions:
    """The R d-cells of the hidden neurons alone, not cut by the output. `Complex.linear_regions` makes them.

    With `layers=k` only the first k hidden layers count, and the outputs are layer k's activations.
    `len` gives R. Arrays that are kept are read-only.
    """

    def __init__(self, hidden: CellComplex, layers: Sequence[Layer], whole: Any) -> None:
        """Takes the complex of some hidden layers, the layers whose maps are wanted, and the `Complex`."""
        self._complex = hidden
        self._layers = layers
        self._whole = whole

    def __len__(self) -> int:
        return self.complex.f_vector[-1]

    @property
    def complex(self) -> CellComplex:
        """The regions with all their faces: `vertices`, `cells(k)`, `boundary_matrix(k)` and so on."""
        return self._complex

    @property
    def signs(self) -> Int8[np.ndarray, "R hidden"]:
        """(R, hidden neurons) int8. A sign is 0 only where the neuron vanishes on the whole region."""
        return self.complex.cells(self.complex.dimension)

    @property
    def weights(self) -> Float[np.ndarray, "R outputs d"]:
        """(R, outputs, d). On region r, the network is `weights[r] @ x + biases[r]`."""
        return self._maps[..., :-1]

    @property
    def biases(self) -> Float[np.ndarray, "R outputs"]:
        """(R, outputs). On region r, the network is `weights[r] @ x + biases[r]`."""
        return self._maps[..., -1]

    def interior_points(self) -> Float[np.ndarray, "R d"]:
        """(R, d): a point inside each region."""
        return self.complex.interior_points(self.complex.dimension)

    def volumes(self) -> Float[np.ndarray, " R"]:
        """(R,): the volume of each region, which is inf if it is unbounded."""
        return self.complex.volumes(self.complex.dimension)

    def halfspaces(self, region: int | None = None) -> Halfspaces:
        """One inequality `normal @ x <= offset` for each facet. The domain's walls are included.

        Args:
            region: the index of one region, or None for all of them.

        Returns:
            Unit `normals` (M, d), `offsets` (M,), and the `regions` (M,) that they bound, in rising order.

        Raises:
            InputError: if there is no such region.
        """
        if region is None:
            return self._halfspaces
        index = read_index(region, len(self), "region", "an index")
        first, last = self.complex._level(self.complex.dimension).starts[index : index + 2]
        return Halfspaces(*(part[first:last] for part in self._halfspaces))

    def locate(self, points: ArrayLike) -> Int[np.ndarray, " *points"]:
        """The region that holds each point, exactly: either side on a facet, and -1 outside the domain.

        Args:
            points: shape (..., d). The result has shape (...).

        Raises:
            InputError: for another shape, or for points that are not finite.
        """
        cells = self._whole.locate(points)
        return np.where(cells < 0, -1, self._region_of_cell[cells])

    def match(self, earlier: "LinearRegions") -> Int[np.ndarray, " R"]:
        """(R,): for each region, the row of the one with the same signs in `earlier`, or -1.

        Raises:
            InputError: unless `earlier` is regions of the same neurons, in layers of the same widths.
        """
        if not isinstance(earlier, LinearRegions):
            raise InputError(f"match takes a result of linear_regions(), but got a {type(earlier).__name__}.")
        own, other = ("-".join(map(str, column_widths(each.complex))) for each in (self, earlier))
        if own != other:
            raise InputError(
                f"Cannot match regions of layers with the widths {own} and {other}. "
                "Take the same layers of one architecture."
            )
        require_same_neurons(self.complex, earlier.complex)
        return rows_among(earlier.complex, self.complex, self.complex.dimension)

    def __repr__(self) -> str:
        count = f"{len(self):_} of " if self.complex._is_small() else ""
        return f"LinearRegions({count}{self.complex._title()})"

    @lazy
    def _maps(self) -> Float[np.ndarray, "R outputs columns"]:
        return frozen(_geometry.output_maps(self._layers, self.signs))

    @lazy
    def _region_of_cell(self) -> Int[np.ndarray, " f_d"]:
        return rows_among(self.complex, self._whole, self.complex.dimension)

    @lazy
    def _halfspaces(self) -> Halfspaces:
        d = self.complex.dimension
        regions = self.complex._level(d)
        _memory.require(len(regions.facets) * (32 * d + 96), f"The half-spaces of {len(regions):,} regions")
        owners = regions.owners.astype(np.int64)
        problem = self.complex._skeleton.problem
        # These count the domain's walls, then the axes, and then the neurons.
        places = problem.columns.column_of_bit[_facet_bits(self.complex._level(d - 1), regions)] - 1
        on_wall = places < problem.columns.walls

        # Each row is an affine function with a unit gradient that is positive inside its region.
        rows = np.empty((len(places), d + 1))
        walls = problem.domain.walls[places[on_wall]]
        walls /= np.abs(walls[:, :-1]).max(1, keepdims=True)  # so that no square overflows
        rows[on_wall] = walls / np.linalg.norm(walls[:, :-1], axis=1, keepdims=True)
        cut = owners[~on_wall]
        neurons = places[~on_wall] - problem.columns.walls - problem.columns.axes
        planes = _geometry.neuron_planes(self._layers, self.signs, cut, neurons)
        rows[~on_wall] = planes * self.signs[cut, neurons][:, None]
        # Subtracting from 0, or adding it, leaves no negative zeros.
        return Halfspaces(frozen(0 - rows[:, :-1]), frozen(0 + rows[:, -1]), frozen(owners))


def _facet_bits(facets: Cells, regions: Cells) -> Int[np.ndarray, " incidences"]:
    """For each facet of each region, the first wall or neuron that is zero on it and not on the region."""
    bits = np.zeros(len(regions.facets), np.int64)
    for word in reversed(range(regions.zero.shape[1])):
        new = facets.zero[:, word].take(regions.facets) & ~regions.zero[:, word].take(regions.owners)
        found = np.flatnonzero(new)
        below_lowest = (new[found] - 1) & ~new[found]  # the bits under the lowest one that is set
        bits[found] = WORD * word + np.bitwise_count(below_lowest).astype(np.int64)
    return bits
