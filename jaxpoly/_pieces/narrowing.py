"""Chooses pieces so small that a wide network is narrow in each, once it is folded."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int, Int8

from jaxpoly._blocks import cores
from jaxpoly._domain import Domain
from jaxpoly._extraction.estimates import Boxes, crossings, inner_vertices, typical_vertices
from jaxpoly._extraction.threads import in_threads
from jaxpoly._pieces import halving
from jaxpoly._pieces.folding import BENDS, Folder
from jaxpoly._pieces.piece import Piece
from jaxpoly._problem import Problem

# Costs are in multiply-adds. They steer the speed, and never the complex.
_UNIT = 128  # what a vertex spends on a unit, besides its weights
_NEURON = 24  # what it spends on each neuron of the whole network, to move its sign there
_RUN = 2**26  # starting a run
_LEAST_GAIN = 1.5
_BENDING = 2.0  # the room for bending neurons that a box needs, for each that crosses one of its middle lines
_MOST_PIECES = 2**14
_WIDTHS = tuple(2**power for power in range(5, 14))


class _Boxes(NamedTuple):
    boxes: Boxes
    crossed: Float[np.ndarray, "boxes d"]
    signs: Int8[np.ndarray, "boxes neurons"]  # as `Folder.stable_signs` gives them, or all BENDS if not asked


def narrow_pieces(problem: Problem, folder: Folder, scale: float) -> list[Piece] | None:
    """None if the network gains too little from that. `scale` is the strategy's `piece_scale`."""
    whole = problem.domain.bounds[None]
    crossed = crossings(problem, whole)
    width, bending = _best_width(problem, scale)
    if (
        not width
        or not problem.domain.is_box
        or typical_vertices(crossed)[0] > _MOST_PIECES * _rows(problem, bending)
    ):
        return None

    def with_signs(boxes: Boxes, crossed: Float[np.ndarray, "boxes d"]) -> _Boxes:
        """The ranges cost far more than the crossings, so a box that is plainly too large gets none."""
        signs = np.full((len(boxes), len(problem.columns.bits)), BENDS, np.int8)
        is_asked = crossed.sum(1) < 1.8 * bending / _BENDING
        signs[is_asked] = _stable_signs(problem, folder, boxes[is_asked])
        return _Boxes(boxes, crossed, signs)

    def cuts_for(table: _Boxes, finished: list[_Boxes]) -> halving.Cuts | None:
        if len(table.boxes) > 4 * _MOST_PIECES or len(finished) > 16 * problem.columns.dimension:
            return None  # many neurons meet in a point
        is_small = (
            table.crossed.sum(1) < bending / _BENDING / 3
        )  # its ranges must be loose, and cutting is no cure
        is_wanted = (folder.widths(table.signs) > width) & ~is_small
        places = 0.4987 * table.boxes[:, 0] + 0.5013 * table.boxes[:, 1]  # many networks have a vertex at 0
        return halving.across(np.where(is_wanted, table.crossed.argmax(1), -1), places)

    def examine(halves: _Boxes) -> _Boxes:
        return with_signs(halves.boxes, crossings(problem, halves.boxes, steps=1))

    found = halving.halve(with_signs(whole, crossed), cuts_for, examine)
    if found is None:
        return None
    boxes, rows, signs = found.boxes, typical_vertices(found.crossed), found.signs
    widths = np.maximum(padded_widths(folder, signs), width if len(boxes) > 1 else 0)
    cost = (rows * _cost(problem, widths) + _run_cost(problem, widths, scale)).sum()
    if _LEAST_GAIN * cost > rows.sum() * _whole_cost(problem) and len(boxes) > 1:
        return None
    parts = zip(boxes, rows, signs, widths.tolist(), strict=True)
    return [Piece(Domain.box(box), count, (), own, padded) for box, count, own, padded in parts]


@np.errstate(all="ignore")
def folded_if_worthwhile(problem: Problem, folder: Folder, piece: Piece) -> Piece:
    """With the signs to fold it by, if that gains enough for a program of its own to be worth compiling."""
    if piece.signs is None:
        signs = folder.stable_signs(piece.domain.bounds[None])
        piece = piece._replace(signs=signs[0], width=int(padded_widths(folder, signs)[0]))
    is_worthwhile = _LEAST_GAIN * _cost(problem, piece.width) < _whole_cost(problem)
    return piece if is_worthwhile else piece._replace(signs=None)


def padded_widths(folder: Folder, signs: Int8[np.ndarray, "boxes neurons"]) -> Int[np.ndarray, " boxes"]:
    return np.maximum(2 ** np.ceil(np.log2(folder.widths(signs))).astype(int), _WIDTHS[0])


def _stable_signs(problem: Problem, folder: Folder, boxes: Boxes) -> Int8[np.ndarray, "boxes neurons"]:
    size = max(2**14 // max(problem.columns.units) // len(problem.layers), 1)
    blocks = [boxes[start : start + size] for start in range(0, len(boxes), size)]
    signs = in_threads(folder.stable_signs, blocks, min(len(blocks), cores()))
    return np.concatenate([np.zeros((0, len(problem.columns.bits)), np.int8), *signs])


def _best_width(problem: Problem, scale: float) -> tuple[int, float]:
    """The width at which a vertex costs least, or 0, and how many neurons may then bend in a piece."""
    hidden = sum(neurons > 0 for neurons in problem.columns.neurons[:-1]) or 1
    best = (_whole_cost(problem) / _LEAST_GAIN, 0, 0.0)
    for width in _WIDTHS:
        # A layer in the middle has its own neurons, and carries those of the layers on one side.
        bending = (width - problem.columns.dimension) * hidden / ((hidden + 1) // 2)
        inner = inner_vertices(_crossed(problem, bending))
        cost = _rows(problem, bending) * _cost(problem, width) + _run_cost(problem, width, scale)
        best = min(best, (float(cost / inner), width, bending))
    return best[1:]


def _rows(problem: Problem, bending: float) -> float:
    return float(typical_vertices(_crossed(problem, bending)))


def _crossed(problem: Problem, bending: float) -> Float[np.ndarray, " d"]:
    """For a cube in which so many neurons may bend."""
    d = problem.columns.dimension
    return np.full(d, bending / _BENDING / d)


def _cost(problem: Problem, widths: Any) -> Any:
    """Of a vertex in a folded network. This takes one width, or an array."""
    hidden = len(problem.layers) - 1
    return widths * (_UNIT * hidden + widths * (hidden - 1.0)) + _NEURON * len(problem.columns.bits)


def _whole_cost(problem: Problem) -> float:
    widths = problem.columns.layout.widths[:-1]
    return _UNIT * sum(widths) + sum(map(int.__mul__, widths, widths[1:]))


def _run_cost(problem: Problem, widths: Any, scale: float) -> Any:
    """Folding costs about as much as two vertices of the whole network for each unit of the width."""
    return _RUN * scale**2 + 2 * widths * _whole_cost(problem)
