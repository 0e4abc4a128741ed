"""The suites of distances to a decision boundary, and of the regions around many points."""

from itertools import product
from typing import Any

import numpy as np

import jaxpoly
from benchmarks.common import Options, Table, he_network, isolated, timed, widths_of

CLASSIFIERS = ("4-16-16-3",)
POINTS = 1000
NEIGHBOURHOODS = ("boxes", "octahedra")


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


def _around(shape: str) -> tuple[Any, ...]:
    network = he_network((3, 16, 16, 1))
    points = np.random.default_rng(0).normal(size=(POINTS, 3))
    corners = np.array(list(product((1, -1), repeat=3)))

    def domains() -> list[Any]:
        if shape == "boxes":
            return [jaxpoly.Box(point - 0.1, point + 0.1) for point in points]
        return [jaxpoly.Polyhedron(corners, corners @ point + 0.1) for point in points]

    def cells(listed: list[Any]) -> float:
        return jaxpoly.complexes_of(network, domain=listed).f_vectors[:, -1].mean()

    making, listed = timed(domains)
    cells(listed)
    seconds, mean = timed(cells, listed)
    return mean, making, seconds


def neighbourhoods(options: Options) -> None:
    table = Table(
        f"One 3-16-16-1 network on {POINTS:,} domains of radius 0.1 around normal points, warm.",
        *("domains", "mean 3-cells", "making them s", "f-vectors s"),
    )
    for shape in options.rows(NEIGHBOURHOODS):
        table.row(shape, *isolated(_around, shape))
