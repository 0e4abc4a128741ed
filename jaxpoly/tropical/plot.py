"""Pictures of tropical curves. Each function takes matplotlib axes, or makes them, and returns them."""

from collections.abc import Sequence
from itertools import compress
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float

from jaxpoly._domain import Box, read_domain
from jaxpoly._errors import InputError
from jaxpoly.plot import _legend, _shapes, _style, _view
from jaxpoly.plot._view import Corners
from jaxpoly.tropical import _format
from jaxpoly.tropical._algebra import Polynomial
from jaxpoly.tropical._from_network import NetworkRational, complex_at, read_level
from jaxpoly.tropical._hypersurface import Cell, Hypersurface

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = ["boundary", "curve", "curve_and_subdivision", "subdivision"]

_BLUE = _style.STRONG[0]
_ORANGE = _style.STRONG[1]
_SKY = _style.STRONG[4]
_VERMILLION = _style.STRONG[5]
_GREY = "#555555"
_MOST_LABELS = 16
_LEGIBLE = 0.9  # the least width of a sample line in a legend, in points
_MOST_WEIGHTS = 24  # that are written on a network's curve
_WEIGHT_SIZE = (0.14, 0.05)  # about the width and the height of a written weight, as shares of the view


def curve(
    f: Polynomial | NetworkRational | Hypersurface, ax: "Axes | None" = None, *, view: Box | None = None
) -> "Axes":
    """A tropical curve in the plane.

    A polynomial's T(f) has blue bounded edges and orange rays. If it is small, it shows its vertices'
    numbers, its weights and each region's term. A network's T(f) - T(g) is orange where the network is convex
    and blue where it is concave, with wider lines for larger weights, and a legend for both.

    Args:
        f: a polynomial of two variables, one output of `rational_of`, or the `hypersurface()` of either.
        ax: matplotlib axes. By default a new figure is made.
        view: the window. By default it holds the vertices, except the farthest of a large curve.

    Raises:
        InputError: if `f` is anything else, or has another number of variables.
    """
    if not isinstance(f, Hypersurface):
        _require_plane(f, (Polynomial, NetworkRational))
    surface = f if isinstance(f, Hypersurface) else f.hypersurface()
    _require_two_variables(surface.lines.shape[1])
    corners = _default_view(f, surface, ax) if view is None else _view.read_view(view, 2)
    if surface.dual is None:
        ax = _axes(ax, corners, "Where the network bends", "$x$", "$y$")
        _draw_bends(ax, surface.cells(1), corners)
        return ax

    ax = _axes(ax, corners, "Tropical curve", "$x$", "$y$")
    cells = surface.cells(1)
    segments = [_segment(cell, corners) for cell in cells]
    _lines(ax, segments, colors=_colours(cells), linewidths=_width(len(cells)))
    if len(surface.dual.vertices) <= _MOST_LABELS:
        _number(ax, surface.vertices)
        if isinstance(f, Polynomial):
            _label_regions(ax, f.essential(), corners)
        for cell, segment in zip(cells, segments, strict=True):
            if cell.weight != 1 and surface._on_lattice:
                _label_segment(ax, f"×{cell.weight:g}", segment, corners)
    return ax


def subdivision(f: Polynomial, ax: "Axes | None" = None) -> "Axes":
    """The dual subdivision, numbered and coloured as `curve` is. Hollow dots are inessential terms.

    Args:
        f: a polynomial of two variables.
        ax: matplotlib axes. By default a new figure is made.

    Raises:
        InputError: if `f` is anything else.
    """
    _require_plane(f, Polynomial)
    surface = f.hypersurface()
    dual = f.dual_subdivision()
    points = dual.vertices
    cells = surface.cells(1)
    ax = _axes(ax, _view.square_around(points), "Dual subdivision", "exponent of $x$", "exponent of $y$")
    edges = [points[list(cell.dual)] for cell in cells]
    _lines(ax, edges, colors=_colours(cells), linewidths=_width(len(cells)))
    size = (3 * _width(len(cells))) ** 2
    if len(f) > len(points):
        ax.scatter(
            f.exponents[:, 0], f.exponents[:, 1], s=size, facecolors="white", edgecolors=_GREY, zorder=3
        )
    ax.scatter(points[:, 0], points[:, 1], s=size, color="black", linewidths=0.5, zorder=4)
    if len(points) <= _MOST_LABELS:
        _number(ax, [points[list(cell)].mean(axis=0) for cell in dual.cells(2)])
    if surface._on_lattice:
        ax.locator_params(integer=True)
    return ax


