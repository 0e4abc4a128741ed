"""The surface of a closed set in the plane or in space: its cells, and exactly which way each one faces."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

from jaxpoly._bits import Words, pack, unpack
from jaxpoly._exact import ExactNetwork, as_integers, signs_of
from jaxpoly._problem import Problem, Skeleton
from jaxpoly._topology import Coarsening, Selector


class Surface(NamedTuple):
    skeleton: Skeleton
    cells: Coarsening
    vertices: Float[np.ndarray, "V d"]
    solid: Selector | None  # the set, if it has full dimension
    column: int | None  # of a zero set

    def outer_cells(self) -> Int[np.ndarray, " n"]:
        """The (d - 1)-cells that are not inside the set. Only a solid gets a lid where a wall cuts it off."""
        d = self.cells.fine.dimension
        covered = np.bincount(self.cells[d].facets, minlength=len(self.cells[d - 1]))
        if self.solid is None:
            covered += self.skeleton.columns.wall_words(self.cells[d - 1].zero).any(1)
        return np.flatnonzero(covered < 2)

    def touches_regions(self) -> Bool[np.ndarray, " V"]:
        """Whether each vertex is a corner of a d-cell."""
        d = self.cells.fine.dimension
        reached = np.ones(len(self.cells[d]), bool)
        for k in range(d, 0, -1):
            reached = self.cells[k].boundary_matrix() @ reached > 0
        return reached

    def is_backward(
        self, normals: Shaped[np.ndarray, "n d"], cells: Int[np.ndarray, " n"]
    ) -> Bool[np.ndarray, " n"]:
        """Whether each integer vector points to the wrong side of that (d - 1)-cell to be its normal."""
        k = self.cells.fine.dimension - 1
        # Only a fine cell has the helpers' signs, and any one of a cell's parts serves.
        own = self.cells.fine[k].signs.take(self.cells.parts(k)[cells])

        def height(steps: Shaped[np.ndarray, "n d"]) -> Shaped[np.ndarray, " n"]:
            """A normal points to where this is greater."""
            positive, zero, leaves = _beside(self.skeleton.problem, *own, steps)
            if self.solid is not None:
                return leaves | ~self.solid.holds(positive, zero)
            return np.where(leaves, self._outcome(*own), self._outcome(positive, zero))

        return height(normals) < height(-normals)

    def _outcome(self, positive: Words, zero: Words) -> Float[np.ndarray, " cells"]:
        """The sign in a zero set's column, or else the output's, or the mean index of the top logits."""
        columns = self.skeleton.columns
        bits = columns.public_bits[slice(columns.hidden, None) if self.column is None else [self.column]]
        positive, zero = (unpack(words, bits) for words in columns.relabel(positive, zero))
        if len(bits) <= 1:
            return (2.0 * positive + zero - 1).sum(1)
        top = positive | zero
        return top @ np.arange(columns.outputs) / top.sum(1)


def exact_sides(
    skeleton: Skeleton, corners: Int[np.ndarray, "n corners"]
) -> Shaped[np.ndarray, "n others d"]:
    """Integer vectors from the first of each group of the skeleton's rows toward each of the others."""
    points = skeleton.homogeneous(corners.ravel()).reshape(*corners.shape, skeleton.columns.dimension + 1)
    first, rest = points[:, :1], points[:, 1:]
    return rest[..., :-1] * first[..., -1:] - first[..., :-1] * rest[..., -1:]


def _beside(
    problem: Problem, positive: Words, zero: Words, steps: Shaped[np.ndarray, "faces d"]
) -> tuple[Words, Words, Bool[np.ndarray, " faces"]]:
    """The signs of the regions that small steps off these cells enter, and which leave the domain."""
    columns, network = problem.columns, ExactNetwork(problem.true_layers)
    cells, walls = np.nonzero(unpack(zero, columns.wall_bits))
    inward = (as_integers(problem.domain.walls[walls, :-1]) * steps[cells]).sum(1)
    leaves = np.zeros(len(steps), bool)
    leaves[cells[inward < 0]] = True

    active, open_signs = unpack(positive, columns.bits), unpack(zero, columns.bits)
    # A neuron's map depends on the signs of the layers before it, so they are settled in order.
    for first, last in pairwise(np.cumsum([0, *columns.neurons])):
        cells, neurons = np.nonzero(open_signs[:, first:last])
        signs = signs_of((network.rows(active, cells, first + neurons)[:, :-1] * steps[cells]).sum(1))
        active[cells, first + neurons], open_signs[cells, first + neurons] = signs > 0, signs == 0
    positive, zero = (pack(flags, columns.bits, columns.layout.words) for flags in (active, open_signs))
    return positive, zero, leaves
