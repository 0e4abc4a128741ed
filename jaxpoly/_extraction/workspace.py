"""A store on the device, and the launches that work in it. Use it inside `eagerly`."""

import time
from dataclasses import replace
from math import prod
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Int

from jaxpoly import _caches
from jaxpoly._extraction import devices, plans
from jaxpoly._extraction.programs import program, sharding
from jaxpoly._kernel import (
    Cursor,
    Plan,
    Selection,
    Store,
    Tables,
    Vertices,
    Weights,
    advance,
    settle,
    store_shapes,
)
from jaxpoly._problem.tally import Tally

_SLOW_ROOM = 2**20  # a launch with more may take so long that Ctrl-C must get through
_PARTS = 64  # of a GPU's store, which is fetched a part at a time


class Workspace:
    def __init__(self, plan: Plan, tables: Tables, weights: Weights, tally: Tally) -> None:
        self.plan = plan
        self._batch = weights.roundoff.shape
        self._where = devices.local() if self._batch else devices.local()[:1]
        self._tables = tables
        self._weights = weights
        self._tally = tally
        self._launches = 0
        self._loop_tests = 0
        self._store: Store = _caches.buffers.take(lambda key: key[0] == self._key) or self._empty_store()

    @property
    def _key(self) -> tuple[Any, ...]:
        return replace(self.plan, is_plain=False), self._batch, self._where

    def advance(
        self, cursor: Int[np.ndarray, "*batch fields"], given: Selection, budget: int
    ) -> tuple[np.ndarray, Selection]:
        """One launch. The doubts that come back are still on the device."""
        self._launches += 1
        if self._launches == 2:  # Most runs take one launch. The others need not send the weights each time.
            self._weights = jax.device_put(self._weights, sharding(self._where))
        launch = program(advance, self.plan, self._where, shared=2, own=4, donated=1, variant=self._batch)
        self._store, moved, doubts = launch(
            self._tables, np.int32(budget), self._weights, self._store, cursor, given
        )
        self._tally.launches += 1
        while self.plan.room > _SLOW_ROOM and not moved.is_ready():
            time.sleep(0.002)
        cursor = self.fetch(moved)
        if self.plan.for_gpu:
            loop_tests = int(Cursor.of(cursor).loop_tests.max())
            self._tally.synchronisations += loop_tests - self._loop_tests + 1
            self._loop_tests = loop_tests
        return cursor, doubts

    def settle(self, doubts: Selection) -> tuple[Vertices, Bool[np.ndarray, "*batch window"]]:
        """The doubts after the device's slower tiers, and which of them are now certain."""
        plan = plans.without_buffers(self.plan)
        launch = program(settle, plan, self._where, shared=1, own=2, variant=self._batch)
        self._tally.launches += 1
        verdicts, loop_tests = self.fetch(launch(self._tables, self._weights, doubts))
        self._tally.synchronisations += int(loop_tests.max()) * self.plan.for_gpu
        return verdicts

    def fetch(self, arrays: Any) -> Any:
        self._tally.synchronisations += 1
        return jax.tree.map(np.array, jax.device_get(arrays) if self.plan.for_gpu else arrays)

    def vertices(self, counts: Int[np.ndarray, " members"]) -> list[Vertices]:
        """The first rows of each member, in parts. On a CPU they are views, which `release` ends."""
        self._tally.synchronisations += 1
        if not self.plan.for_gpu:
            shards = [jax.tree.map(np.asarray, self.on_device(shard)) for shard in range(len(self._where))]
            members = [own for shard in shards for own in zip(*shard, strict=True)] if self._batch else shards
            return [Vertices(*(part[:n] for part in own)) for own, n in zip(members, counts, strict=True)]
        parts = []
        for shard in range(len(self._where)):
            own = np.split(counts, len(self._where))[shard].astype(np.int32)
            vertices = self.on_device(shard)
            launch = program(_part_of_rows, self.plan, self._where[shard : shard + 1], variant=self._batch)
            size = _part_size(self.plan, len(own))
            for first in range(0, int(own.sum()), size):
                parts.append((launch(vertices, own, np.int32(first)), min(size, own.sum() - first)))
        self._tally.launches += len(parts)
        return [Vertices(*(array[:count] for array in part)) for part, count in jax.device_get(parts)]

    def on_device(self, shard: int) -> Vertices:
        """The buffers of one device's members, which `release` ends."""
        return jax.tree.map(lambda part: part.addressable_data(shard), self._store.vertices)

    def release(self) -> None:
        """Keeps the store for another call, since fresh memory is slow to touch."""
        size = plans.store_bytes(self.plan) * prod(self._batch)
        _caches.buffers.put((self._key, id(self._store)), self._store, size)

    def _empty_store(self) -> Store:
        self._tally.launches += 1
        members = np.zeros(self._batch, bool)
        return program(_zeros, self.plan, self._where, own=1, variant=self._batch)(members)


def has_spare_store(plan: Plan) -> bool:
    return _caches.buffers.has(lambda key: key[0][0] == plan)


def _zeros(plan: Plan, members: Bool[Array, "*batch"]) -> Store:
    return jax.tree.map(lambda part: jnp.zeros(members.shape + part.shape, part.dtype), store_shapes(plan))


def _part_size(plan: Plan, members: int) -> int:
    return max(members * plan.room // _PARTS, 2**10)


def used_rows(
    vertices: Vertices, counts: Int[Array, " members"], places: Int[Array, " n"]
) -> tuple[Int[Array, " n"], Vertices]:
    """Some places in the list of all the members' used rows: whose each is, and its vertex."""
    ends = jnp.cumsum(counts)
    member = jnp.searchsorted(ends, places, side="right", method="scan_unrolled")
    rows = places - (ends - counts)[member]
    index = (member, rows) if vertices.error.ndim > 1 else rows
    return member, jax.tree.map(lambda part: part[index], vertices)


def _part_of_rows(
    plan: Plan, vertices: Vertices, counts: Int[Array, " members"], first: Int[Array, ""]
) -> Vertices:
    return used_rows(vertices, counts, first + jnp.arange(_part_size(plan, len(counts)), dtype=np.int32))[1]
