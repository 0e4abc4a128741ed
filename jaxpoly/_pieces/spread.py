"""Runs pieces on every core, on all the local devices, and on other hosts that have the same problem."""

from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import replace
from threading import Event, Lock

import numpy as np

from jaxpoly._blocks import in_threads
from jaxpoly._extraction import hosts, limits
from jaxpoly._extraction.hosts import Arrays
from jaxpoly._extraction.runner import Runner
from jaxpoly._pieces.narrowing import reduced_if_worthwhile
from jaxpoly._pieces.piece import Piece
from jaxpoly._pieces.stand_in import Whole, may_reduce, stand_in_for
from jaxpoly._problem import Problem, Skeleton

Work = Callable[[Runner, Piece], Arrays]

_SPARE = 1.75  # room, over the estimate


def find_piece(runner: Runner, problem: Problem, piece: Piece, whole: Whole) -> Skeleton:
    """`problem` is the piece's own. The skeleton is too, even if a reduced network stood in on the way."""
    if may_reduce(problem):
        piece = reduced_if_worthwhile(problem, whole.reduced, piece)
    if not (stand_in := piece.reduced and stand_in_for(problem, piece.reduced, piece.widths)):
        return runner.find(problem)
    skeleton = runner.find(stand_in.problem, stand_in.exact(whole))
    return replace(skeleton, problem=problem, vertices=stand_in.expand(skeleton.vertices))


def spread(
    runner: Runner,
    whole: Problem,
    pieces: Sequence[Piece],
    work: Work,
    purpose: str,
) -> Generator[tuple[int, Arrays], None, None]:
    """Each piece's place and result, in any order.

    Close it, so that after an error no run goes on and no other host waits.
    """
    if not pieces:
        return
    strategy = runner.strategy
    sizes = np.array([piece.rows for piece in pieces])
    rows = _SPARE * float(np.quantile(sizes, 0.9))
    threads = limits.runs_at_once(strategy, whole.columns, rows, min(strategy.threads(), len(pieces)))
    called_off = Event()
    runner = replace(runner, rows=rows, at_once=threads, goes_on=lambda _: not called_off.is_set())
    lock = Lock()

    def results(places: Iterator[int]) -> Iterator[tuple[int, Arrays]]:
        def next_result(turn: int) -> tuple[int, Arrays] | None:
            with lock:
                place = None if called_off.is_set() else next(places, None)
            if place is None:
                return None
            return place, work(replace(runner, strategy=strategy.turn(turn)), pieces[place])

        return filter(None, in_threads(next_result, range(len(pieces)), threads))

    # The largest go first, so that the cores end together.
    order = np.argsort(-sizes, kind="stable").tolist()
    description = (
        purpose,
        whole.columns,
        whole.layers,
        whole.domain.walls,
        [(p.domain.walls, p.fences, p.leaves) for p in pieces],
    )
    try:
        yield from hosts.shared_out(results, order, description)
    finally:
        called_off.set()