def curve_and_subdivision(
    f: Polynomial, axes: "Sequence[Axes] | None" = None, *, view: Box | None = None
) -> "tuple[Axes, Axes]":
    """T(f) beside its dual subdivision. Blue edges are bounded, or dual to bounded ones.

    `axes` is a pair of matplotlib axes. The other arguments and the errors are those of `subdivision` and
    `curve`.
    """
    _require_plane(f, Polynomial)
    if axes is None:
        axes = _style.library("matplotlib.pyplot").subplots(1, 2, figsize=(9.6, 4.8), layout="constrained")[1]
    if not isinstance(axes, Sequence | np.ndarray) or len(axes) != 2:
        raise InputError(f"axes must be a pair of matplotlib axes, but got {axes!r}.")
    return curve(f, axes[0], view=view), subdivision(f, axes[1])


def boundary(
    nu: NetworkRational, ax: "Axes | None" = None, *, level: float = 0.0, view: Box | None = None
) -> "Axes":
    """A network's decision boundary, from its complex, over T(f ⊕ level ⊙ g), from its terms.

    Args:
        nu: one output of `rational_of`, for a network with two inputs.
        ax: matplotlib axes. By default a new figure is made.
        level: the value of `nu` on the boundary.
        view: the window, within the bounds of `nu.domain`. The default is that of `jaxpoly.plot.regions`.

    Raises:
        InputError: if `nu` is anything else, or the view leaves its domain.
    """
    _require_plane(nu, NetworkRational)
    level = read_level(level)
    cx = complex_at(nu, level)
    corners = _view.choose(cx, ax, view)
    if (corners.clip(*read_domain(nu.domain, 2).bounds) != corners).any():
        raise InputError(
            f"The terms hold only in {nu.domain}, but the view is {Box(*corners)}. Choose a view inside it."
        )
    shown = _view.clip(cx, corners)
    cells = nu.level_hypersurface(level).cells(1)
    ax = _axes(ax, corners, "Decision boundary in its hypersurface", "$x$", "$y$")

    regions = _shapes.polygons(shown)[0]
    sides = shown.cells(2)[:, -1]
    for side, relation, colour in ((1, ">", _SKY), (0, "=", _VERMILLION)):
        if chosen := list(compress(regions, sides == side)):
            label = rf"$\nu {relation} {level:g}$"
            tint = 0.75 + 0.25 * _style.rgb(colour)  # opaque, or the seams between regions would show
            style = {"facecolors": tint, "linewidths": 0, "antialiaseds": False, "zorder": 0}
            _shapes.add(ax, _collections().PolyCollection(chosen, label=label, **style), 2)
    level_set = shown.decision_boundary()
    vertices, edges = level_set.mesh()
    width = max(_style.line_width(4 * len(edges), 4.0), 1.5)
    _lines(ax, vertices[edges], colors=_VERMILLION, linewidths=width, label=rf"$\nu = {level:g}$")
    dots = level_set.vertices[_shapes.lone(level_set, 0)]
    ax.scatter(dots[:, 0], dots[:, 1], s=50, color=_VERMILLION)
    name = rf"$T(f \oplus {level:g} \odot g)$" if level else r"$T(f \oplus g)$"
    segments = [_segment(cell, corners) for cell in cells]
    lines = _lines(ax, segments, colors=_style.INK, linewidths=max(_width(len(cells)) / 2.5, 0.3), label=name)
    _shapes.confine(ax, lines, shown)  # the terms hold only in the domain
    _legend.show(ax)
    return ax


def _default_view(f: Any, surface: Hypersurface, ax: "Axes | None") -> Corners:
    points = surface._points
    if surface.dual is None:
        # A network's curve may be drawn over its regions, and it ends at its domain's walls.
        _style.check_axes(ax, 2)
        if (shown := _view.fixed_limits(ax, 2)) is not None:
            return shown
        if (domain := read_domain(getattr(f, "domain", None), 2)).is_bounded:
            return domain.bounds
        if len(points) and not any(len(cell.rays) + len(cell.lines) for cell in surface.cells(1)):
            return _view.square_around(points)
    if len(points) > 2 * _MOST_LABELS:  # a few of a large curve's vertices are always far away
        points = np.quantile(points, [0.1, 0.9], axis=0)
    return _view.square_around(points if len(points) else np.zeros((1, 2)))


