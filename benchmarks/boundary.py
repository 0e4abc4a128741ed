"""Suites on the decision boundary: its homology, and finding it without the rest of the complex."""

from pathlib import Path
from typing import Any

import numpy as np

import jaxpoly
from benchmarks import peers
from benchmarks.common import (
    Layers,
    Options,
    Table,
    Timing,
    first_and_warm,
    he_network,
    isolated,
    peak_memory_gb,
    ratio,
    reshuffled,
    through_origin,
    timed,
    widths_of,
)
from benchmarks.vertices import BOX, extract

HOMOLOGY = ("4-36-36-36-1",)
LEVEL_SET = ("3-48-48-48-48-1",)
SURFACE_BOX = jaxpoly.Box(-0.5, 0.5)


def network(name: str) -> Layers:
    return through_origin(he_network(widths_of(name)))


def _homology(name: str) -> tuple[Any, ...]:
    for layers in reshuffled(network(name), 1):
        finding, cx = timed(extract, layers, BOX)
        cutting, boundary = timed(cx.decision_boundary)
        ranking, betti = timed(boundary.betti)
    seconds = cutting + ranking
    return (
        len(cx.vertices),
        sum(boundary.f_vector),
        betti,
        finding,
        seconds,
        seconds / finding,
        peak_memory_gb(),
    )


def homology(options: Options) -> None:
    table = Table(
        "Betti numbers of the level set through the origin, in a box, against finding the vertices. Warm.",
        *(
            "widths",
            "vertices",
            "boundary cells",
            "Betti numbers",
            "vertices s",
            "Betti s",
            "ratio",
            "peak GB",
        ),
    )
    for name in options.rows(HOMOLOGY):
        table.row(name, *isolated(_homology, name))


def _level_set(name: str) -> tuple[Timing, int]:
    def vertices(layers: Layers) -> np.ndarray:
        boundary = jaxpoly.boundary_of(layers, domain=BOX, progress=False)
        np.asarray(boundary.signs)
        return np.asarray(boundary.vertices)

    timing, found = first_and_warm(vertices, reshuffled(network(name), 3))
    return timing, len(found)


def _surface(path: Path) -> tuple[Any, ...]:
    with np.load(path) as file:
        layers = [(file[f"kernel_{i}"], file[f"bias_{i}"]) for i in range(len(file) // 2)]
    finding, boundary = timed(lambda: jaxpoly.boundary_of(layers, domain=SURFACE_BOX, progress=False))
    meshing, (vertices, faces) = timed(boundary.mesh)
    ranking, betti = timed(boundary.betti)
    return len(vertices), len(faces), betti, finding, meshing, ranking, peak_memory_gb()


def level_set(options: Options) -> None:
    table = Table(
        "The level set through the origin alone, in a box. The peer is edge subdivision with prune=True.",
        *("widths", "vertices", "first s", "warm s", "peak GB"),
        *("peer s", "peer GB", "peer's vertices", "peer / warm"),
    )
    for name in options.rows(LEVEL_SET):
        (timing, vertices), peer = isolated(_level_set, name), (None, None, None)
        if options.edge_subdivision:
            peer = isolated(peers.edge_subdivision, options.edge_subdivision, [network(name)], True)
        ours = (vertices, *timing)
        table.row(name, *ours, *peer, ratio(peer[0], timing.warm))
    if options.surface:
        Table(
            "The zero set of a trained network in [-0.5, 0.5]^d: a first call.",
            *("file", "vertices", "faces", "Betti numbers", "boundary s", "mesh s", "Betti s", "peak GB"),
        ).row(options.surface.name, *isolated(_surface, options.surface))
