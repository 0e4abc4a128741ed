"""What a complex and its closed subsets have in common: cells, their incidence and their geometry."""

from html import escape
from itertools import pairwise
from math import prod
from typing import NamedTuple, TypeVar

import numpy as np
from jaxtyping import Float, Int, Int8
from numpy.typing import ArrayLike
from scipy import sparse

from jaxpoly import _geometry, _memory
from jaxpoly._arguments import read_dimension
from jaxpoly._bits import moved, unpack
from jaxpoly._blocks import for_blocks
from jaxpoly._domain import GivenDomain, in_words
from jaxpoly._errors import InputError
from jaxpoly._extraction.counts import cell_counts
from jaxpoly._layers.arrays import as_numpy, read_inputs
from jaxpoly._lazy import lazy, once
from jaxpoly._network import Network
from jaxpoly._problem.skeleton import Skeleton
from jaxpoly._topology import Cells, Coarsening, Groups, Index, component_labels, facet_unions, inner_facets

ArrayType = TypeVar("ArrayType", bound=np.ndarray)
# Showing a result must not start long work, so its cells are counted only where that is quick.
_QUICK = 2 * 10**6  # vertices times the cells around each


class Rays(NamedTuple):
    """The unbounded edges. One that is a whole line comes twice, with opposite directions."""

    edges: Int[np.ndarray, " rays"]  # rows of cells(1), in order
    origins: Float[np.ndarray, "rays d"]  # the edge's vertex, or some point of a whole line
    directions: Float[np.ndarray, "rays d"]  # of length 1


class VertexChanges(NamedTuple):
    gained: Int[np.ndarray, " gained"]  # rows of the later complex's vertices
    lost: Int[np.ndarray, " lost"]  # rows of the earlier complex's vertices


