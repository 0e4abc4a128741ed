"""Connected components and a spanning forest, by Borůvka's rounds over whole arrays."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Int


class Forest(NamedTuple):
    roots: Int[np.ndarray, " nodes"]  # the lowest node of each node's component
    edges: Int[np.ndarray, " tree_edges"]


def spanning_forest(nodes: int, one: Int[np.ndarray, " edges"], other: Int[np.ndarray, " edges"]) -> Forest:
    """In each round, every root hooks on to the lowest root beside it, and edges move to the roots."""
    roots = np.arange(nodes, dtype=np.int32)
    edges = np.arange(len(one))
    best_offers = np.full(nodes, 2**62)
    tree = [np.zeros(0, np.int64)]
    hooked_by_round = []
    while len(open_edges := np.flatnonzero(one != other)):
        one, other, edges = (part.take(open_edges) for part in (one, other, edges))
        # An offer is the lower end, with the edge in its low bits, so that no two are equal.
        higher = np.maximum(one, other)
        offers = (np.minimum(one, other).astype(np.int64) << 32) | edges
        np.minimum.at(best_offers, higher, offers)
        taken = np.flatnonzero(best_offers.take(higher) == offers)
        hooked = higher.take(taken)
        parents = (offers.take(taken) >> 32).astype(np.int32)
        roots[hooked] = parents
        while not np.array_equal(parents, grandparents := roots.take(parents)):
            roots[hooked] = parents = grandparents
        tree.append(edges.take(taken))
        hooked_by_round.append(hooked)
        one = roots.take(one)
        other = roots.take(other)
    # A node still points to the root of its own round, which a later round may have hooked.
    for hooked in reversed(hooked_by_round):
        roots[hooked] = roots.take(roots.take(hooked))
    return Forest(roots, np.concatenate(tree))


def node_labels(
    nodes: int, one: Int[np.ndarray, " edges"], other: Int[np.ndarray, " edges"]
) -> Int[np.ndarray, " nodes"]:
    """The component of each node. They count from 0, in the order of their first nodes."""
    roots = spanning_forest(nodes, one, other).roots
    return (np.cumsum(roots == np.arange(nodes)) - 1).take(roots)
