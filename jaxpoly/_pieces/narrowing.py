"""Chooses pieces so small that a wide network is narrow in each, once it is reduced.

The box is halved again and again, and each half is reduced from the smallest network that is known to hold in
it. Keeter (2020) prunes the programs of implicit surfaces in the same way.
"""

from collections.abc import Callable
from itertools import pairwise
from math import prod
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

from jaxpoly._blocks import cores, in_threads
from jaxpoly._domain import Domain
from jaxpoly._extraction.estimates import Boxes, crossings, inner_vertices, typical_vertices
from jaxpoly._extraction.strategies import Strategy
from jaxpoly._pieces import halving
from jaxpoly._pieces.piece import Piece
from jaxpoly._pieces.reduction import Reduced
from jaxpoly._pieces.stand_in import may_reduce
from jaxpoly._problem import Problem

# Costs are in multiply-adds. They steer the speed, and never the complex.
_UNIT = 128  # what a vertex spends on a unit, besides its weights
_NEURON = 24  # what it spends on each neuron of the whole network, to move its sign there
_LEAST_GAIN = 1.3
_BENDING = 2.0  # the room for bending neurons that a box needs, for each that crosses one of its middle lines
_MOST_PIECES = 2**14
_LOOSER = 1.6  # so many times more neurons may bend in the last layer than in the first
_FEW_LAYERS = 5  # With more, a program has one loop for them all, and so one width.
_WIDTHS = (32, 48, 64, 96, 128, 192, *(2**power for power in range(8, 14)))


class _Boxes(NamedTuple):
    boxes: Boxes
    sides: Float[np.ndarray, "boxes d"]  # their lengths when the next two were worked out
    crossed: Float[np.ndarray, "boxes d"]
    bending: Float[np.ndarray, " boxes"]  # about how many neurons may bend
    source: Shaped[np.ndarray, " boxes"]  # a `Reduced` that holds in the box
    is_done: Bool[np.ndarray, " boxes"]  # the source is the box's own, and the box is not to be cut


@np.errstate(all="ignore")
def narrow_pieces(
    problem: Problem, whole: Reduced, strategy: Strategy, show: Callable[[float], None]
) -> list[Piece] | None:
    """None if the network gains too little from that. `show` hears what share of the box is done."""
    if not (may_reduce(problem) and problem.domain.is_box):
        return None
    bounds = problem.domain.bounds[None]
    crossed = crossings(problem, bounds) + 1 / problem.columns.dimension
    width, room = _best_width(problem, strategy)
    if not width or typical_vertices(crossed)[0] > _MOST_PIECES * _rows(problem, room):
        return None

    limits = _tapered(problem, width) if strategy.way == "compiled" else width
    sides = np.diff(bounds, axis=1)[0]
    done = 0.0

    def examined(row: tuple[Any, ...]) -> tuple[Any, ...]:
        box, sides, crossed, bending, source, _ = row
        smaller = crossed * (box[1] - box[0]) / sides
        crossed, bending = smaller, bending * smaller.sum() / crossed.sum()
        # A reduction is worth its cost if it may be the last, or if its own weights will be far fewer.
        if not (bending < 1.15 * room or 4 * room < bending < np.sqrt(source.size / 4)):
            return box, box[1] - box[0], crossed, bending, source, False
        own = source.within(box)
        is_loose = own.crossed.sum() < room / _BENDING / 3  # its ranges are loose, and cutting is no cure
        is_done = (own.widths <= limits).all() or is_loose
        source = own if is_done or 2 * own.size < source.size else source
        return box, box[1] - box[0], own.crossed + 1 / len(crossed), own.bending, source, is_done

    def examine(table: _Boxes) -> _Boxes:
        nonlocal done
        rows = []
        for row in in_threads(examined, zip(*table, strict=True), cores()):
            rows.append(row)
            show(done := done + row[-1] * np.prod(row[1] / sides))
        return _Boxes(*map(np.array, zip(*rows, strict=True)))

    def cuts_for(table: _Boxes, finished: list[_Boxes]) -> halving.Cuts:
        # Where many neurons meet in a point, halving never ends.
        is_hopeless = len(table.boxes) > 4 * _MOST_PIECES or len(finished) > 16 * problem.columns.dimension
        return np.where(table.is_done | is_hopeless, -1, table.crossed.argmax(1)), halving.middles(
            table.boxes
        )

    first = _Boxes(bounds, sides, crossed, _BENDING * crossed.sum(1), np.array([whole]), np.zeros(1, bool))
    found = halving.halve(examine(first), cuts_for, examine)
    if not found.is_done.all():
        return None
    widths = [_padded(own, limits if len(found.boxes) > 1 else 0) for own in found.source]
    parts = zip(found.boxes, typical_vertices(found.crossed), found.source, widths, strict=True)
    return [Piece(Domain.box(box), rows, reduced=own, widths=padded) for box, rows, own, padded in parts]


