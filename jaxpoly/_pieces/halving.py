"""The one loop that halves boxes. What is known of each box, and where to cut it, are the caller's."""

from collections.abc import Callable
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
    while len(table.boxes):
        cuts = cuts_for(table, finished)
        if cuts is None:
            return None
        is_inside = (table.boxes[:, 0] < cuts) & (cuts < table.boxes[:, 1])
        is_cut = is_inside.any(1)
        finished.append(take(table, np.flatnonzero(~is_cut)))
        if not is_cut.any():
            break
        boxes, parents = _parts(table.boxes[is_cut], np.where(is_inside, cuts, np.nan)[is_cut])
        table = examine(take(table, np.flatnonzero(is_cut)[parents])._replace(boxes=boxes))
    return joined(finished or [table])


def across(axes: Int[np.ndarray, " boxes"], places: Float[np.ndarray, "boxes d"]) -> Cuts:
    """One cut for each box. An axis of -1 is none."""
    return np.where(np.arange(places.shape[1]) == axes[:, None], places, np.nan)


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
