"""Data points, and charts of Betti numbers."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jaxpoly._errors import InputError
from jaxpoly._layers.arrays import as_numpy
from jaxpoly.plot import _legend, _style
from jaxpoly.plot._style import Axes

_MOST_CLASSES = 100
_MOST_MARKERS = 25
_DARK = 0.39  # the mean of a colour's red, green and blue


def points(
    x: ArrayLike, labels: ArrayLike | None = None, ax: Axes | None = None, *, legend: bool = True
) -> Axes:
    """Points of 1, 2 or 3 coordinates, with a colour and a marker for each label.

    Label c has the colour of class c. Labels that are not class numbers, such as ±1, are taken in order.

    Args:
        x: of shape (points, d).
        labels: of shape (points,), with at most 100 distinct values.
        ax: matplotlib axes, with `projection="3d"` for d = 3. By default a new figure is made.
        legend: whether to draw the legend.

    Raises:
        InputError: for another shape, too many labels, or axes that do not fit.
    """
    x = as_numpy(x, "x").astype(float)
    if x.ndim != 2 or x.shape[1] not in (1, 2, 3):
        raise InputError(
            f"x must have one point a row, of 1, 2 or 3 coordinates, but has the shape {x.shape}. "
            "For a slice, pass network.project(x)."
        )
    count, d = x.shape
    names, members = _read_labels(labels, count)
    numbered = names.dtype.kind in "biuf" and ((names >= 0) & (names % 1 == 0)).all()
    classes = names.astype(int) if numbered else np.arange(len(names))
    ax = _style.axes_or_new(ax, d)
    places = np.pad(x, ((0, 0), (0, int(d == 1))))  # on a line, they lie at height 0
    for i, (name, c, colour) in enumerate(zip(names, classes, _style.class_colours(classes), strict=True)):
        style: dict[str, Any] = {"s": _style.marker_area(count, 28)}
        if labels is not None:
            style["label"] = f"{name:g}" if names.dtype.kind in "iuf" else str(name).replace("$", r"\$")
            style["gid"] = f"{_style.CLASS}{c}-points"
        # Among many classes, a region's fill is nearly as dark as its points, so these get a light rim.
        if classes.max() > 1 and colour.mean() < _DARK:
            style["edgecolors"] = "white"
        _style.mark(ax, places[members == i], int(c), **style)
    _style.label_inputs(ax, d)
    if legend:
        _legend.show(ax)
    return ax


def betti(
    numbers: ArrayLike, x: ArrayLike | None = None, ax: Axes | None = None, *, xlabel: str = "training step"
) -> Axes:
    """Betti numbers against `x`: training steps, say, or widths.

    The last Betti number is left out where it is always 0.

    Args:
        numbers: of shape (n, d + 1), with one tuple for each x. Or of shape (n, networks, d + 1), with a
            batch's `boundary_betti()` for each x, whose mean is drawn with its standard error.
        x: of shape (n,). By default it counts from 0.
        ax: matplotlib axes. By default a new figure is made.
        xlabel: the name of x.

    Raises:
        InputError: for another shape, or axes that do not fit.
    """
    table = as_numpy(numbers, "numbers").astype(float)
    if table.ndim not in (2, 3) or not table.size:
        raise InputError(
            f"numbers must have the shape (x, d + 1) or (x, networks, d + 1), but has {table.shape}."
        )
    x = np.arange(len(table)) if x is None else as_numpy(x, "x")
    if x.shape != table.shape[:1]:
        raise InputError(
            f"x must have one number for each of {len(table)} rows, but has the shape {x.shape}."
        )
    ax = _style.axes_or_new(ax, 1)
    table = table if table[..., -1].any() or table.shape[-1] == 1 else table[..., :-1]
    for k, colour in enumerate(_style.class_colours(np.arange(table.shape[-1]))):
        values = table[..., k].reshape(len(x), -1)
        mean = values.mean(1)
        networks = values.shape[1]
        style: dict[str, Any] = {"color": colour, "linestyle": _style.DASHES[k % 4], "linewidth": 2}
        if len(x) <= _MOST_MARKERS:
            style["marker"] = _style.MARKERS[k % len(_style.MARKERS)]
        if table.ndim == 2:
            # Whole numbers often coincide, so each line is shifted by a few points to stay in sight.
            shift = _style.library("matplotlib.patheffects").Stroke((0, 2.5 * ((table.shape[1] - 1) / 2 - k)))
            style |= {"drawstyle": "steps-mid", "path_effects": [shift]}
        ax.plot(x, mean, label=f"$b_{{{k}}}$", **style)
        if networks > 1:
            error = values.std(1, ddof=1) / np.sqrt(networks)
            ax.fill_between(x, mean - error, mean + error, color=colour, alpha=0.25, linewidth=0)
    ax.set(xlabel=xlabel, ylabel="Betti number" if table.ndim == 2 else "mean Betti number")
    ax.locator_params("y", integer=table.ndim == 2)
    if x.dtype.kind in "iu" and ax.get_xscale() == "linear":
        ax.locator_params("x", integer=True)
    _legend.show(ax)
    return ax


def _read_labels(labels: Any, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The distinct labels, and each point's place among them."""
    array = np.zeros(count, int) if labels is None else np.asarray(labels)
    if array.shape not in ((count,), (count, 1)):
        raise InputError(
            f"labels must have one entry for each of {count} points, but has the shape {array.shape}."
        )
    names, members = np.unique(array.ravel(), return_inverse=True)
    if len(names) > _MOST_CLASSES:
        raise InputError(
            f"labels must name at most {_MOST_CLASSES} classes, but has {len(names)} values. "
            "For a continuous target, use ax.scatter."
        )
    return names, members
