"""From a skeleton to the diagram of each of its networks, with the work shared between them."""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxpoly._morse.diagram import INFINITE, Barcode
from jaxpoly._morse.pairing import NEVER, filtration, persistence_pairs
from jaxpoly._morse.values import VertexValues
from jaxpoly._problem import Skeleton
from jaxpoly._topology import Cells, node_labels


class _Bars(NamedTuple):
    """The bars of all the networks."""

    dimensions: Int[np.ndarray, " bars"]
    member: Int[np.ndarray, " bars"]
    rows: Int[np.ndarray, "bars 2"]  # of the skeleton's vertices, or INFINITE
    ranks: Int[np.ndarray, "bars 2"]  # of the values there


def barcodes(skeleton: Skeleton, superlevel: bool) -> list[Barcode]:
    """Of the sets F <= t or F >= t, for each network of a skeleton with one output."""
    values = VertexValues(skeleton)
    bars = _bars(skeleton, values, -1 if superlevel else 1)
    is_finite = bars.rows != INFINITE
    rows, first, places = np.unique(bars.rows[is_finite], return_index=True, return_inverse=True)
    member = np.repeat(bars.member, 2)[is_finite.ravel()][first]
    levels = _distinct_floats(values, rows, bars.ranks[is_finite][first], member)
    ends = np.full(bars.rows.shape, INFINITE)
    ends[is_finite] = places - np.searchsorted(member, member)[places]

    members = np.arange(len(skeleton.counts) + 1)
    by_member = np.argsort(bars.member, kind="stable")
    bar_starts = np.searchsorted(bars.member[by_member], members)
    row_starts = np.searchsorted(member, members)
    found = []
    for index in range(len(skeleton.counts)):
        own_bars = by_member[bar_starts[index] : bar_starts[index + 1]]
        own = slice(row_starts[index], row_starts[index + 1])
        critical = skeleton.member(index, rows[own])
        found.append(Barcode(critical, levels[own], bars.dimensions[own_bars], ends[own_bars], superlevel))
    return found


def _bars(skeleton: Skeleton, values: VertexValues, sign: int) -> _Bars:
    """Of the sets sign * F <= t. The output's own cut adds nothing, so the hidden neurons' cells serve."""
    hidden_rows = np.flatnonzero(skeleton.vertices.basis[:, -1] < skeleton.columns.head_bits[0])
    merged = skeleton.without_output().cells()
    lattice = merged.fine
    finite = hidden_rows[lattice.vertex_rows]
    with ThreadPoolExecutor(1) as pool:  # both halves spend their time in NumPy, so two cores can share them
        ordering = pool.submit(values.ranks, finite)
        cells = [lattice[k] for k in range(lattice.dimension + 1)]
    ranks = ordering.result()
    rays = hidden_rows[lattice.ray_rows]
    falls = sign * values.slope_signs(rays) < 0

    # The vertices of the filtration are the finite ones, then the caps, which tie below all of them.
    rows = np.concatenate([finite, rays[falls]])
    keys = np.concatenate([sign * ranks, np.full(np.count_nonzero(falls), -len(rows))])
    by_height = _broken_ties(keys, skeleton.vertices.point.take(rows, 0))
    heights = np.empty(len(rows), np.int32)
    heights[by_height] = np.arange(len(rows))
    pairs = persistence_pairs(filtration(cells, heights, falls))

    ends = by_height[pairs[:, 1:]]
    lasts = pairs[:, 1:] == NEVER
    has_length = lasts[:, 1] | (keys[ends[:, 0]] != keys[ends[:, 1]])
    member = np.concatenate([cells[0].member, cells[1].member[cells[1].unbounded][falls]])[ends[:, 0]]
    is_infinite = lasts | (ends >= len(finite))
    stand_ins = _stand_ins(cells[1], ranks, merged.places(0) >= 0)[np.where(is_infinite, 0, ends)]
    bars = _Bars(pairs[:, 0], member, np.where(is_infinite, INFINITE, finite[stand_ins]), ranks[stand_ins])
    return _Bars(*(part[has_length] for part in bars))


def _broken_ties(keys: Int[np.ndarray, " n"], points: Float[np.ndarray, "n d"]) -> Int[np.ndarray, " n"]:
    """The order of the keys. Any order of ties is right, and a tilted plane leaves the least to reduce."""
    tilt = np.sqrt(np.arange(points.shape[1]) + np.pi)
    with np.errstate(all="ignore"):
        places = np.argsort(points @ tilt)
    return places[np.argsort(keys[places] * len(keys) + np.arange(len(keys)))]


def _stand_ins(
    edges: Cells, ranks: Int[np.ndarray, " vertices"], is_true: Bool[np.ndarray, " vertices"]
) -> Int[np.ndarray, " vertices"]:
    """One vertex stands for each connected flat set: a vertex of the true complex, if the set has any."""
    one, other = edges.ends()
    flat = np.flatnonzero(ranks[one] == ranks[other])
    sets = node_labels(len(ranks), one[flat], other[flat])
    best = np.full(len(ranks), 2 * len(ranks))
    np.minimum.at(best, sets, np.arange(len(ranks)) + len(ranks) * ~is_true)
    return best[sets] % len(ranks)


def _distinct_floats(
    values: VertexValues,
    rows: Int[np.ndarray, " n"],
    ranks: Int[np.ndarray, " n"],
    member: Int[np.ndarray, " n"],
) -> Float[np.ndarray, " n"]:
    """The rounded values. Where two that differ would round alike, the higher takes the next float."""
    _, first, places = np.unique(ranks, return_index=True, return_inverse=True)
    levels = values.rounded(rows[first])
    same_network = np.diff(member[first]) == 0
    while len(stuck := np.flatnonzero(same_network & (levels[1:] <= levels[:-1]))):
        levels[stuck + 1] = np.nextafter(levels[stuck], np.inf)
    return levels[places]
