"""The persistence diagram of a network, as users see it."""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Float

from jaxpoly._arguments import read_count, read_index
from jaxpoly._morse.barcode import INFINITE, Barcode
from jaxpoly._morse.bars import Bars, Source, bars_of


class Diagram:
    """The bars of the sets F <= t, or F >= t, over GF(2). `Complex.persistence` makes one.

    `diagram[k]` is an array of shape (n, 2), with the birth and the death of each bar of dimension k, longest
    first. Either end may be infinite. Iterating gives these arrays for k = 0 to d.
    """

    def __init__(self, barcode: Barcode, source: Source) -> None:
        self._barcode = barcode
        self._source = source

    @property
    def superlevel(self) -> bool:
        """Whether the bars are of the sets F >= t. Their births are then above their deaths."""
        return self._barcode.superlevel

    def __len__(self) -> int:
        return self._barcode.critical.columns.dimension + 1

    def __getitem__(self, k: int) -> Float[np.ndarray, "n 2"]:
        return self._barcode.intervals()[self._bars(k)]

    def __iter__(self) -> Iterator[Float[np.ndarray, "_ 2"]]:
        return (self[k] for k in range(len(self)))

    def points(self, k: int) -> Float[np.ndarray, "n 2 d"]:
        """Where each bar of `diagram[k]` is born and where it dies, with NaN at an infinite end.

        Raises:
            InputError: unless k is from 0 to d.
        """
        ends = self._barcode.ends[self._bars(k)]
        nowhere = np.full((1, len(self) - 1), np.nan)
        return np.vstack([self._barcode.points(), nowhere])[ends]

    def longest(self, k: int, n: int) -> Bars:
        """The n longest finite bars of dimension k, as a differentiable function of the parameters.

        The result is a pytree whose shapes depend only on n and the architecture. Pass it to a jitted
        function as an argument, and call it there: `bars(params)` has shape (n, 2), padded with (0, 0).

        Raises:
            InputError: unless k is from 0 to d, and n is a whole number, 0 or more.
        """
        ends = self._barcode.ends[self._bars(k)]
        n = read_count(n, "of bars")
        finite = ends[(ends != INFINITE).all(1)]
        return bars_of(self._barcode.critical, finite[:n], n, self._source)

    def __repr__(self) -> str:
        counts = tuple(np.bincount(self._barcode.dimensions, minlength=len(self)).tolist())
        return f"Diagram({'superlevel' if self.superlevel else 'sublevel'} sets, bars={counts})"

    def _bars(self, k: int) -> np.ndarray:
        return self._barcode.longest_first(read_index(k, len(self), "k", "a dimension"))
