"""The suite that sets a network's tropical rational function beside its complex."""

import statistics
from typing import Any

import numpy as np

from benchmarks.common import Options, Table, he_network, isolated, reshuffled, timed, widths_of
from benchmarks.vertices import extract
from jaxpoly.tropical import rational_of, zonotope

NETWORKS = ("2-64-64-64-1", "3-24-24-24-1")
REPEATS = 7


def _terms(params: Any) -> Any:
    """The timed work: f and g, with their exponents and coefficients in NumPy."""
    nu = rational_of(params, progress=False)
    for part in (nu.numerator, nu.denominator):
        np.asarray(part.exponents), np.asarray(part.coefficients)
    return nu


def _compare(name: str) -> tuple[Any, ...]:
    seconds = []
    for params in reshuffled(he_network(widths_of(name)), REPEATS):
        (finding, cx), (reading, nu) = timed(extract, params, None), timed(_terms, params)
        seconds.append((finding, reading))
    finding, reading = map(statistics.median, zip(*seconds[1:], strict=True))
    exact, _ = timed(lambda: (nu.numerator.terms(), nu.denominator.terms()))
    counts = len(cx.vertices), len(nu.numerator), len(nu.denominator)
    return *counts, finding, reading, reading / finding, exact


def _geometry(task: str) -> tuple[float]:
    """From nothing, so any compiling is included."""
    params = he_network(widths_of("2-48-48-1"))
    (kernel, bias), (second, offsets), last = params
    # Two more neurons that cancel change every term, and not the function.
    first = np.hstack([kernel, np.ones((2, 2))]), np.append(bias, [1, 1])
    wider = [first, (np.vstack([second, np.outer([1, -1], np.ones(48))]), offsets), last]
    work = {
        "hypersurface": lambda: rational_of(params).hypersurface(),
        "equivalent": lambda: rational_of(params).equivalent(rational_of(wider)),
        "zonotope": lambda: zonotope(np.random.default_rng(0).normal(size=(12, 6))).f_vector,
    }
    return (timed(work[task])[0],)


def tropical(options: Options) -> None:
    table = Table(
        "The essential terms of f and g on all of R^d, warm. The last column is all of them as fractions.",
        *("network", "vertices", "lin(f)", "lin(g)", "complex_of s", "rational_of s", "ratio", "terms() s"),
    )
    for name in options.rows(NETWORKS):
        table.row(name, *isolated(_compare, name))
    table = Table(
        "Cold: the hypersurface of 2-48-48-1, its equivalence to a network with other terms, and all the "
        "faces of a zonotope of 12 generators in R^6.",
        *("task", "seconds"),
    )
    for task in options.rows(("hypersurface", "equivalent", "zonotope")):
        table.row(task, *isolated(_geometry, task))
