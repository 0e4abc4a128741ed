"""The f-vectors of a skeleton's members, and their numbers of linear regions.

A generic complex of any size is counted on the device, from its vertices. For the others, the host lists the
cells.
"""

from dataclasses import replace

import numpy as np
from jaxtyping import Bool, Int

from jaxpoly._extraction import devices, plans
from jaxpoly._extraction.programs import DeviceFull, program, refusing_when_full
from jaxpoly._extraction.settings import eagerly
from jaxpoly._kernel import MAX_ROWS, Counts, Vertices, count, hash_terms
from jaxpoly._problem import ExactSigns, Skeleton
from jaxpoly._problem.counting import question_for
from jaxpoly._problem.skeleton import take

_WORTH_COMPILING = 2**18  # vertices times the cells around each. The host lists so few in a blink.
_LEAST_ROOM = 2**16
_MOST_REFINED = 2**10


def count_on_device(skeleton: Skeleton, *, hidden: bool) -> Int[np.ndarray, "members d+1"]:
    """The f-vectors, or with `hidden` those of the hidden neurons alone. A row of -1 is left to the host."""
    columns = skeleton.columns
    rows = len(skeleton.vertices.basis)
    member = np.repeat(np.arange(len(skeleton.counts), dtype=np.int32), skeleton.counts)
    table = np.full((len(skeleton.counts), columns.dimension + 1), -1)
    if columns.axes or rows > MAX_ROWS or rows * 3**columns.dimension < _WORTH_COMPILING:
        return table
    is_known = np.ones(len(table), bool)
    is_known[member[_has_surplus(skeleton, hidden)]] = False
    if not is_known.any():
        return table

    try:
        counts = _launch(skeleton, member, hidden)
        unsure = np.flatnonzero(counts.is_unsure[:rows] & is_known[member])
        if 0 < len(unsure) <= _MOST_REFINED and not skeleton.problem.batch:
            counts = _launch(_refined(skeleton, unsure), member, hidden)
    except DeviceFull:
        return table
    is_known[member[counts.is_unsure[:rows]]] = False
    return np.where(is_known[:, None] & ~counts.collided, counts.cells[: len(table)], table)


def _has_surplus(skeleton: Skeleton, hidden: bool) -> Bool[np.ndarray, " vertices"]:
    """Which finite vertices have more than d zeros."""
    zero = skeleton.vertices.zero
    if hidden:
        zero = zero & ~skeleton.columns.mask(skeleton.columns.head_bits)
    zeros = np.einsum("vw->v", np.bitwise_count(zero), dtype=np.int32)  # quicker than a sum over short rows
    return (zeros > skeleton.columns.dimension) & skeleton.problem.is_finite(zero)


def _refined(skeleton: Skeleton, rows: Int[np.ndarray, " n"]) -> Skeleton:
    """With these vertices' coordinates correctly rounded."""
    point = skeleton.vertices.point.copy()
    error = skeleton.vertices.error.copy()
    point[rows] = ExactSigns(skeleton.problem).points(take(skeleton.vertices, rows))
    error[rows] = 2.0**-52 * np.abs(point[rows]).sum(1) + 2.0**-1000
    return replace(skeleton, vertices=skeleton.vertices._replace(point=point, error=error))


def _launch(skeleton: Skeleton, member: Int[np.ndarray, " vertices"], hidden: bool) -> Counts:
    shape = skeleton.columns.layout.shared_shape
    room = _LEAST_ROOM
    while room < len(member):
        room *= 4 if room < 2**20 else 2
    members = 1 if len(skeleton.counts) == 1 else max(1 << (len(skeleton.counts) - 1).bit_length(), 32)
    with np.errstate(all="ignore"):
        question = question_for(skeleton.problem, shape.words, hidden=hidden)
    question = question._replace(
        terms=_padded(question.terms, members),
        slopes=_padded(question.slopes, members),
        rounding=_padded(question.rounding, members),
    )
    found = skeleton.vertices
    vertices = Vertices(
        _padded(found.positive, room, shape.words),
        _padded(found.zero, room, shape.words),
        *(_padded(part, room) for part in (found.basis, found.point, found.error)),
    )
    terms = hash_terms(shape.words, shape.wall_words, 0)
    with eagerly(), refusing_when_full():
        variant = members, question.beaten_by.shape
        launch = program(count, plans.plan_for(shape, room), devices.local()[:1], variant=variant)
        counts = launch(terms, question, vertices, _padded(member, room), np.int32(len(member)))
        skeleton.tally.launches += 1
        skeleton.tally.synchronisations += 1
        return Counts(*map(np.asarray, counts))


def _padded(array: np.ndarray, *sizes: int) -> np.ndarray:
    """With zeros, to these sizes on its first axes."""
    padded = np.zeros((*sizes, *array.shape[len(sizes) :]), array.dtype)
    padded[tuple(map(slice, array.shape))] = array
    return padded
