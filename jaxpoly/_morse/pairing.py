"""Which cell gives birth to each class of a filtration, and which kills it, over GF(2).

Nearly every cell cancels against a facet of its own height, within the lower star of one vertex. The few
that are left, the critical cells, have the same persistence once their boundaries are made to follow the
cancelled pairs downhill (discrete Morse theory). Only that small matrix is reduced. Every loop here takes
one step for all cells at once.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int
from scipy import sparse

from jaxpoly._topology import Cells, odd, ranges

NEVER = -1  # the death of a class that lasts
Entries = Int[np.ndarray, " ones"]  # `column * rows + row` for each 1 of a matrix, in order


class Level(NamedTuple):
    """The cells of one dimension."""

    heights: Int[np.ndarray, " cells"]  # of each one's highest vertex; no two vertices have the same
    facets: Int[np.ndarray, " incidences"]  # those of cell i run from starts[i] to starts[i + 1]
    starts: Int[np.ndarray, " cells+1"]


def filtration(
    cells: Sequence[Cells], heights: Int[np.ndarray, " vertices"], falls: Bool[np.ndarray, " rays"]
) -> list[Level]:
    """A finite cell complex that grows as the sets F <= t do.

    A cell enters with its highest vertex, since F <= t retracts onto the cells that lie wholly in it.
    An unbounded cell is kept only if F falls along all of its rays. It is then closed by a cap: a face at the
    value -inf, whose boundary is the caps of its unbounded facets. The cap of a ray is one more vertex.
    `heights` is of the finite vertices, and then of the cap of each ray along which F falls.
    """
    levels = [Level(heights, np.zeros(0, np.int32), np.zeros(len(heights) + 1, np.int32))]
    if len(falls):
        boundaries = [(matrix.indices, matrix.indptr) for matrix in _capped(cells, falls)]
    else:
        boundaries = [(level.facets, level.starts) for level in cells[1:]]
    for facets, starts in boundaries:
        levels.append(
            Level(np.maximum.reduceat(levels[-1].heights.take(facets), starts[:-1]), facets, starts)
        )
    return levels


def _capped(cells: Sequence[Cells], falls: Bool[np.ndarray, " rays"]) -> list[sparse.csc_array]:
    """The boundary matrices from dimension 1 up. In each dimension the caps follow the cells."""
    matrices = [level.boundary_matrix() for level in cells]
    kept = [~level.unbounded for level in cells[:2]]
    kept[1][cells[1].unbounded] = falls
    for matrix in matrices[2:]:
        kept.append(matrix.T @ ~kept[-1] == 0)
    capped = [own & level.unbounded for own, level in zip(kept, cells, strict=True)]

    boundaries = []
    for k in range(1, len(cells)):
        own = matrices[k][:, kept[k]][kept[k - 1]]
        lids = sparse.eye_array(own.shape[1], dtype=np.int32, format="csr")[capped[k][kept[k]]]
        if k + 1 < len(cells):
            rims = matrices[k + 1][:, capped[k + 1]][capped[k]]
        else:
            rims = sparse.csc_array((lids.shape[0], 0), dtype=np.int32)
        boundaries.append(sparse.block_array([[own, None], [lids, rims]], format="csc"))
    return boundaries


def persistence_pairs(levels: Sequence[Level]) -> Int[np.ndarray, "pairs 3"]:
    """Each class's dimension, and the heights of its birth and its death, which may be equal."""
    partners, critical = _cancel_in_stars(levels)
    found = []
    cells = critical[-1]
    for k in reversed(range(len(levels))):
        # `cells` are the critical k-cells that no (k + 1)-cell kills. Each kills a class or lasts.
        lows = np.full(len(cells), -1)
        below = critical[k - 1] if k else cells[:0]
        if len(cells) and len(below):
            entries = _boundaries(levels[k], partners[k - 1], cells, below)
            lows = _lowest_ones(entries, len(below), len(cells))
        kills = lows >= 0
        births = levels[k].heights[cells]
        deaths = np.where(kills, births, NEVER)
        births[kills] = levels[k - 1].heights[below[lows[kills]]]
        found.append(np.column_stack([k - kills, births, deaths]))
        cells = np.delete(below, lows[kills])
    return np.concatenate(found)


