"""The skeleton of one network, or of a closed set alone, joined from those of its pieces."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import islice

import numpy as np

from jaxpoly._blocks import cores, in_threads, serial_blas
from jaxpoly._domain import Domain
from jaxpoly._extraction import choice, estimates
from jaxpoly._extraction.coordinates import tighten
from jaxpoly._extraction.hosts import Arrays
from jaxpoly._extraction.limits import Limit
from jaxpoly._extraction.runner import Runner
from jaxpoly._kernel import Vertices
from jaxpoly._network import Layer
from jaxpoly._pieces import cuts
from jaxpoly._pieces.folding import Folder, may_fold
from jaxpoly._pieces.narrowing import narrow_pieces
from jaxpoly._pieces.piece import Piece, own_vertices
from jaxpoly._pieces.pruning import leaves_of
from jaxpoly._pieces.searching import Search
from jaxpoly._pieces.slabs import pieces_around
from jaxpoly._pieces.spread import find_piece, spread
from jaxpoly._problem import Columns, Problem, Skeleton
from jaxpoly._problem.skeleton import take
from jaxpoly._problem.target import Target
from jaxpoly._problem.tournament import only_logits
from jaxpoly._topology import Selector

Show = Callable[[float, int], None]  # hears about what share of the work is done, and the vertices so far

_LARGE = 2**17  # rows
_PIECES_AT_ONCE = 32  # of a search


def whole_skeleton(problem: Problem, limit: Limit, show: Show) -> Skeleton:
    limit.refuse_if_hopeless(problem)
    return _Joiner(problem, limit, show, None).in_cuts()


def boundary_skeleton(layers: Sequence[Layer], problem: Problem, limit: Limit, show: Show) -> Skeleton:
    """Takes the network's own layers too. In a bounded box, only the parts near the boundary are cut."""
    joiner = _Joiner(problem, limit, show, Columns.boundary)
    rows = estimates.likely_rows(problem)
    scale = choice.piece_scale(rows)
    if cuts.is_cut_into_boxes(problem) and cuts.is_worth_cutting(rows, scale):
        limit.refuse_if_boundary_is_hopeless(problem)
        with serial_blas():
            leaves = leaves_of(only_logits(layers, problem.columns.contenders), problem, limit)
            pieces = None if leaves is None else pieces_around(leaves, problem, scale)
            if pieces is not None:
                return joiner.in_pieces(joiner.runner(sum(piece.rows for piece in pieces)), pieces)
    limit.refuse_if_hopeless(problem)
    return joiner.in_cuts()


def preimage_skeleton(
    layers: Sequence[Layer], problem: Problem, target: Target, limit: Limit, show: Show
) -> Skeleton:
    """Takes the network's own layers too."""
    joiner = _Joiner(problem, limit, show, target.selector)
    rows = estimates.likely_rows(problem)
    if not (cuts.is_cut_into_boxes(problem) and cuts.is_worth_cutting(rows, choice.piece_scale(rows))):
        limit.refuse_if_hopeless(problem)
        return joiner.in_cuts()
    with serial_blas():
        search = Search(layers, problem, target)
        limit.refuse_if_hopeless(problem, search.draw())
        return joiner.in_search(search)


