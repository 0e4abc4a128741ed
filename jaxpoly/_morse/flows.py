"""The boundaries of critical cells, once the other cells have cancelled in pairs.

A facet that was cancelled against a coface gives way to that coface's other facets, and so on downhill,
until only critical cells are left. The three functions give the same matrix: a column for each of `cells`,
and a row for each critical cell `below`. `partner` is the coface that each facet cancelled against, or -1.
Paths cannot branch in the lowest dimension, nor backward in the highest, so there a few doubling strides
follow them all.
"""

import numpy as np
from jaxtyping import Int

from jaxpoly._morse.filtration import Level
from jaxpoly._topology import ranges

Partners = Int[np.ndarray, " facets"]
Columns = Int[np.ndarray, " columns"]
Rows = Int[np.ndarray, " rows"]
Entries = Int[np.ndarray, " ones"]  # `column * rows + row` for each 1 of a matrix, in order


def of_cells(level: Level, partner: Partners, cells: Columns, below: Rows) -> Entries:
    """In any dimension. All paths take one step at a time."""
    row_of = _places(below, len(partner))
    matters = (row_of >= 0) | (partner >= 0)
    arrivals = []
    columns = np.arange(len(cells))
    entered_by = np.full(len(cells), -1)
    while len(columns):
        begins = level.starts.take(cells)
        ends = level.starts.take(cells + 1)
        facets = level.facets.take(ranges(begins, ends))
        onward = matters.take(facets) & (facets != entered_by.repeat(ends - begins))
        entries = columns.repeat(ends - begins)[onward] * len(partner) + facets[onward]
        # Paths that meet cancel, which keeps their number from doubling at each step.
        columns, facets = np.divmod(_odd(entries), len(partner))
        rows = row_of.take(facets)
        arrivals.append((columns * len(below) + rows)[rows >= 0])
        columns = columns[rows < 0]
        entered_by = facets[rows < 0]
        cells = partner.take(entered_by)
    return _odd(np.concatenate(arrivals))


def of_edges(level: Level, partner: Partners, cells: Columns, below: Rows) -> Entries:
    """Each end of an edge runs down to one critical vertex."""
    ends = level.facets.reshape(-1, 2)
    step = np.arange(len(partner))
    moving = np.flatnonzero(partner >= 0)
    step[moving] = ends[partner[moving], 0] + ends[partner[moving], 1] - moving
    rows = _places(below, len(partner))[_last(step)[ends[cells].ravel()]]
    return _odd(np.arange(len(cells)).repeat(2) * len(below) + rows)


def of_regions(level: Level, partner: Partners, cells: Columns, below: Rows) -> Entries:
    """Each side of a critical facet is reached from one critical region, or from outside the complex."""
    outside = len(level.heights)
    owners = level.owners()
    one_side = np.full(len(partner), outside, np.int32)
    one_side[level.facets] = owners
    is_other = one_side.take(level.facets) != owners
    other_side = np.full(len(partner), outside, np.int32)
    other_side[level.facets[is_other]] = owners[is_other]

    step = np.arange(outside + 1)
    crossed = np.flatnonzero(partner >= 0)
    step[partner[crossed]] = one_side[crossed] + other_side[crossed] - partner[crossed]
    columns = _places(cells, outside + 1)[_last(step)[np.concatenate([one_side[below], other_side[below]])]]
    rows = np.tile(np.arange(len(below)), 2)
    return _odd((columns * len(below) + rows)[columns >= 0])


def _last(step: Int[np.ndarray, " nodes"]) -> Int[np.ndarray, " nodes"]:
    """Where each node's path ends, at a node that steps to itself."""
    while not np.array_equal(step, further := step.take(step)):
        step = further
    return step


def _places(chosen: Int[np.ndarray, " n"], count: int) -> Int[np.ndarray, " count"]:
    places = np.full(count, -1)
    places[chosen] = np.arange(len(chosen))
    return places


def _odd(entries: Int[np.ndarray, " n"]) -> Int[np.ndarray, " m"]:
    """Those that occur an odd number of times, in order."""
    entries, counts = np.unique(entries, return_counts=True)
    return entries[counts & 1 == 1]
