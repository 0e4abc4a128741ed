"""The lines along which a network does not change, as when its first layer is narrower than its input.

If m independent lines lie in the domain and no first-layer unit changes along them, then every cell is a
cell of fewer dimensions times R^m. Just m added planes, across those lines, give the kernel its vertices. The
cells that lie in all m planes are the *section*, which has one cell for each cell of the complex.
"""

from collections.abc import Sequence
from dataclasses import replace
from types import ModuleType
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from jaxpoly._domain import Domain
from jaxpoly._exact.integers import as_integers, eliminated
from jaxpoly._exact.rounding import exact_columns, without_steps
from jaxpoly._kernel import choose_seeds
from jaxpoly._layers.steps import groups
from jaxpoly._network import Layer


def first_folded(layers: Sequence[Layer], domain: Domain) -> Layer:
    """The first layer with neurons, as the kernel will see it. A domain without lines never reads it."""
    steps = next(groups(layers))
    return without_steps(steps)[0][0] if domain.lines.size and steps[-1].neurons else layers[0]


def idle_lines(layers: Sequence[Layer], domain: Domain) -> Int[np.ndarray, "*batch"]:
    """For each network its m, or 0 if there is no section, or if floats cannot choose its planes safely."""
    first = first_folded(layers, domain)
    batch = first.bias.shape[:-1]
    total = domain.lines.shape[-2]
    counts = np.zeros(batch, int)
    if not first.neurons or (is_cut := choose_seeds(first, domain.lines, np)[1]).all():
        return counts
    domain = domain.stacked(batch)
    ranks = np.asarray(np.linalg.matrix_rank(_slopes(first, domain.lines)))
    # The seeds below prove that the rank is no less than this. Only its shape or integers show it is no more.
    for place in map(tuple, np.argwhere(~is_cut & (ranks < min(first.units, total)))):
        steps = [Layer(*(part[place] for part in layer)) for layer in next(groups(layers))]
        equations = np.vstack(
            [as_integers(domain.walls[place]), exact_columns(steps, np.arange(first.units))[0]]
        )
        ranks[place] = total - domain.dimension + len(eliminated(equations[:, :-1]).chosen)
    for count in set(range(1, total)) & set((total - ranks[~is_cut]).tolist()):
        lines = across_idle_lines(first, domain, count).lines
        is_sure = choose_seeds(with_planes(first, lines[..., :count, :], np), lines, np)[1]
        counts[is_sure & ~is_cut & (ranks == total - count)] = count
    return counts


def across_idle_lines(first: Layer, domain: Domain, count: int) -> Domain:
    """The same stack of domains, whose first `count` lines are the normals of the section's planes."""
    total = domain.lines.shape[-2]
    # Each of the domain's lines has a row: its parts along the idle lines. Gram-Schmidt picks the longest.
    rows = np.linalg.svd(_slopes(first, domain.lines))[0][..., total - count :]
    is_left_out = np.ones(rows.shape[:-1], bool)
    for _ in range(count):
        longest = np.linalg.norm(rows, axis=-1).argmax(-1, keepdims=True)
        np.put_along_axis(is_left_out, longest, False, -1)
        pivot = np.take_along_axis(rows, longest[..., None], -2)
        rows = rows - (rows @ pivot.mT) / (pivot @ pivot.mT) * pivot
    order = np.argsort(is_left_out, kind="stable")
    return replace(domain, lines=np.take_along_axis(domain.lines, order[..., None], -2))


def with_planes(first: Layer, normals: Float[Any, "*batch planes d"], xp: ModuleType) -> Layer:
    """The first layer, after a helper neuron for each of these planes through the origin."""
    zeros = xp.zeros(normals.shape[:-1])
    helpers = Layer(normals.mT, zeros, zeros)
    return Layer(*(xp.concatenate(parts, -1) for parts in zip(helpers, first, strict=True)))


def _slopes(
    first: Layer, lines: Float[np.ndarray, "*batch lines d"]
) -> Float[np.ndarray, "*batch lines units"]:
    """Of each unit along each line, once the unit's largest weight is about 1."""
    exponents = np.frexp(np.abs(first.kernel).max(-2, keepdims=True))[1]
    return lines @ np.ldexp(first.kernel, -exponents)
