"""T(f) - T(g) for a network, read off its linear regions.

Across a facet between two regions, the gradients of f and of g both jump along its normal. Both functions
are convex, so the jumps point the same way, and the network bends by the difference of their sizes.
"""

import numpy as np
from jaxtyping import Float
from scipy import sparse

from jaxpoly._complex import LinearRegions
from jaxpoly._complex.cellular import Cellular
from jaxpoly._exact.integers import unit
from jaxpoly._lazy import once
from jaxpoly._topology import inner_facets, node_labels
from jaxpoly.tropical._hypersurface import Hypersurface, IndexedCell
from jaxpoly.tropical._points import Points, directions_of, length_of
from jaxpoly.tropical._regions import Facets

Weights = Float[np.ndarray, " facets"]

_NONE = np.empty((0, 2))  # no rays, or no lines, in the plane


def bends_of(regions: LinearRegions, gradients: Points) -> Hypersurface:
    """`gradients` has a row for each region: the exponents of f's term there, and then those of g's."""
    on_lattice = gradients.are_integers()
    facets, one, other = inner_facets(regions.complex._level(regions.complex.dimension))
    of_f, of_g = np.hsplit(gradients.numerators[one] - gradients.numerators[other], 2)
    excess = np.abs(of_f).sum(axis=1) - np.abs(of_g).sum(axis=1)
    bent = excess != 0
    jumps = of_f[bent] - of_g[bent]
    lengths = np.array([length_of(jump, gradients.denominator, on_lattice) for jump in jumps])
    weights = np.where(excess[bent] > 0, lengths, -lengths)
    if regions.complex.dimension != 2:
        return _Faces(regions, facets[bent], weights)
    return _Curve(regions.complex, facets[bent], weights, jumps[:, ::-1] * [1, -1], on_lattice)


class _Curve(Hypersurface):
    """In the plane. Edges that continue each other are joined, so every vertex is a corner or on a wall."""

    def __init__(
        self, cells: Cellular, facets: Facets, weights: Weights, tangents: np.ndarray, on_lattice: bool
    ) -> None:
        ends = cells.boundary_matrix(1)[:, facets].tocsr()
        degrees = np.diff(ends.indptr)
        # The jumps around an inner vertex add up to zero. So if there are only two, they have one line.
        passed = (degrees == 2) & cells.wall_signs(0).all(axis=1)
        corners = np.flatnonzero((degrees > 0) & ~passed)
        chain = node_labels(len(facets), *ends[passed].indices.reshape(-1, 2).T)
        chains = sparse.eye_array(chain.max(initial=-1) + 1, format="csr")[chain]  # which edges make up which
        chain_ends = (ends[corners] @ chains).T.tocsr()

        # A chain that leaves for infinity does so along one of the regions' rays.
        rays = cells.rays()
        outward = dict(zip(rays.edges.tolist(), rays.directions, strict=True))
        points = [cells.vertices[corners]]
        self._corners = len(corners)
        self._chains = []
        for parts, rows in zip(_rows(chains.T.tocsr()), _rows(chain_ends), strict=True):
            edge = IndexedCell(rows, _NONE, _NONE, (), float(weights[parts[0]]))
            if len(rows) < 2:
                last = next(part for part in parts if facets[part] in outward)
                along = directions_of(tangents[[last]], on_lattice)
                along = np.sign(along @ outward[facets[last]]) * along + 0.0
                if rows:
                    edge = edge._replace(rays=along)
                else:
                    edge = edge._replace(rows=[len(corners) + len(points) - 1], lines=along)
                    points.append(cells.interior_points(1)[facets[[last]]])
            self._chains.append(edge)
        self._points = np.concatenate(points)
        self._lines = _NONE if self._corners else self._chains[0].lines if self._chains else np.eye(2)

    def _count(self, k: int) -> int:
        return len(self._chains) if k else self._corners

    def _cells(self, k: int) -> list[IndexedCell]:
        return self._chains if k else [IndexedCell([i], _NONE, _NONE, (), None) for i in range(self._corners)]


class _Faces(Hypersurface):
    """On a line, and in three or more dimensions: the facets that bend, with all their faces."""

    def __init__(self, regions: LinearRegions, facets: Facets, weights: Weights) -> None:
        d = regions.complex.dimension
        self._weights = weights.tolist()
        self._faces = regions.complex.subcomplex(facets, d - 1)
        # The minimal cells are parallel flats. They are points, unless the neurons ignore some direction.
        self._lowest = next((k for k, count in enumerate(self._faces.f_vector) if count), d)
        self._points = self._faces.interior_points(self._lowest)
        self._lines = np.eye(d)[: self._lowest]
        if 0 < self._lowest < d:
            normals = regions.halfspaces().normals
            self._lines = np.linalg.eigh(normals.T @ normals).eigenvectors[:, : self._lowest].T
        self._directions = self._outward() if self._lowest + 1 < d else np.empty((0, d))

    def _outward(self) -> Float[np.ndarray, "rays d"]:
        """The direction of each cell that lies just above the minimal ones, and has only one of them."""
        if not self._lowest:
            return self._faces.rays().directions
        ends = self._faces.boundary_matrix(self._lowest + 1)
        unbounded = np.diff(ends.indptr) == 1
        inside = self._faces.interior_points(self._lowest + 1)[unbounded]
        steps = inside - self._points[ends[:, unbounded].indices]
        return unit(steps - steps @ self._lines.T @ self._lines)

    def _count(self, k: int) -> int:
        return self._faces.f_vector[k]

    @once
    def _cells(self, k: int) -> list[IndexedCell]:
        if not self._count(k):
            return []
        corners = sparse.eye_array(len(self._points), dtype=bool, format="csr")
        rays = sparse.csr_array((len(self._points), len(self._directions)), dtype=bool)
        for j in range(self._lowest + 1, k + 1):
            facets = self._faces.boundary_matrix(j).T.astype(bool)
            corners = facets @ corners
            if j == self._lowest + 1:
                unbounded = np.flatnonzero(np.diff(corners.indptr) == 1)
                rays = sparse.eye_array(self._count(j), dtype=bool, format="csc")[:, unbounded].tocsr()
            else:
                rays = facets @ rays
        weights = self._weights if k == self._dimension - 1 else [None] * self._count(k)
        return [
            IndexedCell(rows, self._directions[outward], self._lines, (), weight)
            for rows, outward, weight in zip(_rows(corners), _rows(rays), weights, strict=True)
        ]


def _rows(matrix: sparse.csr_array) -> list[list[int]]:
    """The columns of each row's entries, in order."""
    return matrix.sorted_indices().tolil().rows.tolist()
