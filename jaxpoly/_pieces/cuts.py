"""Chooses the pieces for a whole complex. The figures here steer the speed, and never the complex.

A box is cut into boxes, which bounds each piece's memory and lets it be reduced. A *fence* is a cut along a
first-layer neuron. It adds no vertices of its own and suits any domain, but every piece must find the whole
first layer. So fences serve for the first few cuts, and where boxes cannot.

All sizes in rows are multiplied by a `scale`, the strategy's `piece_scale`.
"""

from math import comb
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxpoly._domain import Domain
from jaxpoly._extraction.estimates import Boxes, crossings, neuron_values, points_in, typical_vertices
from jaxpoly._extraction.strategies import Strategy
from jaxpoly._pieces import halving
from jaxpoly._pieces.piece import Piece
from jaxpoly._pieces.stand_in import may_reduce
from jaxpoly._problem import Problem

_WORTH_CUTTING = 2**15  # rows
_USUAL_WIDTH = 64  # units in a layer, for which that holds
_WORTH_BOXES = 2**19  # rows, from which cheap boxes beat fences
_LARGEST = 2**19  # rows in a box, if a cut adds the usual share of vertices
_USUAL_EXTRA = 0.12  # In many dimensions a cut adds more, so boxes stay larger ...
_MOST_GROWTH = 32  # ... by up to this factor
_WORTH_DOUBLING = 2**22  # rows, at which a cut may double the vertices. With fewer, it may add less.
_ENOUGH_PIECES = 64  # to keep the cores busy
_MOST_PIECES = 2**16
_STALLED = 0.85  # of a box's vertices, in one of its halves
_MOST_FENCES = 4
_SAMPLES = 128


def is_worth_cutting(rows: float, scale: float = 1) -> bool:
    return rows > _WORTH_CUTTING * scale


def is_worth_counting_in_boxes(rows: float, scale: float) -> bool:
    return rows > _LARGEST * scale


def is_cut_into_boxes(problem: Problem) -> bool:
    return problem.domain.is_box and problem.domain.is_bounded


def pieces_of(problem: Problem, rows: float, strategy: Strategy) -> list[Piece]:
    """For a network that needs at most about so many rows."""
    domain = problem.domain
    scale = strategy.piece_scale
    crossed = crossings(problem, domain.bounds[None]) if is_cut_into_boxes(problem) else None
    if crossed is not None:
        rows = min(rows, typical_vertices(crossed)[0])
    if rows < strategy.fewest_rows_to_cut():
        return [Piece(domain, rows)]
    fences = 0 if may_reduce(problem) else _fences_for(problem, rows / scale)
    if crossed is not None:
        is_cheap = _extra_share(crossed)[0] < _USUAL_EXTRA / 2
        if not fences or (rows > _WORTH_BOXES * scale and is_cheap):
            boxes, counts = boxes_of(problem, scale)
            if len(boxes) > 1:
                return [Piece(Domain.box(box), count) for box, count in zip(boxes, counts, strict=True)]
    return [Piece(domain, rows / 2**fences, own) for own in _fence_tree(problem, fences)]


class _Boxes(NamedTuple):
    boxes: Boxes
    crossed: Float[np.ndarray, "boxes d"]
    # How often a cut left nearly all the vertices on this side, as where many neurons meet in a point.
    stalls: Int[np.ndarray, " boxes"]


@np.errstate(all="ignore")
def boxes_of(problem: Problem, scale: float, salt: int = 0) -> tuple[Boxes, Float[np.ndarray, " boxes"]]:
    """Boxes that fill the domain's bounds, and about how many rows each needs. Each salt has other cuts."""
    random = np.random.default_rng(salt)
    whole = problem.domain.bounds[None]
    first = _Boxes(whole, crossings(problem, whole), np.zeros(1, int))
    # Crossings take no account of how few neurons there are, which matters in many dimensions.
    share = min(4 * problem.columns.guess / typical_vertices(first.crossed)[0], 1)

    def cuts_for(table: _Boxes, finished: list[_Boxes]) -> halving.Cuts:
        boxes, crossed, stalls = table
        count = len(boxes) + sum(len(own.boxes) for own in finished)
        rows = share * typical_vertices(crossed) / scale
        extra = _extra_share(crossed)
        # A box is cut to bound its memory, or else to keep the cores busy.
        is_too_large = rows > _LARGEST * np.clip((extra / _USUAL_EXTRA) ** 3, 1, _MOST_GROWTH)
        if count == 1:  # a second core makes up for twice the vertices
            helps_cores = (rows > _worth_a_first_cut(problem)) & (extra < 1)
        else:
            helps_cores = (
                (rows > _WORTH_CUTTING) & (extra < rows / _WORTH_DOUBLING) & (count < _ENOUGH_PIECES)
            )
        is_wanted = is_too_large | helps_cores
        is_wanted &= (stalls <= problem.columns.dimension) & (count < _MOST_PIECES)

        # The cuts are random, so that no vertex lies on them. The first few also share out the work evenly.
        axes = crossed.argmax(1)
        places = points_in(problem, boxes, random.uniform(0.49, 0.51, (len(boxes), 1, boxes.shape[2])))[:, 0]
        for index in np.flatnonzero(is_wanted & (count < _ENOUGH_PIECES)):
            places[index] = _median(problem, boxes[index], axes[index], random)
        return np.where(is_wanted, axes, -1), places

    def examine(halves: _Boxes) -> _Boxes:
        crossed = crossings(problem, halves.boxes)
        has_stalled = typical_vertices(crossed) > _STALLED * typical_vertices(halves.crossed)
        return _Boxes(halves.boxes, crossed, halves.stalls + has_stalled)

    found = halving.halve(first, cuts_for, examine)
    return found.boxes, share * typical_vertices(found.crossed)


