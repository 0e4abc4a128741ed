"""The suite on persistence diagrams."""

from typing import Any

from benchmarks.common import (
    Layers,
    Options,
    Table,
    first_and_warm,
    he_network,
    isolated,
    reshuffled,
    widths_of,
)
from benchmarks.vertices import BOX, REPEATS
from jaxpoly import complex_of

NETWORKS = ("2-128-128-128-128-1", "3-32-32-32-1")


def _row(name: str) -> tuple[Any, ...]:
    def vertices(layers: Layers) -> int:
        return len(complex_of(layers, domain=BOX, progress=False).vertices)

    def bars(layers: Layers) -> tuple[int, ...]:
        return tuple(len(own) for own in complex_of(layers, domain=BOX, progress=False).persistence())

    networks = reshuffled(he_network(widths_of(name)), REPEATS)
    alone, count = first_and_warm(vertices, networks)
    both, counts = first_and_warm(bars, networks)
    return count, counts, alone.warm, both.warm, both.warm / alone.warm, alone.peak_gb, both.peak_gb


def persistence(options: Options) -> None:
    table = Table(
        "The sublevel diagram in a box, from the weights, against the vertices alone. Warm.",
        *("widths", "vertices", "bars by dimension", "vertices s", "diagram s", "ratio"),
        *("vertices GB", "diagram GB"),
    )
    for name in options.rows(NETWORKS):
        table.row(name, *isolated(_row, name))
