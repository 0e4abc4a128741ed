"""Each vertex and its edges as smooth functions of the weights, with its signs held fixed.

A vertex solves the d equations of its basis, so differentiating that solve is implicit differentiation.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from jaxpoly._problem.columns import unpack
from jaxpoly._problem.problem import Problem
from jaxpoly._traced.carriers import Bits, Model, widened
from jaxpoly._traced.search import Rows

_TILE = 256


class Corners(NamedTuple):
    points: Float[Array, "vertices d"]
    edges: Float[Array, "vertices d 2 d"]  # the direction that releases each bit of the basis, to - and +


def vertices(model: Model, rows: Rows, points: Bits, *, dtype: Any) -> Float[Array, "size d"]:
    """The kernel's points, which are solved for again only to differentiate them."""
    return _located(model, rows, widened(points)).astype(dtype)


@jax.custom_jvp
def _located(model: Model, rows: Rows, points: Float[Array, "size d"]) -> Float[Array, "size d"]:
    return points


@_located.defjvp
def _(primals: tuple[Model, Rows, Array], tangents: tuple[Model, Rows, Array]) -> tuple[Array, Array]:
    model, rows, _ = primals

    def solved(rounded: Any) -> Array:
        problem = model._replace(rounded=rounded).pose()
        return by_tile(lambda tile: corners_of(problem, tile).points, rows)

    return _located(*primals), jax.jvp(solved, (model.rounded,), (tangents[0].rounded,))[1]


def by_tile(function: Callable[[Rows], Array], rows: Rows) -> Float[Array, "size ..."]:
    """Maps over tiles of rows, to bound the memory of both passes. A tile of padding gives zeros for free."""
    size = len(rows.mask)
    tile = min(_TILE, size)

    def tiled(part: Array) -> Array:
        padded = jnp.pad(part, [(0, -size % tile)] + [(0, 0)] * (part.ndim - 1))
        return padded.reshape(-1, tile, *part.shape[1:])

    @partial(jax.checkpoint, prevent_cse=False)
    def step(some: Rows) -> Array:
        return lax.cond(some.mask.any(), traced, lambda _: jnp.zeros(traced.eval_shape(some).shape), some)

    traced = jax.jit(function)
    return lax.collapse(lax.map(step, jax.tree.map(tiled, rows)), 0, 2)[:size]


def corners_of(problem: Problem, rows: Rows) -> Corners:
    """Backpropagates from each neuron of a basis, on the cell where the others in it are inactive.

    Near the vertex, equation j is `normals[j] @ x + offsets[j] + coupling[j] @ (the basis's activations)`.
    Padding gets the equations x = 0, so that no NaN arises in it, nor in any derivative.
    """
    columns, basis = problem.columns, rows.basis
    d = columns.dimension
    normals = jnp.zeros((*basis.shape, problem.layers[-1].units))
    offsets, leaks, coupling = jnp.zeros(basis.shape), jnp.zeros(basis.shape), jnp.zeros((*basis.shape, d))
    for index, layer in reversed(list(enumerate(problem.layers))):
        bits = columns.layout.bits(index)[: layer.units]
        slopes = jnp.concatenate([layer.slopes, np.ones(layer.units - layer.neurons)])
        chosen = basis[..., None] == bits
        gates = jnp.where(chosen.any(1), 0, jnp.where(unpack(rows.positive, bits), 1, slopes))  # type: ignore[arg-type]
        coupling += (normals[:, :, None] * chosen[:, None]).sum(-1)
        leaks += (chosen * slopes).sum(-1)
        adjoint = jnp.where(chosen, 1, normals * gates[:, None])
        normals, offsets = adjoint @ layer.kernel.T, offsets + adjoint @ layer.bias
    # The row of zeros is for the bits that are no walls.
    walls = jnp.concatenate([problem.domain.walls, np.zeros((1, d + 1))])
    wall_of_bit = np.full(len(columns.column_of_bit), columns.walls)
    wall_of_bit[columns.wall_bits] = np.arange(columns.walls)
    on_walls = walls[jnp.asarray(wall_of_bit)[basis]]
    normals += on_walls[..., :d]
    offsets += on_walls[..., d]

    inverse = _inverse(jnp.where(rows.mask[:, None, None], normals, np.eye(d)))
    points = -_apply(inverse, jnp.where(rows.mask[:, None], offsets, 0))
    # A unit step to - or + activates the released neuron by -leak or 1, which the other equations undo.
    activations = jnp.stack([-leaks, jnp.ones_like(leaks)], -1)[..., None]
    steps = np.eye(d)[:, None] * np.array([[-1.0], [1.0]]) - activations * coupling.mT[:, :, None]
    return Corners(points, _apply(inverse[:, None, None], steps))


def _apply(matrix: Float[Array, "... d d"], vector: Float[Array, "... d"]) -> Float[Array, "... d"]:
    return (matrix * vector[..., None, :]).sum(-1)


def _inverse(matrices: Float[Array, "vertices d d"]) -> Float[Array, "vertices d d"]:
    """By modified Gram-Schmidt on the rows of [A | I], which needs no pivot and fuses into one loop."""
    d = matrices.shape[-1]
    rest = jnp.concatenate([matrices, jnp.broadcast_to(np.eye(d), matrices.shape)], -1)
    rest = rest / lax.stop_gradient(jnp.abs(matrices).max(-1, keepdims=True))
    inverse = jnp.zeros_like(matrices)
    for _ in range(d):
        pivot, rest = rest[:, :1], rest[:, 1:]
        dual = pivot[..., :d] / (pivot[..., :d] ** 2).sum(-1, keepdims=True)
        rest = rest - (rest[..., :d] * dual).sum(-1, keepdims=True) * pivot
        inverse += dual.mT * pivot[..., d:]
    return inverse