def _worth_a_first_cut(problem: Problem) -> float:
    """In rows. Those of a wide network cost more each, so fewer of them are worth a second core."""
    cost = (max(problem.columns.units) / _USUAL_WIDTH) ** 2
    return _WORTH_CUTTING / np.clip(cost, 1, 8)


def _extra_share(crossed: Float[np.ndarray, "boxes d"]) -> Float[np.ndarray, " boxes"]:
    """By how much a cut across the most crossed axis adds to the vertices."""
    return 2 * typical_vertices(np.sort(crossed, 1)[:, :-1]) / typical_vertices(crossed)


def _median(problem: Problem, box: Float[np.ndarray, "2 d"], axis: int, random: np.random.Generator) -> float:
    """A coordinate with about half of the vertices on each side."""
    shares = random.uniform(size=(_SAMPLES, box.shape[1]))
    shares[:, axis] = (np.arange(_SAMPLES) + shares[:, axis]) / _SAMPLES
    points = points_in(problem, box[None], shares[None])[0]
    totals = _survey(problem, points)[1].cumsum()
    middle = np.searchsorted(totals, totals[-1] / 2)
    return points[middle.clip(_SAMPLES // 4, 3 * _SAMPLES // 4), axis]


def _fences_for(problem: Problem, rows: float) -> int:
    """How many fences each piece should have."""
    columns = problem.columns
    first = columns.neurons[0]
    if not columns.axes < first <= 0.6 * len(columns.bits):
        return 0
    first_share = comb(first, columns.dimension) / max(comb(len(columns.bits), columns.dimension), 1)
    count = int(is_worth_cutting(rows))
    while (
        count < min(_MOST_FENCES, first)
        and is_worth_cutting(rows / 8**count)
        and 2**count * first_share < 0.1
    ):
        count += 1
    return count


@np.errstate(all="ignore")
def _fence_tree(problem: Problem, depth: int) -> list[tuple[tuple[int, int], ...]]:
    """Each piece's fences. Each is the neuron that most nearly halves what the ones before leave."""
    if not depth:
        return [()]
    shares = np.random.default_rng(0).uniform(-0.1, 1.1, (1, _SAMPLES << depth, problem.columns.dimension))
    points = points_in(problem, problem.domain.bounds[None], shares.clip(0, 1))[0]  # the walls hold many
    values, density = _survey(problem, points)
    sides = np.where(values >= 0, 1, -1)

    def below(fences: tuple[tuple[int, int], ...], weights: np.ndarray) -> list[tuple[tuple[int, int], ...]]:
        if len(fences) == depth:
            return [fences]
        imbalance = np.abs(weights @ sides)
        imbalance[[neuron for neuron, _ in fences]] = np.inf
        best = int(imbalance.argmin())
        halves = (below((*fences, (best, side)), weights * ((sides[:, best] > 0) == side)) for side in (0, 1))
        return [own for half in halves for own in half]

    return below((), density)


def _survey(
    problem: Problem, points: Float[np.ndarray, "n d"]
) -> tuple[Float[np.ndarray, "n first_neurons"], Float[np.ndarray, " n"]]:
    """The first layer's values, and the density of vertices, which is high where many neurons are near 0."""
    values = list(neuron_values(problem.layers, points))
    z = np.concatenate(values, 1)
    nearby = np.nansum(1 / (1 + 3 * (z / z.std(0)) ** 2) ** 2, 1)
    return values[0], nearby ** (problem.columns.dimension / 2)
