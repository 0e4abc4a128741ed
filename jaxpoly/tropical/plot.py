"""Pictures of tropical curves. Each function takes matplotlib axes, or makes them, and returns them."""

from collections.abc import Sequence
from itertools import compress
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float

from jaxpoly._domain import Box
from jaxpoly._errors import InputError
from jaxpoly.plot import _shapes, _style, _view
from jaxpoly.plot._view import Corners
from jaxpoly.tropical import _format
from jaxpoly.tropical._algebra import Polynomial
from jaxpoly.tropical._from_network import NetworkRational, read_level
from jaxpoly.tropical._hypersurface import Cell

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = ["boundary", "curve", "curve_and_subdivision", "subdivision"]

_BLUE, _ORANGE, _, _, _SKY, _VERMILLION = _style.STRONG[:6]
_GREY = "#555555"
_MOST_LABELS = 16


def curve(f: Polynomial, ax: "Axes | None" = None, *, view: Box | None = None) -> "Axes":
    """T(f) in the plane. A small curve shows its vertices' numbers, its weights and each region's term."""
    _require_plane(f, Polynomial)
    surface = f.hypersurface()
    cells = surface.cells(1)
    corners = _view._around(_without_outliers(surface._points)) if view is None else _corners(view)
    ax = _axes(ax, corners, "Tropical curve", "$x$", "$y$")
    segments = [_segment(cell, corners) for cell in cells]
    _lines(ax, segments, colors=_colours(cells), linewidths=_width(len(cells)))
    if len(surface.dual.vertices) <= _MOST_LABELS:
        _number(ax, surface.vertices)
        _label_regions(ax, f.essential(), corners)
        for cell, segment in zip(cells, segments, strict=True):
            if cell.weight != 1 and surface._on_lattice:
                _label_weight(ax, cell, segment, corners)
    return ax


def subdivision(f: Polynomial, ax: "Axes | None" = None) -> "Axes":
    """The dual subdivision, numbered and coloured as `curve` is. Hollow dots are inessential terms."""
    _require_plane(f, Polynomial)
    surface = f.hypersurface()
    points, cells = surface.dual.vertices, surface.cells(1)
    ax = _axes(ax, _view._around(points), "Dual subdivision", "exponent of $x$", "exponent of $y$")
    edges = [points[list(cell.dual)] for cell in cells]
    _lines(ax, edges, colors=_colours(cells), linewidths=_width(len(cells)))
    size = (3 * _width(len(cells))) ** 2
    if len(f) > len(points):
        ax.scatter(
            f.exponents[:, 0], f.exponents[:, 1], s=size, facecolors="white", edgecolors=_GREY, zorder=3
        )
    ax.scatter(points[:, 0], points[:, 1], s=size, color="black", linewidths=0.5, zorder=4)
    if len(points) <= _MOST_LABELS:
        _number(ax, [points[list(cell)].mean(axis=0) for cell in surface.dual.cells(2)])
    if surface._on_lattice:
        ax.locator_params(integer=True)
    return ax


def curve_and_subdivision(
    f: Polynomial, axes: "Sequence[Axes] | None" = None, *, view: Box | None = None
) -> "tuple[Axes, Axes]":
    """T(f) beside its dual subdivision. Blue edges are bounded, or dual to bounded ones."""
    _require_plane(f, Polynomial)
    if axes is None:
        axes = _style.library("matplotlib.pyplot").subplots(1, 2, figsize=(9.6, 4.8), layout="constrained")[1]
    if not isinstance(axes, Sequence | np.ndarray) or len(axes) != 2:
        raise InputError(f"axes must be a pair of matplotlib axes, but got {axes!r}.")
    return curve(f, axes[0], view=view), subdivision(f, axes[1])


