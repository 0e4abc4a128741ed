"""Every true cell, from the vertices of the perturbed complex, one dimension at a time.

The true complex is the limit of the perturbed one. A neuron is truly zero on a cell if it is so on all the
facets. A cell with the same true zeros as a facet has collapsed, and cells with the same true signs are one.
In a generic network every cell is *regular*: its true zeros are its basis, and none of this applies.

Rows of words follow the kernel's layout: the walls come first, and bit 0 is the wall at infinity.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxpoly import _memory
from jaxpoly._bits import Words, bit_counts, is_finite
from jaxpoly._lazy import once
from jaxpoly._topology.cells import Cells, ReleasedSigns, Selector, Signs, written_out
from jaxpoly._topology.groups import Groups, starts_of
from jaxpoly._topology.keys import distinct
from jaxpoly._topology.perturbed import ALL_LEAD, Perturbed, cofaces, require_numbers


class _Front(NamedTuple):
    """What the cells of the next dimension are built from."""

    cells: Perturbed  # those that have not collapsed
    places: Int[np.ndarray, " cells"] | None  # the true cell that each is, or -1; None if that is its own row


class Lattice:
    """`lattice[k]` is the true k-cells of the domain, or of a closed set in it. It is built on demand."""

    def __init__(
        self,
        positive: Words,
        zero: Words,
        basis: Int[np.ndarray, "cells d"],
        points: Float[np.ndarray, "cells d"],
        member: Int[np.ndarray, " cells"],
        wall_bits: int,
        selector: Selector | None = None,
        lines: int = 0,
    ) -> None:
        """Takes a row for each perturbed vertex, those at infinity included.

        The first `wall_bits` bits of a row are kept for walls. The points only save work, and may be rough.
        """
        self.dimension = basis.shape[1]
        self.lines = lines  # if not 0, this is a section: it stands for itself times R^lines
        self._wall_bits = wall_bits
        self._selector = selector
        self._is_simple = selector is None or selector.is_simple
        rows = np.arange(len(basis)) if selector is None else np.flatnonzero(selector.holds(positive, zero))
        require_numbers(len(rows))
        if len(rows) < len(basis):
            positive, zero, basis, points, member = (
                part.take(rows, 0) for part in (positive, zero, basis, points, member)
            )
        irregular = bit_counts(zero) > self.dimension
        # In a set that is not simple, moves also lead to cells outside it, so paths can be missing there too.
        leaders = np.int32(ALL_LEAD) * (irregular | (not self._is_simple))
        vertices = Perturbed(Signs(positive, zero), basis, member, irregular, leaders, keys=None)
        self._points = points
        first = _representatives(vertices)
        chosen, places = _numbered(first, is_finite(written_out(vertices.signs).zero))
        # The given row that each true vertex is.
        self.vertex_rows: Int[np.ndarray, " vertices"] = rows[chosen]
        self.perturbed_count = len(rows)  # which the work of building the cells follows
        self._representative_rows = rows[first]
        self._fronts = {0: _Front(vertices, places)}  # each is dropped once the next dimension is built
        no_facets = Groups(np.zeros(0, np.int32), np.zeros(len(chosen) + 1, np.int32))
        self._vertices = _true_cells(vertices.take(chosen), np.zeros(len(chosen), bool), no_facets, 0)

    def __getitem__(self, k: int) -> Cells:
        if k == 0:
            return self._vertices
        level = self._level(k)
        self._fronts.pop(k - 1, None)  # only now, so that an interrupted step can be taken again
        return level

    @property
    def ray_rows(self) -> Int[np.ndarray, " unbounded_edges"]:
        """The row of the vertex at infinity that ends each unbounded edge."""
        self[1]  # building the edges finds them
        return self._ray_rows

    @once
    def _level(self, k: int) -> Cells:
        lower = self[k - 1]
        front = self._fronts[k - 1]
        cells, facets = self._surviving_cofaces(front.cells, k)
        chosen, places = np.arange(len(cells.member)), None
        if cells.irregular.any():
            chosen, places = _numbered(_representatives(cells), np.ones(len(chosen), bool))
        self._fronts[k] = _Front(cells, places)

        facets = facets.select(chosen)
        true_facets = facets.entries if front.places is None else front.places.take(facets.entries)
        unbounded = np.zeros(len(chosen), bool)
        if k > 1:
            if lower.unbounded.any():
                unbounded = np.logical_or.reduceat(lower.unbounded.take(true_facets), facets.starts[:-1])
            return _true_cells(cells.take(chosen), unbounded, Groups(true_facets, facets.starts), len(lower))

        # Every edge has two ends. One at infinity is no vertex, and makes the edge a ray.
        far_ends = np.flatnonzero(true_facets < 0)
        self._ray_rows: np.ndarray = self._representative_rows[facets.entries[far_ends]]
        unbounded[far_ends // 2] = True
        facets = Groups(np.delete(true_facets, far_ends), starts_of(2 - unbounded))
        return _true_cells(cells.take(chosen), unbounded, facets, len(lower))

    def _surviving_cofaces(self, below: Perturbed, k: int) -> tuple[Perturbed, Groups]:
        """The perturbed k-cells that are in the set and have not collapsed, and their facets."""
        is_plain = self._is_simple and not below.irregular.any()
        bytes_per_zero = 100 if is_plain else 100 + 8 * below.signs.words
        _memory.require(below.basis.size * bytes_per_zero, f"The cells of dimension {k}")
        cells, facets = cofaces(below, self._releasable(below), self._heights(below) if k == 1 else None)
        if is_plain:
            return cells, facets

        signs = written_out(cells.signs)
        kept = np.ones(len(cells.member), bool)
        # A coface of a regular cell is regular, so only the others need the zeros of all their facets.
        suspects = np.flatnonzero(cells.irregular)
        if len(suspects):
            facet_zeros = written_out(below.signs).zero
            entries, starts = facets.select(suspects)
            common = np.bitwise_and.reduceat(facet_zeros.take(entries, 0), starts[:-1])
            zeros = bit_counts(common)
            has_collapsed = zeros == bit_counts(facet_zeros.take(entries.take(starts[:-1]), 0))
            signs.zero[suspects] = common
            cells.irregular[suspects] = zeros > self.dimension - k
            kept[suspects] = ~has_collapsed & is_finite(common)
        if self._selector is not None:
            kept &= self._selector.holds(signs.positive, signs.zero)
        chosen = np.flatnonzero(kept)
        return cells._replace(signs=signs).take(chosen), facets.select(chosen)

    @np.errstate(all="ignore")
    def _heights(self, vertices: Perturbed) -> Float[np.ndarray, " vertices"]:
        """Along a direction in which few edges are level."""
        heights = np.einsum("vd,d->v", self._points, np.sqrt(np.arange(self.dimension) + np.pi))
        return np.where(vertices.basis[:, 0] == 0, np.inf, np.nan_to_num(heights))

    def _releasable(self, cells: Perturbed) -> Bool[np.ndarray, "cells codimension 2"]:
        """Whether each zero of each basis may be released to -, and to +."""
        sides = np.ones((32 * cells.signs.words, 2), bool)
        sides[: self._wall_bits, 0] = False  # a wall has only its inside
        for bit, side in self._selector.barred if self._selector else ():
            sides[bit, side] = False
        releasable = sides.take(cells.basis, 0)
        releasable[cells.basis[:, 0] == 0, 1:] = False  # these would stay at infinity
        return releasable


def _true_cells(cells: Perturbed, unbounded: Bool[np.ndarray, " cells"], facets: Groups, below: int) -> Cells:
    signs: Signs | ReleasedSigns = cells.signs
    if cells.irregular.any():
        signs = _true_signs(written_out(signs))
    return Cells(signs, cells.member, unbounded, facets.entries, facets.starts, facet_count=below)


def _true_signs(perturbed: Signs) -> Signs:
    """A true zero outside the basis has a perturbed sign, which the limit forgets."""
    return Signs(perturbed.positive & ~perturbed.zero, perturbed.zero)


def _representatives(cells: Perturbed) -> Int[np.ndarray, " cells"]:
    """For each perturbed cell, the first with the same true signs. A regular cell is alone with its own."""
    first = np.arange(len(cells.member))
    rows = np.flatnonzero(cells.irregular)
    if len(rows):
        labels = np.hstack(_true_signs(cells.signs.take(rows)))
        member = cells.member[rows]
        # Where many planes meet in a point, long runs of rows are equal. Only their heads need sorting.
        is_head = np.concatenate([[True], member[1:] != member[:-1]])
        is_head[np.flatnonzero(labels[1:] != labels[:-1]) // labels.shape[1] + 1] = True
        first_of_head = rows[is_head][distinct(labels[is_head], member[is_head])]
        first[rows] = first_of_head[np.cumsum(is_head) - 1]
    return first


def _numbered(
    first: Int[np.ndarray, " cells"], wanted: Bool[np.ndarray, " cells"]
) -> tuple[Int[np.ndarray, " chosen"], Int[np.ndarray, " cells"] | None]:
    """The wanted cells that represent themselves, and `places` as in `_Front`."""
    chosen = np.flatnonzero((first == np.arange(len(first))) & wanted)
    if len(chosen) == len(first):
        return chosen, None
    places = np.full(len(first), -1, np.int32)
    places[chosen] = np.arange(len(chosen))
    return chosen, places.take(first)
