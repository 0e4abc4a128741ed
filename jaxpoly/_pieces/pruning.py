"""Finds boxes that hold all of the decision boundary, and in which few neurons may bend.

The domain is halved again and again, and the boxes that provably miss the boundary are dropped. The figures
here steer the speed, and never the result.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxpoly import _memory
from jaxpoly._blocks import cores, in_threads
from jaxpoly._errors import TooLargeError
from jaxpoly._exact import ranges
from jaxpoly._extraction.estimates import Boxes, crossings, inner_vertices, typical_vertices
from jaxpoly._extraction.limits import Limit
from jaxpoly._network import Layer
from jaxpoly._pieces import halving
from jaxpoly._pieces.contenders import may_be_top
from jaxpoly._problem import Problem
from jaxpoly._problem.tournament import tournament

_FEW = 28  # neurons that may bend in a box
_FILLED = 0.6  # If the boxes fill so much of the domain, the whole complex is quicker.
_BOUNDING = 4  # one box costs as much as so many vertices
_MOST_VERTICES = 2**31
_SURELY_FITS = 2**23  # vertices
_MOST_HALVINGS = 14  # for each axis. Where many neurons meet in a point, halving never ends.
_FLOATS = 2**20  # in the generators of one step


class Leaves(NamedTuple):
    boxes: Boxes
    crossed: Float[np.ndarray, "boxes d"]  # about how many neurons cross a line along each axis
    bending: Int[np.ndarray, " boxes"]  # how many may change sign
    # The boundary in the box is the zero set of the output, or of this one of a classifier's matches. It is
    # -1 where three logits may be top.
    match: Int[np.ndarray, " boxes"]


@np.errstate(all="ignore")
def leaves_of(
    layers: Sequence[Layer], problem: Problem, limit: Limit, show: Callable[[float], None]
) -> Leaves | None:
    """None if they fill most of the domain. `show` hears about what share of the work is done."""
    _memory.keep_freed_blocks()
    steps = ranges.steps_of(layers)
    widest = max(layer.units for layer in layers)
    root = problem.domain.bounds[None]
    d = problem.columns.dimension
    # The whole complex's vertices. Crossings can miss most of a trained network's, which crowd the boundary.
    budget = max(typical_vertices(crossings(problem, root))[0], min(problem.columns.guess, _SURELY_FITS // 2))
    bounded = 0  # boxes

    def cuts_for(newest: Leaves, finished: list[Leaves]) -> halving.Cuts:
        if problem.columns.guess > _SURELY_FITS:
            _check_course(np.concatenate([inner_vertices(own.crossed) for own in (newest, *finished)]), limit)
        is_wanted = (newest.bending > _FEW) & (len(finished) < _MOST_HALVINGS * d)
        is_wanted &= _BOUNDING * (bounded + 2 * is_wanted.sum()) <= budget
        _memory.require(2**10 * is_wanted.sum(), f"Halving {is_wanted.sum():,} boxes")
        return np.where(is_wanted, newest.crossed.argmax(1), -1), halving.middles(newest.boxes)

    def examine(halves: Leaves) -> Leaves:
        """The cost grows with the bending neurons, so boxes are grouped by their parents' number."""
        nonlocal bounded
        bounded += len(halves.boxes)
        # The boxes that a half will yet be cut into go about as the vertices of its neurons would.
        show(bounded / (bounded + ((halves.bending / max(_FEW, 1)) ** d).sum()))
        groups = halving.like_sized(widest * (halves.bending + 2 * d), _FLOATS)
        threads = min(cores(), len(groups))
        return halving.joined(list(in_threads(lambda rows: _met(steps, halves.boxes[rows]), groups, threads)))

    leaves = halving.halve(_met(steps, root), cuts_for, examine)
    filled = np.prod(np.diff(leaves.boxes, axis=1) / np.diff(root, axis=1), 2).sum()
    return leaves if filled < _FILLED else None


@np.errstate(all="ignore")
def _met(steps: Sequence[ranges.Step], boxes: Boxes) -> Leaves:
    """Those of the boxes that may meet the boundary."""
    crossed, bending = np.zeros(boxes[:, 0].shape), np.zeros(len(boxes), int)
    for step, own in zip(steps, ranges.ranges(steps, boxes), strict=True):
        # Lines along an axis cover this share of a neuron's range, and are as likely to meet its zero.
        along = abs(own.values.generators[: boxes.shape[2], :, : step.layer.neurons])
        weights = (own.may_vanish / own.radius)[:, : step.layer.neurons].astype(along.dtype)
        crossed += np.nan_to_num(np.vecdot(along, weights).T)
        bending += np.count_nonzero(along.sum(0) * weights > 0, 1)  # halving cannot settle a dead neuron
    may_meet, match = own.may_vanish[:, 0], np.zeros(len(boxes), int)
    if (classes := steps[-1].layer.units) > 1:
        plays = may_be_top(own)
        _, left, right = tournament(classes)
        may_meet = plays.sum(1) > 1
        match = np.where(plays.sum(1) == 2, ((plays @ left.T) * (plays @ right.T)).argmax(1), -1)
    return halving.take(Leaves(boxes, crossed, bending, match), np.flatnonzero(may_meet))


def _check_course(vertices: Float[np.ndarray, " boxes"], limit: Limit) -> None:
    """Halving may yet shed most of the vertices, but less and less of them as the boxes multiply."""
    total, count = vertices.sum(), len(vertices)
    if limit.vertices is None and count > 1 and total * min(count / 2**15, 1) > _MOST_VERTICES:
        raise TooLargeError(
            f"The boundary may lie among {total:.0e} vertices. {_memory.SMALLER} "
            "To see only whether a value is reached, use find_input. To try anyway, pass max_vertices."
        )
