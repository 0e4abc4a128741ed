"""Which devices the kernel runs on, and what they have to spare."""

from typing import Any

import jax

from jaxpoly import _memory
from jaxpoly._blocks import cores


def default() -> Any:
    """The device or platform that the user has chosen for this thread, if any."""
    return jax.config.jax_default_device  # type: ignore[attr-defined]


def local() -> tuple[Any, ...]:
    """The devices that a batch spreads over. The first runs single networks."""
    return _chosen() if has_float64() else tuple(jax.local_devices(backend="cpu"))


def has_float64() -> bool:
    """Whether the user's device does IEEE float64, as the error bound assumes. A TPU only emulates it."""
    return _chosen()[0].platform in ("cpu", "gpu", "cuda", "rocm")


def on_cpu() -> bool:
    return local()[0].platform == "cpu"


def threads() -> int:
    """How many chunks of a batch are under way at once."""
    return min(max(cores(), 2), 8)


def free_bytes() -> int:
    """The memory left on one device."""
    device = local()[0]
    if device.platform != "cpu" and "bytes_limit" in (stats := device.memory_stats() or {}):
        return stats["bytes_limit"] - stats["bytes_in_use"]
    return _memory.available()


def _chosen() -> tuple[Any, ...]:
    chosen = default()
    if chosen is None or isinstance(chosen, str):
        return tuple(jax.local_devices(backend=chosen))
    return (chosen,)
