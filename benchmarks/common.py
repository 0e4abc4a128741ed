"""Workloads, clocks and tables. Nothing here imports JAX, so that a peer's process stays free of it."""

import multiprocessing
import os
import resource
import statistics
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple, TypeVar
from unittest.mock import patch

import numpy as np

T = TypeVar("T")
Layers = list[tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True)
class Options:
    """What the command line asked for."""

    edge_subdivision: Path | None
    relucent: bool
    surface: Path | None
    only: str

    def rows(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if name.startswith(self.only)]


class Timing(NamedTuple):
    first: float
    warm: float
    peak_gb: float

    @property
    def compiling(self) -> float:
        return max(self.first - self.warm, 0.0)


def widths_of(name: str) -> tuple[int, ...]:
    """The widths in a name such as 3-32-32-1."""
    return tuple(int(width) for width in name.split("-"))


def he_network(widths: Sequence[int], seed: int = 0) -> Layers:
    """The box suite's float32 network: kernels of variance 2 / inputs, and biases of deviation 0.3."""
    rng, layers = np.random.default_rng(seed), []
    for inputs, units in pairwise(widths):
        kernel = rng.normal(size=(inputs, units)) * np.sqrt(2 / inputs)
        layers.append((kernel.astype(np.float32), (rng.normal(size=units) * 0.3).astype(np.float32)))
    return layers


def normal_stack(widths: Sequence[int], count: int, rng: np.random.Generator) -> Layers:
    """Standard normal weights and biases, with a leading axis over networks."""
    return [(rng.normal(size=(count, m, n)), rng.normal(size=(count, n))) for m, n in pairwise(widths)]


def flax_tree(layers: Layers) -> dict[str, Any]:
    return {"params": {f"Dense_{i}": {"kernel": k, "bias": b} for i, (k, b) in enumerate(layers)}}


def through_origin(layers: Layers) -> Layers:
    """The network minus its value at the origin, so that its zero set crosses the middle of the box."""
    *hidden, (kernel, bias) = layers
    x = np.zeros(len(layers[0][0]))
    for k, b in hidden:
        x = np.maximum(x @ k + b, 0)
    return [*hidden, (kernel, (-x @ kernel).astype(bias.dtype))]


def reshuffled(layers: Layers, count: int) -> list[Layers]:
    """`count` copies with their hidden neurons permuted, then the network itself.

    Each has weights that no cache has seen, but the same complex, so their times can be compared.
    """
    rng, copies = np.random.default_rng(1), []
    for _ in range(count):
        hidden = [rng.permutation(len(bias)) for _, bias in layers[:-1]]
        orders = pairwise([slice(None), *hidden, slice(None)])
        copies.append([(k[i][:, j], b[j]) for (k, b), (i, j) in zip(layers, orders, strict=True)])
    return [*copies, layers]


def timed(work: Callable[..., T], *args: Any) -> tuple[float, T]:
    start = time.perf_counter()
    result = work(*args)
    return time.perf_counter() - start, result


def first_and_warm(work: Callable[[Any], T], inputs: Sequence[Any]) -> tuple[Timing, T]:
    """Time `work` on each input. Gives the first time and the median of the others, and the last result.

    The first call runs as the library chooses. The others run compiled, as work does once it has been
    repeated often enough, unless JAXPOLY_WAY says otherwise.
    """
    first = timed(work, inputs[0])[0]
    with patch.dict(os.environ, JAXPOLY_WAY=os.environ.get("JAXPOLY_WAY", "compiled")):
        work(inputs[0])
        seconds = [timed(work, item)[0] for item in inputs[1:-1]]
        last, result = timed(work, inputs[-1])
    return Timing(first, statistics.median([*seconds, last]), peak_memory_gb()), result


def peak_memory_gb() -> float:
    """The most host memory that this process has held."""
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9


def isolated(work: Callable[..., T], *args: Any) -> T:
    """Call `work` in a new process, which has compiled nothing and has a peak memory of its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(work, *args).result()


def ratio(numerator: float | None, denominator: float) -> float | None:
    return None if numerator is None else numerator / denominator


class Table:
    """A Markdown table that prints each row as it comes."""

    def __init__(self, title: str, *header: str, name_width: int = 20) -> None:
        self.widths = [name_width, *(max(len(column), 10) for column in header[1:])]
        print(f"\n{title}\n")
        self.row(*header)
        self.row("-" * name_width, *("-" * (width - 1) + ":" for width in self.widths[1:]))

    def row(self, name: str, *values: Any) -> None:
        cells = (_text(value).rjust(width) for value, width in zip(values, self.widths[1:], strict=True))
        print("|", " | ".join([name.ljust(self.widths[0]), *cells]), "|", flush=True)


def _text(value: Any) -> str:
    if value is None:
        return "-"
    if isinstance(value, int | np.integer):
        return f"{value:,}"
    if isinstance(value, float):
        return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
    return str(value)
