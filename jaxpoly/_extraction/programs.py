"""Compiling the kernel's programs, and keeping the latest ones."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from threading import Lock
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec, Sharding, make_single_device_sharding

from jaxpoly import _caches, _memory
from jaxpoly._errors import TooLargeError
from jaxpoly._extraction.plans import SMALL
from jaxpoly._kernel import Plan

_AXIS = "devices"
_lock = Lock()

Devices = tuple[Any, ...]


class DeviceFull(TooLargeError):
    """The device could not allocate a buffer. A smaller plan may fit."""


@contextmanager
def refusing_when_full() -> Iterator[None]:
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:  # a warm call raises the second
        if not any(code in str(error) for code in ("RESOURCE_EXHAUSTED", "CUDA_ERROR_OUT_OF_MEMORY")):
            raise
        _caches.buffers.clear()
        raise DeviceFull(
            f"The device ran out of memory. Free some of it, if you can. {_memory.SMALLER}"
        ) from error


class Program:
    """`function(plan, *shared, *own)`. Each device works alone on its part of `own`."""

    def __init__(
        self,
        function: Callable[..., Any],
        plan: Plan,
        where: Devices,
        shared: int,
        own: int,
        donated: int | None,
    ) -> None:
        bound: Any = partial(function, plan)
        if len(where) > 1:
            if not plan.batched:
                bound = partial(_on_one_member, bound, shared)
            specs = (PartitionSpec(),) * shared + (PartitionSpec(_AXIS),) * own
            bound = jax.shard_map(
                bound,
                mesh=_mesh(where),
                in_specs=specs,
                out_specs=PartitionSpec(_AXIS),
                check_vma=False,
            )
        bound.__name__ = function.__name__
        # An argument may be on the host in one launch and on the device in the next. Left to itself, JAX
        # would compile again for each mixture.
        placed: dict[str, Any] = {"in_shardings": sharding(where)} if len(where) == 1 else {}
        self._where = where
        self._shared = shared
        self._function = jax.jit(
            bound,
            donate_argnums=() if donated is None else shared + donated,
            out_shardings=sharding(where),
            compiler_options=_options(plan, where[0]),
            **placed,
        )
        self._lock = Lock()  # so that threads do not each compile it
        self._is_compiled = False

    def __call__(self, *arguments: Any) -> Any:
        if len(self._where) > 1:
            own = jax.device_put(arguments[self._shared :], sharding(self._where))
            arguments = *arguments[: self._shared], *own
        with nullcontext() if self._is_compiled else self._lock:
            results = self._function(*arguments)
        self._is_compiled = True
        return results


def _on_one_member(function: Callable[..., Any], shared: int, *arguments: Any) -> Any:
    """For a device whose part of the stack is one network."""
    own = jax.tree.map(lambda part: part[0], arguments[shared:])
    return jax.tree.map(lambda part: part[None], function(*arguments[:shared], *own))


def program(
    function: Callable[..., Any],
    plan: Plan,
    where: Devices,
    *,
    shared: int = 0,
    own: int = 0,
    donated: int | None = None,
    variant: Hashable = None,
) -> Program:
    """`donated` is a place in `own`. A `variant` names the arguments' shapes that the plan leaves open."""
    key = function, plan, where, variant
    with _lock:
        found = _caches.programs.get(key)
        if found is None:
            found = Program(function, plan, where, shared, own, donated)
            _caches.programs.put(key, found)
        return found


@_caches.remembered
def sharding(where: Devices) -> Sharding:
    """Of an array whose first axis is split over the devices."""
    if len(where) == 1:
        return make_single_device_sharding(where[0])
    return NamedSharding(_mesh(where), PartitionSpec(_AXIS))


def _mesh(where: Devices) -> Mesh:
    return Mesh(np.array(where), (_AXIS,))


def _options(plan: Plan, device: Any) -> dict[str, Any]:
    """For XLA's CPU compiler. Steps are too small to share among cores, and small runs mostly compile."""
    if device.platform != "cpu":
        return {}
    options: dict[str, Any] = {
        "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
        "xla_cpu_prefer_vector_width": 512,  # where the processor has it
    }
    # Its older emitters compile twice as fast, and their code is a fifth slower.
    if jax.__version_info__ < (0, 11) and plan.room <= SMALL and not (plan.batched or plan.shape.is_wide):
        options["xla_cpu_use_fusion_emitters"] = False
    return options
