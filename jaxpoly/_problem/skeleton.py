"""What the kernel found. Every other result is worked out from it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

from jaxpoly._blocks import for_blocks, in_blocks
from jaxpoly._kernel import Vertices, hash_terms, vertex_keys
from jaxpoly._kernel.arrays import by_columns
from jaxpoly._problem.columns import Columns
from jaxpoly._problem.exact_signs import ExactSigns
from jaxpoly._problem.problem import Problem
from jaxpoly._topology import Coarsening, Lattice, Selector, group

_ACCURACY = 9.9e-10  # of a point: relative, beyond norm 1
_WORTH_CORES = 2**17  # rows


class Stats(NamedTuple):
    """What a result has cost so far."""

    launches: int  # how many compiled programs were run
    synchronisations: int  # how often the host waited for a result of one
    host_vertices: int  # how many vertices need the host's exact arithmetic, for signs or coordinates
    way: str | None  # how they were found: "numpy" or "compiled", or None if they were read from a file


@dataclass
class Tally:
    launches: int = 0
    synchronisations: int = 0
    way: str | None = None


@dataclass(frozen=True)
class Skeleton:
    """The vertices of the perturbed complex, those at infinity included. A stack's come member by member.

    Those of a batch may still be on a GPU. Then only `_extraction.rows` and `_extraction.counts` can read
    them.
    """

    problem: Problem
    vertices: Vertices
    counts: Int[np.ndarray, " members"]
    exact_signs: Int[np.ndarray, " members"]
    tally: Tally
    host_settled: Int[np.ndarray, " members"]  # the vertices whose signs the host settled

    @classmethod
    def joined(cls, problem: Problem, parts: Sequence["Skeleton"]) -> "Skeleton":
        """For a stack, from the skeleton of each member."""
        vertices = Vertices(*map(np.concatenate, zip(*(part.vertices for part in parts), strict=True)))
        numbers = ((part.counts, part.exact_signs, part.host_settled) for part in parts)
        counts, exact_signs, host_settled = map(np.concatenate, zip(*numbers, strict=True))
        return cls(problem, vertices, counts, exact_signs, parts[0].tally, host_settled)

    @property
    def columns(self) -> Columns:
        return self.problem.columns

    @property
    def bytes(self) -> int:
        return sum(part.nbytes for part in self.vertices)

    def members(self) -> Int[np.ndarray, " vertices"]:
        """Whose each vertex is."""
        return np.repeat(np.arange(len(self.counts), dtype=np.int32), self.counts)

    def member_of(self, rows: Int[np.ndarray, " n"]) -> Int[np.ndarray, " n"]:
        return np.searchsorted(self.counts.cumsum(), rows, side="right")

    def counts_among(self, rows: Int[np.ndarray, " n"]) -> Int[np.ndarray, " members"]:
        """How many of these rows, which come member by member, each member has."""
        return np.diff(np.searchsorted(rows, self.counts.cumsum()), prepend=0)

    def in_order(self) -> "Skeleton":
        """With each member's rows just once, sorted by a hash of their signs, however they were found."""
        positive, _, basis, _, _ = self.vertices
        terms, member = hash_terms(self.columns.layout, 0), self.members()
        keys = np.empty(len(member), np.uint64)

        def write(block: slice) -> None:
            keys[block] = vertex_keys(terms, by_columns(positive[block]), by_columns(basis[block]))

        for_blocks(write, len(keys), 4)
        equal = group(keys, lambda some: np.c_[positive[some], basis[some], member[some]].astype(np.uint32))
        rows = equal.entries.take(equal.starts[:-1])
        if len(self.counts) > 1:
            rows = rows[np.argsort(member[rows], kind="stable")]
        return replace(self, vertices=take(self.vertices, rows), counts=self.counts_among(rows))

    def cells(self, selector: Selector | None = None) -> Coarsening:
        """The true cells of the whole domain, or of a closed set. `.fine` has the helpers' cuts too."""
        columns = self.columns
        fine = self.lattice(columns.section(selector) if columns.idle else selector, columns.idle)
        return Coarsening(fine, columns.relabel if columns.has_helpers else None)

    def lattice(self, selector: Selector | None, lines: int = 0) -> Lattice:
        """The cells of a closed set, as the helpers cut them."""
        member = self.members()
        positive, zero, basis, points, _ = self.vertices
        first_unit = self.columns.layout.first_unit_bit
        return Lattice(positive, zero, basis, points, member, first_unit, selector, lines)

    def points(self, rows: Int[np.ndarray, " n"]) -> Float[np.ndarray, "n d"]:
        """The coordinates of these vertices. One at infinity gives a direction."""
        points = self.vertices.point.take(rows, 0)
        rough = rough_rows(points, self.vertices.error.take(rows))
        points[rough] = self.rounded_points(rows[rough])
        return points

    def rounded_points(self, rows: Int[np.ndarray, " n"]) -> Float[np.ndarray, "n d"]:
        """The same, solved again exactly and correctly rounded."""
        return self.exactly(rows, ExactSigns.points, np.empty((len(rows), self.columns.dimension)))

    def exactly(
        self, rows: Int[np.ndarray, " n"], work: Callable[[ExactSigns, Vertices], np.ndarray], out: np.ndarray
    ) -> np.ndarray:
        """Fills `out` with what `work` gives for these rows, a network and a block at a time."""
        member = self.member_of(rows)
        for index in np.unique(member).tolist():
            exact = ExactSigns(self.problem[index] if self.problem.batch else self.problem)
            for some in in_blocks(np.flatnonzero(member == index), max(*self.columns.units, 16)):
                out[some] = work(exact, take(self.vertices, rows[some]))
        return out

    def homogeneous(self, rows: Int[np.ndarray, " n"]) -> Shaped[np.ndarray, "n d+1"]:
        """These vertices in integers, as `ExactSigns` gives them."""
        out = np.empty((len(rows), self.columns.dimension + 1), object)
        return self.exactly(rows, ExactSigns.homogeneous, out)

    def host_vertices(self) -> int:
        """How many vertices of a single network need the host, for their signs or for their coordinates."""
        return int(self.host_settled[0]) + len(rough_rows(self.vertices.point, self.vertices.error))

    def member(self, index: int, rows: Int[np.ndarray, " n"] | None = None) -> "Skeleton":
        """One network, with all of its rows or only these."""
        if rows is None:
            rows = self.counts[:index].sum() + np.arange(self.counts[index])
        return Skeleton(
            self.problem[index] if self.problem.batch else self.problem,
            take(self.vertices, rows),
            np.array([len(rows)]),
            self.exact_signs[[index]],
            replace(self.tally),
            self.host_settled[[index]],
        )

    def only(self, kept: Bool[np.ndarray, " vertices"]) -> "Skeleton":
        """Some of the vertices."""
        rows = np.flatnonzero(kept)
        return replace(self, vertices=take(self.vertices, rows), counts=self.counts_among(rows))

    def without_empty_members(self) -> "Skeleton":
        kept = np.flatnonzero(self.counts)
        counts, signs, settled = (own[kept] for own in (self.counts, self.exact_signs, self.host_settled))
        return Skeleton(self.problem[kept], self.vertices, counts, signs, self.tally, settled)

    def without_output(self, hidden: int | None = None) -> "Skeleton":
        """The skeleton of the hidden neurons alone, or of the first so many, which must fill whole layers."""
        columns = replace(self.columns, outputs=0, hidden=self.columns.hidden if hidden is None else hidden)
        head = columns.head_bits
        found, kept = self.only(self.vertices.basis[:, -1] < head[0]), ~columns.mask(head)
        vertices = found.vertices._replace(
            positive=found.vertices.positive & kept, zero=found.vertices.zero & kept
        )
        return replace(found, vertices=vertices, problem=replace(self.problem, columns=columns))


@np.errstate(all="ignore")
def rough_rows(
    points: Float[np.ndarray, "n d"], errors: Float[np.ndarray, " n"]
) -> Int[np.ndarray, " rough"]:
    """The rows whose error bound is too large to hand them out."""
    rows = np.flatnonzero(~(errors <= _ACCURACY))
    norms = np.maximum(np.hypot.reduce(points[rows], 1, initial=0), 1)
    return rows[~((errors[rows] / norms <= _ACCURACY) & np.isfinite(norms))]


def take(vertices: Vertices, rows: Int[np.ndarray, " n"]) -> Vertices:
    """Many rows are shared among the cores."""
    if len(rows) < _WORTH_CORES:
        return vertices.map(lambda part: part.take(rows, 0))
    taken = vertices.map(lambda part: np.empty((len(rows), *part.shape[1:]), part.dtype))

    def fill(block: slice) -> None:
        for part, own in zip(vertices, taken, strict=True):
            part.take(rows[block], 0, own[block], mode="wrap")  # the default mode would write twice

    for_blocks(fill, len(rows), 4)
    return taken
