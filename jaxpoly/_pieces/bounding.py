"""Where in each of many boxes the decision boundary can lie. Large numbers of boxes go to the device."""

from collections.abc import Sequence
from types import ModuleType
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Float, Int

from jaxpoly._blocks import cores, in_threads
from jaxpoly._exact import ranges
from jaxpoly._exact.ranges import Step, Zonotope
from jaxpoly._extraction import choice, programs
from jaxpoly._extraction.estimates import Boxes
from jaxpoly._extraction.strategies import Strategy
from jaxpoly._network import Layer

Array = Any  # of NumPy or of JAX

_NOMINAL_SECONDS = 6e-9  # that NumPy spends on one symbol of one unit in one box
_ROOMS = (16, 48, 144, 432)  # for the neurons' symbols
_TILES = 16  # in a launch


class Bounds(NamedTuple):
    """The boundary lies where `|slope @ (x - centre) + value| <= spread`, up to the rounding of the slope."""

    centre: Float[Array, "boxes d"]
    slope: Float[Array, "boxes d"]
    value: Float[Array, " boxes"]
    spread: Float[Array, " boxes"]
    contenders: Int[Array, " boxes"]  # how many signs or top logits there can be. The slab needs just two.
    crossing: Float[Array, " boxes"]  # about how many neurons cross one line along each axis, in all
    bending: Int[Array, " boxes"]  # how many may change sign


class Bounder:
    """For one network."""

    def __init__(self, layers: Sequence[Layer]) -> None:
        self._steps = ranges.steps_of(layers)
        self._widest = max(layer.units for layer in layers)
        self._units = tuple(layer.units for layer in layers)

    def __call__(self, boxes: Boxes, bending: Int[np.ndarray, " boxes"]) -> Bounds:
        """`bending` guesses what the result will say. The cost grows with it, so boxes are grouped by it."""
        order = np.argsort(bending, kind="stable")
        sizes = np.searchsorted(_ROOMS, bending[order])
        jobs = []
        for rows in np.split(order, np.flatnonzero(np.diff(sizes)) + 1):
            room = next((room for room in _ROOMS if room >= bending[rows[-1]]), 0)
            seconds = _NOMINAL_SECONDS * len(rows) * room * sum(self._units)
            strategy = choice.choose((self._units, room), 0, seconds)
            if room and strategy.way == "compiled":
                size = _TILES * self._tile(strategy, room)
            else:
                room, size = 0, max(2**18 // (self._widest * (int(bending[rows[-1]]) + 8)), 1)
            jobs += [(strategy, rows[start : start + size], room) for start in range(0, len(rows), size)]

        @np.errstate(all="ignore")
        def bounded(job: tuple[Strategy, np.ndarray, int]) -> Bounds:
            strategy, rows, room = job
            return self._compiled(strategy, boxes[rows], room) if room else _bounds(self._steps, boxes[rows])

        found = in_threads(bounded, jobs, min(len(jobs), cores() + 1))
        places = np.argsort(order)
        return Bounds(*(np.concatenate(parts).take(places, 0) for parts in zip(*found, strict=True)))

    def _tile(self, strategy: Strategy, room: int) -> int:
        """The boxes of a step. On a CPU their generators stay in its cache."""
        return max(strategy.step_floats // (self._widest * room) // 32 * 32, 32) + 16

    def _compiled(self, strategy: Strategy, boxes: Boxes, room: int) -> Bounds:
        tiles = np.resize(boxes, (_TILES, self._tile(strategy, room), *boxes.shape[1:]))
        found = programs.fetched(strategy.call(_in_tiles, (room, self._units), self._steps, tiles))
        return Bounds(*(part.reshape(-1, *part.shape[2:])[: len(boxes)] for part in found))


def _in_tiles(
    static: tuple[int, Any], steps: Sequence[Step], tiles: Float[Array, "tiles tile 2 d"]
) -> Bounds:
    """Takes the room for the neurons' symbols, of which early layers need only a part, and the widths."""
    room, _ = static
    through = np.cumsum([len(step.bias) for step in steps[:-1]])
    shares = np.minimum(through / through.max(initial=1) + 0.3, 1)
    rooms = (tiles.shape[-1] + np.minimum(room * shares, through)).astype(int).tolist()
    return lax.map(lambda boxes: _bounds(steps, boxes, rooms, jnp), tiles)


def _bounds(
    steps: Sequence[Step],
    boxes: Float[Array, "boxes 2 d"],
    rooms: list[int] | None = None,
    xp: ModuleType = np,
) -> Bounds:
    d = boxes.shape[2]
    inputs = ranges.around(boxes, steps, xp)
    crossing = bending = 0
    for values, radius, may_vanish in ranges.ranges(steps, inputs, rooms, xp):
        # Lines along the axes cover this share of a neuron's range, and are as likely to meet its zero.
        shares = sum(abs(values.generators[:, axis]) for axis in range(d)) / radius.astype(np.float32)
        tallies = xp.where(may_vanish, xp.stack([xp.fmin(shares, 1), xp.ones_like(shares)]), 0).sum(1)
        crossing, bending = crossing + tallies[0], bending + tallies[1]

    contenders = 1 + may_vanish[0].astype(np.int32)
    if len(radius) > 1:
        values, contenders = _closest_match(values, radius, xp)
    halves = xp.stack([inputs.generators[axis, axis] for axis in range(d)]).astype(float)
    underflow = 2.0**-1020 * halves.sum(0)  # of the slope, in a vast box
    return Bounds(
        centre=inputs.centre.T,
        slope=(values.generators[0, :d] / halves).T,
        value=values.centre[0],
        spread=values._replace(generators=values.generators[:, d:]).radius()[0] + underflow,
        contenders=contenders,
        crossing=xp.asarray(crossing, float),
        bending=xp.asarray(bending, np.int32),
    )


def leads_of(
    logits: Zonotope, radius: Float[Array, "classes boxes"], xp: ModuleType
) -> tuple[Zonotope, Int[Array, " boxes"]]:
    """By how much the logit that is top at each box's centre exceeds each logit, and which that is."""
    rounding = (
        2.0**-50 * abs(logits.centre) + float(np.finfo(logits.generators.dtype).eps) * radius + 2.0**-80
    )
    logits = logits._replace(slack=logits.slack + rounding)
    leader = logits.centre.argmax(0)
    top = _chosen(logits, leader, xp)
    leads = Zonotope(
        top.centre - logits.centre, top.generators - logits.generators, top.slack + logits.slack, top.symbols
    )
    return leads, leader


def _closest_match(
    logits: Zonotope, radius: Float[Array, "classes boxes"], xp: ModuleType
) -> tuple[Zonotope, Int[Array, " boxes"]]:
    """The leading logit less a rival that may match it, and how many logits may be top."""
    leads, leader = leads_of(logits, radius, xp)
    may_match = ~(leads.centre > leads.radius())
    rival = (may_match & (np.arange(len(radius))[:, None] != leader)).argmax(0)
    return _chosen(leads, rival, xp), may_match.sum(0, dtype=np.int32)


def _chosen(values: Zonotope, logit: Int[Array, " boxes"], xp: ModuleType) -> Zonotope:
    centre, slack = (xp.take_along_axis(part, logit[None], 0) for part in (values.centre, values.slack))
    return Zonotope(
        centre, xp.take_along_axis(values.generators, logit[None, None], 0), slack, values.symbols
    )
