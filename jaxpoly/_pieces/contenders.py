"""Which of a classifier's many logits may be top somewhere in the domain. The others then cost nothing."""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool

from jaxpoly._domain import Domain
from jaxpoly._exact import ranges
from jaxpoly._extraction.estimates import Boxes
from jaxpoly._network import Layer
from jaxpoly._pieces import halving
from jaxpoly._problem.tournament import only_logits

_FEW = 16  # logits, whose matches cost little
_MOST_BOXES = 256
_UNITS_AT_ONCE = 2**12  # over all the boxes of a step


class _Boxes(NamedTuple):
    boxes: Boxes
    plays: Bool[np.ndarray, "boxes classes"]  # the logit may be top


def has_many_logits(layers: Sequence[Layer], domain: Domain) -> bool:
    """Whether it is worth looking for those that are never top."""
    return layers[-1].units > _FEW and domain.is_bounded


def may_be_top(logits: ranges.Ranges) -> Bool[np.ndarray, "boxes classes"]:
    """False for a logit that surely stays below the one that is top at the box's centre."""
    centre, generators, slack, symbols = logits.values
    slack = slack + 2.0**-50 * abs(centre) + ranges.roundoff(0, generators.dtype) * logits.radius
    top = np.arange(len(centre))[:, None], centre.argmax(1)[:, None]
    leads = ranges.Zonotope(
        centre[top] - centre, generators[:, *top] - generators, slack[top] + slack, symbols
    )
    return leads.ranges().may_vanish


@np.errstate(all="ignore")
def contenders_of(layers: Sequence[Layer], domain: Domain) -> tuple[int, ...]:
    """At least two, in rising order, or none if all the logits are to play.

    A box is halved while its ranges leave many logits that are not top at the centre of any of its parts.
    """
    if not has_many_logits(layers, domain):
        return ()
    size = max(_UNITS_AT_ONCE // max(layer.units for layer in layers), 1)
    leaders: set[int] = set()

    def examine(table: _Boxes) -> _Boxes:
        left = np.flatnonzero(table.plays.any(0))
        steps = ranges.steps_of(only_logits(layers, left.tolist()))
        plays = table.plays.copy()
        for start in range(0, len(table.boxes), size):
            some = slice(start, start + size)
            (logits,) = deque(ranges.ranges(steps, table.boxes[some]), maxlen=1)
            plays[some, left] &= may_be_top(logits)
            leaders.update(left[logits.values.centre.argmax(1)].tolist())
        return _Boxes(table.boxes, plays)

    def cuts_for(table: _Boxes, finished: list[_Boxes]) -> halving.Cuts:
        count = len(table.boxes) + sum(len(own.boxes) for own in finished)
        doubtful = np.delete(table.plays, list(leaders), 1)
        is_wanted = doubtful.any(1) & (doubtful.any(0).sum() > _FEW // 2) & (2 * count <= _MOST_BOXES)
        axes = np.where(is_wanted, len(finished) % domain.dimension, -1)
        return axes, halving.middles(table.boxes)

    whole = _Boxes(domain.bounds[None], np.ones((1, layers[-1].units), bool))
    found = halving.halve(examine(whole), cuts_for, examine)
    plays = np.asarray(found.plays.any(0))
    plays[:2] |= plays.sum() < 2  # a classifier stays one
    return () if plays.all() else tuple(np.flatnonzero(plays).tolist())
