"""Calls to other tools. Each is meant for a process of its own, and imports its tool there."""

import contextlib
import importlib
import io
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.common import Layers, he_network, normal_stack, peak_memory_gb, timed, widths_of

RELUCENT_WORKERS = 2
RELUCENT_ATTEMPTS = 5


class Subdivision(NamedTuple):
    seconds: float
    peak_gb: float
    boundary_vertices: int


class Relucent(NamedTuple):
    importing: float
    seconds: float
    layers: Layers
    betti: tuple[int, ...]


def edge_subdivision(checkout: Path, networks: list[Layers], prune: bool = False) -> Subdivision:
    """Berzins's `skeletal_subdivision` in [-1, 1]^d with its defaults, warm: the median over the networks."""
    import torch

    sys.path.insert(0, str(checkout))
    subdivide = importlib.import_module("edge_subdivision").skeletal_subdivision

    def model_of(layers: Layers) -> Any:
        model = importlib.import_module("NN").Net([len(layers[0][0]), *(len(bias) for _, bias in layers)])
        _copy_weights(layers, model.fcs)
        return model

    def run(model: Any) -> np.ndarray:
        vertices, _, signs = subdivide(model, bbox=(-1, 1), verbose=False, prune=prune)
        vertices.cpu().numpy()
        return signs.cpu().numpy()

    with torch.no_grad(), contextlib.redirect_stdout(io.StringIO()):
        run(model_of(he_network((2, 8, 8, 1))))
        seconds, signs = zip(*(timed(run, model_of(layers)) for layers in networks), strict=True)
    return Subdivision(float(np.median(seconds)), peak_memory_gb(), int((signs[-1][:, -1] == 0).sum()))


def relucent_betti(name: str) -> Relucent:
    """Relucent on the first standard normal network that it does not raise on."""
    start = time.perf_counter()
    import relucent
    import torch

    importing = time.perf_counter() - start

    def run(layers: Layers) -> tuple[int, ...]:
        linear = [torch.nn.Linear(*kernel.shape, dtype=torch.float64) for kernel, _ in layers]
        _copy_weights(layers, linear)
        whole = relucent.Complex(
            torch.nn.Sequential(*(m for dense in linear for m in (dense, torch.nn.ReLU())))
        )
        whole.bfs(nworkers=RELUCENT_WORKERS, verbose=0)
        boundary = whole.boundary_complex(sum(len(bias) for _, bias in layers) - 1, verbose=0)
        betti = boundary.betti_numbers(compactify="one_point", nworkers=RELUCENT_WORKERS, verbose=0)
        return tuple(betti.get(k, 0) for k in range(len(layers[0][0]) + 1))

    for seed in range(RELUCENT_ATTEMPTS):
        layers = paper_network(name, seed)
        try:
            seconds, betti = timed(run, layers)
        except Exception as error:
            print(f"relucent raised {error!r:.100} on {name}, seed {seed}.", file=sys.stderr)
        else:
            return Relucent(importing, seconds, layers, betti)
    raise RuntimeError(f"relucent raised on {RELUCENT_ATTEMPTS} networks in a row. Pass --no-relucent.")


def paper_network(name: str, seed: int = 0) -> Layers:
    stack = normal_stack(widths_of(name), 1, np.random.default_rng(seed))
    return [(kernel[0], bias[0]) for kernel, bias in stack]


def _copy_weights(layers: Layers, modules: Any) -> None:
    import torch

    for (kernel, bias), module in zip(layers, modules, strict=True):
        module.weight.data, module.bias.data = torch.tensor(kernel.T.copy()), torch.tensor(bias)
