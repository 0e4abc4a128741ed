"""The suite of distances to a decision boundary."""

from typing import Any

import numpy as np

import jaxpoly
from benchmarks.common import Options, Table, he_network, isolated, timed, widths_of

CLASSIFIERS = ("4-16-16-3",)
POINTS = 1000


def _distances(name: str) -> tuple[Any, ...]:
    widths = widths_of(name)
    cx = jaxpoly.complex_of(he_network(widths))
    points = np.random.default_rng(0).normal(size=(POINTS, widths[0]))
    boundary = cx.decision_boundary()
    seconds = [timed(boundary.distance, points, norm)[0] for norm in (2, 1, np.inf)]
    return sum(boundary.f_vector), *seconds


def distance(options: Options) -> None:
    table = Table(
        f"{POINTS:,} normal points to a classifier's boundary on R^d. The first time includes its cells.",
        *("widths", "boundary cells", "2-norm s", "1-norm s", "max-norm s"),
    )
    for name in options.rows(CLASSIFIERS):
        table.row(name, *isolated(_distances, name))
