"""Counts cells: those of a generic complex from its vertices, and any others by listing them."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from jaxtyping import Bool, Int, UInt32

from jaxpoly._bits import bit_counts, has_surplus
from jaxpoly._extraction import choice, rows
from jaxpoly._extraction.programs import DeviceFull
from jaxpoly._extraction.strategies import NUMPY, Strategy, room_for
from jaxpoly._kernel import MAX_ROWS, Counts, count, hash_terms
from jaxpoly._kernel.arrays import padded
from jaxpoly._problem import Skeleton
from jaxpoly._problem.counting import question_for
from jaxpoly._topology import Coarsening

_MOST_REFINED = 2**10
_SALTS = 3
_NOMINAL_SECONDS = 6e-8  # that NumPy spends on a half

Table = Int[np.ndarray, "members d+1"]
Cuts = UInt32[np.ndarray, "2 words"] | None  # see `Question`


def cell_counts(
    skeleton: Skeleton,
    *,
    hidden: bool = False,
    cuts: Cuts = None,
    cells: Callable[[], Coarsening] | None = None,
) -> Table:
    """Each member's f-vector, or with `hidden` that of its hidden neurons alone.

    `cells` gives the list of them, for a caller that wants to keep it.
    """
    table = np.zeros((len(skeleton.counts), skeleton.columns.dimension + 1), np.int64)
    is_known = np.zeros(len(table), bool)
    if not skeleton.columns.axes and skeleton.counts.sum() <= MAX_ROWS:
        table, is_known = _from_vertices(skeleton, hidden, cuts)
    if is_known.all():
        return table
    if cells is None:
        rest = rows.fetched(skeleton, np.repeat(~is_known, skeleton.counts) if is_known.any() else None)
        cells = (rest.without_output() if hidden else rest).cells
    return np.where(is_known[:, None], table, _from_cells(skeleton, cells(), cuts))


def _from_cells(skeleton: Skeleton, cells: Coarsening, cuts: Cuts) -> Table:
    members = len(skeleton.counts)
    dimensions = range(skeleton.columns.dimension + 1)
    if cuts is None:
        return np.stack([np.bincount(cells[k].member, minlength=members) for k in dimensions], 1)
    table = np.zeros((members, len(dimensions)), np.int64)
    walls = skeleton.columns.wall_words
    for k in dimensions:
        lower, upper = (bit_counts(walls(cells[k].zero) & walls(words[None])) for words in cuts)
        for j, number in enumerate(np.bincount(lower[upper == 0])):
            table[0, k + j] += (-1) ** j * number
    return table


def _from_vertices(
    skeleton: Skeleton, hidden: bool, cuts: Cuts
) -> tuple[Table, Bool[np.ndarray, " members"]]:
    """The table, and the members for which it holds."""
    columns = skeleton.columns
    member = skeleton.members()
    counted = ~columns.mask(columns.head_bits if hidden else columns.head_bits[:0])
    is_known = np.ones(len(skeleton.counts), bool)
    is_known[member[rows.flagged(skeleton, has_surplus, counted)]] = False
    if not is_known.any():
        return np.zeros((len(is_known), columns.dimension + 1), np.int64), is_known

    counts = _counted(skeleton, hidden, cuts)
    unsure = np.flatnonzero(counts.is_unsure)
    if 0 < len(unsure) <= _MOST_REFINED and not skeleton.problem.batch:
        counts = _counted(_refined(skeleton, unsure), hidden, cuts)
    is_known[member[counts.is_unsure]] = False
    return counts.cells, is_known & ~counts.collided


def _refined(skeleton: Skeleton, chosen: Int[np.ndarray, " n"]) -> Skeleton:
    """With these vertices' coordinates correctly rounded."""
    point = skeleton.vertices.point.copy()
    error = skeleton.vertices.error.copy()
    point[chosen] = skeleton.rounded_points(chosen)
    error[chosen] = 2.0**-52 * np.abs(point[chosen]).sum(1) + 2.0**-1000
    return replace(skeleton, vertices=skeleton.vertices._replace(point=point, error=error))


def _counted(skeleton: Skeleton, hidden: bool, cuts: Cuts) -> Counts:
    """A GPU counts its own rows, and others if they are many. On a CPU, NumPy is as quick as a program."""
    if (device := rows.device_of(skeleton)) is not None:
        strategy: Strategy = replace(choice.compiled(), devices=(device,))
    else:
        used = skeleton.counts.sum()
        program = count, skeleton.columns.layout, room_for(used)
        strategy = choice.choose(program, 0, _NOMINAL_SECONDS * 2 * skeleton.columns.dimension * used)
        strategy = strategy if strategy.is_remote else NUMPY
    try:
        return _launched(strategy, skeleton, hidden, cuts)
    except DeviceFull:
        return _launched(NUMPY, rows.fetched(skeleton), hidden, cuts)


def _launched(strategy: Strategy, skeleton: Skeleton, hidden: bool, cuts: Cuts) -> Counts:
    problem, vertices, member = skeleton.problem, skeleton.vertices, skeleton.members()
    members, used = len(skeleton.counts), len(member)
    with np.errstate(all="ignore"):
        question = question_for(problem, hidden=hidden)._replace(cuts=cuts)
    if strategy.way == "compiled":  # padding lets a few programs serve all sizes
        if rows.device_of(skeleton) is None:
            vertices = vertices.map(lambda part: padded(part, room_for(used)))
        member = padded(member, len(vertices.error))
        width = 1 if members == 1 else max(1 << (members - 1).bit_length(), 32)
        terms, slopes, rounding = (
            padded(part, width) for part in (question.terms, question.slopes, question.rounding)
        )
        question = question._replace(terms=terms, slopes=slopes, rounding=rounding)

    plan = strategy.plan(problem.columns.layout.shape, len(member))
    for salt in range(_SALTS):
        hashing = hash_terms(problem.columns.layout, salt)
        counts = rows.on_host(
            strategy.call(count, plan, hashing, question, vertices, member, np.int32(used)), skeleton.tally
        )
        skeleton.tally.launches += strategy.way == "compiled"
        if not counts.collided:
            break
    return Counts(counts.cells[:members], counts.is_unsure[:used], counts.collided)
