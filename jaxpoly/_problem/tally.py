"""What a result has cost so far."""

from dataclasses import dataclass
from typing import NamedTuple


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