def _draw_bends(ax: "Axes", cells: list[Cell], corners: Corners) -> None:
    if not cells:
        ax.annotate("no bends", (0.5, 0.5), xycoords="axes fraction", ha="center", color=_GREY)
        return
    weights = np.array([cell.weight for cell in cells])
    segments = np.array([_segment(cell, corners) for cell in cells])
    largest = np.abs(weights).max()

    def width(weight: Any) -> Any:
        return 1.6 * _width(len(cells) // 4) * np.sqrt(np.abs(weight) / largest).clip(0.15, 1)

    for chosen, colour, label in (
        (weights > 0, _VERMILLION, "convex: weight > 0"),
        (weights < 0, _BLUE, "concave: weight < 0"),
    ):
        if chosen.any():
            _lines(ax, segments[chosen], colors=colour, linewidths=width(weights[chosen]), label=label)
    if len(cells) <= _MOST_WEIGHTS and _weights_fit(segments, corners):
        for weight, segment in zip(weights, segments, strict=True):
            _label_segment(ax, f"{weight:+.3g}".replace("-", "−"), segment, corners)
    elif width(largest / 10) < _LEGIBLE:
        ax.plot([], [], linestyle="none", label=f"widest: |weight| = {largest:.3g}")
    else:
        for weight in (largest, largest / 10):
            style = {"color": _GREY, "linewidth": width(weight), "gid": _style.TRUE_TO_SIZE}
            ax.plot([], [], label=f"|weight| = {weight:.3g}", **style)
    _legend.show(ax, columns=2)


def _weights_fit(segments: Float[np.ndarray, "cells 2 2"], corners: Corners) -> bool:
    """Whether each segment's weight can be written without covering another."""
    middles = np.concatenate([_middle(segment, corners) for segment in segments])
    gaps = np.abs(middles[:, None] - middles) / (corners[1] - corners[0])
    overlaps = (gaps < _WEIGHT_SIZE).all(axis=-1)
    return not np.triu(overlaps, 1).any()


def _require_plane(function: Any, kind: type | tuple[type, ...]) -> None:
    if not isinstance(function, kind):
        raise InputError(
            f"This plot cannot draw a {type(function).__name__}. subdivision takes a Polynomial such as "
            "nu.numerator, boundary takes one output of rational_of, and curve takes either."
        )
    _require_two_variables(function.dimension)  # type: ignore[attr-defined]


def _require_two_variables(dimension: int) -> None:
    if dimension != 2:
        raise InputError(f"This plot needs a function of 2 variables, but got one of {dimension}.")


def _collections() -> Any:
    return _style.library("matplotlib.collections")


def _axes(ax: "Axes | None", corners: Corners, title: str, x: str, y: str) -> "Axes":
    _view.drawable(corners)
    ax = _style.axes_or_new(ax, 2)
    ax.set(xlim=corners[:, 0], ylim=corners[:, 1], aspect="equal", title=title, xlabel=x, ylabel=y)
    return ax


def _segment(cell: Cell, corners: Corners) -> Float[np.ndarray, "2 2"]:
    """A cell of a curve, cut off beyond the view."""
    if len(cell.points) == 2:
        return cell.points
    direction = np.concatenate([cell.rays, cell.lines])[0]
    step = direction / np.abs(direction).max() * 2 * np.abs(corners - cell.points).max()
    return cell.points + np.array([[-len(cell.lines)], [1]]) * step


def _colours(cells: list[Cell]) -> list[str]:
    return [_BLUE if len(cell.points) == 2 else _ORANGE for cell in cells]


def _width(count: int) -> float:
    return max(_style.line_width(5 * count, 2.2), 0.5)


def _lines(ax: "Axes", segments: Any, **style: Any) -> Any:
    return _shapes.add(ax, _collections().LineCollection(segments, capstyle="round", **style), 2)


def _number(ax: "Axes", points: Any) -> None:
    circle = {"boxstyle": "circle,pad=0.2", "facecolor": "white", "edgecolor": _GREY}
    for index, point in enumerate(points):
        ax.annotate(str(index), point, ha="center", va="center", fontsize=8, bbox=circle, zorder=5)


def _label_regions(ax: "Axes", f: Polynomial, corners: Corners) -> None:
    points = np.stack(np.meshgrid(*np.linspace(corners[0], corners[1], 120).T), axis=-1).reshape(-1, 2)
    winner = (points @ f.exponents.T + f.coefficients).argmax(axis=1)
    for index, term in enumerate(f._terms.rows_to_print(len(f))):
        if (winner == index).mean() > 0.01:  # there is room for a label
            text = f"${_format.monomial(term, latex=True)}$"
            ax.annotate(text, points[winner == index].mean(axis=0), ha="center", va="center")


def _label_segment(ax: "Axes", text: str, segment: Float[np.ndarray, "2 2"], corners: Corners) -> None:
    patch = {"boxstyle": "square,pad=0.1", "facecolor": "white", "linewidth": 0}
    for middle in _middle(segment, corners):
        ax.annotate(text, middle, ha="center", va="center", color=_GREY, fontsize=9, bbox=patch)


def _middle(segment: Float[np.ndarray, "2 2"], corners: Corners) -> Float[np.ndarray, "_ 2"]:
    """The middle of the part that is in view, as one row. There is no row if no part is."""
    points = np.linspace(segment[0], segment[1], 400)
    shown = points[(np.clip(points, *corners) == points).all(axis=1)]
    return shown.mean(axis=0, keepdims=True) if len(shown) else shown
