"""The one loop that halves boxes. What is known of each box, and where to cut it, are the caller's."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np
from jaxtyping import Float, Int

from jaxpoly._extraction.estimates import Boxes

# A named tuple of arrays with a row for each box, one of which is `boxes`.
Table = TypeVar("Table", bound=Any)
# The axis to cut each box across, or -1 for none, and a point for the cut to go through.
Cuts = tuple[Int[np.ndarray, " boxes"], Float[np.ndarray, "boxes d"]]


def halve(
    table: Table, cuts_for: Callable[[Table, list[Table]], Cuts], examine: Callable[[Table], Table]
) -> Table:
    """The boxes that are left once none is cut any more.

    `cuts_for` takes the newest boxes, and a table of the finished ones from each earlier level. `examine`
    takes the halves of those that were cut, each with its parent's row. It brings them up to date, and may
    drop some.
    """
    finished: list[Table] = []
    for leaves in steps([table], lambda newest: cuts_for(newest, finished), examine):
        finished.append(leaves)
    return joined(finished or [table])


def steps(
    waiting: Any, cuts_for: Callable[[Table], Cuts], examine: Callable[[Table], Table]
) -> Iterator[Table]:
    """The boxes that each step leaves uncut.

    `waiting` is a list of one table, to go level by level, or else acts as one and hands out what it likes.
    """
    while waiting and len((table := waiting.pop()).boxes):
        axes, places = cuts_for(table)
        low, high = table.boxes[np.arange(len(axes)), :, axes].T
        places = places[np.arange(len(axes)), axes]
        is_cut = (axes >= 0) & (low < places) & (places < high)
        yield take(table, np.flatnonzero(~is_cut))
        if is_cut.any():
            halves = take(table, np.repeat(np.flatnonzero(is_cut), 2))
            lowers, axes = 2 * np.arange(is_cut.sum()), axes[is_cut]
            halves.boxes[lowers, 1, axes] = halves.boxes[lowers + 1, 0, axes] = places[is_cut]
            waiting.append(examine(halves))


def middles(boxes: Boxes) -> Float[np.ndarray, "boxes d"]:
    """Not quite, since many networks have a vertex at 0."""
    return 0.4987 * boxes[:, 0] + 0.5013 * boxes[:, 1]


def like_sized(sizes: Int[np.ndarray, " boxes"], total: int) -> list[Int[np.ndarray, " _group"]]:
    """The rows in groups of like size, each of which adds up to about the total."""
    order = np.argsort(sizes, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(sizes[order].cumsum() // total)) + 1)


def take(table: Table, rows: Int[np.ndarray, " n"]) -> Table:
    return table._make(part.take(rows, 0) for part in table)


def joined(tables: list[Table]) -> Table:
    return tables[0]._make(map(np.concatenate, zip(*tables, strict=True)))
