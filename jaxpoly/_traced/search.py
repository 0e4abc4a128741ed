"""From the user's weights to the true vertices and their verdict. Nothing here is differentiable."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, Int, Int8, UInt32

from jaxpoly._domain import Domain
from jaxpoly._kernel import WORD, Vertices, choose_seeds, sign_matrix
from jaxpoly._network import Layer
from jaxpoly._problem.columns import Columns
from jaxpoly._problem.problem import Problem, pose
from jaxpoly._traced import census
from jaxpoly._traced.carriers import Bits, Screened, widened
from jaxpoly._traced.launch import Outcome, launch
from jaxpoly._traced.stars import is_match, top_logits
from jaxpoly._traced.status import Code, Status

# The most that a vertex's error bound may be: relative, beyond norm 1. True errors are far below the bound.
_ACCURACY = 1e-3


class Rows(NamedTuple):
    """What defines each vertex. Padding is zero."""

    positive: UInt32[Array, "size words"]
    basis: Int[Array, "size d"]
    mask: Bool[Array, " size"]


class Found(NamedTuple):
    rows: Rows
    points: Bits
    signs: Int8[Array, "size N"]
    f_vector: Int[Array, " d+1"]
    ok: Bool[Array, ""]
    status: Status


def search(network: Screened, domain: Domain, largest: Bits, *, size: int) -> Found:
    """`largest` is the largest float of the user's type."""
    layers = widened(network.layers)
    d = layers[0].kernel.shape[0]
    domain = widened(domain)
    if not domain.walls.size:
        layers = _quotient(layers)
        domain = Domain.space(len(layers[0].kernel))
    problem = pose(layers, domain, False, jnp)
    columns, lineality = problem.columns, d - problem.columns.dimension
    unusable = [
        (~network.is_finite, Code.NOT_FINITE),
        (~network.is_exact, Code.DENORMAL),
        (~choose_seeds(problem.layers[0], domain.lines, jnp)[1], Code.LOW_RANK),
    ]
    outcome = launch(problem, size, skip=_first(unusable) != Code.OK)
    is_true, is_degenerate = _classify(problem, outcome)

    # A quotient's vertices are not the user's, so `size` does not limit them.
    room, count = len(is_true) if lineality else size, is_true.sum()
    chosen, mask = jnp.nonzero(is_true, size=room)[0], jnp.arange(room) < count
    vertices = jax.tree.map(lambda part: part[chosen], outcome.vertices)
    f_vector, is_ordered = census.f_vector(problem, vertices, mask)
    is_located = lineality > 0 or (~mask | _is_accurate(vertices, widened(largest))).all()
    code = _first(
        [
            *unusable,
            (is_degenerate, Code.DEGENERATE),
            (outcome.doubted, Code.UNCERTAIN),
            (outcome.collided, Code.COLLISION),
            (outcome.overflowed | (count > room), Code.OVERFLOW),
            (~(is_ordered & is_located), Code.UNCERTAIN),
        ]
    )

    counted = (code <= Code.OVERFLOW) & ~outcome.overflowed
    guess = jnp.where(code == Code.OVERFLOW, 4 * jnp.maximum(size, count), 0)
    needed = jnp.where(counted, 0 if lineality else count, guess)
    shown = (jnp.arange(size) < needed) & (code == Code.OK)

    def padded(part: Array, columns_added: int = 0) -> Array:
        return jnp.where(shown[:, None], jnp.pad(part[:size], ((0, 0), (0, columns_added))), 0)

    return Found(
        Rows(padded(vertices.positive), padded(vertices.basis, lineality), shown),
        Bits.of(padded(vertices.point, lineality)),
        padded(_signs(columns, vertices)),
        jnp.where(code == Code.OK, jnp.pad(f_vector, (lineality, 0)), -1).astype(np.int32),
        code == Code.OK,
        Status(code, needed.astype(np.int32), counted),
    )


def _first(causes: Sequence[tuple[Any, Code]]) -> Int[Array, ""]:
    code = jnp.int32(Code.OK)
    for applies, cause in reversed(causes):
        code = jnp.where(applies, np.int32(cause), code)
    return code


def _quotient(layers: Sequence[Layer]) -> list[Layer]:
    """With n < d first units, each cell of R^d is R^(d - n) times its section by n well-chosen axes."""
    first, *rest = layers
    d, units = first.kernel.shape
    if units >= d:
        return [first, *rest]
    axes = choose_seeds(Layer(first.kernel.T, np.zeros(d), np.zeros(d)), np.eye(units), jnp)[0]
    return [first._replace(kernel=first.kernel[axes]), *rest]


def _classify(problem: Problem, outcome: Outcome) -> tuple[Bool[Array, " capacity"], Bool[Array, ""]]:
    """Which rows are vertices of the user's complex, and whether any has more than d zeros (Lemma 16)."""
    columns, (positive, zero, basis, *_) = problem.columns, outcome.vertices
    finite = (jnp.arange(len(basis)) < outcome.located) & problem.is_finite(zero)
    zeros = lax.population_count(zero & columns.mask(columns.signed_bits)).sum(1)
    decides_top = top_logits(columns, positive, zero).sum(1) == 1 + is_match(columns, basis).sum(1)
    return finite & decides_top, (finite & (zeros > columns.dimension)).any()


def _is_accurate(vertices: Vertices, largest: Float[Array, ""]) -> Bool[Array, " size"]:
    norms = jnp.abs(vertices.point).max(1, initial=1)
    return (vertices.error <= _ACCURACY * norms) & (norms <= largest)


def _signs(columns: Columns, vertices: Vertices) -> Int8[Array, "size N"]:
    signs = sign_matrix(vertices.positive, vertices.zero, (range(WORD * columns.layout.words),))
    if columns.outputs == 1:
        return signs[:, columns.bits]
    top = top_logits(columns, vertices.positive, vertices.zero)
    logits = jnp.where(top, top.sum(1, keepdims=True) == 1, -1).astype(np.int8)
    return jnp.concatenate([signs[:, columns.bits[: columns.hidden]], logits], 1)
