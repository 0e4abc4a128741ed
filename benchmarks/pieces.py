"""Suites on one network in pieces: counting past memory, a trained surface, wide layers, and more cores."""

import os
import time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxpoly
from benchmarks.common import (
    Layers,
    Options,
    Table,
    first_and_warm,
    he_network,
    isolated,
    peak_memory_gb,
    reshuffled,
    timed,
    widths_of,
)
from benchmarks.vertices import BOX, extract

COUNT = ("4-48-48-48-1", "4-90-90-90-1")
SURFACE = ("3-32-32-32-32-1", "3-128-128-128-128-1")
WIDE = ("2-256-256-256-256-1", "2-512-512-512-1")
CORES = ("3-48-48-48-48-1", "4-24-24-24-1")


def _count(name: str) -> tuple[Any, ...]:
    layers = he_network(widths_of(name))
    seconds, counts = timed(lambda: jaxpoly.count_cells(layers, domain=BOX, progress=False))
    return counts.f_vector[0], counts.num_regions, seconds, time.process_time(), peak_memory_gb()


def count(options: Options) -> None:
    table = Table(
        "count_cells in a box: a first call.",
        *("widths", "vertices", "regions", "seconds", "CPU seconds", "peak GB"),
    )
    for name in options.rows(COUNT):
        table.row(name, *isolated(_count, name))


def trained_torus(name: str) -> Layers:
    """A network fitted to the signed distance to a torus, whose errors near the surface weigh most."""

    def distance(x: jax.Array) -> jax.Array:
        return jnp.hypot(jnp.hypot(x[:, 0], x[:, 1]) - 0.55, x[:, 2]) - 0.25

    def loss(layers: Any, x: jax.Array) -> jax.Array:
        values = x
        for kernel, bias in layers[:-1]:
            values = jax.nn.relu(values @ kernel + bias)
        errors = (values @ layers[-1][0] + layers[-1][1])[:, 0] - distance(x)
        return (jnp.abs(errors) / (0.1 + jnp.abs(distance(x)))).mean()

    def step(state: Any, key: jax.Array) -> tuple[Any, None]:
        layers, moments = state
        gradient = jax.grad(loss)(layers, jax.random.uniform(key, (512, 3), minval=-1, maxval=1))
        updates, moments = optimizer.update(gradient, moments)
        return (optax.apply_updates(layers, updates), moments), None

    steps = 4000
    optimizer = optax.adam(optax.cosine_decay_schedule(2e-3, steps))
    first = he_network(widths_of(name))
    (layers, _), _ = jax.lax.scan(
        step, (first, optimizer.init(first)), jax.random.split(jax.random.key(0), steps)
    )
    return jax.tree.map(np.asarray, layers)


def _surface(layers: Layers) -> tuple[Any, ...]:
    def meshed() -> tuple[Any, ...]:
        boundary = jaxpoly.boundary_of(layers, domain=BOX, progress=False)
        return len(boundary.mesh()[0]), boundary.betti()

    first, _ = timed(meshed)
    before = time.process_time()
    warm, found = timed(meshed)
    return *found, first, warm, time.process_time() - before, peak_memory_gb()


def surface(options: Options) -> None:
    table = Table(
        "boundary_of, the mesh and the Betti numbers of a network trained on the distance to a torus.",
        *("widths", "vertices", "Betti numbers", "first s", "warm s", "warm CPU s", "peak GB"),
    )
    for name in options.rows(SURFACE):
        table.row(name, *isolated(_surface, isolated(trained_torus, name)))


def _vertices(name: str) -> tuple[Any, ...]:
    timing, cx = first_and_warm(
        lambda layers: extract(layers, BOX), reshuffled(he_network(widths_of(name)), 2)
    )
    return len(cx.vertices), *timing


def wide(options: Options) -> None:
    table = Table("Wide networks in a box.", "widths", "vertices", "first s", "warm s", "peak GB")
    for name in options.rows(WIDE):
        table.row(name, *isolated(_vertices, name))


def cores(options: Options) -> None:
    if not hasattr(os, "sched_setaffinity"):
        return
    every = os.sched_getaffinity(0)
    table = Table(
        f"One core against all {len(every)}, warm, in a box.", "widths", "one core s", "all cores s", "gain"
    )
    for name in options.rows(CORES):
        os.sched_setaffinity(0, {min(every)})  # which a child process inherits
        try:
            one = isolated(_vertices, name)[1]
        finally:
            os.sched_setaffinity(0, every)
        all_cores = isolated(_vertices, name)[1]
        table.row(name, one, all_cores, one / all_cores)
