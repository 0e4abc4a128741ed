"""Each vertex and its edges as smooth functions of the weights, with its signs held fixed.

A vertex solves the d equations of its basis, so differentiating that solve is implicit differentiation.
"""

import operator
from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from jaxpoly._bits import unpack
from jaxpoly._float64.carriers import Bits, widened
from jaxpoly._network import Layer
from jaxpoly._problem.problem import Problem
from jaxpoly._traced.groups import indices, take
from jaxpoly._traced.model import Model
from jaxpoly._traced.rows import Rows

NO_NEURON = -1
_TILE = 256

Tree = TypeVar("Tree")
Matrices = Float[Array, "d d vertices"]


class Solved(NamedTuple):
    """The vertices are on the last axis, which XLA vectorises best and compiles soonest."""

    points: Float[Array, "d vertices"]
    edges: Float[Array, "2*d d vertices"]  # edges 2i and 2i + 1 release bit i of the basis, to - and to +


class Bases(NamedTuple):
    """Which d equations each vertex solves, and on which cell."""

    neurons: Int[Array, "d vertices"]  # counted through all the layers, or NO_NEURON for a fixed plane
    planes: Float[Array, "d+1 d vertices"]  # the equations of the fixed planes, and zeros for the neurons
    positive: Bool[Array, "neurons vertices"]
    mask: Bool[Array, " vertices"]  # False for padding


class _Equations(NamedTuple):
    normals: Matrices
    offsets: Float[Array, "d vertices"]
    coupling: Matrices
    leaks: Float[Array, "d vertices"]  # the slope of each neuron of the basis below zero


def vertices(model: Model, rows: Rows, points: Bits) -> Float[Array, "size d"]:
    """The kernel's points, which are solved for again only to differentiate them."""
    return _located(model, rows, widened(points)).astype(model.dtype)


@jax.custom_jvp
def _located(model: Model, rows: Rows, points: Float[Array, "size d"]) -> Float[Array, "size d"]:
    return points


@_located.defjvp
def _(primals: tuple[Model, Rows, Array], tangents: tuple[Model, Rows, Array]) -> tuple[Array, Array]:
    model, rows, _ = primals

    def points(rounded: Any) -> Array:
        return _solved_in_tiles(model.pose(replace(model.numbers, rounded=rounded).widened()), rows)

    return _located(*primals), jax.jvp(points, (model.numbers.rounded,), (tangents[0].numbers.rounded,))[1]


def _solved_in_tiles(problem: Problem, rows: Rows) -> Float[Array, "size d"]:
    """A tile of padding gives zeros for free."""

    @partial(jax.checkpoint, prevent_cse=False)
    def step(tile: Rows) -> Array:
        blank = jnp.zeros(tile.basis.shape)
        return lax.cond(tile.mask.any(), lambda: solved_rows(problem, tile).points.T, lambda: blank)

    return lax.collapse(lax.map(step, in_tiles(rows)), 0, 2)[: len(rows.mask)]


def in_tiles(tree: Tree) -> Tree:
    """Splits the first axis of each array in two, to bound the memory of derivatives. It pads with zeros."""

    def tiled(part: Array) -> Array:
        tile = min(_TILE, len(part))
        padded = jnp.pad(part, [(0, -len(part) % tile)] + [(0, 0)] * (part.ndim - 1))
        return padded.reshape(-1, tile, *part.shape[1:])

    return jax.tree.map(tiled, tree)


def solved_rows(problem: Problem, rows: Rows, axes: Float[Array, "d d"] | None = None) -> Solved:
    columns, basis = problem.columns, rows.basis.T
    is_on_wall = columns.wall_bits.astype(np.int32)[:, None, None] == basis
    walls = jnp.tensordot(problem.domain.walls.T, is_on_wall.astype(float), 1)
    neuron_of_bit = np.full(len(columns.column_of_bit), NO_NEURON, np.int32)
    neuron_of_bit[columns.bits] = np.arange(len(columns.bits))
    bases = Bases(take(neuron_of_bit, basis), walls, unpack(rows.positive, columns.bits).T, rows.mask)
    return solved(problem.layers, bases, axes)


