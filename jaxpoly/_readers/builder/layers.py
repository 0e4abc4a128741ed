"""From a finished draft to dense layers, with as few carried units as folding allows."""

import numpy as np
from scipy import sparse

from jaxpoly._errors import InputError
from jaxpoly._layers.layer import Layer
from jaxpoly._readers.builder.affine import MAX_WEIGHTS, Affine, Units, require_room, selection, widened


def finish(output: Affine) -> list[Layer]:
    draft = output.draft
    output = output.at_depth(len(draft.widths) - 1)
    levels = [_joined(blocks, width) for blocks, width in zip(draft.blocks[1:], draft.widths, strict=False)]
    levels.append(Units(output.matrix, output.offset, np.full(len(output), np.nan)))
    for i in reversed(range(len(levels) - 1)):
        levels[i : i + 2] = _tighten(levels[i], levels[i + 1])
    weights = sum(level.matrix.shape[0] * level.matrix.shape[1] for level in levels)
    require_room(weights, MAX_WEIGHTS, "weights as dense layers")
    return [_dense(level, i) for i, level in enumerate(levels)]


def _joined(blocks: list[Units], inputs: int) -> Units:
    matrices, offsets, slopes = zip(*blocks, strict=True)
    matrix = sparse.vstack([widened(matrix, inputs) for matrix in matrices], format="csr")
    return Units(matrix, np.concatenate(offsets), np.concatenate(slopes))


def _tighten(level: Units, following: Units) -> tuple[Units, Units]:
    """Put the neurons first. Carry the units that are read, or their readers' sums if those are fewer."""
    bent = np.flatnonzero(~np.isnan(level.slopes))
    if len(bent) == len(level.slopes):
        return level, following
    read = np.intersect1d(np.flatnonzero(np.isnan(level.slopes)), following.matrix.indices)
    carried, reading = level.matrix[read], following.matrix[:, read]
    readers = np.flatnonzero(np.diff(reading.indptr))
    if len(readers) < len(read):
        carried, reading = reading[readers] @ carried, selection(readers, reading.shape[0]).T
    count = carried.shape[0]
    tight = Units(
        sparse.vstack([level.matrix[bent], carried], format="csr"),
        np.concatenate([level.offset[bent], np.zeros(count)]),
        np.concatenate([level.slopes[bent], np.full(count, np.nan)]),
    )
    return tight, following._replace(matrix=sparse.hstack([following.matrix[:, bent], reading], format="csr"))


def _dense(level: Units, index: int) -> Layer:
    if not (np.isfinite(level.matrix.data).all() and np.isfinite(level.offset).all()):
        raise InputError(
            f"Layer {index} of the function has NaN or infinite weights, but they must be finite. "
            "Look for a division by zero, or use a checkpoint from before training diverged."
        )
    layer = Layer(
        level.matrix.T.toarray(order="C"), level.offset + 0.0, level.slopes[~np.isnan(level.slopes)]
    )
    layer.kernel.flags.writeable = False
    return layer