class Cellular:
    """Each result is worked out when it is first asked for. Arrays that are kept are read-only.

    Threads may share one. A pickle or a copy holds the vertices alone, and works the rest out again.

    In shapes, V counts the vertices, f_k the k-cells, and N the hidden neurons and then the outputs. A method
    raises `InputError` if its `k` is not a dimension from 0 to d, and `TooLargeError` if memory is too short.
    """

    def __init__(self, network: Network, domain: GivenDomain, skeleton: Skeleton) -> None:
        self._network = network
        self._domain = domain
        self._skeleton = skeleton

    @property
    def network(self) -> Network:
        """The float64 network for which all of this is exact, with any `level` and `output` folded in."""
        return self._network

    @property
    def domain(self) -> GivenDomain:
        """What was passed as `domain`. None is all of R^d. A box has no axis for an input that it pinned."""
        return self._domain

    @property
    def dimension(self) -> int:
        """The dimension d of the input space."""
        return len(self._network.layers[0].kernel)

    @lazy
    def vertices(self) -> Float[np.ndarray, "V d"]:
        """(V, d) float64. Each vertex x is within 1e-9 * max(1, |x|) of the true one."""
        return frozen(self._skeleton.points(self._cells.vertex_rows))

    @property
    def signs(self) -> Int8[np.ndarray, "V N"]:
        """(V, N) int8: the sign of every neuron at each vertex."""
        return self.cells(0)

    @lazy
    def f_vector(self) -> tuple[int, ...]:
        """The number of cells of each dimension from 0 to d, unbounded ones included."""
        hidden = self._skeleton.columns.outputs == 0
        return tuple(cell_counts(self._skeleton, hidden=hidden, cells=lambda: self._cells)[0].tolist())

    def cells(self, k: int) -> Int8[np.ndarray, "f_k N"]:
        """(f_k, N) int8: the sign sequence of each k-cell. The order is the same on every run."""
        return self._signs(read_dimension(k, self.dimension))

    def wall_signs(self, k: int) -> Int8[np.ndarray, "f_k walls"]:
        """(f_k, walls) int8: 0 where a k-cell lies in a wall of the domain, else 1.

        A box's walls go lower, upper for each axis in turn, and a polyhedron's are its rows. R^d has none.
        """
        walls = self._skeleton.columns.wall_bits
        return (~unpack(self._level(k).zero, walls)).astype(np.int8)

    def boundary_matrix(self, k: int) -> sparse.csc_array:
        """A sparse (f_{k-1}, f_k) matrix: 1 where the cell of the row is a facet of that of the column."""
        matrix = self._level(k).boundary_matrix()
        matrix.sort_indices()
        return matrix

    def cell_vertices(self, k: int) -> sparse.csr_array:
        """A sparse (f_k, V) matrix: 1 where the k-cell of the row has the vertex of the column.

        An unbounded cell has only its finite vertices, which may be none.
        """
        vertices = sparse.eye_array(len(self._level(0)), dtype=bool, format="csr")
        for j in range(read_dimension(k, self.dimension)):
            vertices = facet_unions(self._level(j + 1), vertices)
        return vertices.sorted_indices().astype(np.int32)

    def dual_graph(self) -> sparse.csr_array:
        """A sparse, symmetric (f_d, f_d) matrix: 1 where two d-cells share a facet."""
        _, one, other = inner_facets(regions := self._level(self.dimension))
        entries = np.ones(2 * len(one), np.int32), (np.r_[one, other], np.r_[other, one])
        return sparse.csr_array(entries, shape=(len(regions), len(regions)))

    def component_labels(self, k: int = 0) -> Int[np.ndarray, " f_k"]:
        """(f_k,): the connected component of each k-cell. They count from 0, and agree for all k."""
        k = read_dimension(k, self.dimension) - self._lines
        if k < 0:
            return np.zeros(0, np.int64)
        return component_labels(self._cells.fine, k)[self._cells.parts(k)]

    def polygons(self) -> list[Int[np.ndarray, " _"]]:
        """For each 2-cell, the rows of its `vertices` in turn. In the plane they go counterclockwise.

        Raises:
            InputError: for a network with one input, or if a 2-cell is unbounded.
        """
        corners, starts = rims_of(self)
        return [corners[first:last] for first, last in pairwise(starts.tolist())]

    def vertex_changes(self, earlier: "Cellular") -> VertexChanges:
        """The vertices `gained` and `lost` since earlier cells. A vertex is its signs and its walls.

        Returns:
            Rows of these vertices, and rows of the earlier ones.

        Raises:
            InputError: unless the two have the same sign columns, and domains with as many walls.
        """
        if not isinstance(earlier, Cellular):
            raise InputError(
                "vertex_changes takes another Complex, a Subcomplex or regions.complex, but got a "
                f"{type(earlier).__name__}."
            )
        if len({(column_widths(each), each._skeleton.columns.walls) for each in (self, earlier)}) > 1:
            raise InputError(
                f"Cannot compare {self!r} with {earlier!r}. They need equal widths in the same layers, and "
                "as many walls, as with a box each or none."
            )
        require_same_neurons(self, earlier)
        places = rows_among(earlier, self, 0)
        is_lost = np.bincount(places + 1, minlength=len(earlier._level(0)) + 1)[1:] == 0
        return VertexChanges(np.flatnonzero(places < 0), np.flatnonzero(is_lost))

    def interior_points(self, k: int) -> Float[np.ndarray, "f_k d"]:
        """(f_k, d): a point in the relative interior of each k-cell, as accurate as the vertices are."""
        return self._interior_points(read_dimension(k, self.dimension))

    def volumes(self, k: int) -> Float[np.ndarray, " f_k"]:
        """(f_k,): the k-dimensional volume of each k-cell. It is 1 for a vertex, and inf if unbounded."""
        return self._volumes(read_dimension(k, self.dimension))

    def rays(self) -> Rays:
        """The unbounded `edges` (R,), as rows of `cells(1)`, with their `origins` and `directions` (R, d)."""
        if self._lines:
            return self._rays_of_lines()
        places = self._cells.places(1)[self._cells.fine[1].unbounded]
        # The helpers' own rays have the place -1, so they sort to the front.
        order = np.argsort(places, kind="stable")[np.count_nonzero(places < 0) :]
        edges = places[order]
        level = self._cells[1]
        origins = self.interior_points(1)[edges]
        has_vertex = np.diff(level.starts)[edges] > 0
        origins[has_vertex] = self.vertices[level.facets[level.starts[edges[has_vertex]]]]
        return Rays(edges, origins, self._directions[order])

    def __repr__(self) -> str:
        return f"Cellular({self._title()}, {self._size_in_words()})"

    def _repr_html_(self) -> str:
        cell = '<{0} style="text-align: left">{1}</{0}>'.format
        rows = (cell("th", name) + cell("td", escape(str(fact))) for name, fact in self._facts().items())
        return "<table>" + "".join(f"<tr>{row}</tr>" for row in rows) + "</table>"

    def _title(self) -> str:
        return f"{self.network!r} on {in_words(self.domain, self.dimension)}"

    def _facts(self) -> dict[str, object]:
        """The rows of a notebook's summary."""
        domain = in_words(self.domain, self.dimension)
        size = {"f-vector": self.f_vector} if self._is_small() else {"size": self._size_in_words()}
        return {"network": self.network, "domain": domain, **size}

    def _size_in_words(self) -> str:
        if self._is_small():
            return f"f_vector={self.f_vector}"
        if self._lines or self._knows_vertices():
            return f"vertices={len(self._cells[0]):_}"
        return f"at most {len(self._cells.fine[0]):_} vertices"

    def _is_small(self) -> bool:
        return self._cells.fine.perturbed_count * 3 ** (self.dimension - self._lines) <= _QUICK

    def _knows_vertices(self) -> bool:
        """Whether they are quick to count. Where helpers have cut the cells, that takes all the edges."""
        return self._is_small() or not self._skeleton.columns.has_helpers

    @property
    def _lines(self) -> int:
        """If not 0, each cell is a cell of the section `_cells.fine`, times R^lines."""
        return self._skeleton.columns.idle

    def _rays_of_lines(self) -> Rays:
        """Each edge is a whole line, and gives two rays. Their ends are all that lies off the axis."""
        middles = self.interior_points(1)
        edges = np.repeat(np.arange(len(middles)), 2)
        on_axis = unpack(self._skeleton.vertices.zero, self._skeleton.columns.bits[:1])[:, 0]
        along = self._skeleton.points(np.flatnonzero(~on_axis)[: min(len(middles), 1)])
        directions = np.vstack([along, 0 - along]) / np.linalg.norm(along)
        return Rays(edges, middles[edges], np.tile(directions, (len(middles), 1)))

    @lazy
    def _cells(self) -> Coarsening:
        return self._skeleton.cells()

    def _level(self, k: int) -> Cells:
        return self._cells[read_dimension(k, self.dimension)]

    @once
    def _index(self, k: int) -> Index:
        """Of the k-cells, by their signs and walls. No d-cell lies in a wall."""
        level, columns = self._level(k), self._skeleton.columns
        _memory.require(len(level) * (16 * columns.public_words + 64), f"An index of {len(level):,} cells")
        return Index(columns.names(level.positive, level.zero, walls=k < self.dimension))

    @once
    def _signs(self, k: int) -> Int8[np.ndarray, "f_k N"]:
        level = self._level(k)
        columns = self._skeleton.columns
        shape = len(level), len(columns.public_bits)
        _memory.require(prod(shape), f"The signs of {len(level):,} cells")
        signs = np.empty(shape, np.int8)

        def write(block: slice) -> None:
            columns.write_signs(level.positive[block], level.zero[block], signs[block])

        for_blocks(write, len(level), shape[1] // 8)
        return frozen(signs)

    @once
    def _interior_points(self, k: int) -> Float[np.ndarray, "f_k d"]:
        """The mean of the points of the parts into which the helpers cut each cell."""
        if k < self._lines:
            return frozen(np.zeros((0, self.dimension)))
        k -= self._lines  # a point inside a cell of the section is inside its prism
        parts = _geometry.interior_points(self._cells.fine, k, self._sharp_vertices, self._directions)
        return frozen(self._cells.summed(k, parts) / self._cells.summed(k, np.ones((len(parts), 1))))

    @once
    def _volumes(self, k: int) -> Float[np.ndarray, " f_k"]:
        if self._lines:
            return frozen(np.full(len(self._cells[k]), np.inf))
        return frozen(self._cells.summed(k, _geometry.volumes(self._skeleton, self._cells.fine, k)))

    @lazy
    def _sharp_vertices(self) -> Float[np.ndarray, "fine_vertices d"]:
        return _geometry.sharp_vertices(self._skeleton, self._cells.fine)

    @lazy
    def _directions(self) -> Float[np.ndarray, "fine_rays d"]:
        directions = self._skeleton.points(self._cells.fine.ray_rows)
        return directions / np.linalg.norm(directions, axis=1, keepdims=True)


def column_widths(cells: Cellular) -> tuple[int, ...]:
    """The number of inputs, then of the sign columns in each layer that has any."""
    d, *widths = cells.network.widths
    return d, *widths[: np.count_nonzero(np.cumsum(widths) <= len(cells._skeleton.columns.public_bits))]


def require_same_neurons(one: Cellular, other: Cellular) -> None:
    """For equal widths. Two reduced slices may keep as many neurons, and yet other ones."""
    networks = one.network, other.network
    count = min(sum(column_widths(one)[1:]), *(sum(network.widths[1:-1]) for network in networks))
    # One model has other names in another format, so they count only where whole layers may be missing.
    keys = ("unit", "name") if all(network.frame and network.domain for network in networks) else ("unit",)
    first, second = (network.neurons for network in networks)
    if any((first[key][:count] != second[key][:count]).any() for key in keys):
        raise InputError(
            "Cannot compare signs whose columns are different neurons, as network.neurons shows. To keep "
            "all the neurons of a slice, use slice_through with no domain, and give that to complex_of."
        )


def rows_among(known: Cellular, cells: Cellular, k: int) -> Int[np.ndarray, " f_k"]:
    """For each k-cell, the known one with the same signs in all of `known`'s columns, and walls, or -1."""
    columns, walls = known._skeleton.columns, k < known.dimension
    wanted = cells._level(k)
    _memory.require(len(wanted) * (24 * columns.public_words + 48), f"Looking up {len(wanted):,} cells")
    bits = columns.named_bits(walls)
    own_bits = cells._skeleton.columns.named_bits(walls)[: len(bits)]
    positive, zero = wanted.positive, wanted.zero
    if not np.array_equal(bits, own_bits) or zero.shape[1] < columns.public_words:  # it has other helpers
        positive, zero = (moved(words, own_bits, bits, columns.public_words) for words in (positive, zero))
    return known._index(k).find(columns.names(positive, zero, walls))


def rims_of(cells: Cellular) -> Groups:
    """`polygons`, end to end."""
    if cells.dimension < 2:
        raise InputError("Polygons need 2 inputs or more, but the network has 1. Use cell_vertices(1).")
    if cells._level(2).unbounded.any():
        raise InputError(
            "Some 2-cells are unbounded, so they are no polygons. Pass domain=jaxpoly.Box(lower, upper), "
            "with finite bounds, to complex_of, or choose the bounded ones with subcomplex."
        )
    rims = _geometry.rims(cells._level(1), cells._level(2))
    if cells.dimension > 2:
        return rims
    return _geometry.counterclockwise(rims, cells._skeleton, cells._cells.vertex_rows, cells.vertices)


def frozen(array: ArrayType) -> ArrayType:
    array.flags.writeable = False
    return array


def read_points(points: ArrayLike, d: int) -> Float[np.ndarray, "*points d"]:
    array = read_inputs(as_numpy(points, "points"), d)
    if not np.isfinite(array).all():
        raise InputError("Some points hold NaN or infinity, which lie in no region. Leave them out.")
    return array
