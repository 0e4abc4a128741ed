"""What the commands print about a complex."""

import sys
from typing import Any

import numpy as np

from jaxpoly._complex import Complex


def summarise(cx: Complex) -> dict[str, Any]:
    """The cell counts and the boundary's topology, in the types of JSON."""
    boundary = cx.decision_boundary()
    return {
        "box": None if cx.domain is None else cx.domain.bounds(cx.dimension).tolist(),
        "f_vector": _integers(cx.f_vector),
        "generic": bool(cx.is_generic),
        "boundary_f_vector": _integers(boundary.f_vector),
        "betti": _integers(boundary.betti()),
        "betti_compactified": _integers(boundary.betti(compactified=True)),
        "components": dict(zip(("bounded", "unbounded"), _integers(boundary.components()), strict=True)),
    }


def rows(summary: dict[str, Any]) -> dict[str, str]:
    box = summary["box"] and " x ".join(f"[{a:g}, {b:g}]" for a, b in zip(*summary["box"], strict=True))
    return {
        "domain": box or f"all of R^{len(summary['f_vector']) - 1}",
        "f-vector": str(tuple(summary["f_vector"])),
        "generic": "yes" if summary["generic"] else "no",
        "boundary f-vector": str(tuple(summary["boundary_f_vector"])),
        "Betti numbers": str(tuple(summary["betti"])),
        "compactified": str(tuple(summary["betti_compactified"])),
        "components": "{bounded} bounded, {unbounded} unbounded".format(**summary["components"]),
    }


def show(table: dict[str, str]) -> None:
    print("\n".join(f"{name:<19}{value}" for name, value in table.items()), flush=True)


def note(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def dashed(widths: tuple[int, ...]) -> str:
    return "-".join(map(str, widths))


def _integers(values: Any) -> list[int]:
    return np.asarray(values, int).tolist()
