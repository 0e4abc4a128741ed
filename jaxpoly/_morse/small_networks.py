"""Exact values at a few vertices each of many small networks, all at once.

`ExactSigns` takes a few milliseconds to set up each network, which would be most of a batch's time. Here the
affine maps simply go forward in Python's integers, whose cost grows with the weights and has no such floor.
"""

from collections.abc import Sequence
from fractions import Fraction

import numpy as np
from jaxtyping import Float, Int, Shaped

from jaxpoly._bits import unpack
from jaxpoly._exact import as_integers, null_vectors
from jaxpoly._network import Layer
from jaxpoly._problem import Skeleton

_fractions = np.frompyfunc(Fraction, 2, 1)


def products_per_vertex(stack: Sequence[Layer]) -> int:
    """What `exact_values` costs. The integers grow with depth, so deep layers count for more."""
    d = stack[0].kernel.shape[1]
    return (d + 1) * sum(layer.kernel[0].size * (1 + depth // 4) for depth, layer in enumerate(stack))


def exact_values(
    skeleton: Skeleton,
    stack: Sequence[Layer],
    rows: Int[np.ndarray, " n"],
    member: Int[np.ndarray, " n"],
    depth: int,
    unit: int,
) -> Shaped[np.ndarray, " n"]:
    """One unit of a layer of the skeleton's `stack`, as Fractions, at finite vertices."""
    positive = skeleton.vertices.positive[rows]
    basis = skeleton.vertices.basis[rows]
    members, own = np.unique(member, return_inverse=True)
    layer_bits = np.split(skeleton.columns.bits, np.cumsum([layer.neurons for layer in stack]))
    equations = as_integers(_wall_planes(skeleton, member, basis))

    # Each unit is a column. A last unit holds the constant 1, and so the factor that made the others whole.
    maps = np.eye(basis.shape[1] + 1, dtype=int).astype(object)
    found = []
    for layer, bits in zip(stack, layer_bits, strict=False):
        maps = maps @ _integer_matrices(layer, members)[own]
        found.append(maps)
        vertex, equation, neuron = np.nonzero(basis[..., None] == bits)
        equations[vertex, equation] = maps[vertex, :, neuron]
        unbent = [(0, 0), (0, layer.units - layer.neurons + 1)]
        slopes = as_integers(np.pad(layer.slopes[members], unbent, constant_values=1))[own]
        gates = np.where(np.pad(unpack(positive, bits), unbent), slopes[:, -1:], slopes)
        maps = maps * gates[:, None]
    points = null_vectors(equations)
    return _fractions(*((found[depth][..., column] * points).sum(1) for column in (unit, -1)))


def _wall_planes(
    skeleton: Skeleton, member: Int[np.ndarray, " n"], basis: Int[np.ndarray, "n d"]
) -> Float[np.ndarray, "n d d+1"]:
    """The equation of each wall in the bases of some finite vertices, and zeros for their neurons."""
    walls = skeleton.problem.domain.walls
    stacked = walls if skeleton.problem.batch else walls[None]
    wall = skeleton.columns.column_of_bit[basis] - 1  # column 0 is the wall at infinity
    vertex, equation = np.nonzero(wall < skeleton.columns.walls)
    planes = np.zeros((*basis.shape, walls.shape[-1]))
    planes[vertex, equation] = stacked[member[vertex], wall[vertex, equation]]
    return planes


def _integer_matrices(
    layer: Layer, members: Int[np.ndarray, " members"]
) -> Shaped[np.ndarray, "members inputs+1 units+1"]:
    matrices = np.zeros((len(members), layer.kernel.shape[1] + 1, layer.units + 1))
    matrices[:, :-1, :-1] = layer.kernel[members]
    matrices[:, -1, :-1] = layer.bias[members]
    matrices[:, -1, -1] = 1
    return as_integers(matrices.reshape(len(members), -1)).reshape(matrices.shape)
