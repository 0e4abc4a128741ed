"""From what the user asked for to what the kernel is given."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int, UInt32

from jaxpoly._arguments import is_index
from jaxpoly._bits import pack
from jaxpoly._caches import remembered
from jaxpoly._domain import Domain
from jaxpoly._errors import InputError
from jaxpoly._kernel import Shape, Weights, choose_seeds, prepare
from jaxpoly._network import Layer
from jaxpoly._problem.columns import Columns
from jaxpoly._problem.quotient import across_idle_lines, idle_lines, with_planes
from jaxpoly._problem.tournament import tournament

Output = int | tuple[int, int] | None
_columns = remembered(Columns)  # they cache what they work out


@dataclass(frozen=True)
class Problem:
    """One network, or a stack with a leading axis on every array. Each of its neurons cuts the domain."""

    layers: Sequence[Layer]
    domain: Domain
    seeds: Int[Any, "*batch seeds"]  # the first-layer neurons that cut the domain's lines at the start
    columns: Columns
    errors: Sequence[Float[Any, "*batch inputs+1 units"]] | None = None  # how far the true weights may be
    # Pairs of a first-layer neuron and a side, 0 for - and 1 for +. Later layers cut only within them all.
    fences: tuple[tuple[int, int], ...] = ()
    unfolded: Sequence[Layer] | None = None  # with the linear steps that `layers` have rounded away

    @property
    def true_layers(self) -> Sequence[Layer]:
        """What all exact work must read. They have the same neurons as `layers`, in the same order."""
        return self.layers if self.unfolded is None else self.unfolded

    def weights(self, shape: Shape, xp: ModuleType = np) -> Weights:
        with np.errstate(all="ignore"):
            weights = prepare(self.layers, self.domain, self.seeds, shape, xp, self.errors)
        return weights._replace(fences=self.fence_words(shape.words)) if self.fences else weights

    def fence_words(self, words: int) -> UInt32[np.ndarray, "2 words"]:
        """The bits of the fences whose - side is kept, then of those whose + side is."""
        neurons, sides = np.reshape(self.fences, (-1, 2)).T.astype(int)
        return pack(sides == np.arange(2)[:, None], self.columns.bits[neurons], words)

    @property
    def batch(self) -> tuple[int, ...]:
        return self.layers[0].bias.shape[:-1]

    def is_finite(self, zero: UInt32[np.ndarray, "cells words"]) -> Bool[np.ndarray, " cells"]:
        """Which cells with these true zeros are off the wall at infinity."""
        return zero[:, 0] & 1 == 0

    def __getitem__(self, members: int | np.ndarray) -> "Problem":
        return replace(
            self,
            layers=select(self.layers, members),
            domain=self.domain[members],
            seeds=self.seeds[members],
            errors=self.errors and [error[members] for error in self.errors],
            unfolded=self.unfolded and select(self.unfolded, members),
        )


def select(layers: Sequence[Layer], members: int | np.ndarray | slice) -> list[Layer]:
    return [Layer(*(part[members] for part in layer)) for layer in layers]


def fold(layers: Sequence[Layer], level: Any, output: Output) -> list[Layer]:
    """The network whose one output is the chosen F - level. With no choice, a classifier stays one."""
    *hidden, (kernel, bias, slopes) = layers
    count = bias.shape[-1]
    if output is not None:
        chosen = tuple(output) if isinstance(output, tuple | list) else (output,)
        is_valid = all(is_index(j, count) for j in chosen) and len({int(j) for j in chosen}) == len(chosen)
        if not is_valid or len(chosen) not in (1, 2):
            raise InputError(
                f"output must be a logit from 0 to {count - 1}, or a pair of different ones, "
                f"but got {output!r}."
            )
        with np.errstate(over="ignore"):
            kernel, bias = (_difference(part, *map(int, chosen)) for part in (kernel, bias))
    if level is not None:
        if bias.shape[-1] > 1:
            raise InputError(
                f"level needs one output, but the network has {count}. Choose with output=j or output=(i, j)."
            )
        with np.errstate(over="ignore"):
            bias = bias - level
    if any(isinstance(part, np.ndarray) and not np.isfinite(part).all() for part in (kernel, bias)):
        raise InputError("The chosen output or level overflows float64. Rescale the last layer.")
    return [*hidden, Layer(kernel, bias, slopes)]


def read_level(level: Any) -> float | None:
    """None for a level of 0, which changes nothing."""
    try:
        value = np.asarray(0.0 if level is None else level)
        if value.shape == () and value.dtype.kind in "fiuV" and np.isfinite(number := float(value)):
            return number or None
    except (TypeError, ValueError):
        pass
    raise InputError(f"level must be one finite, concrete number, but got {level!r}.")


def needs_axes(layers: Sequence[Layer], domain: Domain) -> Bool[np.ndarray, "*batch"]:
    """For each network, whether its first hidden layer may leave the domain without a vertex."""
    return np.asarray(~choose_seeds(layers[0], domain.lines, np)[1])


def pose_exactly(layers: Sequence[Layer], domain: Domain) -> Problem:
    """With the fewest axes that give it vertices. A stack must agree on `needs_axes` and on `idle_lines`."""
    axes = bool(needs_axes(layers, domain).any())
    idle = int(idle_lines(layers, domain).min()) if axes else 0
    if idle:
        domain = across_idle_lines(layers[0], domain.stacked(layers[0].bias.shape[:-1]), idle)
    return pose(layers, domain, axes, idle=idle)


def pose(layers: Sequence[Layer], domain: Domain, axes: bool, xp: ModuleType = np, idle: int = 0) -> Problem:
    """Makes the output a neuron, or adds a classifier's matches, and adds the axes if asked.

    A stack takes one domain for all its members, or a stack of domains. Each of the domain's lines gets an
    axis, or with `idle` only the first so many, which must then cut out the section of `quotient`.
    """
    *hidden, last = layers
    batch = last.bias.shape[:-1]
    domain = domain.stacked(batch, xp)
    lines = domain.lines.shape[-2]
    added = (idle or lines) if axes else 0

    def stacked(array: np.ndarray) -> Any:
        return xp.broadcast_to(array, batch + array.shape)

    if last.units == 1:
        working = [*hidden, last._replace(slopes=stacked(np.zeros(1)))]
    else:
        working = [*layers, *(Layer(*map(stacked, layer)) for layer in tournament(last.units).layers)]
    if axes:
        working[0] = with_planes(working[0], domain.lines[..., :added, :], xp)
        if len(working) > 1:
            unread = stacked(np.zeros((added, working[1].units)))
            working[1] = working[1]._replace(kernel=xp.concatenate([unread, working[1].kernel], -2))
    units, neurons = zip(*((layer.units, layer.neurons) for layer in working), strict=True)
    columns = _columns(
        dimension=domain.dimension,
        walls=domain.walls.shape[-2],
        corners=len(domain.corners.basis),
        units=units,
        neurons=neurons,
        axes=added,
        outputs=last.units,
        hidden=sum(layer.neurons for layer in hidden),
        idle=idle,
    )
    if axes and not idle:
        seeds = stacked(np.arange(lines, dtype=np.int32))
    else:
        seeds = choose_seeds(working[0], domain.lines, xp)[0]
    return Problem(working, domain, seeds, columns)


def _difference(array: Float[Any, "... K"], i: int, j: int | None = None) -> Float[Any, "... 1"]:
    return array[..., i : i + 1] if j is None else array[..., i : i + 1] - array[..., j : j + 1]
