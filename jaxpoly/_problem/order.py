"""One order for the vertices of a complex, whichever way they were found, and in however many pieces."""

import numpy as np
from jaxtyping import Int

from jaxpoly._blocks import for_blocks
from jaxpoly._kernel import Layout, Vertices, hash_terms, vertex_keys
from jaxpoly._kernel.arrays import by_columns

_NUMBER_BITS = 31  # the host numbers rows in int32


def canonical_order(
    vertices: Vertices, layout: Layout, member: Int[np.ndarray, " rows"]
) -> Int[np.ndarray, " distinct"]:
    """The rows of each member, by a hash of their perturbed signs. A row that repeats another is left out.

    A plain sort is far quicker than argsort, so each row's number is written over the low bits of its hash.
    The signs themselves break ties.
    """
    terms = hash_terms(layout, 0)
    tagged = np.empty(len(member), np.uint64)
    starts = np.flatnonzero(np.diff(member, prepend=-1))
    low = np.uint64(2**_NUMBER_BITS - 1)

    def tag(block: slice) -> None:
        keys = vertex_keys(terms, by_columns(vertices.positive[block]), by_columns(vertices.basis[block]))
        tagged[block] = keys & ~low | np.arange(block.start, block.stop, dtype=np.uint64)

    for_blocks(tag, len(member), 4)
    for own in np.split(tagged, starts[1:]):
        own.sort()
    order = (tagged & low).view(np.int64)

    ties = np.flatnonzero((tagged[1:] ^ tagged[:-1] <= low) & (member[1:] == member[:-1]))
    if not len(ties):
        return order
    places = np.union1d(ties, ties + 1)
    rows = order[places]
    names = np.column_stack(
        [
            vertices.positive[rows],
            vertices.basis[rows],
            (tagged[places] >> _NUMBER_BITS).view(np.int64),
            member[rows],
        ]
    )
    by_name = np.lexsort(names.T)
    order[places] = rows[by_name]
    is_repeat = (np.diff(names[by_name], axis=0) == 0).all(1)
    return np.delete(order, places[1:][is_repeat])
