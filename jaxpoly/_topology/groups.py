"""Index arithmetic for many short lists that lie end to end in one array."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Int


class Groups(NamedTuple):
    """Many short lists, end to end. Group i is `entries[starts[i] : starts[i + 1]]`."""

    entries: Int[np.ndarray, " entries"]
    starts: Int[np.ndarray, " starts"]

    @property
    def sizes(self) -> Int[np.ndarray, " groups"]:
        return np.diff(self.starts)

    def select(self, chosen: Int[np.ndarray, " chosen"]) -> "Groups":
        """These groups alone. They must be distinct, and in rising order."""
        if len(chosen) == len(self.starts) - 1:
            return self
        begins = self.starts.take(chosen)
        ends = self.starts.take(chosen + 1)
        return Groups(self.entries.take(ranges(begins, ends)), starts_of(ends - begins))


def starts_of(sizes: Int[np.ndarray, " groups"]) -> Int[np.ndarray, " groups+1"]:
    return np.concatenate([[0], np.cumsum(sizes)])


def ranges(starts: Int[np.ndarray, " n"], stops: Int[np.ndarray, " n"]) -> Int[np.ndarray, " total"]:
    """The ranges from each start to its stop, end to end."""
    sizes = stops - starts
    return np.repeat(stops - np.cumsum(sizes), sizes) + np.arange(sizes.sum())


def odd(entries: Int[np.ndarray, " n"]) -> Int[np.ndarray, " m"]:
    """Those that occur an odd number of times, in order. That is their sum over GF(2)."""
    entries, counts = np.unique(entries, return_counts=True)
    return entries[counts & 1 == 1]