def reduced_if_worthwhile(problem: Problem, whole: Reduced, piece: Piece) -> Piece:
    """With its reduced network, if that gains enough."""
    if piece.reduced is None:
        reduced = whole.within(piece.domain.bounds)
        piece = piece._replace(reduced=reduced, widths=_padded(reduced, 0))
    is_worthwhile = _LEAST_GAIN * _cost(problem, max(piece.widths, default=0)) < _whole_cost(problem)
    return piece if is_worthwhile else piece._replace(reduced=None)


def _padded(reduced: Reduced, limits: Int[np.ndarray, " hidden"] | int) -> tuple[int, ...]:
    """The limits if it keeps to them, or else one width for all its hidden layers."""
    needed = reduced.widths
    if (needed > limits).any():
        limits = _next_width(max(needed.max(), np.max(limits)))
    return tuple(np.broadcast_to(limits, needed.shape).tolist())


def _tapered(problem: Problem, width: int) -> Int[np.ndarray, " hidden"] | int:
    """A limit for each hidden layer. The first and the last carry least, so they need less padding."""
    neurons = np.array([count for count in problem.columns.neurons if count][:-1])
    if not 0 < len(neurons) <= _FEW_LAYERS:
        return width
    needs = _with_carried(neurons * np.linspace(1, _LOOSER, len(neurons)))
    return np.array([_next_width(0.9 * width * need / needs.max()) for need in needs])


def _next_width(needed: float) -> int:
    return next((width for width in _WIDTHS if width >= needed), int(needed))


def _with_carried(neurons: Shaped[np.ndarray, " layers"]) -> Shaped[np.ndarray, " layers"]:
    """A layer has its own neurons, and carries those of the layers on one side."""
    return np.minimum(neurons.cumsum(), neurons[::-1].cumsum()[::-1])


def _best_width(problem: Problem, strategy: Strategy) -> tuple[int, float]:
    """The width at which a vertex costs least, or 0, and how many neurons may then bend in a piece."""
    d = problem.columns.dimension
    neurons = np.array(problem.columns.neurons)
    share = _with_carried(neurons).max() / neurons.sum()  # of them all, in the widest layer
    best = (_whole_cost(problem) / _LEAST_GAIN, 0, 0.0)
    for width in _WIDTHS:
        room = (width - d) / share
        cost = _rows(problem, room) * _cost(problem, width)
        rounds = d * int(np.count_nonzero(neurons))
        cost += strategy.run_cost(rounds, len(neurons), _cost(problem, width))
        best = min(best, (float(cost / inner_vertices(_crossed(problem, room))), width, room))
    return best[1:]


def _rows(problem: Problem, bending: float) -> float:
    return float(typical_vertices(_crossed(problem, bending)))


def _crossed(problem: Problem, bending: float) -> Float[np.ndarray, " d"]:
    """For a cube in which so many neurons may bend."""
    d = problem.columns.dimension
    return np.full(d, bending / _BENDING / d)


def _cost(problem: Problem, width: int) -> float:
    """Of a vertex in a reduced network."""
    hidden = np.count_nonzero(problem.columns.neurons) - 1
    return width * (_UNIT * hidden + width * (hidden - 1.0)) + _NEURON * len(problem.columns.bits)


def _whole_cost(problem: Problem) -> float:
    widths = problem.columns.layout.widths[:-1]
    return _UNIT * sum(widths) + sum(map(prod, pairwise(widths)))
