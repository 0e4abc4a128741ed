"""Pictures of tropical curves. Each function takes matplotlib axes, or makes them, and returns them."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxpoly import plot
from jaxpoly._domain import Box, read_domain
from jaxpoly._errors import InputError
from jaxpoly.plot import _legend, _shapes, _style, _view
from jaxpoly.plot._style import Axes
from jaxpoly.plot._view import Corners
from jaxpoly.tropical import _format
from jaxpoly.tropical._algebra import Polynomial
from jaxpoly.tropical._from_network import NetworkRational, read_level
from jaxpoly.tropical._hypersurface import Cell, Hypersurface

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
_NUMBER = {"fontsize": 8, "bbox": _style.CIRCLE}
_WEIGHT = {"fontsize": 9, "color": _GREY, "bbox": {"boxstyle": "square,pad=0.1", "color": "white"}}

Segments = Float[np.ndarray, "cells 2 2"]


def curve(
    f: Polynomial | NetworkRational | Hypersurface, ax: Axes | None = None, *, view: Box | None = None
) -> Axes:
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
    _require_plane(f, Polynomial | NetworkRational | Hypersurface)
    surface = f if isinstance(f, Hypersurface) else f.hypersurface()
    cells = surface.cells(1)
    # A network's curve may be drawn over its regions, and it ends at its domain's walls.
    corners = _view.decided(getattr(f, "domain", None), 2, ax if surface.dual is None else None, view)
    corners = _default_view(surface, cells) if corners is None else corners
    segments = _segments(cells, corners)
    ax = _axes(ax, corners, "Tropical curve" if surface.dual else "Where the network bends")
    if surface.dual is None:
        _draw_bends(ax, segments, surface.weights, corners)
        return ax
    _lines(ax, segments, colors=_colours(cells), linewidths=_width(len(cells)))
    if len(surface.dual.vertices) <= _MOST_LABELS:
        _style.write(ax, enumerate(surface.vertices), **_NUMBER)
        if isinstance(f, Polynomial):
            _label_regions(ax, f.essential(), corners)
        if surface.dual._on_lattice:
            shown = _weights_in_view(segments, surface.weights, corners)
            _style.write(ax, [(f"×{weight:g}", at) for weight, at in shown if weight != 1], **_WEIGHT)
    return ax


def subdivision(f: Polynomial, ax: Axes | None = None) -> Axes:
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
    ax = _axes(ax, _view.square_around(points), "Dual subdivision", "exponent of ")
    edges = [points[list(cell.dual)] for cell in cells]
    _lines(ax, edges, colors=_colours(cells), linewidths=_width(len(cells)))
    size = (3 * _width(len(cells))) ** 2
    if len(f) > len(points):
        ax.scatter(f.exponents[:, 0], f.exponents[:, 1], size, "white", edgecolors=_GREY, zorder=3)
    ax.scatter(points[:, 0], points[:, 1], s=size, color="black", linewidths=0.5, zorder=4)
    if len(points) <= _MOST_LABELS:
        _style.write(ax, enumerate(points[list(cell)].mean(axis=0) for cell in dual.cells(2)), **_NUMBER)
    if dual._on_lattice:
        ax.locator_params(integer=True)
    return ax


def curve_and_subdivision(
    f: Polynomial, axes: Sequence[Axes] | None = None, *, view: Box | None = None
) -> tuple[Axes, Axes]:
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
    nu: NetworkRational, ax: Axes | None = None, *, level: float = 0.0, view: Box | None = None
) -> Axes:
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
    cx = nu._regions.complex_at(level)
    corners = _view.choose(cx, ax, view)
    if (corners.clip(*read_domain(nu.domain, 2).bounds) != corners).any():
        raise InputError(
            f"The terms hold only in {nu.domain}, but the view is {Box(*corners)}. Choose a view inside it."
        )
    shown = _view.clip(cx, corners)
    cells = nu.level_hypersurface(level).cells(1)
    ax = _axes(ax, corners, "Decision boundary in its hypersurface")
    plot.boundary(shown.superlevel_set(), ax, color=_SKY, label=rf"$\nu \geq {level:g}$", legend=False)
    plot.boundary(shown, ax, color=_VERMILLION, label=(level_set := rf"$\nu = {level:g}$"), legend=False)
    for drawn in ax.findobj(lambda artist: artist.get_label() == level_set):
        drawn.set(linewidth=max(2 * _width(len(cells)), 1.5))  # so that it shows under the hypersurface
    name = rf"$T(f \oplus {level:g} \odot g)$" if level else r"$T(f \oplus g)$"
    width = max(_width(len(cells)) / 3, 0.3)
    lines = _lines(ax, _segments(cells, corners), colors=_style.INK, linewidths=width, label=name)
    _shapes.confine(ax, lines, shown)  # the terms hold only in the domain
    _legend.show(ax)
    return ax


def _default_view(surface: Hypersurface, cells: list[Cell]) -> Corners:
    points = surface._points
    # A few of a large curve's vertices are always far away, unless walls cut it off.
    if len(points) > 2 * _MOST_LABELS and any(len(cell.points) < 2 for cell in cells):
        points = np.quantile(points, [0.1, 0.9], axis=0)
    return _view.square_around(points if len(points) else np.zeros((1, 2)))


def _draw_bends(ax: Axes, segments: Segments, weights: Float[np.ndarray, " cells"], corners: Corners) -> None:
    if not len(weights):
        ax.annotate("no bends", (0.5, 0.5), xycoords="axes fraction", ha="center", color=_GREY)
        return
    largest = np.abs(weights).max()

    def width(weight: Any) -> Any:
        return 1.6 * _width(len(weights) // 4) * np.sqrt(np.abs(weight) / largest).clip(0.15, 1)

    for chosen, colour, label in (
        (weights > 0, _VERMILLION, "convex: weight > 0"),
        (weights < 0, _BLUE, "concave: weight < 0"),
    ):
        if chosen.any():
            _lines(ax, segments[chosen], colors=colour, linewidths=width(weights[chosen]), label=label)
    if len(weights) <= _MOST_WEIGHTS and _fit(shown := _weights_in_view(segments, weights, corners), corners):
        _style.write(ax, [(f"{weight:+.3g}".replace("-", "−"), at) for weight, at in shown], **_WEIGHT)
    elif width(largest / 10) < _LEGIBLE:
        ax.plot([], [], linestyle="none", label=f"widest: |weight| = {largest:.3g}")
    else:
        for weight in (largest, largest / 10):
            style = {"color": _GREY, "linewidth": width(weight), "gid": _style.TRUE_TO_SIZE}
            ax.plot([], [], label=f"|weight| = {weight:.3g}", **style)
    _legend.show(ax, columns=2)


def _weights_in_view(segments: Segments, weights: np.ndarray, corners: Corners) -> list[tuple[Any, Any]]:
    """For each segment that shows, its weight and the middle of the part that does."""
    samples = np.linspace(segments[:, 0], segments[:, 1], 400, axis=1)
    parts = (points[(points.clip(*corners) == points).all(axis=1)] for points in samples)
    return [(weight, part.mean(axis=0)) for weight, part in zip(weights, parts, strict=True) if len(part)]


def _fit(labels: list[tuple[Any, Any]], corners: Corners) -> bool:
    """Whether each weight can be written in its place without covering another."""
    pairs = combinations((at / (corners[1] - corners[0]) for _, at in labels), 2)
    return not any((np.abs(one - other) < _WEIGHT_SIZE).all() for one, other in pairs)


def _require_plane(f: Any, kind: Any) -> None:
    if not isinstance(f, kind):
        raise InputError(
            f"This plot cannot draw a {type(f).__name__}. subdivision takes a Polynomial such as "
            "nu.numerator, boundary takes one output of rational_of, and curve takes either."
        )
    if (d := f._dimension if isinstance(f, Hypersurface) else f.dimension) != 2:
        raise InputError(f"This plot needs a function of 2 variables, but got one of {d}.")


def _axes(ax: Axes | None, corners: Corners, title: str, quantity: str = "") -> Axes:
    ax = _view.axes_showing(_view.drawable(corners), ax)
    ax.set(title=title, xlabel=f"{quantity}$x$", ylabel=f"{quantity}$y$")
    return ax


def _segments(cells: list[Cell], corners: Corners) -> Segments:
    """The cells of a curve, with rays and lines cut off beyond the view."""
    segments = np.empty((len(cells), 2, 2))
    for segment, cell in zip(segments, cells, strict=True):
        segment[:] = cell.points
        for direction in (*cell.rays, *cell.lines):
            step = direction / np.abs(direction).max() * 2 * np.abs(corners - cell.points).max()
            segment += np.array([[-len(cell.lines)], [1]]) * step
    return segments


def _colours(cells: list[Cell]) -> list[str]:
    return [_BLUE if len(cell.points) == 2 else _ORANGE for cell in cells]


def _width(count: int) -> float:
    return max(_style.line_width(5 * count, 2.2), 0.5)


def _lines(ax: Axes, segments: Any, **style: Any) -> Any:
    return _shapes.add(ax, "LineCollection", segments, capstyle="round", **style)


def _label_regions(ax: Axes, f: Polynomial, corners: Corners) -> None:
    points = np.stack(np.meshgrid(*np.linspace(corners[0], corners[1], 120).T), axis=-1).reshape(-1, 2)
    winner = (points @ f.exponents.T + f.coefficients).argmax(axis=1)
    for index, term in enumerate(f._terms.rows_to_print(len(f))):
        if (winner == index).mean() > 0.01:  # there is room for a label
            _style.write(ax, [(f"${_format.monomial(term, latex=True)}$", points[winner == index].mean(0))])
