"""The suite of planes through models with many inputs."""

import statistics
from typing import Any

import jax
import numpy as np

import jaxpoly
from benchmarks.common import Options, Table, isolated, peak_memory_gb, timed
from benchmarks.models import CNN, MLP
from benchmarks.vertices import extract

MODELS = {"784-256-256-256-10": (MLP((256, 256, 256, 10)), (784,)), "CNN": (CNN(), (28, 28, 1))}


def _slice(name: str) -> tuple[Any, ...]:
    model, shape = MODELS[name]
    rng = np.random.default_rng(0)
    inputs = rng.random((3, *shape), np.float32)
    # Slice coordinates are orthonormal and centred on the mean, so this box holds the three inputs.
    radius = np.linalg.norm((inputs - inputs.mean(0)).reshape(3, -1), axis=1).max()
    box, initial, seconds = jaxpoly.Box(-radius, radius), model.init(jax.random.key(0), inputs[0]), []
    for _ in range(6):
        # As after some training: new weights, and no bias is zero.
        params = jax.tree.map(lambda a: a + 0.01 * rng.standard_normal(a.shape, np.float32), initial)
        slicing, network = timed(
            jaxpoly.slice_through, jax.tree_util.Partial(model.apply, params), list(inputs)
        )
        finding, cx = timed(extract, network, box)
        seconds.append(finding)
    first, warm = seconds[0], statistics.median(seconds[1:])
    return sum(network.widths[1:]), len(cx.vertices), slicing, warm, first, peak_memory_gb()


def slices(options: Options) -> None:
    table = Table(
        "The plane through three random inputs of a ten-class model, in a box that holds them.",
        *("model", "neurons", "vertices", "slice s", "warm s", "first s", "peak GB"),
    )
    for name in options.rows(MODELS):
        table.row(name, *isolated(_slice, name))
