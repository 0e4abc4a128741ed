"""Counts the cells of a complex that need never be in memory at once, by adding up those of boxes.

Let each box keep its lower cuts and leave out its upper ones, so that the boxes do not overlap. They cut a
k-cell into parts, and a part that lies on j cuts has k - j dimensions. The cell is convex, so by Euler's
formula the signs (-1)^j of its parts add up to 1. Each box therefore counts its cells with those signs.

That needs every cell to cross the cuts that it meets, which fails only if a cut passes through a vertex. The
cuts are random, so that is rare. It is also seen, and then other cuts are tried.
"""

from collections.abc import Callable, Sequence
from contextlib import closing

import numpy as np
from jaxtyping import Int, UInt32

from jaxpoly._bits import bit_counts, is_finite
from jaxpoly._blocks import serial_blas
from jaxpoly._domain import Domain
from jaxpoly._errors import TooLargeError
from jaxpoly._extraction import choice, estimates
from jaxpoly._extraction.counts import cell_counts
from jaxpoly._extraction.hosts import Arrays
from jaxpoly._extraction.limits import Limit
from jaxpoly._extraction.runner import Runner
from jaxpoly._kernel import WORD
from jaxpoly._memory import SMALLER
from jaxpoly._network import Layer
from jaxpoly._pieces import cuts
from jaxpoly._pieces.piece import Piece
from jaxpoly._pieces.spread import find_piece, spread
from jaxpoly._pieces.stand_in import Whole
from jaxpoly._problem import Problem, Skeleton
from jaxpoly._problem.problem import pose_exactly
from jaxpoly._problem.tournament import only_logits

MOST_VERTICES = 10**11
_SALTS = 3

CutWords = UInt32[np.ndarray, "2 words"]  # the bits of a box's lower cuts, then of its upper ones


class _CutThroughVertex(Exception):
    pass


def counts_in_boxes(
    layers: Sequence[Layer], problem: Problem, limit: Limit, show: Callable[[float], None]
) -> tuple[tuple[int, ...], int] | None:
    """The f-vector and the number of linear regions, or None if the complex is best taken whole.

    `problem` is that of `layers`. `show` hears the share of the work that is done.
    """
    layers = only_logits(layers, problem.columns.contenders)
    likely = estimates.likely_rows(problem)
    scale = choice.piece_scale(likely)
    if not cuts.is_worth_counting_in_boxes(likely, scale):
        return None
    if (least := estimates.few_vertices(problem)) > MOST_VERTICES:
        raise TooLargeError(
            f"The complex is on course for {least:.0e} vertices or more, but count_cells takes at most "
            f"{MOST_VERTICES:.0e}. {SMALLER}"
        )
    with serial_blas():
        for salt in range(_SALTS):
            boxes, rows = cuts.boxes_of(problem, scale, salt)
            if len(boxes) == 1:
                break
            domains = zip(map(problem.domain.clipped, boxes), boxes, rows, strict=True)
            pieces = [Piece(domain, count, box=box) for domain, box, count in domains if domain is not None]
            try:
                return _total(layers, problem, pieces, limit, show)
            except _CutThroughVertex:
                continue
    return None


def _total(
    layers: Sequence[Layer], whole: Problem, pieces: list[Piece], limit: Limit, show: Callable[[float], None]
) -> tuple[tuple[int, ...], int]:
    # Only bounded pieces are reduced, and their layers lack the helpers that an open domain may need.
    d = whole.columns.dimension
    network = Whole(pose_exactly(layers, Domain.box(np.repeat([[0.0], [1.0]], d, 1))).true_layers)

    def work(runner: Runner, piece: Piece) -> Arrays:
        problem = pose_exactly(layers, piece.domain)
        return [_counts(find_piece(runner, problem, piece, network), _cut_words(whole, problem, piece))]

    totals = np.zeros(d + 2, np.int64)
    done = 0.0
    expected = sum(piece.rows for piece in pieces)
    runner = Runner(choice.strategy_for(whole.columns, expected), limit.lifted(), expected)
    with closing(spread(runner, whole, pieces, work, "counts")) as results:
        for place, (counts,) in results:
            if not len(counts):
                raise _CutThroughVertex
            totals += counts
            limit.check(int(totals[0]), is_final=False)
            done += pieces[place].rows
            show(done / expected)
    return tuple(totals[:-1].tolist()), int(totals[-1])


def _cut_words(whole: Problem, problem: Problem, piece: Piece) -> CutWords:
    columns = problem.columns
    bits = columns.wall_bits[-2 * columns.dimension :].reshape(-1, 2).T
    is_cut = piece.box != whole.domain.bounds
    return np.stack([columns.mask(own[flags]) for own, flags in zip(bits, is_cut, strict=True)])


def _counts(skeleton: Skeleton, cut_words: CutWords) -> Int[np.ndarray, " counts"]:
    """The box's share of the f-vector, then of the regions. It is empty if a cut passes through a vertex."""
    problem = skeleton.problem
    _, zero, basis, _, _ = skeleton.vertices
    every = cut_words[0] | cut_words[1]
    on_cuts = bit_counts(problem.columns.wall_words(zero) & every[: problem.columns.layout.wall_words])
    rows = np.flatnonzero(on_cuts * is_finite(zero))
    defining = every[basis[rows] // WORD] >> (basis[rows] % WORD).astype(np.uint32) & 1
    if (defining.sum(1) < on_cuts[rows]).any():
        return np.zeros(0, np.int64)
    cells, hidden = (cell_counts(skeleton, hidden=hidden, cuts=cut_words)[0] for hidden in (False, True))
    return np.append(cells, hidden[-1])
