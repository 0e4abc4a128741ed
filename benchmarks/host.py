"""What a GPU would leave to the host, measured by running the GPU's plans on the CPU."""

import time
from collections.abc import Callable
from typing import Any
from unittest import mock

import numpy as np

from benchmarks.common import Options, Table, isolated, normal_stack, widths_of

ROWS = ("3-13-13-1",)
NETWORKS = 1000


class _HostClock:
    """The process's CPU time, less that of XLA's own threads while a program runs."""

    def __init__(self) -> None:
        self._on_device = 0.0

    def __call__(self) -> float:
        return time.process_time() - self._on_device

    def excusing(self, launch: Callable[..., Any]) -> Callable[..., Any]:
        import jax

        def waited_for(*arguments: Any) -> Any:
            before = time.process_time() - time.thread_time()
            results = jax.block_until_ready(launch(*arguments))
            self._on_device += time.process_time() - time.thread_time() - before
            return results

        return waited_for


def _seconds(name: str, as_gpu: bool) -> list[float]:
    """The CPU time of the extraction, the Betti numbers and the f-vectors, in a second run."""
    import jaxpoly
    from jaxpoly._extraction import choice, programs, strategies

    clock = _HostClock()
    strategy = choice.compiled()
    if as_gpu:  # for the rest of this process
        mock.patch.object(programs, "call", clock.excusing(programs.call)).start()
        mock.patch.object(strategies.OnGpu, "threads", lambda _: 1).start()
        strategy = strategies.OnGpu(strategy.devices, most_networks=256)
    stack = normal_stack(widths_of(name), NETWORKS, np.random.default_rng(0))
    for _ in range(2):
        with choice.forcing(strategy):
            times = [clock()]
            batch = jaxpoly.complexes_of(stack, progress=False)
            times.append(clock())
            batch.boundary_betti()
            times.append(clock())
            assert len(batch.f_vectors) == NETWORKS
            times.append(clock())
    return np.diff(times).tolist()


def host_share(options: Options) -> None:
    table = Table(
        f"CPU seconds for {NETWORKS:,} standard normal networks: all of the work with a CPU's plans, and "
        "what a GPU's plans leave to the host.",
        *("widths", "vertices", "Betti numbers", "f-vectors", "total"),
    )
    for name in options.rows(ROWS):
        for label, as_gpu in (("all", False), ("host", True)):
            seconds = isolated(_seconds, name, as_gpu)
            table.row(f"{name}, {label}", *seconds, sum(seconds))
