"""Finds small boxes that hold all of the decision boundary, and in each a slab that holds its part.

The domain is halved again and again, and the boxes that provably miss the boundary are dropped.
"""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxpoly import _memory
from jaxpoly._errors import TooLargeError
from jaxpoly._extraction.estimates import Boxes, crossings, inner_vertices, typical_vertices
from jaxpoly._extraction.limits import Limit
from jaxpoly._network import Layer
from jaxpoly._pieces.bounding import Bounder
from jaxpoly._problem import Problem

AXES_AT_ONCE = 3
MARGIN = 2.0**-40  # relative, and far above the rounding of the sums here

# Work is counted in vertices. These figures steer the speed, and never the result.
_WORTH_HALVING = 24  # in a box's slab
_BOUNDING = 4  # one box
_MOST_WORK = 2**31
_SURELY_FITS = 2**23  # the whole complex does
_MOST_LEVELS = 20
_MOST_HALVINGS = 11  # of one axis. Where many neurons meet in a point, halving never ends.


class Leaves(NamedTuple):
    """Within each box, the boundary lies where `|slope @ (x - centre) + value| <= spread`."""

    boxes: Boxes
    centre: Float[np.ndarray, "boxes d"]
    slope: Float[np.ndarray, "boxes d"]
    value: Float[np.ndarray, " boxes"]  # NaN if the bounds overflowed
    spread: Float[np.ndarray, " boxes"]  # it may be infinite
    crossed: Float[np.ndarray, "boxes d"]  # about how many neurons cross a line along each axis
    bending: Int[np.ndarray, " boxes"]  # how many may change sign
    path: Int[np.ndarray, " boxes"]  # rising; a digit for each halving says which child the box lies in

    def take(self, rows: Int[np.ndarray, " n"]) -> "Leaves":
        return Leaves(*(part.take(rows, 0) for part in self))

    def may_meet(self) -> Bool[np.ndarray, " boxes"]:
        """False only where the box surely misses the slab."""
        ends = (self.boxes - self.centre[:, None]) * self.slope[:, None]
        low, high = np.minimum(ends[:, 0], ends[:, 1]), np.maximum(ends[:, 0], ends[:, 1])
        reach = self.spread + MARGIN * (self.spread + np.abs(self.value) + total(high) + total(np.abs(low)))
        return ~((self.value + total(low) > reach) | (self.value + total(high) < -reach))

    def work(self) -> Float[np.ndarray, " boxes"]:
        """About how many vertices lie in each slab."""
        rise = total(np.abs(self.slope) * (self.boxes[:, 1] - self.boxes[:, 0]))
        return inner_vertices(self.crossed) * np.fmin(3 * self.spread / rise, 1)


def total(rows: Float[np.ndarray, "n d"]) -> Float[np.ndarray, " n"]:
    return np.einsum("nd->n", rows)  # quicker than a sum over short rows


@np.errstate(all="ignore")
def leaves_of(layers: Sequence[Layer], problem: Problem, limit: Limit) -> Leaves | None:
    """None if that would take longer than the whole complex."""
    bounder = Bounder(layers, problem)
    root = problem.domain.bounds[None]
    crossed = crossings(problem, root)[0] + 1
    budget = max(float(typical_vertices(crossed)), min(problem.columns.guess, 2**22)) / 2
    leaves = _bounded(bounder, root, np.array([len(problem.columns.bits)]), np.zeros(1, np.int64), crossed)
    is_open = np.ones(len(leaves.path), bool)  # the boxes that have just been made
    for level in range(min(_MOST_HALVINGS * -(-len(crossed) // AXES_AT_ONCE), _MOST_LEVELS)):
        if level > 1 and len(leaves.path) and np.isnan(leaves.value).all():
            return None
        work = leaves.work()
        if problem.columns.guess > _SURELY_FITS:
            _check_course(work, limit)
        axes = np.argsort(-crossed, kind="stable")[:AXES_AT_ONCE]
        axes = axes[crossed[axes] >= crossed.max() / 2]
        low, high = leaves.boxes[:, :, axes].swapaxes(0, 1)
        middles = low / 2 + high / 2
        # Loose ranges hide how many neurons cross a box.
        is_loose = leaves.bending > 4 * total(leaves.crossed) + 8
        is_open &= ((work > _WORTH_HALVING) | is_loose) & ((low < middles) & (middles < high)).all(1)
        if not is_open.any():
            break
        _memory.require(2**12 * is_open.sum(), f"Halving {is_open.sum():,} boxes")
        children = _halves(leaves.take(np.flatnonzero(is_open)), axes, middles[is_open])
        budget -= _BOUNDING * len(children.path)
        if budget < 0:
            return leaves if level > 2 else None
        crossed[axes] /= 2
        if len(children.path):
            children = _bounded(
                bounder, children.boxes, children.bending * 5 // 8 + 4, children.path, crossed
            )
        kept = leaves.take(np.flatnonzero(~is_open))
        kept = kept._replace(path=kept.path << AXES_AT_ONCE)
        leaves = Leaves(*map(np.concatenate, zip(kept, children, strict=True)))
        order = np.argsort(leaves.path, kind="stable")
        leaves = leaves.take(order)
        is_open = order >= len(kept.path)
    return leaves


def _check_course(work: Float[np.ndarray, " boxes"], limit: Limit) -> None:
    """Halving may yet shed most of the work, but less and less of it as the boxes multiply."""
    if limit.vertices is None and len(work) > 1 and work.sum() * min(len(work) / 2**15, 1) > _MOST_WORK:
        raise TooLargeError(
            f"The boundary may lie among {work.sum():.0e} vertices. {_memory.SMALLER} "
            "To try anyway, pass max_vertices."
        )


def _halves(
    parents: Leaves, axes: Int[np.ndarray, " axes"], middles: Float[np.ndarray, "boxes axes"]
) -> Leaves:
    """The children that meet their parents' slabs, which they have for now."""
    ends = np.array(list(product((0, 1), repeat=len(axes))))
    children = parents.take(np.repeat(np.arange(len(parents.path)), len(ends)))
    boxes = children.boxes.reshape(-1, len(ends), *parents.boxes.shape[1:])
    boxes[:, np.arange(len(ends))[:, None], ends, axes] = middles[:, None]
    children.path[:] = np.ravel(parents.path[:, None] << AXES_AT_ONCE | np.arange(len(ends)))
    return children.take(np.flatnonzero(children.may_meet()))


def _bounded(
    bounder: Bounder,
    boxes: Boxes,
    bending: Int[np.ndarray, " boxes"],
    path: Int[np.ndarray, " boxes"],
    crossed: Float[np.ndarray, " d"],
) -> Leaves:
    """Those of the boxes that may meet the boundary. `crossed` gives only the proportions of the axes."""
    bounds = bounder(boxes, bending)
    rise = total(np.abs(bounds.slope) * (boxes[:, 1] - boxes[:, 0]))
    is_sound = (bounds.contenders == 2) & np.isfinite(bounds.value + bounds.spread + rise)
    leaves = Leaves(
        boxes=boxes,
        centre=bounds.centre,
        slope=np.where(is_sound[:, None], bounds.slope, 0),
        value=np.where(np.isfinite(bounds.spread), bounds.value * is_sound, np.nan),
        spread=np.where(is_sound, bounds.spread + MARGIN * rise, np.inf),
        crossed=bounds.crossing[:, None] * (crossed / crossed.sum()),
        bending=bounds.bending,
        path=path,
    )
    return leaves.take(np.flatnonzero(bounds.contenders > 1))
