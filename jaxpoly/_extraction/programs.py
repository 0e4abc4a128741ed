"""Compiling a function for one device, and keeping the latest programs."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from threading import Lock
from typing import Any

import jax
from jax.sharding import make_single_device_sharding

from jaxpoly import _caches, _forks, _memory
from jaxpoly._errors import TooLargeError
from jaxpoly._float64.sealed import settings

_CPU_OPTIONS = {
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",  # steps are too small to share among cores
    "xla_cpu_prefer_vector_width": 512,  # where the processor has it
}
_lock = Lock()


class DeviceFull(TooLargeError):
    """The device could not allocate a buffer. A smaller plan may fit."""


class _Program:
    def __init__(
        self, function: Callable[..., Any], static: Hashable, device: Any, donated: int | None
    ) -> None:
        bound: Any = partial(function, static)
        bound.__name__ = function.__name__
        # An argument may be on the host in one launch and on the device in the next. Left to itself, JAX
        # would compile again for each mixture.
        sharding = make_single_device_sharding(device)
        self._function = jax.jit(
            bound,
            donate_argnums=() if donated is None else donated,
            in_shardings=sharding,
            out_shardings=sharding,
            compiler_options=_CPU_OPTIONS if device.platform == "cpu" else {},
        )
        self._lock = Lock()  # so that threads do not each compile it
        self._is_compiled = False

    def __call__(self, *arguments: Any) -> Any:
        with nullcontext() if self._is_compiled else self._lock:
            results = self._function(*arguments)
        self._is_compiled = True
        return results


def call(
    function: Callable[..., Any],
    static: Hashable,
    arguments: tuple[Any, ...],
    device: Any,
    donated: int | None = None,
) -> Any:
    """Starts `function(static, *arguments)` on the device, where its results stay."""
    _forks.require_jax("A compiled program")
    key = function, static, device
    with _lock:
        program = _caches.programs.get(key)
        if program is None:
            program = _Program(function, static, device, donated)
            _caches.programs.put(key, program)
    with _using_device():
        return program(*arguments)


def placed(arrays: Any, device: Any) -> Any:
    with _using_device():
        return jax.device_put(arrays, device)


def fetched(arrays: Any) -> Any:
    """Waits for them. On a CPU the NumPy arrays may be views of the device's, and read-only."""
    with _using_device():
        return jax.device_get(arrays)


@contextmanager
def _using_device() -> Iterator[None]:
    """Programs run at once, even while the user's function is being traced."""
    try:
        with settings(), jax.disable_jit(False), jax.transfer_guard("allow"), jax.core.eval_context():
            yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:  # a warm call raises the second
        if not any(code in str(error) for code in ("RESOURCE_EXHAUSTED", "CUDA_ERROR_OUT_OF_MEMORY")):
            raise
        _caches.buffers.clear()
        raise DeviceFull(
            f"The device ran out of memory. Free some of it, if you can. {_memory.SMALLER}"
        ) from error
