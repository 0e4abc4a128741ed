"""Reads XLA's compiled GPU code for faults that no run on a CPU can show."""

import re
from collections.abc import Iterator
from typing import NamedTuple


class Code(NamedTuple):
    hlo: str  # after optimisation
    ptx: str


class Promise(NamedTuple):
    """What a program's code must be like, beyond what holds for all."""

    buffers: frozenset[int] = frozenset()  # no loop copies an array with an axis of one of these lengths
    in_place: int = 0  # so many arguments are updated in place
    waits: int | None = None  # so many loops and branches make the host wait. `stats` counts their tests.


class Fault(NamedTuple):
    kind: str
    place: str


def faults(code: Code, promise: Promise) -> Iterator[Fault]:
    assert ".entry" in code.ptx and "\nENTRY " in code.hlo, "XLA left no code to read"
    for kernel in code.ptx.split(".entry ")[1:]:
        name = kernel.partition("(")[0]
        if re.search(r"\batom\.\S*cas\b", kernel):
            yield Fault("compare-and-swap", name)
        if ".tf32" in kernel:  # the error bound allows for float32
            yield Fault("product in TF32", name)

    for line in _instructions(code.hlo, "power"):
        yield Fault("pow", _source(line))
    for line in _instructions(code.hlo, "while"):
        if re.search(r"/scatter[\w-]*$", _source(line)):
            yield Fault("serial scatter", _source(line))

    for line in _instructions(_in_loops(code.hlo), "copy"):
        shape = re.search(r"= \w+\[([\d,]*)\]", line)
        if shape and promise.buffers & set(map(int, re.findall(r"\d+", shape[1]))):
            yield Fault("copy of a whole buffer", shape[0][2:])
    if (aliases := code.hlo.partition("\n")[0].count("-alias)")) < promise.in_place:
        yield Fault("buffer not updated in place", f"{aliases} of {promise.in_place} are")

    waits = [line for line in _instructions(code.hlo, "while|conditional") if "known_trip_count" not in line]
    if promise.waits not in (None, len(waits)):
        yield Fault("uncounted wait", f"expected {promise.waits}, but found {[*map(_source, waits)]}")


def _instructions(hlo: str, operation: str) -> list[str]:
    return [line for line in hlo.splitlines() if re.search(rf"[\]}})] ({operation})\(", line)]


def _source(instruction: str) -> str:
    return "".join(re.findall(r'op_name="([^"]*)"', instruction))


def _in_loops(hlo: str) -> str:
    """The loops' bodies, and the loops and branches in them. A copy inside a fusion moves no memory."""
    computations = dict(re.findall(r"^(%\S+) [^\n]*\{\n(.*?)^\}", hlo, re.MULTILINE | re.DOTALL))
    waiting = re.findall(r"body=(%[\w.-]+)", hlo)
    seen = set()
    while waiting:
        name = waiting.pop()
        if name not in seen:
            seen.add(name)
            for branches in re.findall(r"branch_computations=\{([^}]*)\}", computations[name]):
                waiting += branches.split(", ")
    return "".join(computations[name] for name in seen)
