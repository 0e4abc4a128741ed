"""Which closed set a subcomplex is. Most are known by name alone, so they pickle and save as that."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from jaxtyping import Bool

from jaxpoly import _memory
from jaxpoly._bits import Words, is_finite, moved, words_for
from jaxpoly._lazy import lazy
from jaxpoly._problem import Columns
from jaxpoly._topology import Coarsening, Index, Selector

BOUNDARY = "decision boundary"
SUBLEVEL = "sublevel set"
SUPERLEVEL = "superlevel set"
PREIMAGE = "preimage"
CHOSEN = "chosen cells"
CLASS = "class "  # a number follows this, and the next
ZERO_SET = "zero set of column "


def column_of(name: str) -> int | None:
    """Of a zero set."""
    return int(name.removeprefix(ZERO_SET)) if name.startswith(ZERO_SET) else None


def is_surface(name: str) -> bool:
    return name == BOUNDARY or name.startswith(ZERO_SET)


def selector_of(name: str, columns: Columns) -> Selector:
    """The test of whether a cell belongs to the set with this name."""
    if name == BOUNDARY:
        return columns.boundary()
    if name in (SUBLEVEL, SUPERLEVEL):
        return Selector.without(columns.bits[-1], int(name == SUBLEVEL))
    if (column := column_of(name)) is not None:
        return columns.zero_set(column)
    return columns.class_region(int(name.removeprefix(CLASS)))


class Chosen:
    """A closed set that is known by its cells. A copy or a file keeps their signs, to find them again."""

    def __init__(self, columns: Columns, dimension: int, source: Coarsening | np.ndarray) -> None:
        """Takes the cells or their `_names`, and the dimension in which the set is measured."""
        self.dimension = dimension
        self.source = source
        self._columns = columns

    @classmethod
    def from_arrays(cls, columns: Columns, arrays: Mapping[str, np.ndarray]) -> "Chosen":
        bits = columns.named_bits(walls=True)
        parts = arrays["chosen_positive"], arrays["chosen_zero"]
        names = np.hstack([moved(part, np.arange(len(bits)), bits, columns.public_words) for part in parts])
        return cls(columns, int(arrays["chosen_dimension"]), names)

    def arrays(self) -> dict[str, np.ndarray]:
        """For a file, with none of the kernel's padding between the bits."""
        bits = self._columns.named_bits(walls=True)
        new = np.arange(len(bits)), words_for(len(bits))
        positive, zero = (moved(part, bits, *new) for part in np.hsplit(self._names, 2))
        return {
            "chosen_positive": positive,
            "chosen_zero": zero,
            "chosen_dimension": np.array(self.dimension),
            "chosen_columns": np.array(len(self._columns.public_bits)),
        }

    def holds(self, positive: Words, zero: Words) -> Bool[np.ndarray, " cells"]:
        """Every vertex at infinity passes, since it counts only if a ray of the set ends there."""
        names = self._columns.names(*self._columns.relabel(positive & ~zero, zero), walls=True)
        return ~is_finite(zero) | (self._index.find(names) >= 0)

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return Chosen, (self._columns, self.dimension, self._names)

    @lazy
    def _names(self) -> np.ndarray:
        """A row for each cell of every dimension."""
        if not isinstance(self.source, Coarsening):
            return self.source
        levels = [self.source[k] for k in range(self._columns.dimension + 1)]
        count = sum(map(len, levels))
        _memory.require(count * (24 * self._columns.public_words + 24), f"An index of {count:,} cells")
        return np.vstack([self._columns.names(level.positive, level.zero, walls=True) for level in levels])

    @lazy
    def _index(self) -> Index:
        return Index(self._names)
