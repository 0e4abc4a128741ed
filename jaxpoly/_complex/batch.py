"""The complexes of many networks, and their summaries."""

import zlib
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any, overload

import jax
import numpy as np
from jaxtyping import Bool, Int

from jaxpoly import _memory
from jaxpoly._complex import hosts
from jaxpoly._complex.chunks import ON_BOUNDARY, Chunk, Job, jobs
from jaxpoly._complex.complex import Complex
from jaxpoly._complex.members import read_members
from jaxpoly._complex.request import Request
from jaxpoly._extraction.progress import Progress
from jaxpoly._extraction.threads import in_threads
from jaxpoly._lazy import once
from jaxpoly._network import Network
from jaxpoly._problem.problem import select

# Past this many bytes of vertices, a batch keeps only the topology of each boundary. It extracts those
# networks again for anything else.
_KEPT_BYTES = 2**30


class Batch(Sequence[Complex]):
    """What `complexes_of` returns. `batch[i]` equals what `complex_of` gives for network i alone.

    Rows have d + 1 entries, for the largest d in the batch.
    """

    def __init__(
        self, params: Any, negative_slope: float | None, domain: Any, request: Request, progress: bool | None
    ) -> None:
        self._request, self._progress = request, progress
        self._tables: dict[str, np.ndarray] = {}
        if jax.process_count() == 1:
            self._extract(params, negative_slope, domain)
            return
        try:
            self._extract(params, negative_slope, domain)
            tables = {name: self._summary(name) for name in ("f_vectors", *ON_BOUNDARY)}
        except Exception as failure:
            hosts.agree(0, failure)
        hosts.agree(self._fingerprint(), None)
        self._tables = {name: hosts.total(table) for name, table in tables.items()}

    @property
    def f_vectors(self) -> Int[np.ndarray, "B d+1"]:
        """The number of cells of each dimension in each complex."""
        return self._summary("f_vectors")

    def boundary_betti(self, *, compactified: bool = False) -> Int[np.ndarray, "B d+1"]:
        """The Betti numbers of each decision boundary."""
        return self._summary("compactified" if compactified else "betti")

    def boundary_components(self) -> Int[np.ndarray, "B 2"]:
        """How many components of each decision boundary are bounded, and how many are not."""
        return self._summary("components")

    def __len__(self) -> int:
        return len(self._in_stacks)

    @overload
    def __getitem__(self, index: int) -> Complex: ...
    @overload
    def __getitem__(self, index: slice) -> list[Complex]: ...
    def __getitem__(self, index: int | slice) -> Complex | list[Complex]:
        member = range(len(self))[index]
        if isinstance(member, range):
            return [self[i] for i in member]
        (stack, row), (chunk, place) = self._in_stacks[member], self._in_chunks[member]
        network = Network(select(self._stacks[stack].layers, row), self._frames[member])
        if chunk < 0 or (skeleton := self._chunks[chunk].skeleton) is None:
            return self._request.complex(network, self._domains[member])
        own = skeleton.member(place) if skeleton.problem.batch else skeleton
        return Complex(network, self._domains[member], own, self._request.choice)

    def __iter__(self) -> Iterator[Complex]:
        return (self[member] for member in range(len(self)))

    def __repr__(self) -> str:
        return f"Batch({len(self):_} complexes)"

    def _extract(self, params: Any, negative_slope: float | None, domain: Any) -> None:
        self._stacks, self._frames, self._domains = read_members(
            params, negative_slope, domain, self._request
        )
        count = len(self._domains)
        self._in_stacks = _places([stack.members for stack in self._stacks], count)
        room = min(_KEPT_BYTES, _memory.available() // 4)

        def work(job: Job) -> list[Chunk]:
            chunks = job.chunks()
            if room >= 0:
                return chunks
            return [Chunk(c.members, None, {name: c.summary(name) for name in ON_BOUNDARY}) for c in chunks]

        self._chunks: list[Chunk] = []
        with Progress(self._progress, "networks", self._share) as bar:
            for chunks in in_threads(work, self._jobs(np.ones(count, bool))):
                self._chunks += chunks
                room -= sum(chunk.skeleton.bytes for chunk in chunks if chunk.skeleton is not None)
                bar.advance(sum(len(chunk.members) for chunk in chunks))
        self._in_chunks = _places([chunk.members for chunk in self._chunks], count)

    def _summary(self, name: str) -> Int[np.ndarray, "B columns"]:
        return (self._tables[name] if name in self._tables else self._table(name)).copy()

    @once
    def _table(self, name: str) -> Int[np.ndarray, "B columns"]:
        def summarised(work: Chunk | Job) -> list[Chunk]:
            chunks = [work] if isinstance(work, Chunk) else work.chunks()
            return [Chunk(chunk.members, None, {name: chunk.summary(name)}) for chunk in chunks]

        dimension = max(stack.domain.dimension for stack in self._stacks)
        table = np.zeros((len(self), 2 if name == "components" else dimension + 1), np.int64)
        ready = [chunk for chunk in self._chunks if chunk.skeleton is not None or name in chunk.summaries]
        dropped = _places([chunk.members for chunk in ready], len(self))[:, 0] < 0
        waiting: Iterator[Chunk | Job] = chain(ready, self._jobs(dropped))
        with Progress(self._progress, "networks", self._share) as bar:
            for chunks in in_threads(summarised, waiting):
                for chunk in chunks:
                    table[chunk.members, : chunk.summary(name).shape[1]] = chunk.summary(name)
                    bar.advance(len(chunk.members))
        return table

    def _jobs(self, wanted: Bool[np.ndarray, " B"]) -> Iterator[Job]:
        """This host's share of the wanted networks."""
        wanted = wanted & (np.arange(len(self)) % jax.process_count() == jax.process_index())
        for stack in self._stacks:
            yield from jobs(self._request, stack, np.flatnonzero(wanted[stack.members]))

    @property
    def _share(self) -> int:
        return len(range(jax.process_index(), len(self), jax.process_count()))

    def _fingerprint(self) -> int:
        checksum = zlib.crc32(repr(self._request).encode())
        for part in jax.tree.leaves(self._stacks):
            checksum = zlib.crc32(np.ascontiguousarray(part).data, checksum)
        return checksum


def _places(groups: Sequence[Int[np.ndarray, " members"]], count: int) -> Int[np.ndarray, "B 2"]:
    """Each network's group and its place there, or -1 if it is in none."""
    places = np.full((count, 2), -1)
    for i, members in enumerate(groups):
        places[members, 0], places[members, 1] = i, np.arange(len(members))
    return places
