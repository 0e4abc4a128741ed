"""`jaxpoly check`: whether this device gives known answers, and how fast it is."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from math import isclose
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float32

from jaxpoly._cli import report
from jaxpoly._complex import Complex, complex_of, complexes_of
from jaxpoly._domain import Box
from jaxpoly._errors import JaxpolyError
from jaxpoly._extraction import choice
from jaxpoly._extraction.strategies import NUMPY
from jaxpoly._traced import Status

_BOX = Box(-2.0, 2.0)
_IN_NUMPY = "in NumPy"
_SIZE = 256
_COMPARED = 16  # members of the timed batch
Layers = list[tuple[Float32[np.ndarray, "*batch inputs units"], Float32[np.ndarray, "*batch units"]]]

WIDTHS = (2, 6, 6, 1)


class Answer(NamedTuple):
    f_vector: tuple[int, ...]
    betti: tuple[int, ...]  # of the decision boundary
    reach: float  # the sum of the sizes of all the vertices' coordinates


class Case(NamedTuple):
    name: str
    layers: Layers
    answer: Answer


def drawn(widths: Sequence[int], seed: int, batch: tuple[int, ...] = ()) -> Layers:
    """Uniform between -1 and 1, from a stream of bits that every version of NumPy keeps."""
    bits = np.random.PCG64(seed)

    def uniform(*shape: int) -> Float32[np.ndarray, "..."]:
        return ((bits.random_raw((*batch, *shape)) >> 40) / 2**23 - 1).astype(np.float32)

    return [(uniform(inputs, units), uniform(units)) for inputs, units in pairwise(widths)]


def cases() -> list[Case]:
    """Small networks, and their complexes in a box as a separate program in exact arithmetic finds them.

    Those with two inputs share an architecture, so that each kind of call compiles once for them.
    """
    zero_biases = [(kernel, 0 * bias) for kernel, bias in drawn(WIDTHS, 0)]
    whole = [(np.round(2 * kernel), np.round(2 * bias)) for kernel, bias in drawn(WIDTHS, 7)]
    # Where the whole numbers' lines meet in a point, these miss it by less than float64 can see.
    near = [(kernel, bias + np.float32(2**-70) * (bias == 0)) for kernel, bias in whole]
    return [
        Case("generic", drawn(WIDTHS, 11), Answer((68, 120, 53), (2, 0, 0), 138.691838233)),
        Case("zero biases", zero_biases, Answer((35, 64, 30), (1, 0, 0), 110.893661216)),
        Case("whole numbers", whole, Answer((56, 109, 54), (2, 0, 0), 106.182263351)),
        Case("near misses", near, Answer((81, 146, 66), (1, 0, 0), 151.282263351)),
        Case("three inputs", drawn((3, 5, 5, 1), 0), Answer((207, 513, 420, 113), (1, 1, 0, 0), 737.3053155)),
    ]


def check() -> None:
    """Each row is printed once it is known, and one that fails does not stop the others."""
    strategy = choice.compiled()
    devices = strategy.devices
    report.show({"device": f"{devices[0].device_kind}, {len(devices)} in use, jax {jax.__version__}"})
    steps: dict[str, Callable[[], str]] = {
        _IN_NUMPY: partial(_agreeing, _eager, 1e-8),
        "eager call": partial(_agreeing, _eager, 1e-8),
        "batched call": partial(_agreeing, _batched, 1e-8),
        "traced call": partial(_agreeing, _traced, 1e-5),  # its coordinates are float32
        "vertices / s": _vertex_rate,
        "networks / s": _network_rate,
    }
    failed = []
    for name, step in steps.items():
        try:
            with choice.forcing(NUMPY if name == _IN_NUMPY else strategy):  # even for small networks
                outcome = step()
        except (JaxpolyError, jax.errors.JaxRuntimeError) as error:
            outcome = "FAILED: " + " ".join(str(error).split())
            failed.append(name)
        report.show({name: outcome})
    if failed:
        raise JaxpolyError(
            f"{len(failed)} of {len(steps)} checks failed, so do not rely on this device's results. "
            "Unset any XLA_FLAGS and check again, or set JAX_PLATFORMS=cpu."
        )


def _agreeing(call: Callable[[], Iterator[tuple[Case, Answer]]], tolerance: float) -> str:
    results = list(call())
    for (name, _, expected), found in results:
        if found[:2] != expected[:2] or not isclose(found.reach, expected.reach, rel_tol=tolerance):
            raise JaxpolyError(f"'{name}' gave {found}, and not {expected}.")
    return f"{len(results)} known answers agree"


def _answer(f_vector: Any, betti: Any, vertices: Any) -> Answer:
    reach = np.abs(np.asarray(vertices, float)).sum()
    return Answer(tuple(map(int, f_vector)), tuple(map(int, betti)), float(reach))


def _answer_of(cx: Complex) -> Answer:
    return _answer(cx.f_vector, cx.decision_boundary().betti(), cx.vertices)


def _planar_cases() -> list[Case]:
    return [case for case in cases() if len(case.answer.f_vector) == 3]


def _eager() -> Iterator[tuple[Case, Answer]]:
    for case in cases():
        yield case, _answer_of(complex_of(case.layers, domain=_BOX, progress=False))


def _batched() -> Iterator[tuple[Case, Answer]]:
    planar = _planar_cases()
    batch = complexes_of([case.layers for case in planar], domain=_BOX, progress=False)
    for case, f_vector, betti, cx in zip(planar, batch.f_vectors, batch.boundary_betti(), batch, strict=True):
        yield case, _answer(f_vector, betti, cx.vertices)


def _traced() -> Iterator[tuple[Case, Answer]]:
    @jax.jit
    def call(layers: list[tuple[jax.Array, jax.Array]]) -> tuple[Any, ...]:
        found = complex_of(layers, domain=_BOX, size=_SIZE)
        return found.status, found.f_vector, found.boundary_betti(), found.vertices

    for case in _planar_cases():
        status, *parts = call(case.layers)
        if status == Status.OK:
            yield case, _answer(*parts)
        elif not (case.name == "near misses" and status == Status.UNCERTAIN):  # those need the host
            raise JaxpolyError(f"'{case.name}' was flagged. {status}")


def _vertex_rate() -> str:
    """Vertices and signs, of a network that is large enough to keep this kind of device busy."""
    widths = (3, *[96 if choice.compiled().is_remote else 32] * 3, 1)
    layers = drawn(widths, seed=0)

    def find() -> Complex:
        cx = complex_of(layers, domain=_BOX, progress=False)
        _ = cx.vertices, cx.signs
        return cx

    cx, seconds = _warm(find)
    _check_euler(np.array([cx.f_vector]))
    count = len(cx.vertices)
    return f"{count / seconds:,.0f}   ({report.dashed(widths)}, with {count:,} vertices)"


def _network_rate() -> str:
    widths = (2, 15, 15, 1)
    count = 2**13 if choice.compiled().is_remote else 2**10
    stack = drawn(widths, seed=0, batch=(count,))

    def find() -> tuple[Any, Any]:
        batch = complexes_of(stack, domain=_BOX, progress=False)
        return batch, batch.boundary_betti()

    (batch, betti), seconds = _warm(find)
    f_vectors = batch.f_vectors
    _check_euler(f_vectors)
    for member in range(0, count, count // _COMPARED):
        layers = [(kernel[member], bias[member]) for kernel, bias in stack]
        with choice.forcing(NUMPY):
            alone = _answer_of(complex_of(layers, domain=_BOX, progress=False))
        if _answer(f_vectors[member], betti[member], 0)[:2] != alone[:2]:
            raise JaxpolyError(f"Network {member} of the batch differs from the same network alone.")
    return f"{count / seconds:,.0f}   ({count:,} of {report.dashed(widths)}, through to Betti numbers)"


def _warm(work: Callable[[], report.Result]) -> tuple[report.Result, float]:
    """The quickest of three runs, of which the first compiles."""
    return min((report.timed(work) for _ in range(3)), key=lambda run: run[1])


def _check_euler(f_vectors: np.ndarray) -> None:
    if (f_vectors[:, ::2].sum(1) - f_vectors[:, 1::2].sum(1) != 1).any():
        raise JaxpolyError("The cells do not have a box's Euler characteristic, which is 1.")
