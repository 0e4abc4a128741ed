"""What a result has cost so far."""

from dataclasses import dataclass
from typing import NamedTuple


class Stats(NamedTuple):
    """What a result has cost so far."""

    launches: int  # compiled programs run
    synchronisations: int  # waits of the host for the device


@dataclass
class Tally:
    launches: int = 0
    synchronisations: int = 0
