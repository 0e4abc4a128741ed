"""Suites on networks that defeat a plain float64 filter, and on counting cells."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

import jax
import numpy as np
import optax

import jaxpoly
from benchmarks.common import (
    Layers,
    Options,
    Table,
    Timing,
    first_and_warm,
    he_network,
    isolated,
    normal_stack,
    reshuffled,
    timed,
    widths_of,
)
from benchmarks.models import flax_network
from benchmarks.vertices import BOX, extract

WIDTHS = (3, 32, 32, 32, 1)
REPEATS = 3
COUNTED = ("3-40-40-40-1", "4-24-24-24-1")
COUNTED_BATCH, BATCH_SIZE = "4-8-8-1", 500


def trained() -> Layers:
    """Six layers of 50, fitted by Adam to the closest approach of two aircraft on straight courses."""
    rng = np.random.default_rng(0)
    states = rng.uniform(-1, 1, (1000, 128, 5)).astype(np.float32)
    distance, bearing, heading, own, other = np.moveaxis(states, -1, 0)
    place = (1.1 + distance) * np.exp(1j * np.pi * bearing)
    velocity = (1.2 + other) * np.exp(1j * np.pi * heading) - (1.2 + own)
    approach = np.abs(place + velocity * np.clip(-(place / velocity).real, 0, 2)).astype(np.float32)
    optimizer = optax.adam(1e-3)

    def loss(layers: Any, x: jax.Array, y: jax.Array) -> jax.Array:
        for kernel, bias in layers[:-1]:
            x = jax.nn.relu(x @ kernel + bias)
        return (((x @ layers[-1][0] + layers[-1][1])[:, 0] - y) ** 2).mean()

    def step(state: Any, batch: Any) -> tuple[Any, None]:
        layers, moments = state
        updates, moments = optimizer.update(jax.grad(loss)(layers, *batch), moments)
        return (optax.apply_updates(layers, updates), moments), None

    first = he_network((5, *[50] * 6, 1))
    (layers, _), _ = jax.lax.scan(step, (first, optimizer.init(first)), (states, approach))
    return jax.device_get(layers)


def twins() -> Layers:
    """A quarter of each hidden layer repeats other neurons, and half of those with the opposite sign."""
    layers = he_network(WIDTHS)
    signs = np.resize(np.float32([1, -1]), 8)
    for kernel, bias in layers[:-1]:
        kernel[:, -8:] = signs * kernel[:, :8]
        bias[-8:] = signs * bias[:8]
    return layers


def ternary() -> Layers:
    rng = np.random.default_rng(0)
    return [
        tuple(rng.integers(-1, 2, shape).astype(float) for shape in ((m, n), n)) for m, n in pairwise(WIDTHS)
    ]


def max_of_mins(functions: int = 8) -> Layers:
    """Of affine functions drawn with repeats. max(a, b) is (a + b + |a - b|) / 2, which takes four ReLUs."""
    [(kernel, bias)] = he_network((2, functions))
    leaves = np.random.default_rng(1).integers(functions, size=functions**2)
    maps = np.vstack([kernel, bias]).astype(float)[:, leaves]
    layers = []
    while (count := maps.shape[1]) > 1:
        sums = maps[:, ::2] + maps[:, 1::2]
        gaps = maps[:, ::2] - maps[:, 1::2]
        layers.append(np.hstack([sums, -sums, gaps, -gaps]))
        side = 1 if count <= functions else -1
        halves = [weight * np.eye(count // 2) / 2 for weight in (1, -1, side, side)]
        maps = np.vstack([*halves, np.zeros(count // 2)])
    return [(layer[:-1], layer[-1]) for layer in (*layers, maps)]


def distant(centre: float, radius: float) -> tuple[Layers, jaxpoly.Box]:
    """The generic network, moved and shrunk so that a small box holds what [-1, 1]^d did."""
    (kernel, bias), *later = he_network(WIDTHS)
    kernel = kernel.astype(float) / radius
    return [(kernel, bias - centre * kernel.sum(0)), *later], jaxpoly.Box(centre - radius, centre + radius)


KINDS: dict[str, Callable[[], tuple[Layers, jaxpoly.Box]]] = {
    "generic": lambda: (he_network(WIDTHS), BOX),
    "trained": lambda: (trained(), jaxpoly.Box(0.3, 0.4)),
    "30 layers": lambda: (he_network((2, *[12] * 30, 1)), BOX),
    "100 layers": lambda: (he_network((2, *[12] * 100, 1)), BOX),
    "vast box": lambda: (he_network(WIDTHS), jaxpoly.Box(-1e6, 1e6)),
    "small distant box": lambda: distant(100, 0.01),
    "zero biases": lambda: (flax_network(WIDTHS), BOX),
    "twins": lambda: (twins(), BOX),
    "ternary": lambda: (ternary(), BOX),
    "max of mins": lambda: (max_of_mins(), jaxpoly.Box(-2, 2)),
}


class Run(NamedTuple):
    timing: Timing
    vertices: int
    on_host: int


def _run(kind: str) -> Run:
    layers, box = KINDS[kind]()
    timing, cx = first_and_warm(lambda params: extract(params, box), reshuffled(layers, REPEATS))
    return Run(timing, len(cx.vertices), cx.stats.host_vertices)


def hard(options: Options) -> None:
    table = Table(
        "Trained, deep and degenerate networks, and awkward boxes: the vertices and their signs.",
        *("network", "vertices", "on the host", "share", "first s", "warm s", "µs / vertex"),
    )
    for kind in options.rows(KINDS):
        timing, vertices, on_host = isolated(_run, kind)
        share = f"{on_host / vertices:.2%}"
        table.row(kind, vertices, on_host, share, timing.first, timing.warm, 1e6 * timing.warm / vertices)


def _count(name: str) -> tuple[Any, ...]:
    """The best of a few runs, for each step alone."""

    def steps(layers: Layers) -> tuple[Any, ...]:
        finding, cx = timed(lambda: jaxpoly.complex_of(layers, domain=BOX, progress=False))
        counting, (f_vector, regions) = timed(lambda: (cx.f_vector, cx.num_regions))
        measuring, _ = timed(lambda: (cx.linear_regions().weights, cx.linear_regions().volumes()))
        return f_vector[0], regions, finding, counting, measuring

    return _least([steps(layers) for layers in reshuffled(he_network(widths_of(name)), REPEATS)])


def _count_batch(name: str) -> tuple[Any, ...]:
    def steps(stack: Layers) -> tuple[Any, ...]:
        finding, batch = timed(lambda: jaxpoly.complexes_of(stack, progress=False))
        counting, (f_vectors, regions) = timed(lambda: (batch.f_vectors, batch.num_regions))
        return f_vectors[:, 0].sum(), regions.sum(), finding, counting

    stack = normal_stack(widths_of(name), BATCH_SIZE, np.random.default_rng(0))
    return *_least([steps(stack) for _ in range(REPEATS)]), None


def _least(rows: list[tuple[Any, ...]]) -> tuple[Any, ...]:
    return tuple(map(min, zip(*rows, strict=True)))


def counts(options: Options) -> None:
    table = Table(
        "After the vertices: the f-vector and the number of regions, then the regions' maps and volumes.",
        *("widths", "vertices", "regions", "vertices s", "counts s", "maps and volumes s"),
    )
    for name in options.rows(COUNTED):
        table.row(name, *isolated(_count, name))
    for name in options.rows([COUNTED_BATCH]):
        table.row(f"{name}, {BATCH_SIZE} on R^d", *isolated(_count_batch, name))
