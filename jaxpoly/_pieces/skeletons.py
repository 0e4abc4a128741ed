"""The skeleton of one network, or of a closed set alone, joined from those of its pieces."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import islice

import numpy as np

from jaxpoly._blocks import cores, in_threads, serial_blas
from jaxpoly._domain import Domain
from jaxpoly._extraction import choice, estimates
from jaxpoly._extraction.doubts import tighten
from jaxpoly._extraction.hosts import Arrays
from jaxpoly._extraction.limits import Limit
from jaxpoly._extraction.runner import Runner
from jaxpoly._extraction.strategies import NUMPY
from jaxpoly._kernel import Vertices
from jaxpoly._network import Layer
from jaxpoly._pieces import cuts, halving, surfaces
from jaxpoly._pieces.narrowing import narrow_pieces
from jaxpoly._pieces.piece import Piece, no_vertices, own_vertices, side_by_side
from jaxpoly._pieces.pruning import Leaves, leaves_of
from jaxpoly._pieces.searching import Search
from jaxpoly._pieces.spread import Work, find_piece, spread
from jaxpoly._pieces.stand_in import Whole, may_reduce
from jaxpoly._problem import Columns, Problem, Skeleton
from jaxpoly._problem.skeleton import take
from jaxpoly._problem.target import Target
from jaxpoly._problem.tournament import only_logits
from jaxpoly._topology import Selector

Show = Callable[[float, int], None]  # hears about what share of the work is done, and the vertices so far

_LARGE = 2**17  # rows
_CUTTING = 0.3  # about the share of the work that goes into pruning or narrowing
_LEAVES = 2**12  # in a piece
_PIECES_AT_ONCE = 32  # of a search
_NO_EFFORT = np.zeros((2, 1), int)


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
            layers = only_logits(layers, problem.columns.contenders)
            leaves = leaves_of(layers, problem, limit, joiner.show_cutting)
            if leaves is not None:
                return joiner.in_leaves(leaves, scale)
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
        self._whole = Whole(problem.true_layers)
        self._found: list[Arrays] = []  # of each piece so far: its vertices, and then the host's effort
        self._count = 0  # of those vertices

    def runner(self, rows: float) -> Runner:
        return Runner(choice.strategy_for(self._problem.columns, rows), self._run_limit, rows)

    def show_cutting(self, done: float) -> None:
        self._show(_CUTTING * done, 0)

    def in_cuts(self) -> Skeleton:
        problem = self._problem
        rows = estimates.likely_rows(problem)
        runner = self.runner(rows)
        is_large = may_reduce(problem) or cuts.is_worth_cutting(rows, runner.strategy.piece_scale)
        with serial_blas():
            if not is_large or self._run_limit.is_far_passed(problem):
                return self._in_one(runner, Piece(problem.domain, rows))
            pieces = narrow_pieces(problem, self._whole.reduced, runner.strategy, self.show_cutting)
            done = _CUTTING if pieces else 0
            pieces = pieces or cuts.pieces_of(problem, rows, runner.strategy)
            if len(pieces) == 1:
                return self._in_one(runner, pieces[0]._replace(domain=problem.domain))
            self._gather(runner, pieces, self._own_part, (done, 1))
            return self._joined(runner)

    def in_leaves(self, leaves: Leaves, scale: float) -> Skeleton:
        """In patches where those serve. The kernel gets the other boxes, and any that are handed back."""
        problem = self._problem
        is_left = ~surfaces.suits(problem, leaves)
        done = _CUTTING
        if len(tried := np.flatnonzero(~is_left)):
            surface = surfaces.Surface(problem)

            def work(_: Runner, piece: Piece) -> Arrays:
                assert piece.leaves is not None
                found, is_doubted = surface.vertices_in(halving.take(leaves, piece.leaves))
                return *self._kept_of(problem, found), *_NO_EFFORT, piece.leaves[is_doubted]

            # Each piece is a fair sample of the boxes, so all take equally long. They come in pairs.
            count = 2 * -(-len(tried) // (2 * _LEAVES)) if len(tried) > _LEAVES // 8 else 1
            pieces = [Piece(problem.domain, 1, leaves=tried[first::count]) for first in range(count)]
            done += 0.95 * (1 - done) * len(tried) / len(is_left)
            self._gather(Runner(NUMPY, self._run_limit, 0), pieces, work, (_CUTTING, done))
            is_left[np.concatenate([part[-1] for part in self._found])] = True
            self._found = [part[:-1] for part in self._found]
        pieces = side_by_side(problem, leaves.boxes[is_left], scale) if is_left.any() else []
        runner = self.runner(sum(piece.rows for piece in pieces))
        self._gather(runner, pieces, self._own_part, (done, 1))
        return self._joined(runner)

    def in_search(self, search: Search) -> Skeleton:
        """Its pieces are still being found, so the search tells what share is done."""
        steps = search.steps(lambda done: self._show(done, self._count))
        pieces = (Piece(Domain.box(own.box), own.rows) for step in steps for own in step)
        runner = self.runner(0)
        while some := list(islice(pieces, _PIECES_AT_ONCE)):
            runner = replace(self.runner(sum(piece.rows for piece in some)), tally=runner.tally)
            self._gather(runner, some, self._own_part, None)
        return self._joined(runner)

    def _gather(
        self, runner: Runner, pieces: Sequence[Piece], work: Work, shares: tuple[float, float] | None
    ) -> None:
        """Meanwhile the share that is shown as done goes from one of these to the other."""
        found: dict[int, Arrays] = {}
        before = self._count
        done, total = 0.0, sum(piece.rows for piece in pieces)
        purpose = "set" if self._kept else "complex"
        with closing(spread(runner, self._problem, pieces, work, purpose)) as results:
            for place, arrays in results:
                found[place] = arrays
                self._count += len(arrays[0])
                done += pieces[place].rows
                expected = before + (self._count - before) * total / done
                self._limit.check_progress(self._problem.columns, self._count, expected)
                if shares:
                    self._show(float(np.interp(done, (0, total), shares)), self._count)
        self._found += [found[place] for place in range(len(pieces))]

    def _in_one(self, runner: Runner, piece: Piece) -> Skeleton:
        def goes_on(count: int) -> bool:
            self._show(count / max(piece.rows, 1.1 * count, 1), count)  # the estimate may be too low
            return True

        runner.goes_on = goes_on
        self._found.append(self._own_part(runner, piece))
        return self._joined(runner)

    def _own_part(self, runner: Runner, piece: Piece) -> Arrays:
        problem = piece.problem(self._problem)
        skeleton = find_piece(runner, problem, piece, self._whole)
        vertices = self._kept_of(problem, skeleton.vertices)
        return *own_vertices(self._problem, problem, vertices), skeleton.exact_signs, skeleton.host_settled

    def _kept_of(self, problem: Problem, found: Vertices) -> Vertices:
        if not self._kept:
            return found
        return take(found, np.flatnonzero(self._kept(problem.columns).holds(found.positive, found.zero)))

    def _joined(self, runner: Runner) -> Skeleton:
        """It frees the parts' memory. Fresh memory is slow to touch, so all cores take part."""
        parts = self._found or [(*no_vertices(self._problem), *_NO_EFFORT)]
        threads = cores() if self._count > _LARGE else 1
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
