"""Suites that time the vertices and their sign sequences."""

import statistics
from functools import cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import jaxpoly
from benchmarks import peers
from benchmarks.common import (
    Layers,
    Options,
    Table,
    Timing,
    first_and_warm,
    he_network,
    isolated,
    ratio,
    reshuffled,
    widths_of,
)

BOX = jaxpoly.Box(-1, 1)
# Vertices and edges, as edge subdivision counts them in float64.
BOX_COUNTS = {
    "2-128-128-128-128-1": (81_086, 161_682),
    "3-32-32-32-1": (74_757, 219_852),
    "3-48-48-48-48-1": (679_125, 2_019_333),
    "4-16-16-16-1": (63_440, 238_798),
    "4-24-24-24-1": (518_292, 2_024_361),
    "6-10-10-10-1": (110_990, 551_616),
}
UNBOUNDED = ("2-128-128-128-128-1", "3-32-32-32-1", "4-16-16-16-1")
REPEATS = 7
SMALL, SMALL_REPEATS = "2-15-15-1", 50
SCALE = (
    *("2-640-640-640-1", "3-80-80-80-1", "4-28-28-28-1", "5-18-18-18-1", "6-12-12-12-1"),
    *("8-8-8-8-1", "10-6-6-6-1", "4-50-50-50-1"),
)
FLOOR_TILE = 2048


class Run(NamedTuple):
    timing: Timing
    vertices: int
    edges: int | None
    launches: int
    synchronisations: int


def network(name: str) -> Layers:
    return he_network(widths_of(name))


def extract(params: Any, domain: jaxpoly.Box | None) -> Any:
    """The timed work: the complex, with its vertices and signs in NumPy."""
    cx = jaxpoly.complex_of(params, domain=domain, progress=False)
    np.asarray(cx.vertices), np.asarray(cx.signs)
    return cx


def _measure(name: str, domain: jaxpoly.Box | None, repeats: int) -> Run:
    timing, cx = first_and_warm(lambda p: extract(p, domain), reshuffled(network(name), repeats))
    edges = cx.f_vector[1] if name in BOX_COUNTS and domain else None
    return Run(timing, len(cx.vertices), edges, cx.stats.launches, cx.stats.synchronisations)


@cache
def measure(name: str, domain: jaxpoly.Box | None) -> Run:
    repeats = SMALL_REPEATS if name == SMALL else 1 if name in SCALE else REPEATS
    return isolated(_measure, name, domain, repeats)


def _floors(names: list[str]) -> dict[str, float]:
    """The time of a tiled float64 forward pass that writes the signs of one point per vertex."""

    @jax.jit
    def signs(layers: Layers, tiles: jax.Array) -> jax.Array:
        def forward(x: jax.Array) -> jax.Array:
            columns = []
            for kernel, bias in layers:
                z = x @ kernel + bias
                columns.append(jnp.sign(z).astype(jnp.int8))
                x = jnp.maximum(z, 0)
            return jnp.hstack(columns)

        return jax.lax.map(forward, tiles)

    def floor(name: str) -> float:
        shape = (-(-BOX_COUNTS[name][0] // FLOOR_TILE), FLOOR_TILE, widths_of(name)[0])
        tiles = jnp.asarray(np.random.default_rng(0).uniform(-1, 1, shape))
        return first_and_warm(lambda p: np.asarray(signs(p, tiles)), reshuffled(network(name), 3))[0].warm

    with jax.enable_x64(True):
        return {name: floor(name) for name in names}


def box(options: Options) -> None:
    table = Table(
        "Vertices and sign sequences in [-1, 1]^d. The peer is edge subdivision.",
        *("widths", "vertices", "edges", "first s", "warm s", "peak GB"),
        *("peer s", "peer GB", "peer / first", "peer / warm", "floor s", "warm / floor"),
    )
    floors, speedups = isolated(_floors, options.rows(BOX_COUNTS)), []
    for name, floor in floors.items():
        run, peer = measure(name, BOX), (None, None)
        if (run.vertices, run.edges) != BOX_COUNTS[name]:
            raise SystemExit(
                f"{name}: {run.vertices} vertices and {run.edges} edges, not {BOX_COUNTS[name]}."
            )
        if options.edge_subdivision:
            peer = isolated(peers.edge_subdivision, options.edge_subdivision, [network(name)])[:2]
            speedups.append(peer[0] / run.timing.warm)
        first, warm, _ = run.timing
        ratios = ratio(peer[0], first), ratio(peer[0], warm)
        table.row(name, run.vertices, run.edges, *run.timing, *peer, *ratios, floor, warm / floor)
    if speedups:
        mean = statistics.geometric_mean(speedups)
        print(f"\nPeer / warm: geometric mean {mean:.3g}, least {min(speedups):.3g}.")


def unbounded(options: Options) -> None:
    table = Table(
        "All of R^d against the box, per vertex.",
        *("widths", "vertices", "first s", "warm s", "peak GB", "ns / vertex", "in the box", "ratio"),
    )
    for name in options.rows(UNBOUNDED):
        run = measure(name, None)
        whole, boxed = (1e9 * r.timing.warm / r.vertices for r in (run, measure(name, BOX)))
        table.row(name, run.vertices, *run.timing, whole, boxed, whole / boxed)


def small(options: Options) -> None:
    table = Table(
        "A small network in [-1, 1]^2, as in a training loop. The peer is edge subdivision.",
        *("widths", "vertices", "first ms", "warm ms", "peer ms", "peer / warm"),
    )
    for name in options.rows([SMALL]):
        run, peer = measure(name, BOX), None
        if options.edge_subdivision:
            networks = reshuffled(network(name), SMALL_REPEATS)
            peer = 1e3 * isolated(peers.edge_subdivision, options.edge_subdivision, networks).seconds
        warm = 1e3 * run.timing.warm
        table.row(name, run.vertices, 1e3 * run.timing.first, warm, peer, ratio(peer, warm))


def scale(options: Options) -> None:
    table = Table(
        "About a million vertices in a box, for each number of inputs, and then ten million.",
        *("widths", "vertices", "first s", "warm s", "peak GB"),
    )
    for name in options.rows(SCALE):
        run = measure(name, BOX)
        table.row(name, run.vertices, *run.timing)


def launches(options: Options) -> None:
    table = Table(
        "Programs launched and host synchronisations in one warm call, in a box.",
        *("widths", "layers", "neurons", "vertices", "launches", "synchronisations"),
    )
    for name in options.rows([SMALL, *BOX_COUNTS]):
        run, (_, *widths) = measure(name, BOX), widths_of(name)
        table.row(name, len(widths), sum(widths), run.vertices, run.launches, run.synchronisations)
