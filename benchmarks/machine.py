"""What the figures were measured on."""

import platform
import re
from pathlib import Path

import jax
import psutil


def processor() -> str:
    info = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return name[1] if name else platform.machine()


def describe_machine() -> str:
    devices = jax.local_devices()
    return (
        f"Device: {len(devices)} x {devices[0].device_kind}. "
        f"Host: {processor()}, {psutil.cpu_count()} cores, {psutil.virtual_memory().total / 1e9:.0f} GB. "
        f"Python {platform.python_version()}, jax {jax.__version__}."
    )
