"""Proposes the vertices of a zero set in small boxes, without building the complex around it.

A *patch* is a parallelotope that holds a part of the zero set. It keeps the output and the neurons that may
bend in it as affine forms in its own coordinates t and in those neurons' symbols: see `ranges.chords`. That
is the whole network there, at a cost that goes by those neurons alone. A patch is narrowed to the slab in
which the output can vanish, and halved, until just d - 1 neurons are left. Only they can make a vertex in it.

No vertex is missed, but a candidate may be false. Patches are the last axis of every array, so that loops are
long. Ignore NumPy's warnings around this: a NaN rules nothing out.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, UInt64

from jaxpoly._blocks import in_blocks
from jaxpoly._exact import ranges
from jaxpoly._extraction.estimates import Boxes

MOST_BENDING = 64  # in a box, where each gets a bit
_SIZES = (1, 2, 3, 4, 6, 8, 12, 16, 22, 28, 40, MOST_BENDING)  # to pad their number to
_ROUNDING = 2.0**-40  # relative, and far above that of the sums here
_TILT = 0.5  # A tilted patch overlaps its neighbours, so it must be thinner by this factor.
_FLOATS = 2**19  # in the forms that one step halves

Forms = Float[np.ndarray, "rows columns patches"]  # the columns are 1, t, and the neurons' symbols


class Patches(NamedTuple):
    forms: Forms  # the neurons in order, then the output
    slack: Float[np.ndarray, "rows patches"]  # how far the true values may be from the forms
    share: Float[np.ndarray, "neurons patches"]
    gap: Float[np.ndarray, "neurons patches"]
    bit: UInt64[np.ndarray, "neurons patches"]  # or 0 for one that does not bend, which no form reads
    positive: UInt64[np.ndarray, " patches"]  # the bits of those that have proved to be +
    negative: UInt64[np.ndarray, " patches"]
    box: Int[np.ndarray, " patches"]

    def take(self, patches: Int[np.ndarray, " n"] | slice) -> "Patches":
        return Patches(*(part[..., patches] for part in self))

    @classmethod
    def joined(cls, parts: Sequence["Patches"]) -> "Patches":
        return cls(*(np.concatenate(own, -1) for own in zip(*parts, strict=True)))


def patches_of(
    steps: Sequence[ranges.Step],
    boxes: Boxes,
    zeros: Int[np.ndarray, " boxes"],
    numbers: Int[np.ndarray, " boxes"],
) -> tuple[Patches, Bool[np.ndarray, "boxes all"], Int[np.ndarray, "boxes bits"]]:
    """A patch in each box, for the zero set of the neuron at `zeros`. The boxes go by their `numbers`.

    It also gives which of all the neurons are surely + in the box, and whose each bit is, or -1.
    """
    count, _, d = boxes.shape
    layers = list(ranges.ranges(steps, boxes))
    most = len(layers[-1].values.generators) - d + 1  # the last layer has one neuron
    forms = np.zeros((most + 1, 1 + d + most, count))
    slack, radius = np.ones((2, most + 1, count))
    neurons = np.full((max(most, MOST_BENDING + 1), count), -1)
    signs = np.zeros((count, 0), bool)
    for step, own in zip(steps, layers, strict=True):
        centre, generators, own_slack, _ = own.values
        box, unit, symbol = ranges.new_symbols(own, step.layer.neurons)
        row = symbol - d
        forms[row, 0, box] = centre[box, unit]
        forms[row, 1 : 1 + len(generators), box] = generators[:, box, unit].T
        slack[row, box], radius[row, box] = own_slack[box, unit], own.radius[box, unit]
        neurons[row, box] = signs.shape[1] + unit
        signs = np.hstack([signs, (centre > own.radius)[:, : step.layer.neurons]])
    chords = ranges.chords(forms[:-1, 0], radius[:-1])

    # That neuron's form goes last. Its symbol is -1 on its zero set. If it cannot vanish, the form is 1.
    is_zero = neurons[:most] == zeros
    row, box = np.nonzero(is_zero)
    forms[-1, 0], slack[-1] = 1, 0
    forms[-1, :, box], slack[-1, box] = forms[row, :, box], slack[row, box]
    forms[:, 0, box] -= forms[:, 1 + d + row, box]
    forms[:, 1 + d + row, box] = 0
    slack += _ROUNDING * abs(forms[:, 0])
    bit = ((neurons[:most] >= 0) & ~is_zero).astype(np.uint64) << np.arange(most, dtype=np.uint64)[:, None]
    blank = np.zeros(count, np.uint64)
    found = Patches(forms, slack, *chords, bit, blank, blank, numbers)
    return found, signs, neurons[: MOST_BENDING + 1].T


def candidates(
    first: Sequence[Patches], walls: UInt64[np.ndarray, " boxes"], credit: Int[np.ndarray, " boxes"], d: int
) -> Patches:
    """The patches that may hold a vertex, on the + side of the neurons that are walls.

    Each halving is charged to the box's `credit`. Where more than d neurons meet, that runs out.
    """
    waiting: dict[int, list[Patches]] = {}  # by their size
    floats: Counter[int] = Counter()  # in their forms
    found = []

    def add(patches: Patches, is_open: Bool[np.ndarray, " patches"]) -> None:
        is_open = is_open & (patches.negative & walls[patches.box] == 0) & (credit[patches.box] >= 0)
        for own in _by_size(patches, is_open, d):
            if len(own.bit) < d:
                found.append(own.take(np.flatnonzero(_may_meet(own))))
            else:
                waiting.setdefault(len(own.bit), []).append(own)
                floats[len(own.bit)] += own.forms.size

    for patches in first:
        add(patches, np.ones(len(patches.box), bool))
    while floats := +floats:
        # Small patches wait until they fill a step. Then they go first, newest first, to bound the memory.
        size = min((size for size, count in floats.items() if count >= _FLOATS), default=max(floats))
        taken, rest = [], max(floats[size] - _FLOATS, 0)
        while floats[size] > rest:
            taken.append(waiting[size].pop())
            floats[size] -= taken[-1].forms.size
        patches = Patches.joined(taken)
        credit -= np.bincount(patches.box, minlength=len(credit))
        add(*_with_new_chords(_halves(patches, d), d))
    return Patches.joined(found or [first[0].take(slice(0))])


def _by_size(patches: Patches, is_open: Bool[np.ndarray, " patches"], d: int) -> Iterator[Patches]:
    """The open ones that have neurons enough for a vertex, in groups, with few rows that do not bend."""
    forms, slack, share, gap, bit, *rest = patches
    rows, columns, count = forms.shape
    bends = bit != 0
    counts = bends.sum(0)
    sizes = np.minimum(np.take(_SIZES, np.searchsorted(_SIZES, counts), mode="clip"), rows - 1)
    sizes = np.where(is_open & (counts >= d - 1), np.where(counts < d, counts, sizes), -1)
    for size in np.flatnonzero(np.bincount(sizes + 1)[1:]).tolist():
        for own in in_blocks(np.flatnonzero(sizes == size), (size + d) ** 2 // 4):
            bent = np.argsort(~bends.take(own, 1), 0, kind="stable")[:size]
            kept = np.vstack([bent, np.full(len(own), rows - 1)])
            read = np.vstack([np.repeat(np.arange(1 + d)[:, None], len(own), 1), 1 + d + bent])
            yield Patches(
                forms.take((kept * (columns * count) + own)[:, None] + read * count),
                slack.take(kept * count + own),
                *(part.take(bent * count + own) for part in (share, gap, bit)),
                *(part.take(own) for part in rest),
            )


def _halves(patches: Patches, d: int) -> Patches:
    """Each is narrowed to its part of the zero set, and cut across the axis that most neurons cross."""
    forms = patches.forms
    slack = patches.slack + _ROUNDING * abs(forms[:, : 1 + d]).sum(1)
    narrowed = np.einsum("rjn,jcn->rcn", forms[:, 1 : 1 + d], _narrowing(forms[-1], slack[-1], d))
    narrowed[:, 0] += forms[:, 0]

    along = abs(narrowed[:-1, 1:])
    crossed = np.einsum("rjn,rn->jn", along, (patches.bit != 0) / (along.sum(1) + slack[:-1]))
    is_cut = _largest(crossed)
    narrowed[:, 1:] *= 1 - is_cut / 2
    shift = np.einsum("rjn,jn->rn", narrowed[:, 1:], is_cut)
    forms[:, : 1 + d] = narrowed
    halves = Patches.joined([patches._replace(slack=slack)] * 2)
    halves.forms[:, 0] += np.hstack([shift, -shift])
    return halves


def _narrowing(
    output: Float[np.ndarray, "columns patches"], slack: Float[np.ndarray, " patches"], d: int
) -> Float[np.ndarray, "d 1+d patches"]:
    """The old t as an affine map of the new, which reaches every t with |value + slope @ t| <= spread."""
    value, slope = output[0], output[1 : 1 + d]
    spread = (abs(output[1 + d :]).sum(0) + slack) * (1 + _ROUNDING)
    steepness = abs(slope)
    # Each coordinate has only so far to go, whatever the others are.
    middle, reach = -value / slope, (spread + steepness.sum(0) - steepness) / steepness
    low, high = np.fmax(middle - reach, -1), np.fmin(middle + reach, 1)
    middle, reach = (low + high) / 2, (high - low) / 2 + _ROUNDING
    upright = np.concatenate([middle[:, None], np.eye(d)[..., None] * reach], 1)
    # The steepest one may instead follow from the others, and from the place within the spread.
    is_steepest = _largest(steepness)
    others = slope * (1 - is_steepest)
    tilted = np.vstack([value + (others * middle).sum(0), others * reach + is_steepest * spread])
    is_tilted = is_steepest * _TILT * reach * steepness > spread
    return np.where(is_tilted[:, None], tilted / -(slope * is_steepest).sum(0), upright)


def _with_new_chords(patches: Patches, d: int) -> tuple[Patches, Bool[np.ndarray, " patches"]]:
    """Works in place, one neuron after another. It also tells in which patches the output may vanish."""
    forms, slack, share, gap, bit, positive, negative, _ = patches
    # A symbol is its neuron's bend, relu(z) - share * z, over its gap, less 1. So the forms read the bends.
    forms[:, 0] -= forms[:, 1 + d :].sum(1)
    weights = forms[:, 1 + d :] * np.where(bit != 0, 1 / gap, 0)
    sizes = 1.01 * abs(weights)
    slack += _ROUNDING * np.einsum("rjn,jn->rn", sizes, gap)
    bends = np.zeros_like(forms[:-1])  # as forms in the new symbols
    bend_slack, radius = np.empty((2, *slack.shape))
    for row in range(len(forms)):
        end = 1 + d + row
        form = np.einsum("jn,jcn->cn", weights[row, :row], bends[:row, :end])
        form[: 1 + d] += forms[row, : 1 + d]
        forms[row, :end] = form
        slack[row] += np.einsum("jn,jn->n", sizes[row, :row], bend_slack[:row])
        rounding = _ROUNDING * (size := abs(form).sum(0) + slack[row])
        radius[row] = size - abs(form[0]) + rounding
        if row < len(bends):
            new_share, gap[row] = ranges.chords(form[0], radius[row])
            turn = new_share - share[row]
            share[row] = new_share
            np.multiply(form, turn, out=bends[row, :end])
            bends[row, 0] += gap[row]
            bends[row, end] = gap[row]
            bend_slack[row] = abs(turn) * slack[row] + rounding

    is_above, is_below = forms[:, 0] > radius, forms[:, 0] < -radius
    positive |= (bit * is_above[:-1]).sum(0)
    negative |= (bit * is_below[:-1]).sum(0)
    bit &= ~(positive | negative)
    return patches, ~(is_above[-1] | is_below[-1])


def _may_meet(patches: Patches) -> Bool[np.ndarray, " patches"]:
    """Whether its d forms may vanish at once, by Gauss-Jordan elimination. Any multipliers are sound."""
    d = len(patches.forms)
    rows = patches.forms[:, : 1 + d].copy()
    rows[:, 0] -= patches.forms[:, 1 + d :].sum(1)  # where a neuron is zero, its symbol is -1
    slack = patches.slack + _ROUNDING * abs(patches.forms).sum(1)
    may_meet = np.ones(len(patches.box), bool)
    for pivot in range(d):
        column = np.einsum("rjn,jn->rn", rows[:, 1:], _largest(abs(rows[pivot, 1:])))
        multiples = column / column[pivot]
        multiples[pivot] = 0
        rows -= multiples[:, None] * rows[pivot]
        reach = abs(rows[:, 1:]).sum(1)
        slack = 1.01 * (slack + abs(multiples) * slack[pivot]) + _ROUNDING * (reach + abs(rows[:, 0]))
        may_meet &= ~(abs(rows[:, 0]) > reach + slack).any(0)
    return may_meet


def _largest(values: Float[np.ndarray, "d patches"]) -> Float[np.ndarray, "d patches"]:
    """1 at the first of the largest of each patch, and 0 elsewhere. This is quicker than argmax."""
    is_largest = values == values.max(0)
    for axis in range(1, len(values)):
        is_largest[axis] &= ~is_largest[:axis].any(0)
    return is_largest.astype(float)
