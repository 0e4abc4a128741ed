"""From the user's layers and domain, which may be traced, to the kernel's problem."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float

from jaxpoly._domain import Domain
from jaxpoly._exact.rounding import Errors, as_layers, multiplied_out, parts_to_fold
from jaxpoly._float64.carriers import Bits, Wide, all_held, joined, split, widened
from jaxpoly._kernel import choose_seeds
from jaxpoly._layers.steps import as_matrix, composed
from jaxpoly._network import Layer
from jaxpoly._problem.problem import Output, Problem, pose, select_output


class Given(NamedTuple):
    """What the user passed. Each leaf is their own tracer, or a carrier."""

    layers: Sequence[Layer]
    level: Any
    domain: Domain


@jax.tree_util.register_static
@dataclass(frozen=True)
class Packing:
    """How a problem's numbers lie in one vector."""

    shapes: tuple[tuple[int, ...], ...]
    depth: int
    lineality: int  # the problem is a section, and each of the user's cells is R^lineality times one of its

    @staticmethod
    def arrays(layers: Sequence[Layer], walls: Array, errors: Errors) -> list[Any]:
        """The slopes and errors come last. They have no derivatives, and the rest then stays in one piece."""
        weights = (part for layer in layers for part in layer[:2])
        return [*weights, walls, *(layer.slopes for layer in layers), *errors]

    def pose(self, numbers: Float[Array, " numbers"], domain: Domain) -> Problem:
        parts: list[Any] = split(numbers, self.shapes)
        weights, (walls, *rest) = parts[: 2 * self.depth], parts[2 * self.depth :]
        layers = list(map(Layer, weights[::2], weights[1::2], rest))
        domain = Domain.space(len(layers[0].kernel)) if self.lineality else widened(domain)
        return pose(layers, replace(domain, walls=walls), False, jnp, errors=rest[self.depth :] or None)


class Screened(NamedTuple):
    """The network in one form, so that one program serves any level, output and float type."""

    numbers: Bits  # with the linear steps multiplied out
    packing: Packing
    domain: Domain  # of Bits
    factors: list[list[Bits]] | None  # if there are steps, the true matrices that make up each layer
    is_finite: Bool[Array, ""]
    is_held: Bool[Array, ""]


class Model(NamedTuple):
    """The problem, as a differentiable function of what the user passed."""

    numbers: Wide
    packing: Packing
    domain: Domain  # of Bits

    @property
    def dtype(self) -> Any:
        return self.numbers.rounded.dtype

    def pose(self, numbers: Float[Array, " numbers"]) -> Problem:
        return self.packing.pose(numbers, self.domain)


def screened(given: Given, *, output: Output) -> Screened:
    layers, level, domain = widened(given)
    is_finite = jnp.isfinite(joined(jax.tree.leaves([layers, level, domain.walls]))).all()
    parts, walls, lineality = _parts(Given(layers, level, domain), output)
    folded, errors, factors = [part[0] for part in parts], [], None
    if any(len(part) > 1 for part in parts):
        matrices, errors = map(list, zip(*map(multiplied_out, parts), strict=True))
        folded = as_layers(matrices, parts)
        factors = [[Bits.of(as_matrix(layer)) for layer in part] for part in parts]
        is_finite &= jnp.isfinite(joined(errors)).all()
    arrays = Packing.arrays(folded, walls, errors)
    packing = Packing(tuple(array.shape for array in arrays), len(folded), lineality)
    is_held = all_held([given.layers, given.level, given.domain.walls])
    return Screened(
        Bits.of(joined(arrays)), packing, jax.tree.map(Bits.of, domain), factors, is_finite, is_held
    )


def rounded(given: Given, ok: Bool[Array, ""], *, output: Output, size: int, dtype: Any) -> Array:
    """Every derivative passes through here, so none reaches the weights of a network that failed."""
    parts, walls, _ = _parts(jax.tree.map(lambda array: jnp.where(ok, array, 0), widened(given)), output)
    numbers = joined(Packing.arrays([composed(part)[0] for part in parts], walls, []))
    return jnp.pad(numbers, (0, size - len(numbers))).astype(dtype)


def _parts(given: Given, output: Output) -> tuple[list[Sequence[Layer]], Array, int]:
    """The true layers that make up each of the kernel's, the walls, and the lineality.

    With n < d first units, each cell of R^d is R^(d - n) times its section by n well-chosen axes.
    """
    first, *rest = parts_to_fold(select_output(given.layers, given.level, output))
    d, units = len(first[0].kernel), first[-1].units
    if given.domain.walls.size or d <= units:
        return [first, *rest], given.domain.walls, 0
    normals = composed(first)[0].kernel
    axes = choose_seeds(Layer(normals.T, np.zeros(d), np.zeros(d)), np.eye(units), jnp)[0]
    section = first[0]._replace(kernel=first[0].kernel[axes])
    return [[section, *first[1:]], *rest], jnp.zeros((0, units + 1)), d - units
