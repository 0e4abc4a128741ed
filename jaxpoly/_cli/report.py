"""What the commands print about a complex."""

import sys
from typing import Any

import numpy as np

from jaxpoly._complex import Complex
from jaxpoly._questions import Extrema

_BARS_SHOWN = 4


def summarise(cx: Complex) -> dict[str, Any]:
    """The cell counts and the boundary's topology, in the types of JSON."""
    boundary = cx.decision_boundary()
    return {
        "f_vector": _integers(cx.f_vector),
        "generic": bool(cx.is_generic),
        "boundary_f_vector": _integers(boundary.f_vector),
        "betti": _integers(boundary.betti()),
        "betti_compactified": _integers(boundary.betti(compactified=True)),
        "components": dict(zip(("bounded", "unbounded"), _integers(boundary.components()), strict=True)),
    }


def summarise_counts(f_vector: tuple[int, ...], num_regions: int) -> dict[str, Any]:
    return {"f_vector": list(f_vector), "num_regions": num_regions}


def summarise_extrema(found: Extrema) -> dict[str, Any]:
    """An infinite one is None, like its point."""
    ends = {name: np.asarray(part).tolist() for name, part in found._asdict().items()}
    return {"extrema": {name: None if end in (-np.inf, np.inf) else end for name, end in ends.items()}}


def extrema_rows(summary: dict[str, Any]) -> dict[str, str]:
    ends = summary.get("extrema")
    return {
        name: f"{ends[name]!r} at {tuple(ends[point])}" if ends[point] else infinity
        for name, point, infinity in (("minimum", "argmin", "-inf"), ("maximum", "argmax", "inf"))
        if ends
    }


def rows(summary: dict[str, Any]) -> dict[str, str]:
    if "f_vector" not in summary:
        return {}
    if "num_regions" in summary:
        return {"f-vector": str(tuple(summary["f_vector"])), "linear regions": str(summary["num_regions"])}
    return {
        "f-vector": str(tuple(summary["f_vector"])),
        "generic": "yes" if summary["generic"] else "no",
        "boundary f-vector": str(tuple(summary["boundary_f_vector"])),
        "Betti numbers": str(tuple(summary["betti"])),
        "compactified": str(tuple(summary["betti_compactified"])),
        "components": "{bounded} bounded, {unbounded} unbounded".format(**summary["components"]),
    }


def summarise_levels(cx: Complex) -> dict[str, Any]:
    """The bars and the critical points. JSON has no infinity, so an infinite end is None."""
    by_dimension = [bars.tolist() for bars in cx.persistence()]
    return {
        "persistence": [
            [[end if np.isfinite(end) else None for end in bar] for bar in bars] for bars in by_dimension
        ],
        "critical_points": {name: part.tolist() for name, part in cx.critical_points()._asdict().items()},
    }


def level_rows(summary: dict[str, Any]) -> dict[str, str]:
    if "persistence" not in summary:
        return {}
    table = {f"H{k} bars": _listed(bars) for k, bars in enumerate(summary["persistence"])}
    ranks = np.reshape(summary["critical_points"]["ranks"], (-1, len(table)))
    return table | {"critical points": f"{len(ranks)}, with ranks {tuple(_integers(ranks.sum(0)))} by index"}


def _listed(bars: list[list[float | None]]) -> str:
    """Their number, and the longest."""
    shown = []
    for birth, death in bars[:_BARS_SHOWN]:
        start = "(-inf" if birth is None else f"[{birth:g}"
        shown.append(f"{start}, {np.inf if death is None else death:g})")
    more = " ..." if len(bars) > _BARS_SHOWN else ""
    return f"{len(bars)}: {' '.join(shown)}{more}" if bars else "0"


def show(table: dict[str, str]) -> None:
    print("\n".join(f"{name:<19}{value}" for name, value in table.items()), flush=True)


def note(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def dashed(widths: tuple[int, ...]) -> str:
    return "-".join(map(str, widths))


def _integers(values: Any) -> list[int]:
    return np.asarray(values, int).tolist()
