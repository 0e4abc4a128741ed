"""Which closed set a subcomplex is. Most are known by name alone, so they pickle and save as that."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from jaxtyping import Bool, Int

from jaxpoly import _memory
from jaxpoly._bits import Words, pack, unpack
from jaxpoly._blocks import blocks
from jaxpoly._lazy import lazy
from jaxpoly._problem import Columns
from jaxpoly._topology import Coarsening, Index, Selector

BOUNDARY = "decision boundary"
SUBLEVEL = "sublevel set"
SUPERLEVEL = "superlevel set"
CHOSEN = "chosen cells"
_ZERO_SET = "zero set of column "


def class_name(c: int) -> str:
    return f"class {c}"


def zero_set_name(column: int) -> str:
    return f"{_ZERO_SET}{column}"


def column_of(name: str) -> int | None:
    """Of a zero set."""
    return int(name.removeprefix(_ZERO_SET)) if name.startswith(_ZERO_SET) else None


def is_surface(name: str) -> bool:
    return name == BOUNDARY or name.startswith(_ZERO_SET)


def selector_of(name: str, columns: Columns) -> Selector:
    """The test of whether a cell belongs to the set with this name."""
    if name == BOUNDARY:
        return columns.boundary()
    if name == SUBLEVEL:
        return columns.sublevel_set()
    if name == SUPERLEVEL:
        return columns.superlevel_set()
    if (column := column_of(name)) is not None:
        return columns.zero_set(column)
    return columns.class_region(int(name.removeprefix("class ")))


class Chosen:
    """A closed set that is known by its cells. A copy or a file keeps their signs, to find them again."""

    def __init__(self, columns: Columns, dimension: int, source: Coarsening | np.ndarray) -> None:
        """Takes the cells or their `_names`, and the dimension in which the set is measured."""
        self.dimension = dimension
        self.cells = source if isinstance(source, Coarsening) else None
        self._columns = columns
        self._source = source

    @classmethod
    def from_arrays(cls, columns: Columns, arrays: Mapping[str, np.ndarray]) -> "Chosen":
        bits = _named_bits(columns)
        flags = (np.unpackbits(arrays[f"chosen_{part}"], 1, len(bits)) for part in ("positive", "zero"))
        names = np.hstack([pack(part.view(bool), bits, columns.public_words) for part in flags])
        return cls(columns, int(arrays["chosen_dimension"]), names)

    def arrays(self) -> dict[str, np.ndarray]:
        """For a file, with none of the kernel's padding between the bits."""
        bits = _named_bits(self._columns)
        positive, zero = (
            np.vstack([np.packbits(unpack(part[some], bits), 1) for some in blocks(len(part) + 1, len(bits))])
            for part in np.hsplit(self._names, 2)
        )
        sizes = {"chosen_dimension": self.dimension, "chosen_columns": len(self._columns.public_bits)}
        return {"chosen_positive": positive, "chosen_zero": zero} | {k: np.array(n) for k, n in sizes.items()}

    def holds(self, positive: Words, zero: Words) -> Bool[np.ndarray, " cells"]:
        """Every vertex at infinity passes, since it counts only if a ray of the set ends there."""
        is_far = zero[:, 0] & 1 == 1
        return is_far | (self._index.find(self._named(*self._columns.relabel(positive, zero))) >= 0)

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return Chosen, (self._columns, self.dimension, self._names)

    @lazy
    def _names(self) -> np.ndarray:
        """A row for each cell of every dimension."""
        if not isinstance(self._source, Coarsening):
            return self._source
        levels = [self._source[k] for k in range(self._columns.dimension + 1)]
        count = sum(map(len, levels))
        _memory.require(count * (24 * self._columns.public_words + 24), f"An index of {count:,} cells")
        return np.vstack([self._named(level.positive, level.zero) for level in levels])

    @lazy
    def _index(self) -> Index:
        return Index(self._names)

    def _named(self, positive: Words, zero: Words) -> np.ndarray:
        columns = self._columns
        neurons, with_walls = (
            pack(np.ones((1, len(bits)), bool), bits, columns.public_words)
            for bits in (columns.public_bits, _named_bits(columns))
        )
        return np.hstack([positive & ~zero & neurons, zero & with_walls])


def _named_bits(columns: Columns) -> Int[np.ndarray, " bits"]:
    return np.concatenate([columns.wall_bits, columns.public_bits])
