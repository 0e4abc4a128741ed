"""The complexes of many networks, and their summaries."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from itertools import chain, product
from typing import Any, TypeVar, overload

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

from jaxpoly import _memory
from jaxpoly._blocks import cores
from jaxpoly._complex.chunks import Chunk, Job, jobs
from jaxpoly._complex.complex import Complex
from jaxpoly._complex.members import read_members
from jaxpoly._complex.request import Request
from jaxpoly._complex.tables import NAMES, ON_BOUNDARY, Tables, blank_table
from jaxpoly._errors import InputError
from jaxpoly._extraction import hosts
from jaxpoly._extraction.coordinates import tighten
from jaxpoly._extraction.progress import Progress
from jaxpoly._extraction.threads import in_threads, serial_blas
from jaxpoly._layers.steps import merged
from jaxpoly._lazy import once
from jaxpoly._morse import Barcode, Diagram, Source, barcodes
from jaxpoly._network import Layer, Network, with_traits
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
        self._tables: Tables = {}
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
        widths = [_widths(stack.layers) for stack in self._stacks]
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

        def barcodes_of(chunk: Chunk) -> list[Barcode]:
            assert chunk.skeleton is not None
            return barcodes(chunk.skeleton.in_order(), bool(superlevel))

        found = {}
        kept = [chunk for chunk in self._chunks if chunk.found is not None]
        for members, own in self._over_chunks(barcodes_of, kept):
            for member, barcode in zip(members.tolist(), own, strict=True):
                found[member] = Diagram(barcode, Source(self._network(member), self._request.choice))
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
        if chunk < 0 or (skeleton := self._chunks[chunk].skeleton) is None:
            return self._request.complex(network, self._domains[member])
        if skeleton.problem.batch:
            skeleton = skeleton.member(place).in_order()
            tighten(skeleton)
        return Complex(network, self._domains[member], skeleton, self._request.choice)

    def __iter__(self) -> Iterator[Complex]:
        return (self[member] for member in range(len(self)))

    def __repr__(self) -> str:
        return f"Batch({len(self):_} complexes)"

    def _network(self, member: int) -> Network:
        stack, row = self._in_stacks[member]
        return with_traits(merged(select(self._stacks[stack].layers, row)), self._traits[member])

    def _extract(
        self, wanted: Bool[np.ndarray, " B"], bar: Progress, names: Sequence[str] = ()
    ) -> list[Chunk]:
        """Finds and keeps these networks, with at least these summaries."""
        kept = sum(chunk.found.bytes for chunk in self._chunks if chunk.found is not None)
        room = min(_KEPT_BYTES, _memory.available() // 4) - kept

        def work(job: Job) -> list[Chunk]:
            chunks = job.chunks()
            for chunk, name in product(chunks, names):
                chunk.summary(name)
            is_room = room >= 0 and (job.strategy is None or job.strategy.free_bytes() > _KEPT_BYTES)
            return chunks if is_room else [_with_only(chunk, names or ON_BOUNDARY) for chunk in chunks]

        found = []
        for chunks in _over(work, list(self._jobs(wanted))):
            found += chunks
            room -= sum(chunk.found.bytes for chunk in chunks if chunk.found is not None)
            bar.advance(sum(len(chunk.members) for chunk in chunks))
        self._chunks += found
        return found

    def _share_out(self, bar: Progress) -> None:
        """Each host extracts some blocks of the networks, and gets the summaries of the others."""
        count = min(len(self), _BLOCKS_PER_HOST * hosts.count())
        block_of = np.arange(len(self)) % count

        def work(blocks: Iterator[int]) -> hosts.Results:
            for block in blocks:
                chunks = self._extract(block_of == block, bar, NAMES)
                tables = self._tabled(NAMES, ((chunk.members, chunk) for chunk in chunks))
                yield block, [tables[name][block_of == block] for name in NAMES]

        self._tables = self._tabled(NAMES, ())
        with closing(hosts.shared_out(work, range(count), (self._request, self._stacks))) as results:
            for block, arrays in results:
                for name, rows in zip(NAMES, arrays, strict=True):
                    self._tables[name][block_of == block] = rows

    def _summary(self, name: str) -> Shaped[np.ndarray, "B columns"]:
        self._require(name)
        return self._tables[name].copy()

    def _require(self, *names: str) -> None:
        if missing := tuple(name for name in names if name not in self._tables):
            self._tables.update(self._collected(missing))

    @once
    def _collected(self, names: tuple[str, ...]) -> Tables:
        """Some tables, in one pass, so that no network is extracted again twice."""
        ready = [c for c in self._chunks if c.found is not None or set(names) <= c.summaries.keys()]
        return self._tabled(names, self._over_chunks(lambda chunk: _with_only(chunk, names), ready))

    def _tabled(self, names: Sequence[str], chunks: Iterable[tuple[Int[np.ndarray, " _"], Chunk]]) -> Tables:
        dimension = max(stack.domain.dimension for stack in self._stacks)
        tables = {name: blank_table(name, len(self), dimension) for name in names}
        for (members, chunk), name in ((own, name) for own in chunks for name in names):
            rows = chunk.summaries[name]
            tables[name][members, : rows.shape[1]] = rows
        return tables

    def _over_chunks(
        self, function: Callable[[Chunk], Result], ready: Sequence[Chunk]
    ) -> Iterator[tuple[Int[np.ndarray, " _"], Result]]:
        """The members and the result of each chunk. Networks outside the `ready` ones are extracted again."""

        def results(work: Chunk | Job) -> list[tuple[np.ndarray, Result]]:
            chunks = [work] if isinstance(work, Chunk) else work.chunks()
            return [(chunk.members, function(chunk)) for chunk in chunks]

        dropped = _places([chunk.members for chunk in ready], len(self))[:, 0] < 0
        with Progress(self._progress, len(self)) as bar:
            for members, result in chain.from_iterable(_over(results, [*ready, *self._jobs(dropped)])):
                yield members, result
                bar.advance(len(members))

    def _jobs(self, wanted: Bool[np.ndarray, " B"]) -> Iterator[Job]:
        for stack in self._stacks:
            yield from jobs(self._request, stack, np.flatnonzero(wanted[stack.members]))


def _over(function: Callable[[Any], Result], items: Sequence[Chunk | Job]) -> Iterator[Result]:
    """On as many threads as the jobs' strategies can keep busy."""
    threads = [item.threads if isinstance(item, Job) else min(cores(), 8) for item in items]
    with serial_blas():
        yield from in_threads(function, items, min(max(threads, default=1), len(items)))


def _with_only(chunk: Chunk, names: Sequence[str]) -> Chunk:
    """These summaries, without the skeleton."""
    return Chunk(chunk.members, None, {name: chunk.summary(name) for name in names})


def _widths(layers: Sequence[Layer]) -> tuple[int, ...]:
    return Network(select(layers, 0)).widths


def _places(groups: Sequence[Int[np.ndarray, " _"]], count: int) -> Int[np.ndarray, "B 2"]:
    """Each network's group and its place there, or -1 if it is in none."""
    places = np.full((count, 2), -1)
    for i, members in enumerate(groups):
        places[members, 0], places[members, 1] = i, np.arange(len(members))
    return places
