"""The f-vectors of a skeleton's members, and their numbers of linear regions.

A generic complex of any size is counted on the device, from its vertices. For the others, the host lists the
cells.
"""

from collections.abc import Iterator
from dataclasses import replace

import jax
import numpy as np
from jaxtyping import Bool, Int, UInt32

from jaxpoly._extraction import devices, plans
from jaxpoly._extraction.programs import DeviceFull, program, refusing_when_full
from jaxpoly._extraction.settings import eagerly
from jaxpoly._kernel import MAX_ROWS, Counts, Question, Vertices, count, hash_terms
from jaxpoly._kernel.tables import HashTerms
from jaxpoly._problem import Columns, ExactSigns, Problem, Skeleton
from jaxpoly._problem.counting import question_for
from jaxpoly._problem.skeleton import take
from jaxpoly._topology import starts_of

_WORTH_COMPILING = 2**18  # vertices times the cells around each. The host lists so few in a blink.
_LEAST_ROOM = 2**16
_CACHED_ROOM = 2**14  # a CPU counts a batch in groups whose table stays in its cache
_MOST_REFINED = 2**10
_SALTS = 3

Table = Int[np.ndarray, "members d+1"]
Cuts = UInt32[np.ndarray, "2 words"] | None  # see `Question`


def count_on_device(skeleton: Skeleton, *, hidden: bool, cuts: Cuts = None) -> Table:
    """The f-vectors, or with `hidden` those of the hidden neurons alone. A row of -1 is left to the host."""
    member = np.repeat(np.arange(len(skeleton.counts), dtype=np.int32), skeleton.counts)
    unknown = np.full((len(skeleton.counts), skeleton.columns.dimension + 1), -1)
    if not suits_device(skeleton.columns, len(member)):
        return unknown
    is_known = np.ones(len(unknown), bool)
    is_known[member[_has_surplus(skeleton, hidden)]] = False
    if not is_known.any():
        return unknown

    is_counted = is_known.take(member)
    if hidden and skeleton.columns.outputs:
        is_counted &= skeleton.vertices.basis[:, -1] < skeleton.columns.head_bits[0]
    try:
        table, unsure = _counted(skeleton, member, is_counted, hidden, cuts)
        if 0 < len(unsure) <= _MOST_REFINED and not skeleton.problem.batch:
            table, unsure = _counted(_refined(skeleton, unsure), member, is_counted, hidden, cuts)
    except DeviceFull:
        return unknown
    is_known[member[unsure]] = False
    return np.where(is_known[:, None], table, unknown)


def suits_device(columns: Columns, rows: int) -> bool:
    return not columns.axes and rows <= MAX_ROWS and rows * 3**columns.dimension >= _WORTH_COMPILING


def room_for(rows: int) -> int:
    room = _LEAST_ROOM
    while room < rows:
        room *= 4 if room < 2**20 else 2
    return room


def asked(problem: Problem, members: int, hidden: bool) -> tuple[HashTerms, Question]:
    """What the kernel's `count` takes beside the vertices, with room for so many members."""
    shape = problem.columns.layout.shared_shape
    with np.errstate(all="ignore"):
        question = question_for(problem, shape.words, hidden=hidden)
    return hash_terms(shape.words, shape.wall_words, 0), question._replace(
        terms=_padded(question.terms, members),
        slopes=_padded(question.slopes, members),
        rounding=_padded(question.rounding, members),
    )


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


def _counted(
    skeleton: Skeleton,
    member: Int[np.ndarray, " vertices"],
    is_counted: Bool[np.ndarray, " vertices"],
    hidden: bool,
    cuts: Cuts,
) -> tuple[Table, Int[np.ndarray, " unsure"]]:
    """The table, and the vertices with an edge that may rise or fall."""
    members = len(skeleton.counts)
    width = 1 if members == 1 else max(1 << (members - 1).bit_length(), 32)
    _, question = asked(skeleton.problem, width, hidden)
    if cuts is not None:
        question = question._replace(cuts=_padded(cuts, 2, question.beaten_by.shape[2]))
    ends_ray = skeleton.vertices.basis[:, 0] == 0
    table = np.zeros((members, skeleton.columns.dimension + 1), np.int64)
    unsure = []
    for span, room in _groups(skeleton.counts, member, is_counted & ~ends_ray):
        rows = span.start + np.flatnonzero(is_counted[span] & ~ends_ray[span])
        omitted = int(np.count_nonzero(is_counted[span])) - len(rows)
        counts = _launch(skeleton, question, rows, member.take(rows), omitted, room)
        table += counts.cells[:members]
        unsure.append(rows[counts.is_unsure[: len(rows)]])
        if counts.collided:
            table[member[span]] = -1
    return table, np.concatenate(unsure)


def _groups(
    counts: Int[np.ndarray, " members"],
    member: Int[np.ndarray, " vertices"],
    is_sent: Bool[np.ndarray, " vertices"],
) -> Iterator[tuple[slice, int]]:
    """The rows of the members that share a launch, and its room."""
    sent = np.bincount(member[is_sent], minlength=len(counts))
    if len(counts) == 1 or sent.max() > _CACHED_ROOM or not devices.on_cpu():
        yield slice(0, len(member)), room_for(sent.sum())
        return
    starts, sent_before = starts_of(counts), starts_of(sent)
    first = 0
    while first < len(counts):
        end = int(np.searchsorted(sent_before, sent_before[first] + _CACHED_ROOM, "right")) - 1
        yield slice(starts[first], starts[end]), _CACHED_ROOM
        first = end


def _launch(
    skeleton: Skeleton,
    question: Question,
    rows: Int[np.ndarray, " n"],
    member: Int[np.ndarray, " n"],
    omitted: int,
    room: int,
) -> Counts:
    shape = skeleton.columns.layout.shared_shape
    found = skeleton.vertices if len(rows) == len(skeleton.vertices.basis) else take(skeleton.vertices, rows)
    vertices = Vertices(
        _padded(found.positive, room, shape.words),
        _padded(found.zero, room, shape.words),
        *(_padded(part, room) for part in (found.basis, found.point, found.error)),
    )
    arguments = question, vertices, _padded(member, room), np.int32(len(rows)), np.int32(omitted)
    with eagerly(), refusing_when_full():
        plan = plans.plan_for(shape, room)
        variant = len(question.slopes), question.beaten_by.shape, question.cuts is None
        launch = program(count, plan, devices.local()[:1], variant=variant)
        for salt in range(_SALTS):
            counts = jax.device_get(launch(hash_terms(shape.words, shape.wall_words, salt), *arguments))
            skeleton.tally.launches += 1
            skeleton.tally.synchronisations += 1 + int(counts.loop_tests) * plan.for_gpu
            if not counts.collided:
                break
    return counts


def _padded(array: np.ndarray, *sizes: int) -> np.ndarray:
    """With zeros, to these sizes on its first axes."""
    padded = np.zeros((*sizes, *array.shape[len(sizes) :]), array.dtype)
    padded[tuple(map(slice, array.shape))] = array
    return padded
