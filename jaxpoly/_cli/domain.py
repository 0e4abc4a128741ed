"""The domain that `--box` and `--halfspace` give, and what the report says about it."""

from typing import Any

import numpy as np

from jaxpoly._domain import Box, GivenDomain, Polyhedron, split_pins
from jaxpoly._domain.domain import box_walls
from jaxpoly._errors import InputError


def read_flags(box: Box | None, halfspaces: list[list[float]] | None, inputs: int) -> GivenDomain:
    """With both flags, the box's 2d walls follow the half-spaces."""
    if halfspaces is None:
        return box
    for row in halfspaces:
        if len(row) != inputs + 1:
            raise InputError(
                f"--halfspace needs {inputs + 1} numbers, one for each input and then the bound, "
                f"but got {row}."
            )
    rows = np.array(halfspaces)
    if box is not None:
        if split_pins(box, inputs)[0] is not None:
            raise InputError(
                "--halfspace cannot go with a --box that pins an input, since a polyhedron must not be flat. "
                "Give that input a range, or leave the half-spaces out."
            )
        walls = box_walls(box.bounds(inputs))
        rows = np.vstack([rows, np.column_stack([-walls[:, :-1], walls[:, -1]])])
    return Polyhedron(rows[:, :-1], rows[:, -1])


def summarise(box: Box | None, halfspaces: list[list[float]] | None, inputs: int) -> dict[str, Any]:
    """In the types of JSON, where null stands for an infinite bound."""

    def listed(rows: Any) -> list[list[float | None]]:
        return [[float(number) if np.isfinite(number) else None for number in row] for row in rows]

    summary = {"box": None if box is None else listed(box.bounds(inputs))}
    return summary if halfspaces is None else summary | {"halfspaces": listed(halfspaces)}


def in_words(box: Box | None, halfspaces: list[list[float]] | None, inputs: int) -> str:
    parts = [] if box is None else [" x ".join(_interval(*side) for side in box.bounds(inputs).T)]
    if halfspaces is not None:
        parts.append(f"{len(halfspaces)} half-space{'s' * (len(halfspaces) > 1)}")
    return " and ".join(parts) or f"all of R^{inputs}"


def _interval(low: float, high: float) -> str:
    if low == high:
        return f"{{{low:g}}}"
    return f"{'(' if np.isinf(low) else '['}{low:g}, {high:g}{')' if np.isinf(high) else ']'}"
