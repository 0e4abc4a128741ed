"""The one loop that halves boxes. What is known of each box, and where to cut it, are the caller's."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np
from jaxtyping import Float, Int

from jaxpoly._extraction.estimates import Boxes

# A named tuple of arrays with a row for each box, one of which is `boxes`.
Table = TypeVar("Table", bound=Any)
Cuts = Float[np.ndarray, "boxes d"]  # where to cut each box across each axis, or NaN for nowhere


def halve(
    table: Table,
    cuts_for: Callable[[Table, list[Table]], Cuts | None],
    examine: Callable[[Table], Table],
) -> Table | None:
    """The boxes that are left once none is cut any more, or None if `cuts_for` gives up by returning None.

    `cuts_for` takes the newest boxes, and a table of the finished ones from each earlier level. `examine`
    takes the parts of those that were cut, each with its parent's row. It brings them up to date, and may
    drop some.
    """
    finished: list[Table] = []
    for leaves in steps([table], lambda newest: cuts_for(newest, finished), examine):
        if leaves is None:
            return None
        finished.append(leaves)
    return joined(finished or [table])


def steps(
    waiting: Any, cuts_for: Callable[[Table], Cuts | None], examine: Callable[[Table], Table]
) -> Iterator[Table | None]:
    """The boxes that each step leaves uncut, or None in the end if `cuts_for` gives up.

    `waiting` is a list of one table, to go level by level, or else acts as one and hands out what it likes.
    """
    while waiting and len((table := waiting.pop()).boxes):
        cuts = cuts_for(table)
        if cuts is None:
            yield None
            return
        is_inside = (table.boxes[:, 0] < cuts) & (cuts < table.boxes[:, 1])
        is_cut = is_inside.any(1)
        yield take(table, np.flatnonzero(~is_cut))
        if is_cut.any():
            boxes, parents = _parts(table.boxes[is_cut], np.where(is_inside, cuts, np.nan)[is_cut])
            waiting.append(examine(take(table, np.flatnonzero(is_cut)[parents])._replace(boxes=boxes)))


def across(axes: Int[np.ndarray, " boxes"], places: Float[np.ndarray, "boxes d"]) -> Cuts:
    """One cut for each box. An axis of -1 is none."""
    return np.where(np.arange(places.shape[1]) == axes[:, None], places, np.nan)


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


def _parts(boxes: Boxes, cuts: Cuts) -> tuple[Float[np.ndarray, "parts 2 d"], Int[np.ndarray, " parts"]]:
    """The parts of each box in turn, lower before upper, and the box that each came from."""
    parents = np.arange(len(boxes))
    for axis in np.flatnonzero(~np.isnan(cuts).all(0)):
        places = cuts[parents, axis]
        is_cut = ~np.isnan(places)
        boxes, parents = (np.repeat(part, 1 + is_cut, 0) for part in (boxes, parents))
        uppers = np.cumsum(1 + is_cut)[is_cut] - 1
        boxes[uppers - 1, 1, axis] = boxes[uppers, 0, axis] = places[is_cut]
    return boxes, parents
