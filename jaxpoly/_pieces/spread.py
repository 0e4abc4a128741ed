"""Runs pieces on every core, on all the local devices, and on other hosts that have the same problem."""

from collections.abc import Callable, Generator, Iterator, Sequence
from functools import partial
from itertools import islice
from threading import Event, Lock

import numpy as np

from jaxpoly._blocks import cores
from jaxpoly._extraction import devices, limits
from jaxpoly._extraction.alone import Runner, Task
from jaxpoly._extraction.limits import Limit
from jaxpoly._extraction.threads import in_threads
from jaxpoly._kernel import Vertices
from jaxpoly._pieces.folding import Folder, may_fold
from jaxpoly._pieces.hosts import Arrays, sharing
from jaxpoly._pieces.narrowing import folded_if_worthwhile
from jaxpoly._pieces.piece import Piece
from jaxpoly._problem import ExactSigns, Problem
from jaxpoly._problem.tally import Tally

_BRIEF = 2**16  # rows
_SPARE = 1.75  # room, over the estimate


def task_for(problem: Problem, piece: Piece, folder: Folder, kept: Callable[[Vertices], Vertices]) -> Task:
    """`problem` is the piece's own. `kept` gets its vertices as that has them, whether folded or not."""
    if may_fold(problem):
        piece = folded_if_worthwhile(problem, folder, piece)
    folded = None if piece.signs is None else folder.fold(problem, piece.signs, piece.width)
    if folded is None:
        return Task(problem, partial(ExactSigns, problem), kept)
    return Task(folded.problem, folded.exact, lambda vertices: kept(folded.expand(vertices)))


def spread(
    whole: Problem,
    pieces: Sequence[Piece],
    work: Callable[[Runner, list[Piece]], list[Arrays]],
    limit: Limit,
    tally: Tally,
    purpose: str,
) -> Generator[tuple[int, Arrays], None, None]:
    """Each piece's place and result, in any order. `work` takes a piece for each device.

    Close it, so that after an error no run goes on and no other host waits.
    """
    if not pieces:
        return
    width = len(devices.local())
    sizes = np.array([piece.rows for piece in pieces])
    rows = _SPARE * float(np.quantile(sizes, 0.9))
    # A spare thread keeps the cores busy while another is in Python, which matters if the pieces are small.
    wanted = max(cores() // width, 2) + (rows < _BRIEF) if devices.on_cpu() else 3
    threads = limits.runs_at_once(whole.columns, rows, min(wanted, -(-len(pieces) // width)))
    called_off = Event()
    runner = Runner(limit, rows, threads, width > 1, lambda _: not called_off.is_set(), tally)
    lock = Lock()

    def results(places: Iterator[int], most: int) -> Iterator[tuple[int, Arrays]]:
        def next_job(_: int) -> list[tuple[int, Arrays]]:
            with lock:
                job = [] if called_off.is_set() else list(islice(places, width))
            return list(zip(job, work(runner, [pieces[place] for place in job]), strict=True))

        for done in in_threads(next_job, range(-(-most // width)), threads):
            yield from done

    # The largest go first, so that the cores end together.
    order = np.argsort(-sizes, kind="stable").tolist()
    try:
        with sharing(whole, pieces, purpose) as hosts:
            left = set(order)
            for place, arrays in results(filter(hosts.claim, order), len(order)):
                hosts.offer(place, arrays)
                left.remove(place)
                yield place, arrays
            for place in sorted(left):
                if (fetched := hosts.fetch(place)) is not None:
                    left.remove(place)
                    yield place, fetched
            yield from results(iter(sorted(left)), len(left))
    finally:
        called_off.set()