def boundary(
    nu: NetworkRational, ax: "Axes | None" = None, *, level: float = 0.0, view: Box | None = None
) -> "Axes":
    """A network's decision boundary, from its complex, over T(f ⊕ level ⊙ g), from its terms."""
    _require_plane(nu, NetworkRational)
    level = read_level(level)
    cx = nu._complex_at(level)
    _style.check_axes(ax, 2)
    corners = _view.choose(cx, ax, view)
    if nu.domain is not None and (corners.clip(*nu.domain.bounds(2)) != corners).any():
        raise InputError(
            f"The terms hold only in {nu.domain}, but the view is {Box(*corners)}. Choose a view inside it."
        )
    shown, cells = _view.clip(cx, corners), nu.level_hypersurface(level).cells(1)
    ax = _axes(ax, corners, "Decision boundary in its hypersurface", "$x$", "$y$")

    regions, sides = _shapes.polygons(shown)[0], shown.cells(2)[:, -1]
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
    _lines(ax, segments, colors=_style.INK, linewidths=max(_width(len(cells)) / 2.5, 0.3), label=name)
    _style.show_legend(ax)
    return ax


def _without_outliers(points: Float[np.ndarray, "n 2"]) -> Float[np.ndarray, "m 2"]:
    """A few of a large curve's vertices are always far away."""
    return np.quantile(points, [0.1, 0.9], axis=0) if len(points) > 2 * _MOST_LABELS else points


def _require_plane(function: Any, kind: type) -> None:
    if not isinstance(function, kind):
        raise InputError(
            f"This plot takes a {kind.__name__}, but got a {type(function).__name__}. curve and subdivision "
            "take a polynomial such as nu.numerator; boundary takes one output of rational_of."
        )
    if (dimension := function.dimension) != 2:  # type: ignore[attr-defined]
        raise InputError(f"This plot needs a function of 2 variables, but got one of {dimension}.")


def _collections() -> Any:
    return _style.library("matplotlib.collections")


def _axes(ax: "Axes | None", corners: Corners, title: str, x: str, y: str) -> "Axes":
    _style.check_axes(ax, 2)
    ax = _style.new_axes(2) if ax is None else ax
    ax.set(xlim=corners[:, 0], ylim=corners[:, 1], aspect="equal", title=title, xlabel=x, ylabel=y)
    return ax


def _corners(view: Box) -> Corners:
    if not isinstance(view, Box):
        raise InputError(f"view must be a jaxpoly.Box, such as Box(-1, 1), but got {view!r}.")
    return view.bounds(2)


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


def _lines(ax: "Axes", segments: Any, **style: Any) -> None:
    _shapes.add(ax, _collections().LineCollection(segments, capstyle="round", **style), 2)


def _number(ax: "Axes", points: Any) -> None:
    circle = {"boxstyle": "circle,pad=0.2", "facecolor": "white", "edgecolor": _GREY}
    for index, point in enumerate(points):
        ax.annotate(str(index), point, ha="center", va="center", fontsize=8, bbox=circle, zorder=5)


def _label_regions(ax: "Axes", f: Polynomial, corners: Corners) -> None:
    points = np.stack(np.meshgrid(*np.linspace(corners[0], corners[1], 120).T), axis=-1).reshape(-1, 2)
    winner = (points @ f.exponents.T + f.coefficients).argmax(axis=1)
    for index, term in enumerate(f._terms.first(len(f))):
        if (winner == index).mean() > 0.01:  # there is room for a label
            text = f"${_format.monomial(term, latex=True)}$"
            ax.annotate(text, points[winner == index].mean(axis=0), ha="center", va="center")


def _label_weight(ax: "Axes", cell: Cell, segment: Float[np.ndarray, "2 2"], corners: Corners) -> None:
    points = np.linspace(segment[0], segment[1], 400)
    shown = points[(np.clip(points, *corners) == points).all(axis=1)]
    if len(shown):
        patch = {"boxstyle": "square,pad=0.1", "facecolor": "white", "linewidth": 0}
        text = f"×{cell.weight:g}"
        ax.annotate(text, shown.mean(axis=0), ha="center", va="center", color=_GREY, fontsize=9, bbox=patch)
