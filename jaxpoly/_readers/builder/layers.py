"""From a finished draft to dense layers, with as few carried units as folding allows."""

from itertools import accumulate
from typing import Any

import numpy as np
from scipy import sparse

from jaxpoly import _memory
from jaxpoly._errors import InputError
from jaxpoly._exact import as_integers
from jaxpoly._layers.labels import Chain, labels_of
from jaxpoly._layers.layer import Layer
from jaxpoly._readers.builder.affine import (
    MAX_WEIGHTS,
    Affine,
    Draft,
    Units,
    require_room,
    selection,
    widened,
)

_FEW_INPUTS = 16
_WIDE = 2**16  # weights


@np.errstate(all="ignore")
def finish(output: Affine) -> Chain:
    draft = output.draft
    labels = [np.concatenate(own) for _, own in sorted(draft.labels.items())]
    labels.append(labels_of(output.module, np.arange(len(output))))
    output = output.at_depth(len(draft.widths) - 1)
    levels = [_carried(output.matrix, output.offset)]  # the last comes first
    for depth in reversed(range(len(draft.widths))):
        levels += _with_steps(draft, depth, levels.pop())
        if depth:
            levels += _with_layer(draft, depth, levels.pop())
    levels.reverse()
    for level, index in zip(levels, accumulate(map(_has_neurons, levels), initial=0), strict=False):
        _require_finite(level, index)
    if draft.folds:
        levels = _with_narrow_start(levels)
    require_room(sum(map(_weights, levels)), 2 * MAX_WEIGHTS, "weights as dense layers and linear steps")
    return Chain(map(_dense, levels), labels)


def _with_steps(draft: Draft, depth: int, following: Units) -> list[Units]:
    """`following`, then a level for each rank of the steps that it needs. The last reads no step."""
    if draft.widths[depth] == draft.without_steps[depth]:
        return [following._replace(matrix=widened(following.matrix, draft.widths[depth]))]
    steps = draft.steps(depth)
    matrix = widened(following.matrix, len(steps.ranks))
    levels = []
    while (ranks := steps.ranks[read := np.unique(matrix.indices)]).any():
        levels.append(following._replace(matrix=matrix[:, read]))
        is_passed = ranks < ranks.max()
        matrix = steps.matrix[np.where(is_passed, read, steps.rows[read])]
        following = _carried(matrix, np.where(is_passed, 0, steps.offset[read]))
    return [*levels, following._replace(matrix=matrix[:, steps.ranks == 0])]


def _with_layer(draft: Draft, depth: int, following: Units) -> list[Units]:
    """`following`, then the layer that it reads.

    The neurons come first. It carries the units that are read, or their readers' sums if those are fewer.
    """
    matrices, offsets, slopes = zip(*draft.blocks[depth], strict=True)
    matrix = sparse.vstack([widened(part, draft.widths[depth - 1]) for part in matrices], format="csr")
    level = Units(matrix, np.concatenate(offsets), np.concatenate(slopes))
    bent = np.flatnonzero(~np.isnan(level.slopes))
    if len(bent) == len(level.slopes):
        return [following, level]
    read = np.intersect1d(np.flatnonzero(np.isnan(level.slopes)), following.matrix.indices)
    carried, reading = matrix[read], following.matrix[:, read]
    readers = np.flatnonzero(np.diff(reading.indptr))
    if len(readers) < len(read):
        if not draft.multiplies_exactly(reading[readers], carried, np.zeros(len(read))):
            carried = draft.add_step(depth - 1, carried, np.zeros(len(read)))
        carried, reading = reading[readers] @ carried, selection(readers, reading.shape[0]).T
    count, inputs = carried.shape
    tight = Units(
        sparse.vstack([widened(matrix[bent], inputs), carried], format="csr"),
        np.concatenate([level.offset[bent], np.zeros(count)]),
        np.concatenate([level.slopes[bent], np.full(count, np.nan)]),
    )
    reads = sparse.hstack([following.matrix[:, bent], reading], format="csr")
    return [following._replace(matrix=reads), tight]


def _with_narrow_start(levels: list[Units]) -> list[Units]:
    """Spares a slice the dense matrices of the sparse steps that it starts with, such as a convolution.

    Their product is worked out in integers, and cut into a few floats that read copies of the inputs.
    """
    inputs = levels[0].matrix.shape[1]
    start = levels[: next((i for i, level in enumerate(levels, 1) if _has_neurons(level)), len(levels))]
    savings = np.cumsum([_weights(level) - 8 * level.matrix.nnz for level in start])
    count = int(savings.argmax()) + 1
    if inputs > _FEW_INPUTS or savings.max() < _WIDE:
        return levels
    maps: Any = np.eye(inputs + 1, dtype=int).astype(object)  # the last unit is the constant 1, scaled
    for matrix, offset, _ in start[:count]:
        _memory.require(128 * matrix.nnz, "Reading the slice exactly")
        weights = as_integers(np.append(np.insert(matrix.data, matrix.indptr[:-1], offset), 1))
        sources = np.append(np.insert(matrix.indices, matrix.indptr[:-1], -1), -1)
        starts = matrix.indptr + np.arange(len(matrix.indptr))
        maps = np.stack([np.add.reduceat(weights * row[sources], starts) for row in maps])
    sizes, scale = abs(maps[:, :-1]), maps[-1, -1].bit_length() - 1
    bits = sizes.max().bit_length()
    if max(scale, bits - scale) > 1000:  # its parts would leave the range of floats
        return levels
    signs = np.where(maps[:, :-1] < 0, -1.0, 1.0)
    parts = [
        np.ldexp((sizes >> low & 2**53 - 1).astype(float) * signs, low - scale)
        for low in range(0, bits + 1, 53)
    ]
    copies = np.tile(np.eye(inputs + 1), (len(parts), 1))
    last = start[count - 1]
    product = Units(sparse.csr_array(np.vstack(parts).T), np.zeros(len(last.offset)), last.slopes)
    return [_carried(sparse.csr_array(copies[:, :-1]), copies[:, -1]), product, *levels[count:]]


def _carried(matrix: sparse.csr_array, offset: np.ndarray) -> Units:
    return Units(matrix, offset, np.full(len(offset), np.nan))


def _has_neurons(level: Units) -> bool:
    return not np.isnan(level.slopes).all()


def _weights(level: Units) -> int:
    return level.matrix.shape[0] * level.matrix.shape[1]


def _require_finite(level: Units, index: int) -> None:
    if not (np.isfinite(level.matrix.data).all() and np.isfinite(level.offset).all()):
        raise InputError(
            f"Layer {index} of the function has NaN or infinite weights, but they must be finite. "
            "Look for a division by zero, or use a checkpoint from before training diverged."
        )


def _dense(level: Units) -> Layer:
    layer = Layer(
        level.matrix.T.toarray(order="C"), level.offset + 0.0, level.slopes[~np.isnan(level.slopes)]
    )
    layer.kernel.flags.writeable = False
    return layer
