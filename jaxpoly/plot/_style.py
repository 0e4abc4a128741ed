"""Axes, and colours that colour-blind readers can tell apart."""

from collections.abc import Iterable
from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float, Int

from jaxpoly._errors import InputError, JaxpolyError

if TYPE_CHECKING:
    from matplotlib.animation import FuncAnimation
    from matplotlib.axes import Axes
    from plotly.graph_objects import Figure as PlotlyFigure
else:  # the libraries are optional, and slow to import
    Axes = FuncAnimation = PlotlyFigure = Any

# Okabe and Ito's seven colours, then three of Paul Tol's.
STRONG = ["#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#F0E442"]
STRONG += ["#332288", "#882255", "#999933"]
# Dark, so that lines show on every fill, and unlike the colour of any class and the ink of a boundary.
LAYERS = ["#6A1FC2", "#C4002B", "#5E5E5E", "#00585E", "#7A4A21", "#4A5A00"]
# Paul Tol's light scheme.
LIGHT = ["#77AADD", "#EE8866", "#EEDD88", "#FFAABB", "#99DDFF", "#44BB99", "#BBCC33", "#DDDDDD"]
RAMP = "YlGnBu"  # light enough for black lines, except at its very top
DIVERGING = "RdBu_r"
LINE_RAMP = "viridis"
# Blue, through a sand that shows on white and is not the grey of a missing number, to red.
LINE_DIVERGING = ["#0B3C8C", "#3F93CF", "#E3D49B", "#E0703A", "#8E0F1E"]
MARKERS = "o^sDvP*X<>"
DASHES = ("solid", "dashed", "dashdot", "dotted")
INK = "#1A1A1A"
GREY = "#999999"
CIRCLE = {"boxstyle": "circle,pad=0.25", "facecolor": "white", "edgecolor": INK}  # around a number
TRUE_TO_SIZE = "true-to-size"  # the id of a line whose width is what its legend explains
CLASS = "class-"  # starts the id of what stands for a class, whose number follows


def library(name: str) -> Any:
    """A module of an optional dependency."""
    try:
        return import_module(name)
    except ImportError as error:
        package = name.partition(".")[0]
        raise JaxpolyError(f"This plot needs {package}. Install it, or jaxpoly's 'plot' extra.") from error


def check_axes(ax: Any, dimension: int) -> None:
    if ax is not None and not isinstance(ax, library("matplotlib.axes").Axes):
        raise InputError(f"ax must be one matplotlib Axes, or None, but got a {type(ax).__name__}.")
    if ax is not None and (ax.name == "3d") != (dimension == 3):
        remedy = "with projection='3d'" if dimension == 3 else "without projection='3d'"
        raise InputError(f"This plot needs axes made {remedy}. Pass such axes, or none.")


def axes_or_new(ax: Any, dimension: int) -> Any:
    check_axes(ax, dimension)
    if ax is not None:
        return ax
    size = (6.4, 4.0) if dimension == 1 else (6.0, 5.6)
    figure = library("matplotlib.pyplot").figure(figsize=size, layout="constrained")
    return figure.add_subplot(projection="3d" if dimension == 3 else None)


def label_inputs(ax: Any, dimension: int) -> None:
    for i, name in enumerate("xyz"[:dimension], 1):
        if not getattr(ax, f"get_{name}label")():
            ax.set(**{f"{name}label": "$x$" if dimension == 1 else f"$x_{i}$"})
    if dimension > 1:
        ax.set_aspect("equal")
    if dimension == 3:
        sides = np.abs(np.diff(ax.get_w_lims()))[::2]
        ax.set_box_aspect(sides, zoom=0.9)  # leaves room for the labels
        for name, share in zip("xyz", sides / sides.max(), strict=True):
            ax.locator_params(name, nbins=max(round(5 * share), 2))


def rgb(colours: Any) -> Float[np.ndarray, "n 3"]:
    return library("matplotlib.colors").to_rgba_array(colours)[:, :3]


def class_colours(classes: Int[np.ndarray, " n"]) -> Float[np.ndarray, "n 3"]:
    return rgb(STRONG)[classes % len(STRONG)]


def mark(ax: Any, points: Float[np.ndarray, "n d"], c: int, **style: Any) -> None:
    """With the colour and the marker of class c, unless the style has others."""
    usual = {"color": STRONG[c % len(STRONG)], "marker": MARKERS[c % len(MARKERS)], "edgecolors": INK}
    ax.scatter(*points.T, **usual | {"linewidths": 0.4, "zorder": 3} | style)


def write(ax: Any, labels: Iterable[tuple[Any, Any]], **style: Any) -> None:
    """Each text, centred on its place."""
    for text, place in labels:
        ax.annotate(str(text), place, ha="center", va="center", zorder=5, **style)


def marker_area(count: int, largest: float) -> float:
    return largest * float(np.clip(9 / np.sqrt(count + 1), 0.1, 1))


def line_width(count: int, widest: float) -> float:
    """Thinner as there are more cells, so that lines never hide them."""
    return widest * float(np.clip(20 / np.sqrt(count + 1), 0.04, 1))
