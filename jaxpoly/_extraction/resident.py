"""A batch's vertices, left on the GPU that found them.

Copying them all would be most of the host's work. So cells are counted where the vertices are, and only the
rows that a question needs cross to the host.
"""

from copy import copy
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Int, UInt8, UInt32

from jaxpoly._extraction import counts, plans
from jaxpoly._extraction.programs import DeviceFull, Devices, program, refusing_when_full
from jaxpoly._extraction.settings import eagerly
from jaxpoly._extraction.workspace import used_rows
from jaxpoly._kernel import NOTES, Plan, Question, Vertices, count
from jaxpoly._kernel.tables import HashTerms
from jaxpoly._problem import Columns, Skeleton

_PARTS = 64  # rows cross in parts, of this share of the room


class Rows(NamedTuple):
    """The members' rows in one list on the device, and then spare ones."""

    vertices: Vertices
    member: Int[Array, " room"]  # past the last member in a spare row
    may_bound: UInt8[Array, " room//8"]  # a bit for each row: the output or some match is zero there


@dataclass(frozen=True)
class Resident:
    """It stands in for a `Skeleton` until one is fetched."""

    outline: Skeleton  # with everything but the vertices
    rows: Rows
    plan: Plan
    where: Devices
    width: int  # the most members that a launch of this kind has

    @classmethod
    def of(cls, outline: Skeleton, store: Vertices, used: Int[np.ndarray, " width"]) -> "Resident":
        """Copies the first rows of each network in one device's store. `outline` has those with any."""
        columns = outline.columns
        plan = plans.plan_for(columns.layout.shared_shape, counts.room_for(int(used.sum())))
        where = tuple(store.basis.devices())
        with eagerly(), refusing_when_full():
            launch = program(_listed, plan, where, variant=store.basis.shape)
            rows = jax.block_until_ready(launch(store, used.astype(np.int32), _head(columns, plan)))
        outline.tally.launches += 1
        outline.tally.synchronisations += 1
        return cls(outline, rows, plan, where, len(used))

    @property
    def columns(self) -> Columns:
        return self.outline.columns

    @property
    def counts(self) -> Int[np.ndarray, " members"]:
        return self.outline.counts

    @property
    def bytes(self) -> int:
        return sum(part.nbytes for part in jax.tree.leaves(self.rows))

    def fetched(self) -> Skeleton:
        return self._only(np.arange(self.counts.sum()))

    def of_members(self, members: Int[np.ndarray, " n"]) -> Skeleton:
        """The others keep their places, and have no vertices."""
        is_wanted = np.isin(np.arange(len(self.counts)), members)
        return self._only(np.flatnonzero(np.repeat(is_wanted, self.counts)))

    def on_boundary(self) -> Skeleton:
        """With all the vertices of the decision boundary. A classifier's has some others too."""
        self.outline.tally.synchronisations += 1
        with eagerly():
            flags = np.unpackbits(jax.device_get(self.rows.may_bound)).view(bool)
        return self._only(np.flatnonzero(flags))

    def cell_counts(self, *, hidden: bool) -> Int[np.ndarray, "members d+1"]:
        """As `count_on_device` gives them."""
        members = len(self.counts)
        used = int(self.counts.sum())
        unknown = np.full((members, self.columns.dimension + 1), -1)
        if not counts.suits_device(self.columns, used):
            return unknown
        terms, question = counts.asked(self.outline.problem, self.width, hidden)
        ignored = _head(self.columns, self.plan) * hidden
        try:
            with eagerly(), refusing_when_full():
                launch = program(
                    _counted, self.plan, self.where, variant=(self.width, question.beaten_by.shape)
                )
                cells, loop_tests = jax.device_get(
                    launch(terms, question, self.rows, np.int32(used), ignored)
                )
        except DeviceFull:
            return unknown
        self.outline.tally.launches += 1
        self.outline.tally.synchronisations += 1 + int(loop_tests)
        return cells[:members].astype(np.int64)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle or a copy is a skeleton, which needs no device."""
        return copy, (self.fetched(),)

    def _only(self, rows: Int[np.ndarray, " n"]) -> Skeleton:
        size = self.plan.room // _PARTS
        parts = np.resize(rows.astype(np.int32), (max(-(-len(rows) // size), 1), size))
        with eagerly(), refusing_when_full():
            launch = program(_taken, self.plan, self.where)
            fetched = jax.device_get([launch(self.rows.vertices, part) for part in parts])
        self.outline.tally.launches += len(parts)
        self.outline.tally.synchronisations += 1
        cut = (part.with_words(self.columns.layout.words) for part in fetched)
        vertices = Vertices(*(np.concatenate(arrays)[: len(rows)] for arrays in zip(*cut, strict=True)))
        own_counts = np.diff(np.searchsorted(rows, self.counts.cumsum()), prepend=0)
        return replace(self.outline, vertices=vertices, counts=own_counts)


def _head(columns: Columns, plan: Plan) -> UInt32[np.ndarray, " words"]:
    return np.pad(columns.mask(columns.head_bits), (0, plan.shape.words - columns.layout.words))


def _listed(plan: Plan, store: Vertices, used: Int[Array, " width"], head: UInt32[Array, " words"]) -> Rows:
    places = jnp.arange(plan.room, dtype=np.int32)
    member, vertices = used_rows(store, used, places)
    is_used = places < used.sum()
    numbers = jnp.cumsum(used > 0, dtype=np.int32) - 1  # those with no rows are left out
    return Rows(
        vertices._replace(zero=vertices.zero.at[:, 0].set(vertices.zero[:, 0] & ~NOTES)),
        jnp.where(is_used, numbers[member], len(used)),
        jnp.packbits(is_used & (vertices.zero & head).any(1)),
    )


def _taken(_: Plan, vertices: Vertices, rows: Int[Array, " part"]) -> Vertices:
    return jax.tree.map(lambda part: part[rows], vertices)


def _counted(
    plan: Plan,
    terms: HashTerms,
    question: Question,
    rows: Rows,
    used: Int[Array, ""],
    ignored: UInt32[Array, " words"],
) -> tuple[Int[Array, "width d+1"], Int[Array, ""]]:
    """The table, with -1 for each member that is not generic or has an unsure edge, and the loops' tests."""
    found = count(plan, terms, question, rows.vertices, rows.member, used)
    zero = rows.vertices.zero & ~ignored
    has_surplus = (jnp.bitwise_count(zero).sum(1) > plan.shape.dimension) & (zero[:, 0] & 1 == 0)
    width = len(found.cells)
    voided = jnp.where(has_surplus | found.is_unsure, rows.member, width)
    is_void = jnp.zeros(width, np.int32).at[voided].max(np.int32(1), mode="drop") > 0
    return jnp.where(is_void[:, None] | found.collided, -1, found.cells), found.loop_tests
