"""What a complex and its closed subsets have in common: cells, their incidence and their geometry."""

from dataclasses import replace
from html import escape
from math import prod
from typing import NamedTuple, TypeVar

import numpy as np
from jaxtyping import Float, Int, Int8, UInt8
from scipy import sparse

from jaxpoly import _geometry, _memory
from jaxpoly._blocks import for_blocks
from jaxpoly._complex.signs import read_dimension
from jaxpoly._domain import Box
from jaxpoly._lazy import lazy, once
from jaxpoly._network import Network
from jaxpoly._problem.columns import unpack
from jaxpoly._problem.skeleton import Skeleton
from jaxpoly._topology import Cells, Coarsening, cell_vertices

ArrayType = TypeVar("ArrayType", bound=np.ndarray)
_SHARPNESS = 1e-6  # of a vertex, relative to its shortest edge
_SUMMARISED = 10**7  # vertices times the cells around each, up to which a summary counts all the cells


class Rays(NamedTuple):
    """The unbounded edges. One that is a whole line comes twice, with opposite directions."""

    edges: Int[np.ndarray, " rays"]  # rows of cells(1), in order
    origins: Float[np.ndarray, "rays d"]  # the edge's vertex, or some point of a whole line
    directions: Float[np.ndarray, "rays d"]  # of length 1


