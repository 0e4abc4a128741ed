"""From what the user asked for to what the kernel is given."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from types import ModuleType
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int, UInt32

from jaxpoly._arguments import is_index
from jaxpoly._bits import pack
from jaxpoly._caches import remembered
from jaxpoly._domain import Domain
from jaxpoly._errors import InputError
from jaxpoly._exact.rounding import Errors, without_steps
from jaxpoly._kernel import Factors, Shape, Weights, choose_seeds, prepare
from jaxpoly._layers.arrays import read_number
from jaxpoly._network import Layer
from jaxpoly._problem.columns import Columns
from jaxpoly._problem.quotient import across_idle_lines, first_folded, idle_lines, with_planes
from jaxpoly._problem.tournament import only_logits, tournament

Output = int | tuple[int, int] | None
_columns = remembered(Columns)  # they cache what they work out


@dataclass(frozen=True)
class Problem:
    """One network, or a stack with a leading axis on every array. Each of its neurons cuts the domain."""

    layers: Sequence[Layer]
    domain: Domain
    seeds: Int[Any, "*batch seeds"]  # the first-layer neurons that cut the domain's lines at the start
    columns: Columns
    errors: Errors | None = None  # how far the true weights may be
    # Pairs of a first-layer neuron and a side, 0 for - and 1 for +. Later layers cut only within them all.
    fences: tuple[tuple[int, int], ...] = ()
    unfolded: Sequence[Layer] | None = None  # with the linear steps that `layers` have rounded away
    classifier: Sequence[Layer] | None = None  # the user's layers, if only `columns.contenders` are posed
    factors: Factors | None = None  # of a traced network's layers, with no helpers

    @property
    def true_layers(self) -> Sequence[Layer]:
        """What all exact work must read. They have the same neurons as `layers`, in the same order."""
        return self.layers if self.unfolded is None else self.unfolded

    def with_all_logits(self) -> "Problem":
        """Its true layers have the logits that are never top too. No match reads them."""
        if self.classifier is None:
            return self
        first, *later = self.columns.matches.layers
        kernel = np.zeros((self.columns.outputs, first.units))
        kernel[self.columns.contenders, :] = first.kernel
        return replace(self, unfolded=[*self.classifier, first._replace(kernel=kernel), *later])

    def weights(self, shape: Shape, xp: ModuleType = np) -> Weights:
        with np.errstate(all="ignore"):
            weights = prepare(self.layers, self.domain, self.seeds, shape, xp, self.errors, self.factors)
        return weights._replace(fences=self.fence_words(shape.words)) if self.fences else weights

    def fence_words(self, words: int) -> UInt32[np.ndarray, "2 words"]:
        """The bits of the fences whose - side is kept, then of those whose + side is."""
        neurons, sides = np.reshape(self.fences, (-1, 2)).T.astype(int)
        return pack(sides == np.arange(2)[:, None], self.columns.bits[neurons], words)

    @property
    def batch(self) -> tuple[int, ...]:
        return self.layers[0].bias.shape[:-1]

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


def select_output(layers: Sequence[Layer], level: Any, output: Output) -> list[Layer]:
    """The network whose one output is the chosen F - level. With no choice, a classifier stays one.

    A subtraction gets a layer of its own, so that it does not round.
    """
    *hidden, (kernel, bias, slopes) = layers
    *batch, count = bias.shape
    if output is not None:
        chosen = read_output(output, count)
        kernel, bias = (part[..., np.array(chosen)] for part in (kernel, bias))
    elif level is not None and count > 1:
        raise InputError(
            f"level needs one output, but the network has {count}. Choose with output=j or output=(i, j)."
        )
    layers = [*hidden, Layer(kernel, bias, slopes)]
    if level is None and (output is None or len(chosen) == 1):
        return layers
    signs = np.tile([[1.0], [-1.0]][: bias.shape[-1]], (*batch, 1, 1))
    return [*layers, Layer(signs, np.zeros((*batch, 1)) - (0 if level is None else level), slopes)]


def read_output(output: Any, count: int) -> list[int]:
    """One logit, or two to subtract."""
    chosen = list(output) if isinstance(output, tuple | list) else [output]
    logits = [int(j) for j in chosen if is_index(j, count)]
    if len(chosen) not in (1, 2) or len(set(logits)) != len(chosen):
        raise InputError(
            f"output must be a logit from 0 to {count - 1}, or a pair of different ones, but got {output!r}."
        )
    return logits


def read_level(level: Any) -> float | None:
    """None for a level of 0, which changes nothing."""
    return None if level is None else read_number(level, "level") or None


def needs_axes(layers: Sequence[Layer], domain: Domain) -> Bool[np.ndarray, "*batch"]:
    """For each network, whether its first hidden layer may leave the domain without a vertex."""
    return np.asarray(~choose_seeds(first_folded(layers, domain), domain.lines, np)[1])


def pose_exactly(layers: Sequence[Layer], domain: Domain) -> Problem:
    """With the fewest axes that give it vertices. A stack must agree on `needs_axes` and on `idle_lines`."""
    axes = bool(needs_axes(layers, domain).any())
    idle = int(idle_lines(layers, domain).min()) if axes else 0
    if idle:
        domain = across_idle_lines(
            first_folded(layers, domain), domain.stacked(layers[0].bias.shape[:-1]), idle
        )
    return pose(layers, domain, axes, idle=idle)


def pose_contenders(layers: Sequence[Layer], domain: Domain, contenders: tuple[int, ...]) -> Problem:
    """For one classifier on a bounded domain, in which only these logits are ever top."""
    problem = pose(only_logits(layers, contenders), domain, axes=False)
    columns = replace(problem.columns, outputs=layers[-1].units, contenders=contenders)
    return replace(problem, columns=columns, classifier=layers)


def pose(
    layers: Sequence[Layer],
    domain: Domain,
    axes: bool,
    xp: ModuleType = np,
    idle: int = 0,
    errors: Errors | None = None,
) -> Problem:
    """Folds the linear steps, makes the output a neuron or adds a classifier's matches, and adds any axes.

    A stack takes one domain for all its members, or a stack of domains. Each of the domain's lines gets an
    axis, or with `idle` only the first so many, which must then cut out the section of `quotient`.
    Traced layers come folded, with the `errors` of the first few.
    """
    batch = layers[0].bias.shape[:-1]
    domain = domain.stacked(batch, xp)
    lines = domain.lines.shape[-2]
    added = (idle or lines) if axes else 0
    planes = domain.lines[..., :added, :]
    unfolded = None
    if xp is np:
        folded, errors = without_steps(layers)
        unfolded = _with_helpers(layers, planes, np) if errors else None
        layers = folded
    working = _with_helpers(layers, planes, xp)
    errors = errors and [_padded(error, layer, xp) for error, layer in zip_longest(errors, working)]
    units, neurons = zip(*((layer.units, layer.neurons) for layer in working), strict=True)
    columns = _columns(
        dimension=domain.dimension,
        walls=domain.walls.shape[-2],
        corners=len(domain.corners.basis),
        units=units,
        neurons=neurons,
        axes=added,
        outputs=layers[-1].units,
        hidden=sum(layer.neurons for layer in layers),
        idle=idle,
    )
    if axes and not idle:
        seeds = xp.broadcast_to(np.arange(lines, dtype=np.int32), (*batch, lines))
    else:
        seeds = choose_seeds(working[0], domain.lines, xp)[0]
    return Problem(working, domain, seeds, columns, errors, unfolded=unfolded)


def _with_helpers(
    layers: Sequence[Layer], planes: Float[Any, "*batch axes d"], xp: ModuleType
) -> list[Layer]:
    *hidden, last = layers
    *batch, added, _ = planes.shape

    def stacked(array: np.ndarray) -> Any:
        return xp.broadcast_to(array, (*batch, *array.shape))

    if last.units == 1:
        working = [*hidden, last._replace(slopes=stacked(np.zeros(1)))]
    else:
        working = [*layers, *(Layer(*map(stacked, layer)) for layer in tournament(last.units).layers)]
    if added:
        working[0] = with_planes(working[0], planes, xp)
        if len(working) > 1:
            unread = stacked(np.zeros((added, working[1].units)))
            working[1] = working[1]._replace(kernel=xp.concatenate([unread, working[1].kernel], -2))
    return working


def _padded(error: Any, layer: Layer, xp: ModuleType) -> Float[Any, "*batch rows units"]:
    """With zeros for the helpers, which are whole layers, or come first in theirs."""
    *batch, inputs, units = layer.kernel.shape
    if error is None:
        return xp.broadcast_to(0.0, (*batch, inputs + 1, units))
    return xp.pad(
        error, [(0, 0)] * len(batch) + [(inputs + 1 - error.shape[-2], 0), (units - error.shape[-1], 0)]
    )