class _Joiner:
    def __init__(
        self, problem: Problem, limit: Limit, show: Show, kept: Callable[[Columns], Selector] | None
    ) -> None:
        self._problem = problem
        self._limit = limit
        # A limit on a set's vertices says nothing of the others. It only rules out a hasty refusal.
        self._run_limit = limit.lifted() if kept else limit
        self._show = show
        self._kept = kept
        self._folder = Folder(problem.true_layers)

    def runner(self, rows: float) -> Runner:
        return Runner(choice.strategy_for(self._problem.columns, rows), self._run_limit, rows)

    def in_cuts(self) -> Skeleton:
        problem = self._problem
        rows = estimates.likely_rows(problem)
        runner = self.runner(rows)
        scale = runner.strategy.piece_scale
        with serial_blas():
            if not (may_fold(problem) or cuts.is_worth_cutting(rows, scale)) or self._run_limit.is_far_passed(
                problem
            ):
                return self._in_one(runner, Piece(problem.domain, rows))
            pieces = (
                narrow_pieces(problem, self._folder.whole, runner.strategy) if may_fold(problem) else None
            )
            pieces = pieces or cuts.pieces_of(problem, rows, runner.strategy)
            if len(pieces) == 1:
                return self._in_one(runner, pieces[0]._replace(domain=problem.domain))
            return self.in_pieces(runner, pieces)

    def in_pieces(self, runner: Runner, pieces: Sequence[Piece]) -> Skeleton:
        """Where pieces overlap, several find a vertex."""
        found: dict[int, Arrays] = {}
        count = 0
        done = 0.0
        total = sum(piece.rows for piece in pieces)
        purpose = "set" if self._kept else "complex"
        with closing(spread(runner, self._problem, pieces, self._own_part, purpose)) as results:
            for place, arrays in results:
                found[place] = arrays
                count += len(arrays[0])
                done += pieces[place].rows
                self._limit.check_progress(self._problem.columns, count, count * total / done)
                self._show(done / total, count)
        return self._joined(runner, [found.pop(place) for place in range(len(pieces))] or [self._nothing()])

    def in_search(self, search: Search) -> Skeleton:
        """Its pieces are still being found, so nothing tells how many vertices are to come."""
        found = [self._nothing()]
        count = 0
        steps = search.steps(lambda done: self._show(done, count))
        pieces = (Piece(Domain.box(own.box), own.rows) for step in steps for own in step)
        runner = self.runner(0)
        while some := list(islice(pieces, _PIECES_AT_ONCE)):
            runner = replace(self.runner(sum(piece.rows for piece in some)), tally=runner.tally)
            with closing(spread(runner, self._problem, some, self._own_part, "set")) as results:
                for _, arrays in results:
                    found.append(arrays)
                    count += len(arrays[0])
                    self._limit.check_progress(self._problem.columns, count, count)
        return self._joined(runner, found)

    def _in_one(self, runner: Runner, piece: Piece) -> Skeleton:
        def goes_on(count: int) -> bool:
            self._show(count / max(piece.rows, 1.1 * count, 1), count)  # the estimate may be too low
            return True

        runner.goes_on = goes_on
        return self._joined(runner, [self._own_part(runner, piece)])

    def _own_part(self, runner: Runner, piece: Piece) -> Arrays:
        """The arrays of the piece's own vertices, and then the host's effort."""
        problem = piece.problem(self._problem)
        skeleton = find_piece(runner, problem, piece, self._folder)
        vertices = skeleton.vertices
        if self._kept:
            is_held = self._kept(problem.columns).holds(vertices.positive, vertices.zero)
            vertices = take(vertices, np.flatnonzero(is_held))
        return *own_vertices(self._problem, problem, vertices), skeleton.exact_signs, skeleton.host_settled

    def _joined(self, runner: Runner, parts: list[Arrays]) -> Skeleton:
        """It empties `parts`, to free their memory. Fresh memory is slow to touch, so all cores take part."""
        threads = cores() if sum(len(part[0]) for part in parts) > _LARGE else 1
        *arrays, exact_signs, host_settled = (
            parts[0] if len(parts) == 1 else in_threads(np.concatenate, zip(*parts, strict=True), threads)
        )
        parts.clear()
        numbers = np.array([[len(arrays[0])], [exact_signs.sum()], [host_settled.sum()]])
        skeleton = Skeleton(
            self._problem, Vertices(*arrays), numbers[0], numbers[1], runner.tally, numbers[2]
        ).in_order()
        tighten(skeleton)
        return skeleton

    def _nothing(self) -> Arrays:
        d = self._problem.columns.dimension
        words = np.zeros((0, self._problem.columns.layout.words), np.uint32)
        return words, words, np.zeros((0, d), np.int32), np.zeros((0, d)), np.zeros(0), *np.zeros((2, 1), int)
