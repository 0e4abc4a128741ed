"""The lanes and the waits of a GPU's plans beside a CPU's. They are counted, so any device gives the same."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from typing import Any
from unittest import mock

import jax
import numpy as np
from jax import lax

import jaxpoly
from benchmarks.common import Options, Table, he_network, isolated, normal_stack, widths_of
from jaxpoly import _caches
from jaxpoly._extraction import choice, strategies
from jaxpoly._kernel import pair_by_table

# The most waits of the host. A batch's are for one launch, through to its Betti numbers.
WORKLOADS = {
    "2-15-15-1": 42,
    "3-32-32-32-1": 163,
    "4-24-24-24-1": 163,
    "256 of 2-15-15-1": 163,
    "256 of 3-13-13-1": 163,
}
FREE_LANES = 2**16  # a GPU's step with fewer takes as long as its launch, so its idle lanes are left out
MOST_SOLVES, MOST_PAIRINGS = 2, 3  # times the lanes of a CPU's plans

_programs = _caches.Shelf(room=64)  # these count as they run, so no other caller gets them


@dataclass
class Seen:
    waits: int = 0  # reads by the host, and tests of a run-time condition
    reads: int = 0
    fetched: int = 0  # bytes
    steps: dict[str, list[tuple[int, int]]] = field(default_factory=dict)  # the lanes and busy lanes of each

    def lanes(self, work: str, free: int) -> int:
        return sum(busy if lanes < free else lanes for lanes, busy in self.steps[work])


_seen = Seen()


def _wait() -> None:
    _seen.waits += 1


def _note_step(work: str, plan: Any, is_busy: jax.Array) -> None:
    counts = jax.numpy.stack([is_busy.size, is_busy.sum()])
    counts = lax.psum(counts, "networks") if plan.batched else counts
    jax.debug.callback(lambda own: _seen.steps.setdefault(work, []).append(tuple(own.tolist())), counts)


@contextmanager
def watching() -> Iterator[Seen]:
    """Counts what the programs that run in the block do, from outside the package."""
    advance: Any = import_module("jaxpoly._kernel.advance")  # the package has a function of that name
    while_loop, fori_loop, cond, device_get = lax.while_loop, lax.fori_loop, lax.cond, jax.device_get
    solve, record = advance.solve, pair_by_table._record

    def counted_while(goes_on: Any, step: Any, state: Any) -> Any:
        def tested(state: Any) -> Any:
            jax.debug.callback(_wait)
            return goes_on(state)

        return while_loop(tested, step, state)

    def counted_fori(start: Any, stop: Any, step: Any, state: Any) -> Any:
        if not isinstance(stop, jax.core.Tracer):
            return fori_loop(start, stop, step, state)
        return counted_while(lambda s: s[0] < stop, lambda s: (s[0] + 1, step(*s)), (start, state))[1]

    def counted_cond(*arguments: Any) -> Any:
        jax.debug.callback(_wait)
        return cond(*arguments)

    def counted_get(arrays: Any) -> Any:
        arrays = device_get(arrays)
        _seen.fetched += sum(np.asarray(part).nbytes for part in jax.tree.leaves(arrays))
        _seen.reads += 1
        _wait()
        return arrays

    def counted_solve(plan: Any, weights: Any, tile: Any) -> Any:
        if plan.xp is not np:
            _note_step("solve", plan, tile.basis[-1] > 0)
        return solve(plan, weights, tile)

    def counted_record(plan: Any, claims: Any, *others: Any) -> Any:
        _note_step("pairing", plan, claims.entries != 0)
        return record(plan, claims, *others)

    _seen.__init__()
    with ExitStack() as stack:
        for owner, name, new in (
            (lax, "while_loop", counted_while),
            (lax, "fori_loop", counted_fori),
            (lax, "cond", counted_cond),
            (jax, "device_get", counted_get),
            (advance, "solve", counted_solve),
            (pair_by_table, "_record", counted_record),
            (_caches, "programs", _programs),
        ):
            stack.enter_context(mock.patch.object(owner, name, new))
        yield _seen


def _count(name: str, as_gpu: bool) -> tuple[float, float, int]:
    """The solve lanes and the pairing lanes for each vertex, and the waits."""
    count, _, widths = name.rpartition(" of ")
    strategy = (strategies.OnGpu if as_gpu else strategies.OnCpu)(choice.compiled().devices[:1])
    with choice.forcing(strategy), watching() as seen:
        if count:
            batch = jaxpoly.complexes_of(
                normal_stack(widths_of(widths), int(count), np.random.default_rng(0))
            )
            batch.boundary_betti()
            skeletons = [chunk.found for chunk in batch._chunks]
        else:
            skeletons = [
                jaxpoly.complex_of(he_network(widths_of(widths)), domain=jaxpoly.Box(-1, 1))._skeleton
            ]
        jax.effects_barrier()
    vertices = sum(skeleton.counts.sum() for skeleton in skeletons)
    lanes = partial(seen.lanes, free=FREE_LANES * as_gpu)
    return lanes("solve") / vertices, lanes("pairing") / vertices, seen.waits


def gpu_plans(options: Options) -> None:
    table = Table(
        "Lanes for each vertex, in [-1, 1]^d or for a batch on R^d, and the waits of the host.",
        *(
            "work",
            "CPU's solves",
            "GPU's solves",
            "CPU's pairings",
            "GPU's pairings",
            "GPU's waits",
            "most waits",
        ),
    )
    wasteful = []
    for name in options.rows(WORKLOADS):
        (cpu_solves, cpu_pairings, _), (solves, pairings, waits) = (
            isolated(_count, name, own) for own in (False, True)
        )
        table.row(name, cpu_solves, solves, cpu_pairings, pairings, waits, WORKLOADS[name])
        if (
            solves > MOST_SOLVES * cpu_solves
            or pairings > MOST_PAIRINGS * cpu_pairings
            or waits > WORKLOADS[name]
        ):
            wasteful.append(name)
    if wasteful:
        sys.exit(f"The GPU's plans waste lanes or wait too often for {', '.join(wasteful)}.")
