"""What a result has cost so far."""

from dataclasses import dataclass
from typing import NamedTuple


class _Counts(NamedTuple):
    launches: int
    synchronisations: int


class Stats(_Counts):
    """What a result has cost so far. It unpacks into `launches` and `synchronisations`.

    Attributes:
        launches: how many compiled programs were run.
        synchronisations: how often the host waited for a result of one.
        host_vertices: how many vertices need the host's exact arithmetic, for signs or coordinates.
        way: how the vertices were found: "numpy" or "compiled", or None if they were read from a file.
    """

    host_vertices: int = 0
    way: str | None = None

    def __new__(
        cls, launches: int, synchronisations: int, host_vertices: int = 0, way: str | None = None
    ) -> "Stats":
        stats = super().__new__(cls, launches, synchronisations)
        stats.host_vertices = host_vertices
        stats.way = way
        return stats

    def __repr__(self) -> str:
        return f"{super().__repr__()[:-1]}, host_vertices={self.host_vertices}, way={self.way!r})"


@dataclass
class Tally:
    launches: int = 0
    synchronisations: int = 0
    way: str | None = None
