"""A closed set of cells, its topology and its surface."""

import os
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from numpy.typing import ArrayLike

from jaxpoly import _geometry, _questions
from jaxpoly._arguments import read_index, read_path
from jaxpoly._complex import storage, subsets
from jaxpoly._complex.cellular import Cellular, read_points
from jaxpoly._complex.files import replacing
from jaxpoly._domain import GivenDomain
from jaxpoly._errors import InputError
from jaxpoly._lazy import lazy
from jaxpoly._network import Network
from jaxpoly._problem.skeleton import Skeleton
from jaxpoly._topology import Coarsening, Selector, betti_numbers, components


class Components(NamedTuple):
    bounded: int
    unbounded: int


class CellComplex(Cellular):
    """Cells from which a subcomplex can be chosen."""

    def subcomplex(self, rows: ArrayLike, dimension: int | None = None) -> "Subcomplex":
        """These cells, with all their faces. They keep their order.

        Args:
            rows: rows of `cells(d)`, in any order and with any repeats, or a mask with an entry for each.
            dimension: choose from `cells(dimension)` instead.

        Raises:
            InputError: for a row that is not there, such as the -1 of `locate`, or a mask of another length.
        """
        d = self.dimension
        k = d if dimension is None else read_index(dimension, d + 1, "dimension", "a dimension")
        return part_of(self, {k: _read_mask(rows, len(self._level(k)), k)}, k)


