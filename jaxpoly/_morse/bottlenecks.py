"""Vertices whose values are equal by structure, which spares flat regions any arithmetic.

Suppose that only m units of some layer pass anything on at a vertex, and that m of the d equations which
define the vertex belong to later neurons. Those equations are independent, and read nothing except the m
units, so they fix them. The layer is then a bottleneck: the output does not depend on what comes before it.
The usual case is m = 0, a layer that is wholly off.

If the wall at infinity is one more of the d equations, the m units are fixed at 0, as is the slope. A vertex
can also be at infinity because its neurons are parallel. Then the m equations fix only a direction.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int, UInt32

from jaxpoly._bits import is_finite, pack_in_order, unpack
from jaxpoly._blocks import in_blocks
from jaxpoly._network import Layer
from jaxpoly._problem import Skeleton


class Bottlenecks(NamedTuple):
    found: Bool[np.ndarray, " vertices"]
    # The last bottleneck and the signs from there on. Vertices that have one, and equal labels, tie.
    labels: UInt32[np.ndarray, "vertices label_words"]


def bottlenecks(
    skeleton: Skeleton, layers: Sequence[Layer], rows: Int[np.ndarray, " n"], member: Int[np.ndarray, " n"]
) -> Bottlenecks:
    """At these rows of the skeleton, which belong to these networks of the stack `layers`."""
    reaching = _reaching_output(layers)
    blocks = in_blocks(np.arange(len(rows)), len(skeleton.columns.bits) // 32)
    parts = [_of_block(skeleton, layers, reaching, rows[block], member[block]) for block in blocks]
    return Bottlenecks(*map(np.concatenate, zip(*parts, strict=True)))


def _reaching_output(layers: Sequence[Layer]) -> list[Bool[np.ndarray, "members _"]]:
    """For each layer, the units with a path of nonzero weights to the output. The others do not count."""
    reaching = [np.ones(layers[-1].bias.shape, bool)]
    for layer in layers[:0:-1]:
        reaching.insert(0, ((layer.kernel != 0) & reaching[0][:, None]).any(2))
    return reaching


def _of_block(
    skeleton: Skeleton,
    layers: Sequence[Layer],
    reaching: Sequence[Bool[np.ndarray, "members _"]],
    rows: Int[np.ndarray, " n"],
    member: Int[np.ndarray, " n"],
) -> Bottlenecks:
    positive = skeleton.vertices.positive.take(rows, 0)
    basis = skeleton.vertices.basis.take(rows, 0)
    layer_bits = np.split(skeleton.columns.bits, np.cumsum([layer.neurons for layer in layers]))
    can_fix = is_finite(skeleton.vertices.zero.take(rows, 0)) | (basis[:, 0] == 0)
    found = np.zeros(len(rows), bool)
    passed = np.zeros((len(rows), 1), np.uint32)  # the layers after the bottleneck
    equations = np.zeros(len(rows), int)  # how many of the basis are in those layers
    flags = [np.zeros((len(rows), 0), bool)]
    for depth in reversed(range(len(layers) - 1)):
        layer = layers[depth]
        counted = reaching[depth][member, : layer.neurons] & ~found[:, None]
        defining = np.zeros_like(counted)
        for bit in basis.T:
            defining |= (bit[:, None] == layer_bits[depth]) & counted
        active = unpack(positive, layer_bits[depth]) & counted & ~defining
        leaking = (layer.slopes != 0)[member] & counted & ~defining & ~active
        carried = reaching[depth][:, layer.neurons :].sum(1)[member]
        found |= ((active | leaking).sum(1) + carried == equations) & (can_fix | (equations == 0))
        flags += [active, leaking, defining & ~found[:, None]]
        equations += defining.sum(1)
        passed[~found] += 1
    return Bottlenecks(found, np.hstack([passed, pack_in_order(np.hstack(flags))]))
