"""Launching the kernel's programs, whatever JAX settings the user's program has."""

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from math import prod
from threading import Lock
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxpoly import _memory
from jaxpoly._kernel import (
    Cursor,
    Plan,
    Selection,
    Store,
    advance,
    empty_store,
    store_shapes,
)
from jaxpoly._problem.tally import Tally

_SPARE_BYTES = 3 * 2**28  # of buffers kept between calls, since fresh memory is slow to touch
_Key = tuple[Plan, tuple[int, ...], tuple[Any, ...]]  # with the batch shape and the devices
_spare: list[tuple[_Key, Store]] = []
_lock = Lock()


@contextmanager
def settings() -> Iterator[None]:
    """What the kernel needs of JAX, for this thread and this block alone. Idle lanes hold NaN."""
    with ExitStack() as stack:
        for setting in (
            jax.enable_x64(True),
            jax.default_matmul_precision("highest"),
            jax.debug_nans(False),
            jax.debug_infs(False),
            jax.numpy_rank_promotion("allow"),
            jax.numpy_dtype_promotion("standard"),
        ):
            stack.enter_context(setting)
        yield


@contextmanager
def eagerly() -> Iterator[None]:
    """`settings`, with programs run at once even while the user's function is being traced."""
    with settings(), jax.disable_jit(False), jax.transfer_guard("allow"), jax.core.eval_context():
        yield


def default() -> Any:
    """The device or platform that the user has chosen for this thread, if any."""
    return jax.config.jax_default_device  # type: ignore[attr-defined]


def threads() -> int:
    """How many chunks of a batch are under way at once."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(max(cores or 1, 2), 8 if on_cpu() else 4)


def devices() -> tuple[Any, ...]:
    """The devices that a batch spreads over. The first runs single networks."""
    return _chosen() if has_float64() else tuple(jax.local_devices(backend="cpu"))


def has_float64() -> bool:
    """Whether the user's device does IEEE float64, as the error bound assumes. A TPU only emulates it."""
    return _chosen()[0].platform in ("cpu", "gpu", "cuda", "rocm")


def _chosen() -> tuple[Any, ...]:
    chosen = default()
    return (
        tuple(jax.local_devices(backend=chosen)) if chosen is None or isinstance(chosen, str) else (chosen,)
    )


def on_cpu() -> bool:
    return devices()[0].platform == "cpu"


def free_bytes() -> int:
    """The memory left on one device."""
    device = devices()[0]
    if device.platform != "cpu" and "bytes_limit" in (stats := device.memory_stats() or {}):
        return stats["bytes_limit"] - stats["bytes_in_use"]
    return _memory.available()


@cache
def store_bytes(plan: Plan) -> int:
    return sum(prod(part.shape) * part.dtype.itemsize for part in jax.tree.leaves(store_shapes(plan)))


def has_spare(plan: Plan) -> bool:
    with _lock:
        return any(key[0] == plan for key, _ in _spare)


class Workspace:
    """A store on the device, and the program that works in it. Use it inside `eagerly`."""

    def __init__(self, plan: Plan, batch: tuple[int, ...], tally: Tally) -> None:
        self._key, self._tally = (plan, batch, devices() if batch else devices()[:1]), tally
        with _lock:
            self._program = _program(*self._key)
            place = next((i for i, (key, _) in enumerate(_spare) if key == self._key), None)
            store = None if place is None else _spare.pop(place)[1]
        tally.launches += store is None
        self.store: Store = self._program.create() if store is None else store
        self._clean = False

    def put(self, arrays: Any) -> Any:
        return jax.device_put(arrays, self._program.sharding)

    def advance(self, weights: Any, cursor: np.ndarray, given: Any, budget: int) -> tuple[np.ndarray, Any]:
        self.store, moved, doubts = self._program.advance(
            weights, self.store, cursor, given, np.int32(budget)
        )
        self._tally.launches += 1
        # A blocking wait would hold back Ctrl-C.
        while self._key[0].capacity > 2**20 and not moved.is_ready():
            time.sleep(0.002)
        packed = self.fetch(moved).copy()
        last = Cursor(*packed.T)
        self._clean = not (last.needed | last.collided | last.used - last.located).any()
        return packed, doubts

    def fetch(self, arrays: Any) -> Any:
        """On a CPU these are views, which the next launch may overwrite."""
        self._tally.synchronisations += 1
        return jax.tree.map(np.asarray, arrays)

    def release(self) -> None:
        """Keeps the store for another call, unless a failed run has left segments in it."""

        def size(key: _Key) -> int:
            return store_bytes(key[0]) * prod(key[1])

        with _lock:
            if self._clean and size(self._key) <= _SPARE_BYTES:
                _spare.append((self._key, self.store))
            while sum(size(key) for key, _ in _spare) > _SPARE_BYTES:
                del _spare[0]


class _Program:
    """Each device takes its share of a batch, and loops on its own with no communication."""

    def __init__(self, plan: Plan, batch: tuple[int, ...], where: tuple[Any, ...]) -> None:
        step: Any = partial(advance, plan)
        mesh, share = Mesh(np.array(where), ("devices",)), PartitionSpec("devices")
        self.sharding: Any = NamedSharding(mesh, PartitionSpec())
        if len(where) > 1:
            specs = (share, share, share, share, PartitionSpec())
            step = jax.shard_map(step, mesh=mesh, in_specs=specs, out_specs=share, check_vma=False)
            self.sharding = NamedSharding(mesh, share)
        self._create = jax.jit(partial(empty_store, plan, batch), out_shardings=self.sharding)
        options = _options(plan.capacity * prod(batch) // len(where), where[0])
        self._advance = jax.jit(step, donate_argnums=1, compiler_options=options)
        self._lock = Lock()  # so that threads do not each compile it

    def create(self) -> Store:
        with self._lock:
            return self._create()

    def advance(self, *arguments: Any) -> tuple[Store, Any, Selection]:
        with self._lock:
            return self._advance(*arguments)


_program = cache(_Program)


def _options(rows: int, where: Any) -> dict[str, Any]:
    """For XLA's CPU compiler. Tiles are too small to share among cores, and small runs mostly compile."""
    if where.platform != "cpu":
        return {}
    options: dict[str, Any] = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}
    if rows <= 2**14:
        options["xla_backend_optimization_level"] = 1
        if jax.__version_info__ < (0, 11):  # its older emitters compile twice as fast
            options["xla_cpu_use_fusion_emitters"] = False
    return options
