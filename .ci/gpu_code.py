"""Compiles the kernel's programs for an H100 and a T4, with no card, and looks for known faults in the code.

`python .ci/gpu_code.py [--keep FOLDER] [CARD:PROGRAM ...]` needs JAX's CUDA plugin and `ptxas`, but none of
CUDA's libraries. `.ci/run` shows how to install them.
"""

import argparse
import os
import sys
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gpu_faults import Code, Fault, Promise, faults
from jax import lax
from jax.experimental import topologies

import jaxpoly
from jaxpoly import _kernel
from jaxpoly._domain import Domain
from jaxpoly._extraction import rows
from jaxpoly._extraction.choice import forcing
from jaxpoly._extraction.runner import Start
from jaxpoly._extraction.strategies import SMALL, OnGpu
from jaxpoly._float64.sealed import settings
from jaxpoly._problem.counting import question_for
from jaxpoly._problem.problem import Problem, pose

DESCRIPTION = """
gpu_device_info {{
  threads_per_block_limit: 1024  threads_per_warp: 32  shared_memory_per_block: 49152
  block_dim_limit_x: 2147483647  block_dim_limit_y: 65535  block_dim_limit_z: 65535
  thread_dim_limit_x: 1024  thread_dim_limit_y: 1024  thread_dim_limit_z: 64
  registers_per_core_limit: 65536  registers_per_block_limit: 65536
  driver_version: "13.0.0"  runtime_version: "12.9.0"  compile_time_toolkit_version: "12.9.0"
  {}
}}
platform_name: "CUDA"  dnn_version_info {{ major: 9 minor: 10 }}  runtime_version {{ major: 12 minor: 9 }}
device_description_str: "{}"
"""
CARDS = {
    "H100": """
        cuda_compute_capability { major: 9 minor: 0 }  core_count: 132  fpus_per_core: 128
        threads_per_core_limit: 2048  shared_memory_per_block_optin: 232448  shared_memory_per_core: 233472
        memory_bandwidth: 3352320000000  l2_cache_size: 52428800  clock_rate_ghz: 1.98
        device_memory_size: 84942979072""",
    "T4": """
        cuda_compute_capability { major: 7 minor: 5 }  core_count: 40  fpus_per_core: 64
        threads_per_core_limit: 1024  shared_memory_per_block_optin: 65536  shared_memory_per_core: 65536
        memory_bandwidth: 320064000000  l2_cache_size: 4194304  clock_rate_ghz: 1.59
        device_memory_size: 15828320256""",
}


class Subject(NamedTuple):
    function: Any  # jitted
    arguments: tuple[Any, ...]
    promise: Promise
    is_float32: bool = False  # as a user's program is


def drawn(widths: tuple[int, ...], batch: tuple[int, ...] = ()) -> list[tuple[np.ndarray, np.ndarray]]:
    rng = np.random.default_rng(0)
    shapes = pairwise(widths)
    return [(np.float32(rng.normal(size=(*batch, m, n))), np.ones((*batch, n), "f4")) for m, n in shapes]


def posed(widths: tuple[int, ...], batch: tuple[int, ...] = ()) -> Problem:
    layers = jaxpoly.Network.from_params(drawn(widths)).layers
    layers = jax.tree.map(lambda part: np.broadcast_to(part, batch + part.shape), layers)
    return pose(layers, Domain.space(widths[0]), False)


def advancing(problem: Problem, room: int, waits: int, settles: bool = False) -> Subject:
    layout = problem.columns.layout
    plan = (OnGpu().plan_in_step if problem.batch else OnGpu().plan)(layout.shape, room)
    plan = replace(plan, settles=plan.settles or settles)
    weights, cursor, (window,) = Start.of(problem, plan)
    store = jax.eval_shape(lambda: _kernel.empty_store(plan, problem.batch))
    function = jax.jit(lambda *arguments: _kernel.advance(plan, *arguments), donate_argnums=3)
    arguments = _kernel.hash_terms(layout, 0), np.int32(1), weights, store, cursor, window
    return Subject(function, arguments, Promise(lengths(plan), len(jax.tree.leaves(store)), waits))


def lengths(plan: _kernel.Plan) -> frozenset[int]:
    return frozenset(jax.tree.leaves(_kernel.store_of(plan, lambda shape, _: shape[0])))


def counting() -> Subject:
    """A batch's vertices, from the store to their counts."""
    problem = posed((3, 13, 13, 1), (32,))
    layout = problem.columns.layout
    plan = OnGpu().plan(layout.shape, 2**18)
    store = jax.eval_shape(
        lambda: _kernel.empty_store(OnGpu().plan_in_step(layout.shape, SMALL), problem.batch)
    )

    def counted(terms: Any, question: Any, vertices: Any, places: Any, used: Any) -> Any:
        return _kernel.count(
            plan, terms, question, rows._taken(None, vertices, places), places // SMALL, used
        )

    asked = _kernel.hash_terms(layout, 0), question_for(problem, hidden=False)
    return Subject(
        jax.jit(counted),
        (*asked, store.vertices, np.zeros(plan.room, np.int32), np.int32(0)),
        Promise(waits=3),
    )


