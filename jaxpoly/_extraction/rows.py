"""The rows of a skeleton, wherever they live.

Copying them all would be most of the host's work for a GPU. So a batch's rows stay on the GPU that found
them, followed by spare ones. Cells are counted there, and only the rows that a question needs cross to the
host.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from jaxtyping import Bool, Int, UInt32

from jaxpoly._extraction import programs
from jaxpoly._extraction.strategies import Strategy
from jaxpoly._kernel import NOTES, Vertices
from jaxpoly._kernel.arrays import Array, is_numpy
from jaxpoly._problem import Skeleton
from jaxpoly._problem.skeleton import Tally

_PARTS = 64  # rows cross in parts, each this share of them, so that one program serves for any number
_LEAST_PART = 2**10


def on_host(arrays: Any, tally: Tally) -> Any:
    """An array, or a tuple that starts with one."""
    if is_numpy(arrays[0] if isinstance(arrays, tuple) else arrays):
        return arrays
    tally.synchronisations += 1
    return programs.fetched(arrays)


def device_of(skeleton: Skeleton) -> Any:
    """None if its rows are on the host."""
    return getattr(skeleton.vertices.error, "sharding", None) and skeleton.vertices.error.device


def in_use(
    strategy: Strategy, store: Vertices, counts: Int[np.ndarray, " members"], tally: Tally
) -> Vertices:
    """A copy of each member's first rows, without the kernel's notes on zero coordinates."""
    if strategy.is_remote:
        firsts = np.arange(len(counts)) * store.error.shape[-1]
        places = np.arange(counts.sum()) + np.repeat(firsts - (counts.cumsum() - counts), counts)
        room = max(1 << int(counts.sum()).bit_length(), _LEAST_PART)
        tally.launches += 1
        return strategy.call(_taken, None, store, np.pad(places, (0, room - len(places))).astype(np.int32))

    def joined(buffer: np.ndarray) -> np.ndarray:
        members = buffer if store.error.ndim > 1 else [buffer]
        parts = [own[:count] for own, count in zip(members, counts, strict=False)]
        return np.concatenate(parts, out=np.empty((counts.sum(), *parts[0].shape[1:]), buffer.dtype))

    found = on_host(store, tally).map(joined)
    found.zero[:, 0] &= ~NOTES
    return found


def fetched(skeleton: Skeleton, kept: Bool[np.ndarray, " vertices"] | None = None) -> Skeleton:
    """On the host, with all of its rows or only some."""
    if (device := device_of(skeleton)) is None:
        return skeleton if kept is None else skeleton.only(kept)
    rows = np.arange(skeleton.counts.sum()) if kept is None else np.flatnonzero(kept)
    size = max(len(skeleton.vertices.error) // _PARTS, _LEAST_PART)
    parts = np.resize(rows.astype(np.int32), (max(-(-len(rows) // size), 1), size))
    found = [programs.call(_taken, None, (skeleton.vertices, part), device) for part in parts]
    skeleton.tally.launches += len(parts)
    first, *others = on_host(tuple(found), skeleton.tally)
    vertices = first.map(lambda *arrays: np.concatenate(arrays)[: len(rows)], *others)
    return replace(skeleton, vertices=vertices, counts=skeleton.counts_among(rows))


def flagged(
    skeleton: Skeleton,
    test: Callable[[int, UInt32[Array, "rows words"], UInt32[Array, " words"]], Bool[Array, " rows"]],
    mask: UInt32[np.ndarray, " words"],
) -> Bool[np.ndarray, " vertices"]:
    """`test(d, zero, mask)` for each row, worked out where the rows are."""
    d = skeleton.columns.dimension
    if (device := device_of(skeleton)) is None:
        return test(d, skeleton.vertices.zero, mask)
    skeleton.tally.launches += 1
    flags = programs.call(test, d, (skeleton.vertices.zero, mask), device)
    return on_host(flags, skeleton.tally)[: skeleton.counts.sum()]


def near_boundary(skeleton: Skeleton) -> Skeleton:
    """On the host, with all the vertices of the decision boundary. A classifier's has some others too."""
    if device_of(skeleton) is None:
        return skeleton
    return fetched(skeleton, flagged(skeleton, _has_zero, skeleton.columns.mask(skeleton.columns.head_bits)))


def _has_zero(
    _: int, zero: UInt32[Array, "rows words"], mask: UInt32[Array, " words"]
) -> Bool[Array, " rows"]:
    return (zero & mask).any(1)


def _taken(_: None, vertices: Vertices, rows: Int[Array, " n"]) -> Vertices:
    """A stack's store counts as one list. The notes on zero coordinates are dropped."""
    axes = vertices.error.ndim
    found = vertices.map(lambda part: part.reshape(-1, *part.shape[axes:])[rows])
    return found._replace(zero=found.zero.at[:, 0].set(found.zero[:, 0] & ~NOTES))
