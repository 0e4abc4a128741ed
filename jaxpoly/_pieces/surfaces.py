"""The vertices of the decision boundary in some small boxes: `patches` proposes them, and they are checked.

A candidate is a cell and d walls or neurons. As in Lemma 23 of Masden (2022), it is a vertex just if the
solution of its system has the cell's signs. A box in which that stays in doubt is handed back.
"""

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxpoly._bits import pack, unpack_in_order
from jaxpoly._blocks import in_blocks
from jaxpoly._exact import ranges
from jaxpoly._extraction.strategies import NUMPY, SMALL, tight_shape
from jaxpoly._kernel import Vertices, filter_again
from jaxpoly._network import Layer
from jaxpoly._pieces import halving, patches
from jaxpoly._pieces.patches import MOST_BENDING
from jaxpoly._pieces.piece import no_vertices
from jaxpoly._pieces.pruning import Leaves
from jaxpoly._problem import Problem
from jaxpoly._problem.skeleton import take

_MOST_INPUTS = 3  # with more, it takes too many halvings to part the vertices
_CREDIT = 128  # halvings for each box, besides a few for each vertex that its neurons could make
_FLOATS = 2**18  # in the generators of one step


def suits(problem: Problem, leaves: Leaves) -> Bool[np.ndarray, " boxes"]:
    """In which of the boxes to look."""
    has_few_inputs = problem.columns.dimension <= _MOST_INPUTS
    return (leaves.bending <= MOST_BENDING) & (leaves.match >= 0) & has_few_inputs


class Surface:
    """For one network in a bounded box. Any number of threads may use it."""

    def __init__(self, problem: Problem) -> None:
        self._columns = columns = problem.columns
        # The walls become the neurons of a first layer, which carries the input.
        d, walls = columns.dimension, problem.domain.walls
        first, *later = problem.true_layers
        front = np.hstack([walls.T, np.eye(d + 1, d)])
        first = first._replace(kernel=np.vstack([np.zeros((len(walls), first.units)), first.kernel]))
        layers = [Layer(front[:-1], front[-1], np.zeros(len(walls))), first, *later]
        self._steps = ranges.steps_of(layers, is_precise=True)
        self._nothing = no_vertices(problem)
        self._widest = max(layer.units for layer in layers)
        self._plan = NUMPY.plan(tight_shape(problem), SMALL)
        self._weights = problem.weights(self._plan.shape)

    @np.errstate(all="ignore")
    def vertices_in(self, leaves: Leaves) -> tuple[Vertices, Bool[np.ndarray, " boxes"]]:
        """True vertices, with all of the boundary's in each box, unless that box is flagged."""
        columns = self._columns
        d = columns.dimension
        zeros = columns.walls + columns.hidden + leaves.match
        groups = halving.like_sized(self._widest * (leaves.bending + 2 * d), _FLOATS)
        started = (patches.patches_of(self._steps, leaves.boxes[own], zeros[own], own) for own in groups)
        first, *tables = zip(*started, strict=True)
        signs, neurons = (np.vstack(parts)[np.argsort(np.concatenate(groups))] for parts in tables)
        counts = (neurons >= 0).sum(1)
        credit = np.where(counts > MOST_BENDING, -1, 2 * counts ** (d - 1) + _CREDIT)
        is_wall = (neurons >= 0) & (neurons < columns.walls)
        walls = (np.uint64(1) << is_wall.sum(1, dtype=np.uint64)) - 1  # they have the first bits
        found = patches.candidates(first, walls, credit, d)

        vertices, is_doubted = [self._nothing], credit < 0
        for rows in filter(len, in_blocks(np.flatnonzero(~is_doubted[found.box]), self._widest // 2)):
            own = found.take(rows)
            flags = unpack_in_order(own.positive[:, None].view(np.uint32), MOST_BENDING)
            is_positive = signs[own.box]
            lanes, bits = np.nonzero(flags)
            is_positive[lanes, neurons[own.box[lanes], bits]] = True
            basis = np.vstack([neurons[own.box, np.bitwise_count(own.bit - np.uint64(1))], zeros[own.box]])
            true, doubts = self._checked(is_positive, np.sort(basis.T, 1))
            vertices.append(true)
            is_doubted[own.box[doubts]] = True
        return halving.joined(vertices), is_doubted

    def _checked(
        self, is_positive: Bool[np.ndarray, "n all"], zeros: Int[np.ndarray, "n d"]
    ) -> tuple[Vertices, Bool[np.ndarray, " n"]]:
        """The candidates that are surely vertices, and which are in doubt.

        The kernel takes their signs on trust, so only its points and their errors are of use.
        """
        columns = self._columns
        bits = columns.signed_bits[1:]
        is_zero = np.zeros_like(is_positive)
        np.put_along_axis(is_zero, zeros, True, 1)
        positive, zero = (pack(flags, bits, columns.layout.words) for flags in (is_positive, is_zero))
        positive[:, 0] |= 1  # the wall at infinity
        given = Vertices(positive, zero, bits[zeros].astype(np.int32), *np.zeros((2, len(zeros))))
        solved = NUMPY.call(filter_again, self._plan, self._weights, given).vertices
        given = given._replace(point=solved.point, error=solved.error)
        is_true, is_false = self._signs_hold(solved.point, solved.error, is_positive, is_zero)
        return take(given, np.flatnonzero(is_true)), ~is_true & ~is_false

    def _signs_hold(
        self,
        points: Float[np.ndarray, "n d"],
        errors: Float[np.ndarray, " n"],
        is_positive: Bool[np.ndarray, "n all"],
        is_zero: Bool[np.ndarray, "n all"],
    ) -> tuple[Bool[np.ndarray, " n"], Bool[np.ndarray, " n"]]:
        """Whether they surely do, and surely do not, by a pass through each candidate's own cell."""
        values, error = points, errors[:, None]
        is_above, is_below = np.empty((2, *is_positive.shape), bool)
        end = 0
        for layer, _, magnitudes, slack in self._steps:
            own, bent = slice(end, end := end + layer.neurons), slice(layer.neurons)
            error = (error + ranges.roundoff(len(magnitudes), float) * abs(values)) @ magnitudes + slack
            values = values @ layer.kernel + layer.bias
            np.greater(values[:, bent], error[:, bent], out=is_above[:, own])
            np.less(values[:, bent], -error[:, bent], out=is_below[:, own])
            gains = np.where(is_positive[:, own], 1, layer.slopes)
            values[:, bent] *= gains
            error[:, bent] *= abs(gains)
        is_right = is_above & is_positive | is_below & ~is_positive
        return (is_right | is_zero).all(1), ((is_above | is_below) & ~is_right).any(1)