def traced() -> Subject:
    """A training step's worth: the vertices, the topology, and a gradient."""

    def step(params: Any) -> Any:
        found = jaxpoly.complex_of(params, domain=jaxpoly.Box(-1, 1), size=1024)
        return found.boundary_measure(), (found.vertices, found.signs, found.boundary_betti())

    function = jax.jit(jax.value_and_grad(step, has_aux=True))
    return Subject(function, (drawn((2, 8, 8, 1)),), Promise(), is_float32=True)


def faulty() -> Subject:
    """It has a fault of each kind in CONTROL, which shows that the search can still see them."""

    def step(index: Any, state: Any) -> Any:
        flags, wide, one, other = state
        rows = jnp.int32(one[:64])
        flags = flags.at[rows].set(index > 3)
        return flags, wide.at[rows].multiply(1j), other.at[0].set(one[1]), one.at[1].set(2.0 ** other[0])

    function = jax.jit(lambda stop, *state: lax.fori_loop(0, stop, step, state))
    arguments = np.int64(9), np.zeros(99, bool), np.zeros(99, complex), np.zeros(777), np.zeros(777)
    return Subject(function, arguments, Promise(frozenset([777]), in_place=1, waits=0))


CONTROL = {
    "compare-and-swap",
    "pow",
    "serial scatter",
    "copy of a whole buffer",
    "buffer not updated in place",
    "uncounted wait",
}


PROGRAMS: dict[str, Callable[[], Subject]] = {
    "single": lambda: advancing(posed((4, 24, 24, 24, 1)), 2**20, waits=6),
    "small": lambda: advancing(posed((2, 15, 15, 1)), SMALL, waits=2),
    "deep": lambda: advancing(posed((2, *[8] * 12, 1)), SMALL, waits=5),
    "batched": lambda: advancing(posed((3, 13, 13, 1), (256,)), SMALL, waits=6),
    "traced": traced,
    "tiers": lambda: advancing(posed((3, 8, 8, 1)), SMALL, waits=4, settles=True),
    "counting": counting,
}
# The others differ too little between cards to be worth the time.
ON_BOTH = ("single", "batched", "traced")


def check(card: str, make: Callable[[], Subject], folder: Path) -> list[Fault]:
    description = DESCRIPTION.format(CARDS[card], card)
    topology = topologies.get_topology_desc(platform="cuda", target_config=description, topology="1x1x1")
    sharding = jax.sharding.make_single_device_sharding(topology.devices[0])

    def on_card(array: Any) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(array.shape, array.dtype, sharding=sharding)

    with forcing(OnGpu(tuple(jax.local_devices()))):
        with settings():
            subject = make()
        with nullcontext() if subject.is_float32 else settings():
            lowered = subject.function.lower(*jax.tree.map(on_card, subject.arguments))
    # Newer versions of XLA write out the PTX only if it is asked for.
    compiled = lowered.compile({"xla_dump_to": str(folder), "xla_dump_emitter_re": "ptx|llvm"})
    code = Code(compiled.as_text(), "".join(path.read_text() for path in folder.glob("*.ptx")))
    return list(faults(code, subject.promise))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("chosen", nargs="*", metavar="CARD:PROGRAM", help=f"of {[*CARDS]} and {[*PROGRAMS]}")
    parser.add_argument("--keep", metavar="FOLDER", help="leave the HLO and the PTX here")
    options = parser.parse_args()
    everything = [f"H100:{name}" for name in PROGRAMS] + [f"T4:{name}" for name in ON_BOTH]

    # Where LLVM's symbolizer is installed, XLA starts it again and again, and compiles ten times as slowly.
    os.environ["LLVM_DISABLE_SYMBOLIZATION"] = "1"
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_enable_compilation_cache", False)  # a cached program leaves no PTX
    has_faults = False
    with TemporaryDirectory() as scratch:
        if unseen := CONTROL - {fault.kind for fault in check("H100", faulty, Path(scratch, "control"))}:
            sys.exit(f"The search missed faults that were put there to be found: {sorted(unseen)}.")
        for choice in options.chosen or everything:
            start = time.perf_counter()
            card, name = choice.split(":")
            found = check(card, PROGRAMS[name], Path(options.keep or scratch, f"{card}-{name}"))
            print(f"{choice}: {time.perf_counter() - start:.0f} s", flush=True)
            for fault in found:
                print(f"  {fault.kind}: {fault.place}")
            has_faults |= bool(found)
    return int(has_faults)


if __name__ == "__main__":
    sys.exit(main())
