"""The skeleton of one network, or of its decision boundary alone, joined from those of its pieces."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace

import numpy as np

from jaxpoly._extraction import estimates
from jaxpoly._extraction.alone import Found, Runner, Task
from jaxpoly._extraction.coordinates import tighten
from jaxpoly._extraction.limits import Limit
from jaxpoly._extraction.threads import in_threads, serial_blas
from jaxpoly._kernel import Vertices
from jaxpoly._network import Layer
from jaxpoly._pieces import cuts
from jaxpoly._pieces.folding import Folder, may_fold
from jaxpoly._pieces.hosts import Arrays
from jaxpoly._pieces.narrowing import narrow_pieces
from jaxpoly._pieces.piece import Piece, own_vertices
from jaxpoly._pieces.pruning import leaves_of
from jaxpoly._pieces.slabs import pieces_around
from jaxpoly._pieces.spread import spread, task_for
from jaxpoly._problem import Problem, Skeleton
from jaxpoly._problem.skeleton import take
from jaxpoly._problem.tally import Tally
from jaxpoly._topology.keys import distinct

Show = Callable[[int], None]  # hears how many vertices there are so far

_LARGE = 2**17  # rows


def whole_skeleton(problem: Problem, limit: Limit, show: Show = lambda _: None) -> Skeleton:
    limit.refuse_if_hopeless(problem)
    return _Joiner(problem, limit, show, on_boundary=False).in_cuts()


def boundary_skeleton(layers: Sequence[Layer], problem: Problem, limit: Limit, show: Show) -> Skeleton:
    """Takes the network's own layers too. In a bounded box, only the parts near the boundary are cut."""
    joiner = _Joiner(problem, limit, show, on_boundary=True)
    if cuts.is_cut_into_boxes(problem) and cuts.is_worth_cutting(estimates.likely_rows(problem)):
        with serial_blas():
            leaves = leaves_of(layers, problem, limit)
            pieces = None if leaves is None else pieces_around(leaves, problem)
            if pieces is not None:
                return joiner.in_pieces(pieces, overlap=True)
    limit.refuse_if_hopeless(problem)
    return joiner.in_cuts()


class _Joiner:
    def __init__(self, problem: Problem, limit: Limit, show: Show, *, on_boundary: bool) -> None:
        self._problem = problem
        self._limit = limit
        # A limit on the boundary's vertices says nothing of the others. It only rules out a hasty refusal.
        self._run_limit = limit.lifted() if on_boundary else limit
        self._show = show
        self._on_boundary = on_boundary
        self._folder = Folder(problem.layers)
        self._tally = Tally()

    def in_cuts(self) -> Skeleton:
        problem = self._problem
        rows = estimates.likely_rows(problem)
        whole = Piece(problem.domain, rows)
        if not (may_fold(problem) or cuts.is_worth_cutting(rows)) or self._run_limit.is_far_passed(problem):
            return self._in_one(whole)
        with serial_blas():
            pieces = narrow_pieces(problem, self._folder) if may_fold(problem) else None
            pieces = pieces or cuts.pieces_of(problem, rows)
            if len(pieces) == 1:
                return self._in_one(pieces[0]._replace(domain=problem.domain, rows=rows))
            return self.in_pieces(pieces)

    def in_pieces(self, pieces: Sequence[Piece], *, overlap: bool = False) -> Skeleton:
        def work(runner: Runner, some: list[Piece]) -> list[Arrays]:
            results = runner.find([self._task(piece) for piece in some])
            return [(*found.vertices, np.array(found[1:])) for found in results]

        found: dict[int, Found] = {}
        count = 0
        done = 0.0
        total = sum(piece.rows for piece in pieces)
        purpose = "boundary" if self._on_boundary else "complex"
        with closing(spread(self._problem, pieces, work, self._run_limit, self._tally, purpose)) as results:
            for place, (*arrays, effort) in results:
                found[place] = Found(Vertices(*arrays), *effort)
                count += len(arrays[0])
                done += pieces[place].rows
                self._limit.check_progress(self._problem.columns, count, count * total / done)
                self._show(count)
        in_order = [found.pop(place) for place in range(len(pieces))]
        effort = np.array([own[1:] for own in in_order], int).reshape(-1, 2).sum(0)
        vertices = _joined([own.vertices for own in in_order] or [self._no_vertices()])
        return self._skeleton(Found(_once_each(vertices) if overlap else vertices, *effort))

    def _in_one(self, piece: Piece) -> Skeleton:
        def goes_on(count: int) -> bool:
            self._show(count)
            return True

        runner = Runner(self._run_limit, piece.rows, goes_on=goes_on, tally=self._tally)
        return self._skeleton(runner.find([self._task(piece)])[0])

    def _task(self, piece: Piece) -> Task:
        own = piece.problem(self._problem)

        def kept(vertices: Vertices) -> Vertices:
            if self._on_boundary:
                is_held = own.columns.boundary().holds(vertices.positive, vertices.zero)
                vertices = take(vertices, np.flatnonzero(is_held))
            return own_vertices(self._problem, own, vertices)

        return task_for(own, piece, self._folder, kept)

    def _skeleton(self, found: Found) -> Skeleton:
        skeleton = found.skeleton(self._problem, replace(self._tally))
        tighten(skeleton)
        return skeleton

    def _no_vertices(self) -> Vertices:
        d = self._problem.columns.dimension
        words = np.zeros((0, self._problem.columns.layout.words), np.uint32)
        return Vertices(words, words, np.zeros((0, d), np.int32), np.zeros((0, d)), np.zeros(0))


def _joined(parts: list[Vertices]) -> Vertices:
    """On several cores if they are large, since fresh memory is slow to touch."""
    fields = zip(*parts, strict=True)
    is_large = sum(len(part.error) for part in parts) > _LARGE
    return Vertices(*(in_threads if is_large else map)(np.concatenate, fields))


def _once_each(vertices: Vertices) -> Vertices:
    """Where pieces overlap, several find a vertex. Its perturbed signs and its basis name it."""
    names = np.hstack([vertices.positive, vertices.basis.astype(np.uint32)])
    same = distinct(names, np.zeros(len(names), np.int32))
    return take(vertices, np.sort(np.unique(same, return_index=True)[1]))
