"""The suite of a complex's parts, each against listing the cells that it needs."""

import copy
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import jaxpoly
from benchmarks.common import Options, Table, he_network, isolated, through_origin, widths_of

NETWORKS = ("3-76-76-76-1", "4-36-36-1")


def _listed(cells: Any, top: int | None = None) -> None:
    for k in range((cells.dimension if top is None else top) + 1):
        cells.cells(k)


def _seconds(work: Callable[..., Any], *complexes: jaxpoly.Complex) -> float:
    """Of CPU time, on copies, which have their vertices and have worked nothing else out."""
    fresh = copy.deepcopy(complexes)
    start = time.process_time()
    work(*fresh)
    return time.process_time() - start


def _rows(name: str) -> list[tuple[Any, ...]]:
    layers = through_origin(he_network(widths_of(name)))
    moved = [(kernel, bias + 0.001) for kernel, bias in layers]
    both = [jaxpoly.complex_of(each, domain=jaxpoly.Box(-1, 1)) for each in (layers, moved)]
    d, depth = both[0].dimension, len(layers) - 1
    half = np.random.default_rng(0).random(both[0].f_vector[d]) < 0.5

    def regions(*complexes: jaxpoly.Complex) -> list[Any]:
        return [cx.linear_regions() for cx in complexes]

    to_edges, to_polygons, to_all = (_seconds(lambda cx, k=k: _listed(cx, k), both[0]) for k in (1, 2, d))
    of_one: list[tuple[str, Callable[..., Any], float]] = [
        ("linear_regions(layers=k)", lambda cx: _listed(cx.linear_regions(layers=depth).complex), to_all),
        ("zero_set", lambda cx: _listed(cx.zero_set(0)), to_all),
        ("subcomplex of half", lambda cx: _listed(cx.subcomplex(half)), to_all),
        ("component_labels", lambda cx: cx.component_labels(), to_edges),
        ("polygons", lambda cx: cx.polygons(), to_polygons),
    ]
    of_two: list[tuple[str, Callable[..., Any], Callable[..., Any]]] = [
        (
            "match",
            lambda *cxs: jaxpoly.LinearRegions.match(*regions(*cxs)),
            lambda *cxs: [r.signs for r in regions(*cxs)],
        ),
        ("vertex_changes", jaxpoly.Complex.vertex_changes, lambda *cxs: [cx.signs for cx in cxs]),
    ]
    times = [(what, _seconds(work, both[0]), listing) for what, work, listing in of_one]
    times += [(what, _seconds(work, *both), _seconds(listing, *both)) for what, work, listing in of_two]
    return [(what, both[0].f_vector[0], own, listing, own / listing) for what, own, listing in times]


def chosen(options: Options) -> None:
    for name in options.rows(NETWORKS):
        table = Table(
            f"{name} in [-1, 1]^d, from its vertices, in CPU seconds. A new set's cells are listed too.",
            *("call", "vertices", "call s", "listing s", "ratio"),
            name_width=24,
        )
        for row in isolated(_rows, name):
            table.row(*row)
