"""Every way to run the kernel, for tests to force. A GPU's plans run on whatever device there is."""

from dataclasses import replace

import jax
import pytest

from jaxpoly._extraction.choice import forcing
from jaxpoly._extraction.strategies import NUMPY, OnCpu, OnGpu

NAMES = ["numpy", *(pytest.param(name, marks=pytest.mark.slow) for name in ("cpu", "gpu"))]
WIDTH = 8  # of a batch with a GPU's plans, where a card has up to 1,024


def named(name, **changes):
    """A GPU's steps are cut down, since they would take a CPU minutes."""
    devices = tuple(jax.local_devices())
    gpu = OnGpu(devices, most_lanes=2**16, most_networks=WIDTH)
    return replace({"numpy": NUMPY, "cpu": OnCpu(devices), "gpu": gpu}[name], **changes)


def using(name, **changes):
    return forcing(named(name, **changes))
