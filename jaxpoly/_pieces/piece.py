"""A piece of a problem, and which of the vertices that it finds are its own.

No vertex of the perturbed complex lies on a wall between pieces unless that wall defines it. So the
vertices that no inner wall defines are the whole complex's, each in one piece. A fence is a neuron, and the
vertices on it are real. The pieces on both sides keep them, and sorting the rows drops the repeats.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxpoly._domain import Corners, Domain
from jaxpoly._domain.domain import box_walls
from jaxpoly._extraction.estimates import Boxes, crossings, typical_vertices
from jaxpoly._kernel import FIRST_WALL, WORD, Vertices
from jaxpoly._pieces.reduction import Reduced
from jaxpoly._problem import Problem
from jaxpoly._problem.skeleton import take

_WALL_WORDS = 8  # Boxes that go side by side have wall bits of their own, which lengthen every row.
_LARGEST = 2**15  # vertices in a piece of several boxes


class Piece(NamedTuple):
    domain: Domain
    rows: float  # about how many the kernel will need
    fences: tuple[tuple[int, int], ...] = ()  # see `Problem`
    reduced: Reduced | None = None  # to the neurons that may bend in it
    widths: tuple[int, ...] = ()  # to pad its hidden layers to, so that pieces share a program
    box: Float[np.ndarray, "2 d"] | None = None  # that cut it out of the whole domain, if it is counted
    leaves: Int[np.ndarray, " boxes"] | None = None  # of a pruned domain, if its surface is found in patches

    def problem(self, whole: Problem) -> Problem:
        """For a piece with the same lines as the whole domain."""
        if self.domain is whole.domain:
            return replace(whole, fences=self.fences)
        columns = whole.columns
        sizes = len(self.domain.walls), len(self.domain.corners.basis)
        if sizes != (columns.walls, columns.corners):
            columns = replace(columns, walls=sizes[0], corners=sizes[1])
        return replace(whole, domain=self.domain, columns=columns)


def side_by_side(problem: Problem, boxes: Boxes, scale: float) -> list[Piece]:
    """Pieces that each take several of these boxes through the kernel at once."""
    most = (WORD * _WALL_WORDS - FIRST_WALL) // (2 * boxes.shape[2]) - 1
    rows = typical_vertices(crossings(problem, boxes, steps=2))
    size = int(np.clip(_LARGEST * scale / rows.mean(), 1, most))
    groups = (slice(start, start + size) for start in range(0, len(boxes), size))
    return [Piece(_several(boxes[own], problem.domain, most), rows[own].sum()) for own in groups]


def _several(boxes: Boxes, domain: Domain, most: int) -> Domain:
    """A box's vertices have + on its own walls, and - on those of the others, which keeps them apart."""
    count, _, d = boxes.shape
    walls = np.tile(np.eye(d + 1)[d], (2 * d * most, 1))
    walls[: 2 * d * count] = box_walls(boxes).reshape(-1, d + 1)

    # Where a box ends at a wall of the domain, that wall stands in for its own, which then only marks it.
    is_outer = (boxes == domain.bounds).swapaxes(1, 2).reshape(count, 2 * d)
    own = 1 + 2 * d + np.arange(2 * d * count).reshape(count, 2 * d)
    columns = np.where(is_outer, 1 + np.arange(2 * d), own)
    basis = np.sort(columns[:, domain.corners.basis - 1], 2).reshape(-1, d)
    zero = np.zeros((len(basis), 1 + 2 * d + len(walls)), bool)
    np.put_along_axis(zero, basis, True, 1)
    positive = np.zeros_like(zero)
    positive[:, : 1 + 2 * d] = True
    np.put_along_axis(positive, np.repeat(own, 2**d, 0), True, 1)

    hull = np.stack([boxes[:, 0].min(0), boxes[:, 1].max(0)])
    return Domain.box(hull).with_parts(walls, Corners(positive & ~zero, zero, basis))


def no_vertices(problem: Problem) -> Vertices:
    d = problem.columns.dimension
    words = np.zeros((0, problem.columns.layout.words), np.uint32)
    return Vertices(words, words, np.zeros((0, d), np.int32), np.zeros((0, d)), np.zeros(0))


def own_vertices(whole: Problem, piece: Problem, found: Vertices) -> Vertices:
    """The rows that are the piece's own, with their walls as the whole problem has them."""
    if piece.domain is whole.domain:
        return found

    is_inner = _inner_bits(whole, piece)
    is_own = np.ones(len(found.error), bool)
    walled = np.flatnonzero(found.basis[:, 0] < piece.columns.layout.first_unit_bit)
    is_own[walled] = ~is_inner.take(found.basis.take(walled, 0)).any(1)
    own = take(found, np.flatnonzero(is_own))
    # A box's walls all lie in word 0. The words of any other walls go.
    extra = piece.columns.layout.wall_words - 1
    outer = whole.columns.mask(np.flatnonzero(~is_inner[:WORD]))[0]
    own.zero[:, extra] = own.zero[:, 0] & outer
    own.positive[:, extra] = own.positive[:, 0] & (1 << FIRST_WALL + whole.columns.walls) - 1
    if not extra:
        return own
    basis = np.sort(np.where(own.basis < WORD, own.basis, own.basis - WORD * extra), 1)
    return own._replace(positive=own.positive[:, extra:], zero=own.zero[:, extra:], basis=basis)


def _inner_bits(whole: Problem, piece: Problem) -> Bool[np.ndarray, " bits"]:
    """Which bits are walls that the whole box lacks."""
    is_inner = np.zeros(WORD * piece.columns.layout.words, bool)
    is_inner[piece.columns.wall_bits] = True
    is_inner[whole.columns.wall_bits] = np.ravel(piece.domain.bounds != whole.domain.bounds, "F")
    return is_inner
