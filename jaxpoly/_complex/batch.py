"""The complexes of many networks, and their summaries."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing
from typing import Any, TypeVar, overload

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

from jaxpoly import _memory
from jaxpoly._blocks import cores, in_threads, serial_blas
from jaxpoly._complex.chunks import NAMES, ON_BOUNDARY, Chunk, Job, blank_tables, jobs, tables_of
from jaxpoly._complex.complex import Complex
from jaxpoly._complex.members import read_members
from jaxpoly._complex.request import Request
from jaxpoly._errors import InputError
from jaxpoly._extraction import hosts
from jaxpoly._extraction.doubts import tighten
from jaxpoly._extraction.progress import Progress
from jaxpoly._layers.steps import merged
from jaxpoly._morse import Diagram, Source, barcodes
from jaxpoly._network import Network, with_traits
from jaxpoly._problem.problem import select

# Past this many bytes of vertices, a batch keeps only the topology of each boundary. It extracts those
# networks again for anything else.
_KEPT_BYTES = 2**30
_BLOCKS_PER_HOST = 4

Result = TypeVar("Result")


class Batch(Sequence[Complex]):
    """What `complexes_of` returns. `batch[i]` equals what `complex_of` gives for network i alone.

    In shapes, B counts the networks and d is the largest input dimension. Shorter rows end in zeros.
    """

    def __init__(
        self, params: Any, negative_slope: float | None, domain: Any, request: Request, progress: bool | None
    ) -> None:
        self._request, self._progress = request, progress
        self._stacks, self._traits, self._domains = read_members(params, negative_slope, domain, request)
        self._in_stacks = _places([stack.members for stack in self._stacks], len(self._domains))
        self._chunks: list[Chunk] = []
        self._tables = blank_tables(len(self), max(stack.domain.dimension for stack in self._stacks))
        with Progress(progress, len(self)) as bar:
            if hosts.count() == 1:
                self._extract(np.ones(len(self), bool), bar)
            else:
                self._share_out(bar)
        self._in_chunks = _places([chunk.members for chunk in self._chunks], len(self))

    @property
    def f_vectors(self) -> Int[np.ndarray, "B d+1"]:
        """(B, d + 1): the number of cells of each dimension in each complex."""
        return self._summary("f_vectors")

    @property
    def num_regions(self) -> Int[np.ndarray, " B"]:
        """(B,): the number of linear regions of each network. The output does not cut them."""
        return self._summary("num_regions")[:, 0]

    def boundary_betti(self, *, compactified: bool = False) -> Int[np.ndarray, "B d+1"]:
        """(B, d + 1): each decision boundary's Betti numbers. `compactified` adds one point at infinity."""
        return self._summary("compactified" if compactified else "betti")

    def boundary_components(self) -> Int[np.ndarray, "B 2"]:
        """(B, 2): how many components of each decision boundary are bounded, and how many are not."""
        return self._summary("components")

    def boundary_measures(self) -> Float[np.ndarray, " B"]:
        """(B,): the length, area or (d - 1)-volume of each decision boundary. For d = 1, its points.

        It is infinite for a boundary that is unbounded in that dimension, or fills whole regions.
        """
        return self._summary("measures")[:, 0]

    def table(self, *, compactified: bool = False) -> dict[str, Shaped[np.ndarray, " B"]]:
        """The batch as columns of shape (B,), which `pandas.DataFrame` takes as they are.

        Args:
            compactified: as in `boundary_betti`.

        Returns:
            `widths`, as text such as "2-8-8-1"; the hidden layers' `depth` and `neurons`; `num_regions`;
            `f_0` to `f_d`; the decision boundary's `betti_0` to `betti_d`; and its `bounded_components` and
            `unbounded_components`.
        """
        betti = "compactified" if compactified else "betti"
        self._require("f_vectors", "num_regions", betti, "components")
        widths = [Network(select(stack.layers, 0)).widths for stack in self._stacks]
        stacks = self._in_stacks[:, 0]
        bounded, unbounded = self.boundary_components().T
        return {
            "widths": np.array(["-".join(map(str, own)) for own in widths])[stacks],
            "depth": np.array([len(own) - 2 for own in widths])[stacks],
            "neurons": np.array([sum(own[1:-1]) for own in widths])[stacks],
            "num_regions": self.num_regions,
            **{f"f_{k}": column for k, column in enumerate(self.f_vectors.T)},
            **{f"betti_{k}": column for k, column in enumerate(self._summary(betti).T)},
            "bounded_components": bounded,
            "unbounded_components": unbounded,
        }

    def persistence(self, *, superlevel: bool = False) -> list[Diagram]:
        """The diagram of each member, as `batch[i].persistence` gives it, with the work shared between them.

        Raises:
            InputError: if a member is a classifier. Choose F with `output=` in `complexes_of`.
        """
        for stack in self._stacks:
            if (outputs := stack.layers[-1].units) > 1:
                raise InputError(
                    f"Persistence needs one output, but network {stack.members[0]} has {outputs}. "
                    "Pass output=j or output=(i, j) to complexes_of."
                )

        found = {}

        def record(chunk: Chunk) -> None:
            own = barcodes(chunk.skeleton.in_order(), bool(superlevel))
            for member, barcode in zip(chunk.members.tolist(), own, strict=True):
                found[member] = Diagram(barcode, Source(self._network(member), self._request.choice))

        self._visit(record, np.ones(len(self), bool))
        return [found[member] for member in range(len(self))]

    def __len__(self) -> int:
        return len(self._in_stacks)

    @overload
    def __getitem__(self, index: int) -> Complex: ...
    @overload
    def __getitem__(self, index: slice) -> list[Complex]: ...
    def __getitem__(self, index: int | slice) -> Complex | list[Complex]:
        """The `Complex` of one network, or a list for a slice. Raises `IndexError` as a list does."""
        member = range(len(self))[index]
        if isinstance(member, range):
            return [self[i] for i in member]
        chunk, place = self._in_chunks[member]
        network = self._network(member)
        if chunk < 0:
            return self._request.complex(network, self._domains[member])
        skeleton = self._chunks[chunk].skeleton
        if skeleton.problem.batch:
            skeleton = skeleton.member(place).in_order()
            tighten(skeleton)
        return Complex(network, self._domains[member], skeleton, self._request.choice)

    def __repr__(self) -> str:
        return f"Batch({len(self):_} complexes)"

    def _network(self, member: int) -> Network:
        stack, row = self._in_stacks[member]
        return with_traits(merged(select(self._stacks[stack].layers, row)), self._traits[member])

    def _extract(self, wanted: Bool[np.ndarray, " B"], bar: Progress, names: Sequence[str] = ()) -> None:
        """Finds these networks and fills in these tables. It keeps their vertices while there is room."""
        room = min(_KEPT_BYTES, _memory.available() // 4) - sum(chunk.found.bytes for chunk in self._chunks)

        def work(job: Job) -> tuple[list[Chunk], int]:
            chunks = job.chunks()
            is_room = room >= 0 and (job.strategy is None or job.strategy.free_bytes() > _KEPT_BYTES)
            for chunk in chunks:
                self._tabulate(chunk, names if is_room else names or ON_BOUNDARY)
            return chunks if is_room else [], len(job.places)

        for kept, count in _in_threads(work, list(self._jobs(wanted))):
            self._chunks += kept
            room -= sum(chunk.found.bytes for chunk in kept)
            bar.advance(count)

    def _share_out(self, bar: Progress) -> None:
        """Each host extracts some blocks of the networks, and gets the summaries of the others."""
        count = min(len(self), _BLOCKS_PER_HOST * hosts.count())

        def work(blocks: Iterator[int]) -> hosts.Results:
            for block in blocks:
                self._extract(np.arange(len(self)) % count == block, bar, NAMES)
                yield block, [self._tables[name][block::count] for name in NAMES]

        with closing(hosts.shared_out(work, range(count), (self._request, self._stacks))) as results:
            for block, arrays in results:
                for name, rows in zip(NAMES, arrays, strict=True):
                    self._tables[name][block::count] = rows

    def _summary(self, name: str) -> Shaped[np.ndarray, "B columns"]:
        self._require(name)
        return self._tables[name].copy()

    def _require(self, *names: str) -> None:
        """Completes some tables in one pass, so that no network is extracted again twice."""
        gaps = {name: gap for name in names if (gap := (self._tables[name] < 0).any(1)).any()}
        if gaps:
            self._visit(lambda chunk: self._tabulate(chunk, gaps), np.any([*gaps.values()], 0))

    def _tabulate(self, chunk: Chunk, names: Collection[str]) -> None:
        for name, rows in tables_of(chunk.found, names).items():
            table = self._tables[name]
            table[chunk.members] = np.pad(rows, ((0, 0), (0, table.shape[1] - rows.shape[1])))

    def _visit(self, function: Callable[[Chunk], None], wanted: Bool[np.ndarray, " B"]) -> None:
        """Calls `function` on the chunks with these networks. Any that were not kept are extracted again."""

        def work(item: Chunk | Job) -> int:
            chunks = [item] if isinstance(item, Chunk) else item.chunks()
            for chunk in chunks:
                function(chunk)
            return sum(len(chunk.members) for chunk in chunks)

        kept = [chunk for chunk in self._chunks if wanted[chunk.members].any()]
        with Progress(self._progress, int(wanted.sum())) as bar:
            for count in _in_threads(work, [*kept, *self._jobs(wanted & (self._in_chunks[:, 0] < 0))]):
                bar.advance(count)

    def _jobs(self, wanted: Bool[np.ndarray, " B"]) -> Iterator[Job]:
        for stack in self._stacks:
            yield from jobs(self._request, stack, np.flatnonzero(wanted[stack.members]))


def _in_threads(function: Callable[[Any], Result], items: Sequence[Chunk | Job]) -> Iterator[Result]:
    """On as many threads as the jobs' strategies can keep busy."""
    threads = [item.threads if isinstance(item, Job) else min(cores(), 8) for item in items]
    with serial_blas():
        yield from in_threads(function, items, min(max(threads, default=1), len(items)))


def _places(groups: Sequence[Int[np.ndarray, " _"]], count: int) -> Int[np.ndarray, "B 2"]:
    """Each network's group and its place there, or -1 if it is in none."""
    places = np.full((count, 2), -1)
    for i, members in enumerate(groups):
        places[members, 0], places[members, 1] = i, np.arange(len(members))
    return places
