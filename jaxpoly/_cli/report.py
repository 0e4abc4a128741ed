"""What the commands print. Each section of a report is made both for `--json` and as rows of a table."""

import sys
from argparse import Namespace
from collections.abc import Callable
from time import perf_counter
from typing import Any, NamedTuple, TypeVar

import numpy as np

from jaxpoly._complex import Complex
from jaxpoly._questions import Extrema
from jaxpoly._readers.files import SavedModel

Result = TypeVar("Result")

_BARS_SHOWN = 4


class Section(NamedTuple):
    json: dict[str, Any]
    rows: dict[str, Any]


def model(saved: SavedModel, widths: tuple[int, ...], options: Namespace) -> Section:
    slopes = np.unique(np.concatenate([layer.slopes for layer in saved.layers])).tolist()
    origin = " (read from the file)"
    if not saved.records_activations:
        slopes = [options.negative_slope or 0.0]
        origin = " (assumed: a file does not record it)" if options.negative_slope is None else ""
    slope = None if len(slopes) > 1 else float(sum(slopes))
    kind = "mixed slopes" if slope is None else f"negative slope {slope:g}" if slope else "ReLU"
    kind = kind if slopes else "none"
    return Section(
        {"model": str(saved.source), "widths": widths, "negative_slope": slope},
        {"model": saved.source, "widths": dashed(widths), "activation": kind + origin},
    )


def question(widths: tuple[int, ...], options: Namespace) -> Section:
    """Which boundary is analysed, and where."""
    logits = [] if options.output is None else np.ravel(options.output).tolist()
    function = " - ".join(f"logit {j}" for j in logits) or ("output" if widths[-1] == 1 else None)
    json = {"output": options.output, "level": options.level, "box": None}
    parts = []
    if options.box is not None:
        bounds = options.box.bounds(widths[0])
        json["box"] = _listed(bounds)
        parts.append(" x ".join(_interval(*side) for side in bounds.T))
    if options.halfspace is not None:
        json["halfspaces"] = _listed(options.halfspace)
        parts.append(f"{len(options.halfspace)} half-space{'s' * (len(options.halfspace) > 1)}")
    boundary = f"{function} = {options.level:g}" if function else "where the top logits tie"
    return Section(json, {"boundary": boundary, "domain": " and ".join(parts) or f"all of R^{widths[0]}"})


def topology(cx: Complex) -> Section:
    """The counts of cells, and the topology of the decision boundary."""
    boundary = cx.decision_boundary()
    components = boundary.components()
    json = {
        "f_vector": cx.f_vector,
        "generic": bool(cx.is_generic),
        "boundary_f_vector": boundary.f_vector,
        "betti": boundary.betti(),
        "betti_compactified": boundary.betti(compactified=True),
        "components": components._asdict(),
    }
    names = "f-vector", "generic", "boundary f-vector", "Betti numbers", "compactified", "components"
    rows = dict(zip(names, json.values(), strict=True))
    rows["generic"] = "yes" if cx.is_generic else "no"
    rows["components"] = "{} bounded, {} unbounded".format(*components)
    return Section(json, rows)


def counts(f_vector: tuple[int, ...], regions: int) -> Section:
    rows = {"f-vector": f_vector, "linear regions": regions}
    return Section({"f_vector": f_vector, "num_regions": regions}, rows)


def extrema(found: Extrema) -> Section:
    json: Any = {name: None if part is None else _listed(part) for name, part in found._asdict().items()}
    rows = {
        name: infinity if json[name] is None else f"{json[name]!r} at {tuple(json[point])}"
        for name, point, infinity in (("minimum", "argmin", "-inf"), ("maximum", "argmax", "inf"))
    }
    return Section({"extrema": json}, rows)


def persistence(cx: Complex) -> Section:
    """The table has the number of bars of each dimension, and the longest."""
    diagram, critical = cx.persistence(), cx.critical_points()
    rows = {}
    for k, bars in enumerate(diagram):
        shown = " ".join(f"{'(' if np.isinf(a) else '['}{a:g}, {b:g})" for a, b in bars[:_BARS_SHOWN])
        rows[f"H{k} bars"] = f"{len(bars)}: {shown}{' ...' * (len(bars) > _BARS_SHOWN)}" if shown else "0"
    ranks = tuple(critical.ranks.sum(0).tolist())
    rows["critical points"] = f"{len(critical.ranks)}, with ranks {ranks} by index"
    points = {name: part.tolist() for name, part in critical._asdict().items()}
    return Section({"persistence": [_listed(bars) for bars in diagram], "critical_points": points}, rows)


def show(table: dict[str, Any]) -> None:
    print("\n".join(f"{name:<19}{value}" for name, value in table.items()), flush=True)


def note(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def dashed(widths: tuple[int, ...]) -> str:
    return "-".join(map(str, widths))


def timed(work: Callable[[], Result]) -> tuple[Result, float]:
    start = perf_counter()
    return work(), perf_counter() - start


def _listed(numbers: Any) -> Any:
    """As nested lists. JSON has no infinity, so None stands for it."""
    return np.where(np.isfinite(numbers), numbers, np.array(None)).tolist()


def _interval(low: float, high: float) -> str:
    if low == high:
        return f"{{{low:g}}}"
    return f"{'(' if np.isinf(low) else '['}{low:g}, {high:g}{')' if np.isinf(high) else ']'}"