class Subcomplex(CellComplex):
    """A decision boundary, a level set, a class region, a zero set or chosen cells. It numbers its own cells.

    Shapes, and the errors for a bad `k`, are as in `Complex`.
    """

    def __init__(
        self,
        network: Network,
        domain: GivenDomain,
        skeleton: Skeleton,
        name: str,
        chosen: subsets.Chosen | None = None,
    ) -> None:
        super().__init__(network, domain, skeleton)
        self._name = name
        self._chosen = chosen
        # The dimension in which it is measured.
        self._measured = chosen.dimension if chosen else self.dimension - subsets.is_surface(name)

    @property
    def name(self) -> str:
        """Which set this is, such as "decision boundary", "sublevel set", "class 3" or "chosen cells"."""
        return self._name

    @lazy
    def f_vector(self) -> tuple[int, ...]:
        """The number of cells of each dimension from 0 to d, unbounded ones included."""
        return tuple(len(self._cells[k]) for k in range(self.dimension + 1))

    def betti(self, *, compactified: bool = False) -> tuple[int, ...]:
        """The d + 1 Betti numbers over GF(2). `compactified` adds one point at infinity, always."""
        return tuple(betti_numbers(self._cells.fine, 1, compactified)[0].tolist())

    def components(self) -> Components:
        """How many connected components are bounded, and how many are not."""
        return Components(*components(self._cells.fine, 1)[0].tolist())

    def measure(self) -> float:
        """The (d - 1)-volume of a decision boundary or a zero set, or the k-volume of chosen k-cells.

        Of any other set it is the d-volume. It is infinite if the set is unbounded in that dimension, or is a
        boundary or a zero set that fills whole regions.
        """
        return float(_geometry.measures(self._skeleton, self._cells, self._measured)[0])

    def distance(self, points: ArrayLike, ord: float = 2) -> _questions.Distances:
        """The `distances` from points to this set, and the `nearest` point of it to each.

        A point of the set is at distance exactly 0. Any other distance is good to about 1e-9 times the
        largest of 1, the point's norm and the distance. An empty set is at distance inf, and its nearest
        points are NaN.

        Args:
            points: shape (..., d). They may lie outside the domain.
            ord: the norm, which is 1, 2 or `numpy.inf`.

        Returns:
            Arrays of shapes (...) and (..., d).

        Raises:
            InputError: for another norm or shape, or for points that are not finite.
        """
        array = read_points(points, self.dimension)
        found = self._ruler(array.reshape(-1, self.dimension), _questions.read_norm(ord))
        return _questions.Distances(
            found.distances.reshape(array.shape[:-1]), found.nearest.reshape(array.shape)
        )

    def mesh(self) -> _geometry.Mesh:
        """Shared `vertices`, and `faces`: triangles for d = 3, segments for d = 2.

        A decision boundary's normals point toward F > 0, or toward the class with the higher index. A
        segment's normal is on its right. Where the boundary fills whole regions, the mesh is their border.
        A zero set's normals point to where its neuron is positive. A level set, a class region or chosen
        d-cells give their closed surface, with outward normals.

        Returns:
            The tuple of `vertices` (vertices, d) and `faces` (faces, d). It also has unit `normals`
            (faces, d), and `cells` (faces,), the row of `cells(d - 1)` that each face is a part of.

        Raises:
            InputError: unless d is 2 or 3 and the set is bounded.
        """
        self._require_surface("A mesh")
        if self._cells[max(self._lines, 1)].unbounded.any() or self._cells.fine[1].unbounded.any():
            raise InputError(
                f"The set '{self._name}' is unbounded, so its mesh needs a box or a polytope. "
                "Pass domain=jaxpoly.Box(lower, upper), with finite bounds, to complex_of."
            )
        return _geometry.mesh_of(self._surface())

    def curvature(self) -> Float[np.ndarray, " V"]:
        """The turning angle at each vertex for d = 2, or the angle defect for d = 3, in radians.

        A turning angle is positive where the curve bends around F < 0, the class with the lower index, or
        the inside of a level set or a class region. An angle defect is 2π less the angles at the vertex.

        Returns:
            An array of shape (V,). It is NaN on the domain's walls, and wherever the boundary, or a solid's
            surface, is not one curve or one sheet around the vertex.

        Raises:
            InputError: unless d is 2 or 3.
        """
        self._require_surface("Curvature")
        if self._lines:  # then there is no vertex
            return np.zeros(0)
        edges, _, directions = self.rays()
        return _geometry.curvature_of(self._surface(), edges, directions)

    def export(self, path: str | os.PathLike[str]) -> None:
        """Writes `mesh()` to a `.ply` or an `.obj` file, atomically.

        Raises:
            InputError: for another suffix, if there is no mesh, or if the file cannot be written.
        """
        path = read_path(path)
        write = _geometry.mesh_writer(path)
        vertices, faces = self.mesh()
        with replacing(path) as stream:
            write(stream, np.pad(vertices, ((0, 0), (0, 3 - self.dimension))), faces)  # the plane is z = 0

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes this set alone to one `.npz` file, atomically. `jaxpoly.load` reads it back.

        Raises:
            InputError: if the file cannot be written. An earlier file there is then intact.
        """
        vertices = self._skeleton.vertices
        own = self._skeleton.only(self._selector.holds(vertices.positive, vertices.zero))
        chosen = self._chosen.arrays() if self._chosen else {}
        saved = storage.Saved(self.network, self.domain, own, self._name, chosen=chosen)
        storage.write(path, saved, self)

    def __repr__(self) -> str:
        return f"Subcomplex({self._name} of {self._title()}, {self._size_in_words()})"

    def _facts(self) -> dict[str, object]:
        facts = {"set": self._name} | super()._facts()
        return facts | {"topology": topology_in_words(self)} if self._is_small() else facts

    @property
    def _selector(self) -> Selector:
        if self._chosen:
            return Selector(self._chosen.holds)
        return subsets.selector_of(self._name, self._skeleton.columns)

    @lazy
    def _cells(self) -> Coarsening:
        if self._chosen and isinstance(self._chosen.source, Coarsening):
            return self._chosen.source
        return self._skeleton.cells(self._selector)

    @lazy
    def _ruler(self) -> _questions.Ruler:
        # The nearest point need not lie in a section.
        lattice = self._skeleton.lattice(self._selector) if self._lines else self._cells.fine
        return _questions.Ruler(self._skeleton, lattice, self._selector)

    def _require_surface(self, what: str) -> None:
        if self.dimension not in (2, 3):
            raise InputError(
                f"{what} needs 2 or 3 inputs, but the network has {self.dimension}. Use vertices and "
                "boundary_matrix(k), or restrict it to a plane or a 3-space with slice_through."
            )

    def _surface(self) -> _geometry.Surface:
        solid = self._selector if self._measured == self.dimension else None
        column = subsets.column_of(self._name)
        return _geometry.Surface(self._skeleton, self._cells, self.vertices, solid, column)


def part_of(
    whole: Cellular, masks: Mapping[int, Bool[np.ndarray, " _"]], dimension: int, name: str = subsets.CHOSEN
) -> Subcomplex:
    """The closure of the cells that the masks choose, to be measured in this dimension."""
    chosen = subsets.Chosen(whole._skeleton.columns, dimension, whole._cells.closure(masks))
    return Subcomplex(whole.network, whole.domain, whole._skeleton, name, chosen)


def _read_mask(rows: ArrayLike, count: int, k: int) -> Bool[np.ndarray, " count"]:
    array = np.asarray(rows)
    expected = f"rows must be rows of cells({k}), of which there are {count}, or a mask of them"
    if array.dtype == bool:
        if array.shape != (count,):
            raise InputError(f"{expected}, but got a mask of shape {array.shape}.")
        return array
    if array.size and array.dtype.kind not in "iu":
        raise InputError(f"{expected}, but got values of type {array.dtype}.")
    if len(strays := array[(array < 0) | (array >= count)]):
        hint = " locate gives -1 for a point outside the domain: leave those out." * bool(strays[0] == -1)
        raise InputError(f"{expected}, but got {strays[0]}.{hint}")
    return np.bincount(array.ravel().astype(np.int64), minlength=count) > 0


def topology_in_words(subcomplex: Subcomplex) -> str:
    bounded, unbounded = subcomplex.components()
    return f"Betti numbers {subcomplex.betti()}; components: {bounded} bounded, {unbounded} unbounded"
