"""Persistence diagrams, and critical points."""

from typing import Any

import numpy as np
from jaxtyping import Float

from jaxpoly._errors import InputError
from jaxpoly._morse import CriticalPoints, Diagram
from jaxpoly.plot import _legend, _style, _view
from jaxpoly.plot._style import Axes

_MARGIN = 0.18  # around the finite values, as a share of their range
_INSET = 0.04  # of the lines that stand for infinity, as a share of the axes
_MOST_COUNTS = 12  # repeated bars that get their number written beside them


def persistence(diagram: Diagram, ax: Axes | None = None, *, legend: bool = True) -> Axes:
    """Each bar as a point (birth, death), with a colour and a marker for each dimension.

    An infinite end lies on a dashed line at the edge, and a bar that repeats has its number beside it.

    Args:
        diagram: the result of `cx.persistence()`.
        ax: matplotlib axes. By default a new figure is made. Limits that they have fixed are kept.
        legend: whether to draw the legend.

    Raises:
        InputError: for anything except a diagram, or axes that do not fit.
    """
    if not isinstance(diagram, Diagram):
        raise InputError(
            f"This plot takes the result of cx.persistence(), but got a {type(diagram).__name__}."
        )
    bars = np.concatenate(list(diagram))
    limits = _view.fixed_limits(ax, 2)
    limits = _limits_around(bars[np.isfinite(bars)]) if limits is None else limits
    ax = _style.axes_or_new(ax, 2)
    # Where -inf and inf are drawn, for births and for deaths.
    low, high = limits + _INSET * np.diff(limits, axis=0) * [[1], [-1]]

    guide: dict[str, Any] = {"color": _style.GREY, "linewidth": 0.9, "zorder": 1}
    ax.plot(*[[limits.min(), limits.max()]] * 2, **guide)
    for axis, line in enumerate((ax.axvline, ax.axhline)):
        for end, place, name in ((-np.inf, low[axis], "−∞"), (np.inf, high[axis], "+∞")):
            if (bars[:, axis] == end).any():
                # Its name stands at its far end, outside the frame and across from the ticks.
                drawn = line(place, linestyle="dashed", **guide)
                align = {"ha": "left", "va": "center"} if axis else {"ha": "center", "va": "bottom"}
                ax.text(*np.roll([place, 1.01], axis), name, align, transform=drawn.get_transform())

    for k, own in enumerate(diagram):
        if len(own):
            places = np.select([own == -np.inf, own == np.inf], [low, high], own)
            _style.mark(ax, places, k, s=_style.marker_area(len(bars), 45), label=f"$H_{{{k}}}$")
            _count_repeats(ax, places)
    ax.set(xlim=limits[:, 0], ylim=limits[:, 1], xlabel="birth", ylabel="death", aspect="equal")
    if legend:
        _legend.show(ax)
    return ax


def mark_critical(ax: Axes, critical: CriticalPoints, corners: _view.Corners) -> None:
    """Those in the view, with a marker for each index. On a line they lie on the network's graph."""
    d = corners.shape[1]
    is_shown = ((corners[0] <= critical.points) & (critical.points <= corners[1])).all(1)
    places = np.column_stack([critical.points, critical.values])[:, :2]
    indices = np.where(critical.ranks.sum(1) == 1, critical.ranks.argmax(1), -1)
    kinds = {
        0: ("minimum", "v", _style.STRONG[0]),
        1: ("saddle", "X", "white"),
        d: ("maximum", "^", _style.STRONG[5]),  # on a line, this takes the place of the saddle
        -1: ("multiple", "D", _style.STRONG[6]),
    }
    style = {"s": _style.marker_area(int(is_shown.sum()), 70), "zorder": 4, "clip_on": False}
    for index, (name, marker, colour) in kinds.items():
        if len(own := places[is_shown & (indices == index)]):
            _style.mark(ax, own, index, color=colour, marker=marker, label=name, **style)


def _limits_around(values: Float[np.ndarray, " n"]) -> _view.Corners:
    low, high = (values.min(), values.max()) if len(values) else (0.0, 0.0)
    margin = _MARGIN * (high - low)
    if margin <= 1e-13 * abs(low):  # one value, as far as the ticks can tell
        margin = max(abs(low) / 2, 1.0)
    return np.repeat([[low - margin], [high + margin]], 2, 1)


def _count_repeats(ax: Axes, places: Float[np.ndarray, "n 2"]) -> None:
    distinct, counts = np.unique(places, axis=0, return_counts=True)
    for i in np.argsort(-counts)[: min(np.count_nonzero(counts > 1), _MOST_COUNTS)]:
        ax.annotate(f"×{counts[i]}", distinct[i], (6, 3), textcoords="offset points", fontsize="small")