class Cellular:
    """Each result is worked out when it is first asked for. Arrays that are kept are read-only.

    Threads may share one. A pickle or a copy holds the vertices alone, and works the rest out again.
    """

    def __init__(self, network: Network, domain: Box | None, skeleton: Skeleton) -> None:
        self._network = network
        self._domain = domain
        self._skeleton = skeleton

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

    @lazy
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
        return self._signs(read_dimension(k, self.dimension))

    def wall_signs(self, k: int) -> Int8[np.ndarray, "f_k 2*d"]:
        """0 where a k-cell lies in a wall of the box, else 1. Walls go lower, upper for each axis in turn."""
        walls = np.arange(0 if self.domain is None else 2 * self.dimension)
        return (~unpack(self._level(k).zero, walls)).astype(np.int8)

    def boundary_matrix(self, k: int) -> sparse.csc_array:
        """1 where the (k - 1)-cell of the row is a facet of the k-cell of the column."""
        matrix = self._level(k).boundary_matrix()
        matrix.sort_indices()
        return matrix

    def cell_vertices(self, k: int) -> sparse.csr_array:
        """A sparse (f_k, V) matrix: 1 where the k-cell of the row has the vertex of the column.

        An unbounded cell has only its finite vertices, which may be none.
        """
        k = read_dimension(k, self.dimension)
        return cell_vertices([self._level(j) for j in range(k + 1)])

    def dual_graph(self) -> sparse.csr_array:
        """The symmetric adjacency matrix of the d-cells: 1 where two share a facet."""
        sides = self._cells[self.dimension].boundary_matrix().tocsr()
        inner = sides.indptr[:-1][np.diff(sides.indptr) == 2]
        one, other = sides.indices[inner], sides.indices[inner + 1]
        entries = np.ones(2 * len(inner), np.int32), (np.r_[one, other], np.r_[other, one])
        return sparse.csr_array(entries, shape=(sides.shape[1],) * 2)

    def interior_points(self, k: int) -> Float[np.ndarray, "f_k d"]:
        """A point in the relative interior of each k-cell, as accurate as the vertices are."""
        return self._interior_points(read_dimension(k, self.dimension))

    def volumes(self, k: int) -> Float[np.ndarray, " f_k"]:
        """The k-dimensional volume of each k-cell: infinite if it is unbounded, and 1 for a vertex."""
        return self._volumes(read_dimension(k, self.dimension))

    def rays(self) -> Rays:
        """The `edges` that are unbounded, with their `origins` and `directions`. A box has none."""
        places = self._cells.places(1)[self._cells.fine[1].unbounded]
        order = np.argsort(places, kind="stable")[np.count_nonzero(places < 0) :]
        edges, level = places[order], self._cells[1]
        origins, ends = self.interior_points(1)[edges], np.diff(level.starts)[edges] > 0
        origins[ends] = self.vertices[level.facets[level.starts[edges[ends]]]]
        return Rays(edges, origins, self._directions[order])

    def __repr__(self) -> str:
        return f"Cellular({title(self)}, f_vector={self.f_vector})"

    def _repr_html_(self) -> str:
        cell = '<{0} style="text-align: left">{1}</{0}>'.format
        rows = (cell("th", name) + cell("td", escape(str(fact))) for name, fact in self._facts().items())
        return f"<table>{''.join(f'<tr>{row}</tr>' for row in rows)}</table>"

    def _facts(self) -> dict[str, object]:
        """The rows of a notebook's summary. Showing a large complex must not start minutes of work."""
        size = {"f-vector": self.f_vector} if self._is_small() else {"vertices": f"{len(self._cells[0]):,}"}
        return {"network": self.network, "domain": _where(self), **size}

    def _is_small(self) -> bool:
        return len(self._cells.fine[0]) * 3**self.dimension <= _SUMMARISED

    @lazy
    def _cells(self) -> Coarsening:
        return self._skeleton.cells()

    @once
    def _signs(self, k: int) -> Int8[np.ndarray, "f_k N"]:
        level = self._cells[k]
        columns = self._skeleton.columns
        shape = len(level), len(columns.public_bits)
        _memory.require(prod(shape), f"The signs of {len(level):,} cells")
        signs = np.empty(shape, np.int8)

        def write(block: slice) -> None:
            signs[block] = columns.signs(level.positive[block], level.zero[block], self._skeleton.tally)

        for_blocks(write, len(level), shape[1] // 4)
        return frozen(signs)

    @once
    def _interior_points(self, k: int) -> Float[np.ndarray, "f_k d"]:
        parts = _geometry.interior_points(self._cells.fine, k, self._fine_vertices, self._directions)
        merge = self._merge(k)
        return frozen(merge @ parts / merge.sum(1)[:, None])

    @once
    def _volumes(self, k: int) -> Float[np.ndarray, " f_k"]:
        parts = _geometry.volumes(self._skeleton, self._cells.fine, k)
        return frozen(self._merge(k) @ parts if self._skeleton.columns.has_helpers else parts)

    @lazy
    def _fine_vertices(self) -> Float[np.ndarray, "fine_vertices d"]:
        """Those of cells too small for the kernel's error bound are solved again, and correctly rounded."""
        rows, found = self._cells.fine.vertex_rows, self._skeleton.vertices
        shortest = _geometry.shortest_edges(self._cells.fine[1], self._skeleton.points(rows))
        errors = found.error.copy()
        errors[rows[errors[rows] > _SHARPNESS * shortest]] = np.inf
        return replace(self._skeleton, vertices=found._replace(error=errors)).points(rows)

    @lazy
    def _directions(self) -> Float[np.ndarray, "fine_rays d"]:
        directions = self._skeleton.points(self._cells.fine.ray_rows)
        return directions / np.linalg.norm(directions, axis=1, keepdims=True)

    def _merge(self, k: int) -> sparse.csr_array:
        """Sums over the parts into which the helpers cut each k-cell."""
        places = self._cells.places(k)
        parts = np.flatnonzero(places >= 0)
        shape = len(self._cells[k]), len(places)
        return sparse.csr_array((np.ones(len(parts)), (places[parts], parts)), shape=shape)

    def _level(self, k: int) -> Cells:
        return self._cells[read_dimension(k, self.dimension)]


def cells_of(cells: Cellular) -> Coarsening:
    """The packed cells behind the public arrays, for the other modules of this package."""
    return cells._cells


def readable(cells: Cellular) -> dict[str, np.ndarray]:
    """The arrays that a saved file offers to other programs."""
    return {"vertices": cells.vertices, "signs": cells.signs, "wall_signs": cells.wall_signs(0)}


def title(cells: Cellular) -> str:
    """The network and its domain, as a `repr` gives them."""
    return f"{cells.network!r} on {_where(cells)}"


def _where(cells: Cellular) -> str:
    return (
        f"R^{cells.dimension}" if cells.domain is None else f"Box({cells.domain.lower}, {cells.domain.upper})"
    )


def frozen(array: ArrayType) -> ArrayType:
    array.flags.writeable = False
    return array


def packed(signs: Int8[np.ndarray, "cells N"]) -> UInt8[np.ndarray, "cells bytes"]:
    return np.packbits(np.hstack([signs > 0, signs == 0]), axis=1)