def _cancel_in_stars(
    levels: Sequence[Level],
) -> tuple[list[Int[np.ndarray, " _"]], list[Int[np.ndarray, " _"]]]:
    """For each dimension: the coface that each cell cancels against or -1, and the rest by height."""
    partners = [_steepest_edges(levels[0], levels[1])]
    free = [np.ones(len(level.heights), bool) for level in levels]  # not cancelled against a facet
    for k in range(1, len(levels)):
        free[k][partners[-1][partners[-1] >= 0]] = False
        is_top = k + 1 == len(levels)
        partners.append(np.full(len(free[k]), -1) if is_top else _match(levels[k], levels[k + 1], free[k]))
    critical = []
    for level, own, partner in zip(levels, free, partners, strict=True):
        left = np.flatnonzero(own & (partner < 0))
        critical.append(left[np.argsort(level.heights[left], kind="stable")])
    return partners, critical


def _steepest_edges(vertices: Level, edges: Level) -> Int[np.ndarray, " vertices"]:
    """A vertex cancels against the edge to its lowest neighbour, which keeps all paths downhill short."""
    one = edges.facets[::2]
    other = edges.facets[1::2]
    tops = np.where(vertices.heights[one] == edges.heights, one, other)
    bottoms = vertices.heights.take(one + other - tops)
    lowest = vertices.heights.copy()
    np.minimum.at(lowest, tops, bottoms)
    steepest = np.flatnonzero(lowest.take(tops) == bottoms)
    partner = np.full(len(lowest), -1, np.int32)
    partner[tops.take(steepest)] = steepest
    return partner


def _match(lower: Level, upper: Level, free: Bool[np.ndarray, " cells"]) -> Int[np.ndarray, " cells"]:
    """A cell cancels against a coface of its height whose other facets of that height are all settled.

    So no chain of cancellations comes back to its start. This is the method of Robins, Wood and Sheppard.
    """
    owners = np.repeat(np.arange(len(upper.heights), dtype=np.int32), np.diff(upper.starts))
    in_star = np.flatnonzero(
        np.where(free, lower.heights, -1).take(upper.facets) == upper.heights.take(owners)
    )
    owners = owners.take(in_star)
    facets = upper.facets.take(in_star)
    partner = np.full(len(free), -1, np.int32)
    waiting = free.copy()
    while len(owners):
        is_new = np.concatenate([[True], owners[1:] != owners[:-1], [True]])
        alone = np.flatnonzero(is_new[:-1] & is_new[1:])
        if len(alone):
            partner[facets.take(alone)] = owners.take(alone)
            waiting[facets.take(alone)] = False
        else:
            # Every star is stuck, so one cell of each is critical.
            waiting[facets[np.unique(lower.heights[facets], return_index=True)[1]]] = False
        rest = np.flatnonzero(waiting.take(facets))
        owners = owners.take(rest)
        facets = facets.take(rest)
    return partner


def _boundaries(
    level: Level,
    partner: Int[np.ndarray, " facets"],
    cells: Int[np.ndarray, " columns"],
    below: Int[np.ndarray, " rows"],
) -> Entries:
    """Of some critical cells, with a row for each critical cell `below`.

    A facet that was cancelled against a coface, its `partner`, gives way to that coface's other facets, and
    so on downhill, until only critical cells are left.
    """
    row_of = np.full(len(partner), -1)
    row_of[below] = np.arange(len(below))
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
        columns, facets = np.divmod(odd(entries), len(partner))
        rows = row_of.take(facets)
        arrivals.append((columns * len(below) + rows)[rows >= 0])
        columns = columns[rows < 0]
        entered_by = facets[rows < 0]
        cells = partner.take(entered_by)
    return odd(np.concatenate(arrivals))


def _lowest_ones(entries: Entries, rows: int, columns: int) -> Int[np.ndarray, " columns"]:
    """Each column's last row once the matrix is reduced mod 2, or -1 where the column vanishes.

    In a round, every column that ends in the same row as an earlier one has the first of those added to it.
    """
    while True:
        starts = np.searchsorted(entries, np.arange(columns + 1) * rows)
        live = np.flatnonzero(starts[1:] > starts[:-1])
        lows = entries[starts[live + 1] - 1] % rows
        first = np.full(rows, columns)
        np.minimum.at(first, lows, live)
        is_late = first[lows] != live
        if not is_late.any():
            break
        pivots = first[lows[is_late]]
        shifts = np.repeat((live[is_late] - pivots) * rows, starts[pivots + 1] - starts[pivots])
        added = entries[ranges(starts[pivots], starts[pivots + 1])] + shifts
        entries = np.setxor1d(entries, added, assume_unique=True)
    found = np.full(columns, -1)
    found[live] = lows
    return found
