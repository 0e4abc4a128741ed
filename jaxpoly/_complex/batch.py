"""The complexes of many networks, and their summaries."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import overload

import numpy as np
from jaxtyping import Int

from jaxpoly._complex.complex import Complex
from jaxpoly._complex.skeleton import Skeleton
from jaxpoly._topology import betti_numbers, components

SUMMARIES = ("f_vectors", "betti", "compactified", "components")


@dataclass
class Chunk:
    """Networks that went through the kernel together. Its skeleton may be dropped once it is summarised."""

    members: Int[np.ndarray, " members"]  # their places in the batch
    skeleton: Skeleton | None
    summaries: dict[str, Int[np.ndarray, "members columns"]] = field(default_factory=dict)

    def summarise(self, names: Sequence[str]) -> None:
        if not (names := [name for name in names if name not in self.summaries]):
            return
        assert self.skeleton is not None
        count, dimensions = len(self.members), range(self.skeleton.columns.dimension + 1)
        if "f_vectors" in names:
            cells = self.skeleton.cells()
            counts = [np.bincount(cells[k].member, minlength=count) for k in dimensions]
            self.summaries["f_vectors"] = np.stack(counts, 1)
        if on_boundary := [name for name in names if name != "f_vectors"]:
            boundary = self.skeleton.cells(self.skeleton.columns.boundary()).fine
            for name in on_boundary:
                self.summaries[name] = (
                    components(boundary, count) if name == "components" else betti_numbers(boundary, count, name == "compactified")
                )


class Batch(Sequence[Complex]):
    """What `complexes_of` returns. `batch[i]` equals what `complex_of` gives for network i alone.

    Rows have d + 1 entries, for the largest d in the batch.
    """

    def __init__(
        self,
        chunks: list[Chunk],
        dimension: int,
        complex_at: Callable[[int, Skeleton | None], Complex],
        each_chunk: Callable[[Callable[[Chunk], None], list[Chunk]], None],
    ) -> None:
        self._chunks, self._dimension, self._complex_at, self._each_chunk = chunks, dimension, complex_at, each_chunk
        members = np.concatenate([chunk.members for chunk in chunks])
        places = [(i, j) for i, chunk in enumerate(chunks) for j in range(len(chunk.members))]
        self._places = np.array(places)[np.argsort(members)]

    @property
    def f_vectors(self) -> Int[np.ndarray, "B d+1"]:
        """The number of cells of each dimension in each complex."""
        return self._summary("f_vectors", self._dimension + 1)

    def boundary_betti(self, *, compactified: bool = False) -> Int[np.ndarray, "B d+1"]:
        """The Betti numbers of each decision boundary."""
        return self._summary("compactified" if compactified else "betti", self._dimension + 1)

    def boundary_components(self) -> Int[np.ndarray, "B 2"]:
        """How many components of each decision boundary are bounded, and how many are not."""
        return self._summary("components", 2)

    def __len__(self) -> int:
        return len(self._places)

    @overload
    def __getitem__(self, index: int) -> Complex: ...
    @overload
    def __getitem__(self, index: slice) -> list[Complex]: ...
    def __getitem__(self, index: int | slice) -> Complex | list[Complex]:
        members = range(len(self))[index]
        if isinstance(members, range):
            return [self[member] for member in members]
        chunk, place = self._places[members]
        skeleton = self._chunks[chunk].skeleton
        if skeleton is not None and skeleton.problem.batch:
            skeleton = skeleton.member(place)
        return self._complex_at(members, skeleton)

    def __iter__(self) -> Iterator[Complex]:
        return (self[member] for member in range(len(self)))

    def __repr__(self) -> str:
        return f"Batch({len(self):_} complexes)"

    def _summary(self, name: str, columns: int) -> Int[np.ndarray, "B columns"]:
        self._each_chunk(lambda chunk: chunk.summarise([name]), [c for c in self._chunks if name not in c.summaries])
        table = np.zeros((len(self), columns), np.int64)
        for chunk in self._chunks:
            rows = chunk.summaries[name]
            table[chunk.members, : rows.shape[1]] = rows
        return table
