"""Suites on all of R^d, through to the compactified Betti numbers, beside relucent."""

import time
from functools import cache
from typing import Any

import numpy as np

from benchmarks import peers
from benchmarks.common import (
    Layers,
    Options,
    Table,
    Timing,
    first_and_warm,
    flax_tree,
    isolated,
    normal_stack,
    peak_memory_gb,
    ratio,
    timed,
    widths_of,
)

ROWS = ("2-15-15-1", "3-13-13-1", "4-8-8-1")
FIRST_CALL = "3-13-13-1"
NETWORKS, MANY = 1000, 100_000


@cache
def relucent(name: str) -> peers.Relucent:
    return isolated(peers.relucent_betti, name)


def _stacks(name: str) -> tuple[Timing, Timing]:
    # Imported here, so that `_first_call` finds a process without JAX.
    import jaxpoly
    from benchmarks.models import flax_stack

    def betti(stack: Any) -> np.ndarray:
        return jaxpoly.complexes_of(stack, progress=False).boundary_betti(compactified=True)

    widths, rng = widths_of(name), np.random.default_rng(0)
    normal, _ = first_and_warm(betti, [flax_tree(normal_stack(widths, NETWORKS, rng)) for _ in range(2)])
    default, _ = first_and_warm(betti, [flax_stack(widths, NETWORKS, seed) for seed in range(2)])
    return normal, default


def _first_call(layers: Layers) -> tuple[float, float, tuple[int, ...]]:
    start = time.perf_counter()
    import jaxpoly

    importing = time.perf_counter() - start
    betti = jaxpoly.complex_of(layers, progress=False).decision_boundary().betti(compactified=True)
    return importing, time.perf_counter() - start, tuple(betti)


def paper(options: Options) -> None:
    table = Table(
        f"Betti numbers of {NETWORKS:,} standard normal networks, and of as many Flax initializations. "
        "Times are per network. The peer is relucent, on one network.",
        *("widths", "first ms", "warm ms", "peak GB", "peer s", "peer / warm", "Flax ms", "Flax / warm"),
    )
    for name in options.rows(ROWS):
        normal, default = isolated(_stacks, name)
        warm, flax = normal.warm / NETWORKS, default.warm / NETWORKS
        peer = relucent(name).seconds if options.relucent else None
        ours = (1e3 * normal.first / NETWORKS, 1e3 * warm, normal.peak_gb)
        table.row(name, *ours, peer, ratio(peer, warm), 1e3 * flax, flax / warm)


def first_call(options: Options) -> None:
    table = Table(
        "From the import to the Betti numbers, in a new process with no compilation cache. "
        "The peer is relucent, which adds no point at infinity to a compact boundary.",
        *("widths", "import s", "total s", "Betti numbers", "peer s", "peer's numbers", "peer / total"),
    )
    for name in options.rows([FIRST_CALL]):
        layers, peer, peer_betti = peers.paper_network(name), None, None
        if options.relucent:
            run = relucent(name)
            layers, peer, peer_betti = run.layers, run.importing + run.seconds, run.betti
        importing, total, betti = isolated(_first_call, layers)
        table.row(name, importing, total, betti, peer, peer_betti, ratio(peer, total))


def _many(name: str) -> tuple[Any, ...]:
    import jaxpoly

    stack = flax_tree(normal_stack(widths_of(name), MANY, np.random.default_rng(0)))
    seconds, betti = timed(lambda: jaxpoly.complexes_of(stack).boundary_betti(compactified=True))
    return len(betti), seconds, peak_memory_gb()


def many(options: Options) -> None:
    table = Table(
        "Betti numbers of a very large batch, in one call.", "widths", "networks", "total s", "peak GB"
    )
    for name in options.rows([FIRST_CALL]):
        table.row(name, *isolated(_many, name))
