"""The suites on the traced call, from Flax's default initialization, whose biases are all zero."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from benchmarks.common import Options, Table, Timing, first_and_warm, isolated, timed, widths_of
from benchmarks.models import MLP, ResNet, flax_stack
from jaxpoly import Box, PaddedComplex, complex_of, complexes_of, slice_through

BOX = Box(-1, 1)
STEPS = 300
TRAINED = {"2-16-16-1": 1024, "3-16-16-1": 8192}  # with the size for each
MEMBERS = 1000
INITIALIZED = {"2-16-16-1": 512, "3-8-8-1": 1024}


def training(options: Options) -> None:
    table = Table(
        f"Milliseconds a step, in one scan of {STEPS} Adam steps on 512 points, in a box.",
        *("widths", "size", "most vertices", "steps ok", "plain ms"),
        *("regions and Betti ms", "compile s", "penalty ms", "compile s"),
    )
    for name in options.rows(TRAINED):
        table.row(name, *isolated(_training_row, name))
    table = Table(
        "The same for a residual network with BatchNorm, on a slice through each minibatch of 64.",
        *("model", "most vertices", "steps ok", "plain ms", "regions and Betti ms", "compile s"),
    )
    for name in options.rows(["residual"]):
        table.row(name, *isolated(_residual_row))


def initializations(options: Options) -> None:
    table = Table(
        f"jit(vmap(...)) over {MEMBERS:,} initializations: the counts, Betti numbers and components.",
        *("widths", "domain", "size", "ok", "equal to eager", "warm ms each", "compile s"),
    )
    for name in options.rows(INITIALIZED):
        for domain in (BOX, None):
            table.row(name, "box" if domain else "R^d", *isolated(_initialized_row, name, domain))


def _training_row(name: str) -> tuple[Any, ...]:
    d, *widths = widths_of(name)
    model = MLP(widths)
    optimizer = optax.adam(0.02)
    points = np.random.default_rng(0).uniform(-1, 1, (512, d))
    labels = abs(np.linalg.norm(points, axis=1) - 0.6) < 0.2
    params = model.init(jax.random.key(0), points)
    padded = partial(complex_of, domain=BOX, size=TRAINED[name])

    def fit(params: Any) -> jax.Array:
        return optax.sigmoid_binary_cross_entropy(model.apply(params, points)[:, 0], labels).mean()

    def penalised(params: Any) -> jax.Array:
        measure = padded(params).boundary_measure()
        return fit(params) + 0.002 * jnp.where(jnp.isfinite(measure), measure, 0)

    def topology(params: Any) -> tuple[Any, ...]:
        p = padded(params)
        return p.status.needed, p.ok, p.num_regions, p.boundary_betti()

    def run(loss: Callable[[Any], jax.Array], log: Callable[[Any], Any]) -> tuple[Timing, Any]:
        def step(state: Any, _: None) -> tuple[Any, Any]:
            params, moments = state
            updates, moments = optimizer.update(jax.grad(loss)(params), moments)
            return (optax.apply_updates(params, updates), moments), log(params)

        train = jax.jit(lambda params: jax.lax.scan(step, (params, optimizer.init(params)), length=STEPS))
        return first_and_warm(lambda params: jax.block_until_ready(train(params))[1], [params] * 4)

    plain, _ = run(fit, lambda _: None)
    logged, (vertices, ok, *_) = run(fit, topology)
    penalty, _ = run(penalised, lambda _: None)
    return (
        *(TRAINED[name], int(vertices.max()), int(ok.sum()), 1e3 * plain.warm / STEPS),
        *(1e3 * logged.warm / STEPS, logged.compiling, 1e3 * penalty.warm / STEPS, penalty.compiling),
    )


def _residual_row() -> tuple[Any, ...]:
    model = ResNet()
    optimizer = optax.adam(0.02)
    batches = np.random.default_rng(1).normal(size=(STEPS, 64, 20)).astype(np.float32)
    start = model.init(jax.random.key(0), batches[0])

    def fit(params: Any, variables: Any, batch: jax.Array) -> tuple[jax.Array, Any]:
        logits, statistics = model.apply({**variables, "params": params}, batch, True, mutable="batch_stats")
        labels = batch[:, 0] * batch[:, 1] > 0
        return optax.sigmoid_binary_cross_entropy(logits[:, 0], labels).mean(), statistics

    def topology(variables: Any, batch: jax.Array) -> tuple[Any, ...]:
        p = complex_of(slice_through(partial(model.apply, variables), batch[:3], domain="hull"), size=1024)
        return p.status.needed, p.ok, p.num_regions, p.boundary_betti()

    def run(log: Callable[[Any, jax.Array], Any]) -> tuple[Timing, Any]:
        def step(state: Any, batch: jax.Array) -> tuple[Any, Any]:
            variables, moments = state
            gradient, statistics = jax.grad(fit, has_aux=True)(variables["params"], variables, batch)
            updates, moments = optimizer.update(gradient, moments)
            params = optax.apply_updates(variables["params"], updates)
            return ({"params": params, **statistics}, moments), log(variables, batch)

        train = jax.jit(lambda own: jax.lax.scan(step, (own, optimizer.init(own["params"])), batches))
        return first_and_warm(lambda own: jax.block_until_ready(train(own))[1], [start] * 4)

    plain, _ = run(lambda *_: None)
    logged, (vertices, ok, *_) = run(topology)
    milliseconds = 1e3 * plain.warm / STEPS, 1e3 * logged.warm / STEPS
    return int(vertices.max()), int(ok.sum()), *milliseconds, logged.compiling


def _initialized_row(name: str, domain: Box | None) -> tuple[Any, ...]:
    def numbers(p: PaddedComplex) -> tuple[jax.Array, jax.Array]:
        return p.ok, jnp.hstack([p.f_vector, p.num_regions, p.boundary_betti(), p.boundary_components()])

    stack = flax_stack(widths_of(name), MEMBERS)
    program = jax.jit(jax.vmap(lambda p: numbers(complex_of(p, domain=domain, size=INITIALIZED[name]))))
    first, _ = timed(lambda: jax.device_get(program(stack)))
    warm, (ok, found) = timed(lambda: jax.device_get(program(stack)))
    batch = complexes_of(stack, domain=domain, progress=False)
    eager = [batch.f_vectors, batch.num_regions, batch.boundary_betti(), batch.boundary_components()]
    agrees = (found == np.column_stack(eager)).all(1)
    return INITIALIZED[name], int(ok.sum()), int(agrees.sum()), 1e3 * warm / MEMBERS, first - warm
