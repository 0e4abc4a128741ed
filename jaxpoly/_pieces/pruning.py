"""Finds small boxes that hold all of the decision boundary, and in each a slab that holds its part.

The domain is halved again and again, and the boxes that provably miss the boundary are dropped.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxpoly import _memory
from jaxpoly._errors import TooLargeError
from jaxpoly._extraction.estimates import Boxes, crossings, inner_vertices, typical_vertices
from jaxpoly._extraction.limits import Limit
from jaxpoly._network import Layer
from jaxpoly._pieces import halving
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
    path: Int[np.ndarray, " boxes"]  # rising; AXES_AT_ONCE bits for each level say which part the box is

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
    bounder = Bounder(layers)
    root = problem.domain.bounds[None]
    crossed = crossings(problem, root)[0] + 1
    budget = max(float(typical_vertices(crossed)), min(problem.columns.guess, 2**22)) / 2
    levels = min(_MOST_HALVINGS * -(-len(crossed) // AXES_AT_ONCE), _MOST_LEVELS)
    level = 0

    def cuts_for(leaves: Leaves, finished: list[Leaves]) -> halving.Cuts | None:
        nonlocal budget, level
        level = len(finished)
        if level > 1 and all(np.isnan(own.value).all() for own in (leaves, *finished)):
            return None
        work = leaves.work()
        if problem.columns.guess > _SURELY_FITS:
            _check_course(np.concatenate([work, *(own.work() for own in finished)]), limit)
        axes = np.argsort(-crossed, kind="stable")[:AXES_AT_ONCE]
        axes = axes[crossed[axes] >= crossed.max() / 2]
        crossed[axes] /= 2
        # Loose ranges hide how many neurons cross a box.
        is_loose = leaves.bending > 4 * total(leaves.crossed) + 8
        is_wanted = ((work > _WORTH_HALVING) | is_loose) & (level < levels)
        # About two thirds of the parts meet their parent's slab, and must be bounded.
        budget -= _BOUNDING * is_wanted.sum() * 2 ** len(axes) * 2 / 3
        if budget < 0 and level <= 2:
            return None
        is_wanted &= budget >= 0
        _memory.require(2**12 * is_wanted.sum(), f"Halving {is_wanted.sum():,} boxes")
        is_cut = is_wanted[:, None] & np.isin(np.arange(len(crossed)), axes)
        return np.where(is_cut, leaves.boxes[:, 0] / 2 + leaves.boxes[:, 1] / 2, np.nan)

    def examine(parts: Leaves) -> Leaves:
        """They come with their parents' slabs, which already rule out some."""
        ranks = np.arange(len(parts.path)) - np.searchsorted(parts.path, parts.path)
        parts = parts._replace(path=parts.path | ranks << AXES_AT_ONCE * (_MOST_LEVELS - 1 - level))
        parts = halving.take(parts, np.flatnonzero(parts.may_meet()))
        if not len(parts.path):
            return parts
        return _bounded(bounder, parts.boxes, parts.bending * 5 // 8 + 4, parts.path, crossed)

    first = _bounded(bounder, root, np.array([len(problem.columns.bits)]), np.zeros(1, np.int64), crossed)
    leaves = halving.halve(first, cuts_for, examine)
    if leaves is None:
        return None
    while leaves.path.any() and not (leaves.path % 2**AXES_AT_ONCE).any():  # the levels that were not reached
        leaves = leaves._replace(path=leaves.path >> AXES_AT_ONCE)
    return halving.take(leaves, np.argsort(leaves.path))


def _check_course(work: Float[np.ndarray, " boxes"], limit: Limit) -> None:
    """Halving may yet shed most of the work, but less and less of it as the boxes multiply."""
    if limit.vertices is None and len(work) > 1 and work.sum() * min(len(work) / 2**15, 1) > _MOST_WORK:
        raise TooLargeError(
            f"The boundary may lie among {work.sum():.0e} vertices. {_memory.SMALLER} "
            "To see only whether a value is reached, use find_input. To try anyway, pass max_vertices."
        )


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
    return halving.take(leaves, np.flatnonzero(bounds.contenders > 1))
