"""Chooses the strategy, from the work at hand and the calls so far. No clock is read.

Compiling is like buying what one could rent. Each program has an account of the time that it would have saved
so far, the call at hand included, and is compiled once that covers the compiler's own time. So no run of
calls takes much over twice as long as it would with hindsight. The times are nominal: seconds of one CPU
core.
"""

import os
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import jax

from jaxpoly import _caches, _forks
from jaxpoly._errors import InputError
from jaxpoly._extraction.strategies import NUMPY, OnCpu, OnGpu, Strategy, room_for
from jaxpoly._problem import Columns

WAY = "JAXPOLY_WAY"  # the environment variable that forces one

_SURELY_SMALL = 2**15  # rows
_COMPILING = 3.0  # one program
_PASS = 2e-4  # what Python spends on one layer in one round, however few vertices there are
_ROUND = 1e-3  # and on the rest of a round
_SOLVE = 5e-8  # what NumPy spends on a vertex, for each dimension squared ...
_UNIT = 1.2e-8  # ... and for each unit
_SAVED_ON_CPU = 0.25  # the share of that which a compiled program saves

_forced: ContextVar[Strategy | None] = ContextVar("strategy", default=None)


@contextmanager
def forcing(strategy: Strategy) -> Iterator[None]:
    """Every eager call in the block uses this strategy. So does a traced one, unless it is NumPy's."""
    token = _forced.set(strategy)
    try:
        yield
    finally:
        _forced.reset(token)


def compiled() -> OnCpu:
    """For the devices that the user has chosen, or for the CPU if those have no IEEE float64."""
    if isinstance(forced := _forced.get(), OnCpu):
        return forced
    devices = _chosen_devices() if has_float64() else tuple(jax.local_devices(backend="cpu"))
    return (OnCpu if devices[0].platform == "cpu" else OnGpu)(devices)


def has_float64() -> bool:
    """Whether the user's device does IEEE float64, as the error bound assumes. A TPU only emulates it."""
    return _chosen_devices()[0].platform in ("cpu", "gpu", "cuda", "rocm")


def strategy_for(columns: Columns, rows: float, members: int | None = None) -> Strategy:
    """For one network, or for a stack of so many, with about so many rows each."""
    d = columns.dimension
    rounds = sum(min(d, neurons) for neurons in columns.neurons)
    in_python = rounds * (_ROUND + _PASS * len(columns.units))
    in_arrays = rows * (
        _SOLVE * d**2 + _UNIT * sum(columns.units) * (4 if columns.layout.shape.is_deep else 1)
    )
    program = columns.layout, room_for(rows), members is None
    return choose(program, (members or 1) * in_python, (members or 1) * in_arrays)


def piece_scale(rows: float) -> float:
    """For work whose pieces must be laid out before its size, and so its strategy, is known."""
    if (forced := _forced.get()) is not None:
        return forced.piece_scale
    return NUMPY.piece_scale if rows <= _SURELY_SMALL else compiled().piece_scale


def choose(program: Hashable, in_python: float, in_arrays: float) -> Strategy:
    """For work that would take NumPy so long. A compiled program spends no time in Python."""
    if (forced := _forced.get()) is not None:
        return forced
    way = os.environ.get(WAY, "")
    if way not in ("", "numpy", "compiled"):
        raise InputError(
            f"{WAY} is {way!r}, but must be 'numpy' or 'compiled'. Unset it to let jaxpoly choose."
        )
    if way:
        return NUMPY if way == "numpy" else compiled()
    if _forks.has_lost_jax:
        return NUMPY
    if not _caches.bought.get(program):
        python, arrays = _caches.accounts.get(program, (0.0, 0.0))
        python, arrays = python + in_python, arrays + in_arrays
        # The first test leaves JAX's devices alone, which take a while to start.
        if python + arrays < _COMPILING or (
            python + arrays * _SAVED_ON_CPU < _COMPILING and not compiled().is_remote
        ):
            _caches.accounts.put(program, (python, arrays))
            return NUMPY
        _caches.accounts.put(program, (0.0, 0.0))
        _caches.bought.put(program, True)
    return compiled()


def _chosen_devices() -> tuple[Any, ...]:
    chosen = jax.config.jax_default_device  # type: ignore[attr-defined]
    if chosen is None or isinstance(chosen, str):
        return tuple(jax.local_devices(backend=chosen))
    return (chosen,)
