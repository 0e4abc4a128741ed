"""The surface of a closed set in the plane or in space: its mesh and its curvature."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

from jaxpoly import _geometry
from jaxpoly._complex.cellular import Rays
from jaxpoly._complex.sides import Sides, outcome
from jaxpoly._exact.integers import as_floats, as_integers
from jaxpoly._kernel import Vertices
from jaxpoly._problem.skeleton import Skeleton, take
from jaxpoly._topology import Coarsening, Selector


@dataclass(frozen=True, eq=False)
class Surface:
    """Gives `_geometry` its exact answers: which way a face points, and the shapes of thin faces."""

    skeleton: Skeleton
    cells: Coarsening
    vertices: Float[np.ndarray, "V d"]
    solid: Selector | None  # the set, if it has full dimension
    column: int | None  # of a zero set

    def mesh(self) -> _geometry.Mesh:
        faces, owners = _geometry.simplices(self.cells, self._outer_cells())

        def is_backward(some: Int[np.ndarray, " n"]) -> Bool[np.ndarray, " n"]:
            return self._is_backward(self._exact_normals(faces[some]), owners[some])

        walls = self.skeleton.columns.wall_words(self.cells[0].zero)
        wound = _geometry.oriented(faces, walls, is_backward)
        normals = _geometry.face_normals(
            self.vertices, wound, owners, lambda thin: as_floats(self._exact_normals(thin))
        )
        return _geometry.surface_mesh(self.cells, self.vertices, wound, normals, owners)

    def curvature(self, rays: Rays, off_walls: Bool[np.ndarray, " V"]) -> Float[np.ndarray, " V"]:
        directions = _geometry.edge_directions(self.cells[1], self.vertices, self._exact_steps)
        directions[rays.edges] = rays.directions
        allowed = off_walls & ~_geometry.fills_regions(self.cells) if self.solid is None else off_walls
        if self.cells.fine.dimension == 3:
            return _geometry.angle_defects(self.cells, self._outer_cells(), directions, allowed)

        def is_backward(normals: Float[np.ndarray, "n 2"], edges: Int[np.ndarray, " n"]) -> np.ndarray:
            return self._is_backward(as_integers(normals), edges)

        return _geometry.turning_angles(self.cells[1], self._outer_cells(), directions, allowed, is_backward)

    def _outer_cells(self) -> Int[np.ndarray, " n"]:
        """Only a solid gets a lid where a wall cuts it off."""
        columns = self.skeleton.columns
        on_wall = columns.wall_words(self.cells[columns.dimension - 1].zero).any(1)
        return _geometry.surface_cells(self.cells, no_lid=np.asarray(on_wall & (self.solid is None)))

    def _exact_normals(self, faces: Int[np.ndarray, "n d"]) -> Shaped[np.ndarray, "n d"]:
        return Sides(self.skeleton.problem).normals(self._corners(faces))

    def _exact_steps(self, pairs: Int[np.ndarray, "n 2"]) -> Float[np.ndarray, "n d"]:
        return as_floats(Sides(self.skeleton.problem).steps(self._corners(pairs), 2)[:, 0])

    def _corners(self, vertices: Int[np.ndarray, "n each"]) -> Vertices:
        return take(self.skeleton.vertices, self.cells.vertex_rows[vertices.ravel()])

    def _is_backward(
        self, normals: Shaped[np.ndarray, "n d"], cells: Int[np.ndarray, " n"]
    ) -> Bool[np.ndarray, " n"]:
        """Whether each integer vector points to the wrong side of that (d - 1)-cell to be its normal."""
        columns = self.skeleton.columns
        k = columns.dimension - 1
        # Only a fine cell has the helpers' signs, and any one of a cell's parts serves.
        own = self.cells.fine[k].signs.take(self.cells.parts(k)[cells])
        sides = Sides(self.skeleton.problem)

        def height(steps: Shaped[np.ndarray, "n d"]) -> Shaped[np.ndarray, " n"]:
            """What a normal points up: 1 outside a solid and 0 inside it, or else the `outcome`."""
            positive, zero, leaves = sides.beside(own.positive, own.zero, steps)
            if self.solid is not None:
                return leaves | ~self.solid.holds(positive, zero)
            on_face = outcome(columns, self.column, own.positive, own.zero)
            return np.where(leaves, on_face, outcome(columns, self.column, positive, zero))

        return height(normals) < height(-normals)