def solved(layers: Sequence[Layer], bases: Bases, axes: Float[Array, "d d"] | None = None) -> Solved:
    """Near a vertex, equation j is `normals[j] @ x + offsets[j] + coupling[j] @ (the basis's activations)`.

    Padding gets the equations x = 0, so that no NaN arises in it, nor in any derivative. With `axes`, the
    results are coordinates y, of the points `y @ axes`.
    """
    d = len(bases.neurons)
    found = _equations(layers, bases)
    normals = found.normals if axes is None else (axes[:, :, None] * found.normals[:, None]).sum(2)
    inverse = _inverse(jnp.where(bases.mask, normals, np.eye(d)[..., None]))
    points = -(inverse * jnp.where(bases.mask, found.offsets, 0)).sum(1)

    # A unit step to - or + activates the released neuron by -leak or 1, which the other equations undo.
    undone = _product(inverse, found.coupling)
    edges = jnp.stack([found.leaks * undone - inverse, inverse - undone])
    return Solved(points, edges.transpose(2, 0, 1, 3).reshape(2 * d, d, -1))


def _equations(layers: Sequence[Layer], bases: Bases) -> _Equations:
    """Backpropagates from each neuron of a basis, on the cell where the others in it are inactive."""
    basis = bases.neurons
    slopes = lax.stop_gradient(jnp.concatenate([layer.slopes for layer in layers]))
    is_chosen = indices(len(slopes))[:, None, None] == basis  # (neurons, d, vertices)
    gates = jnp.where(bases.positive, 1, slopes[:, None])
    gates = jnp.where(reduce(operator.or_, jnp.unstack(is_chosen, axis=1)), 0, gates)

    # Each equation's derivatives in each unit's activation, and then in its pre-activation.
    by_activation = jnp.zeros((layers[-1].units, *basis.shape))
    offsets, by_neuron, stop = bases.planes[-1], [], len(slopes)
    for layer in reversed(layers):
        own, stop = slice(stop - layer.neurons, stop), stop - layer.neurons
        bent, carried = jnp.split(by_activation, [layer.neurons])
        by_input = jnp.concatenate([jnp.where(is_chosen[own], 1, bent * gates[own, None]), carried])
        offsets += jnp.tensordot(layer.bias, by_input, 1)
        by_activation = jnp.tensordot(layer.kernel, by_input, 1)
        by_neuron.append(bent)

    # A last row of zeros is what NO_NEURON picks.
    table = jnp.concatenate([*by_neuron[::-1], jnp.zeros((1, *basis.shape))])
    coupling = jnp.take_along_axis(table, basis[:, None], 0).swapaxes(0, 1)
    normals = (bases.planes[:-1] + by_activation).swapaxes(0, 1)
    return _Equations(normals, offsets, coupling, jnp.append(slopes, 0)[basis])


def _product(left: Matrices, right: Matrices) -> Matrices:
    return (left[:, :, None] * right).sum(1)


@jax.custom_jvp
def _inverse(matrices: Matrices) -> Matrices:
    """By modified Gram-Schmidt on the rows of [A | I], which needs no pivot."""
    d = len(matrices)

    def project(i: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        rest, inverse = state
        pivot = rest[i]
        dual = pivot[:d] / (pivot[:d] ** 2).sum(0)
        rest = rest - (rest[:, :d] * dual).sum(1, keepdims=True) * pivot
        return rest, inverse + dual[:, None] * pivot[d:]

    both = jnp.concatenate([matrices, jnp.broadcast_to(np.eye(d)[..., None], matrices.shape)], 1)
    scaled = both / jnp.abs(matrices).max(1, keepdims=True)
    return lax.fori_loop(0, d, project, (scaled, jnp.zeros_like(matrices)), unroll=d <= 2)[1]


@_inverse.defjvp
def _(primals: tuple[Matrices], tangents: tuple[Matrices]) -> tuple[Matrices, Matrices]:
    inverse = _inverse(*primals)
    return inverse, -_product(inverse, _product(*tangents, inverse))
