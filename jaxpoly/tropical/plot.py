"""Pictures of tropical curves. Each function takes matplotlib axes, or makes them, and returns them."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float

from jaxpoly._errors import InputError, JaxpolyError
from jaxpoly._network import Box
from jaxpoly.tropical import _format
from jaxpoly.tropical._algebra import Polynomial
from jaxpoly.tropical._from_network import NetworkRational, read_level
from jaxpoly.tropical._hypersurface import Cell, Hypersurface

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = ["boundary", "curve", "curve_and_subdivision", "subdivision"]

Corners = Float[np.ndarray, "2 2"]

# Okabe and Ito's colours, which colour-blind readers can tell apart.
_BLUE, _ORANGE, _VERMILLION, _SKY, _GREY = "#0072B2", "#E69F00", "#D55E00", "#56B4E9", "#555555"
_MOST_LABELS = 16


def curve(f: Polynomial, ax: "Axes | None" = None, *, view: Box | None = None) -> "Axes":
    """T(f) in the plane. A small curve shows its vertices' numbers, its weights and each region's term."""
    _require_plane(f, Polynomial)
    surface = f.hypersurface()
    cells = surface.cells(1)
    corners = _around(surface._points) if view is None else _corners(view)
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
    ax = _axes(ax, _around(points, 0.12), "Dual subdivision", "exponent of $x$", "exponent of $y$")
    edges = [points[list(cell.dual)] for cell in cells]
    _lines(ax, edges, colors=_colours(cells), linewidths=_width(len(cells)))
    size = (3 * _width(len(cells))) ** 2
    if len(f) > len(points):
        ax.scatter(*f.exponents.T, s=size, facecolors="white", edgecolors=_GREY, zorder=3)
    ax.scatter(*points.T, s=size, color="black", linewidths=0.5, zorder=4)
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
    pair = _pyplot().subplots(1, 2, figsize=(9.6, 4.8), layout="constrained")[1] if axes is None else axes
    if np.shape(pair) != (2,):
        raise InputError(f"axes must be a pair of matplotlib axes, but got {axes!r}.")
    return curve(f, pair[0], view=view), subdivision(f, pair[1])


def boundary(
    nu: NetworkRational, ax: "Axes | None" = None, *, level: float = 0.0, view: Box | None = None
) -> "Axes":
    """A network's decision boundary, from its complex, over T(f ⊕ level ⊙ g), from its terms."""
    _require_plane(nu, NetworkRational)
    level = read_level(level)
    surface = nu.level_hypersurface(level)
    corners = _network_view(nu.domain, view, surface)
    ax = _axes(ax, corners, "Decision boundary in its hypersurface", "$x$", "$y$")
    grid = _grid(corners, 400)
    above = np.ma.masked_equal([nu(row) > level for row in grid], False)
    shade = _pyplot().matplotlib.colors.ListedColormap([(_SKY, 0.25)])
    ax.imshow(above, cmap=shade, origin="lower", extent=tuple(corners.T.ravel()), interpolation="nearest")
    ax.fill([], [], color=_SKY, alpha=0.25, linewidth=0, label=rf"$\nu > {level:g}$")

    edges, points = _level_set(nu, level, corners)
    _lines(ax, edges, colors=_VERMILLION, linewidths=4.0, label=rf"$\nu = {level:g}$")
    ax.scatter(*points.T, s=50, color=_VERMILLION)
    segments = [_segment(cell, corners) for cell in surface.cells(1)]
    name = rf"$T(f \oplus {level:g} \odot g)$" if level else r"$T(f \oplus g)$"
    _lines(ax, segments, colors="black", linewidths=_width(len(segments)) / 2.5, label=name)
    ax.legend(loc="upper center", bbox_to_anchor=(0.5, -0.12), ncols=3, frameon=False)
    return ax


def _level_set(nu: NetworkRational, level: float, corners: Corners) -> tuple[np.ndarray, np.ndarray]:
    """The edges of the level set, less those inside a plateau, and its isolated points."""
    cx = nu._complex_at(level, Box(*corners))
    beside_a_slope = cx.boundary_matrix(2) @ (cx.cells(2)[:, -1] != 0).astype(int) > 0
    on_level = cx.cells(1)[:, -1] == 0
    ends = cx.boundary_matrix(1).tocsc()
    alone = (cx.signs[:, -1] == 0) & (ends @ on_level.astype(int) == 0)
    edges = ends[:, np.flatnonzero(on_level & beside_a_slope)].indices.reshape(-1, 2)
    return cx.vertices[edges], cx.vertices[alone]


def _network_view(domain: Box | None, view: Box | None, surface: Hypersurface) -> Corners:
    if view is None and domain is None:
        # A few of a network's vertices are always far away.
        tail = 0.1 if len(surface._points) > _MOST_LABELS else 0
        return _around(np.quantile(surface._points, [tail, 1 - tail], axis=0))
    corners = _corners(domain if view is None else view)
    if domain is not None and (np.clip(corners, *_corners(domain)) != corners).any():
        raise InputError(f"The terms hold only in {domain}, but the view is {view}. Choose a view inside it.")
    return corners


def _require_plane(function: Any, kind: type) -> None:
    if not isinstance(function, kind):
        raise InputError(
            f"This plot takes a {kind.__name__}, but got a {type(function).__name__}. curve and subdivision "
            "take a polynomial such as nu.numerator; boundary takes one output of rational_of."
        )
    if (dimension := function.dimension) != 2:  # type: ignore[attr-defined]
        raise InputError(f"This plot needs a function of 2 variables, but got one of {dimension}.")


def _pyplot() -> Any:
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise JaxpolyError("Plots need matplotlib. Install it, or jaxpoly with its plot extra.") from error
    return pyplot


def _axes(ax: "Axes | None", corners: Corners, title: str, x: str, y: str) -> "Axes":
    ax = _pyplot().subplots(figsize=(5.4, 5.4), layout="constrained")[1] if ax is None else ax
    ax.set(xlim=corners[:, 0], ylim=corners[:, 1], aspect="equal", title=title, xlabel=x, ylabel=y)
    return ax


def _corners(view: Box | None) -> Corners:
    if not isinstance(view, Box):
        raise InputError(f"view must be a jaxpoly.Box, such as Box(-1, 1), but got {view!r}.")
    return view.bounds(2)


def _around(points: Float[np.ndarray, "n 2"], margin: float = 0.45) -> Corners:
    low, high = points.min(axis=0), points.max(axis=0)
    centre, side = (low + high) / 2, (high - low).max()
    if side <= 1e-9 * np.abs(centre).max():  # too small for the axes' ticks to resolve
        side = max(2.0, 1e-6 * np.abs(centre).max())
    return centre + side * (0.5 + margin) * np.array([[-1.0], [1.0]])


def _grid(corners: Corners, count: int) -> Float[np.ndarray, "count count 2"]:
    steps = corners[0] + (np.arange(count)[:, None] + 0.5) / count * (corners[1] - corners[0])
    return np.stack(np.meshgrid(*steps.T), axis=-1)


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
    return float(np.clip(20 / np.sqrt(count + 1), 0.5, 2.2))


def _lines(ax: "Axes", segments: Any, **style: Any) -> None:
    from matplotlib.collections import LineCollection

    ax.add_collection(LineCollection(segments, capstyle="round", **style), autolim=False)


def _number(ax: "Axes", points: Any) -> None:
    circle = {"boxstyle": "circle,pad=0.2", "facecolor": "white", "edgecolor": _GREY}
    for index, point in enumerate(points):
        ax.annotate(str(index), point, ha="center", va="center", fontsize=8, bbox=circle, zorder=5)


def _label_regions(ax: "Axes", f: Polynomial, corners: Corners) -> None:
    points = _grid(corners, 120).reshape(-1, 2)
    winner = (points @ f.exponents.T + f.coefficients).argmax(axis=1)
    for index, term in enumerate(f._terms.first(len(f))):
        if (winner == index).mean() > 0.01:  # there is room for a label
            text = f"${_format.monomial(term, latex=True)}$"
            ax.annotate(text, points[winner == index].mean(axis=0), ha="center", va="center")


def _label_weight(ax: "Axes", cell: Cell, segment: Float[np.ndarray, "2 2"], corners: Corners) -> None:
    points = np.linspace(*segment, 400)
    shown = points[(np.clip(points, *corners) == points).all(axis=1)]
    if len(shown):
        patch = {"boxstyle": "square,pad=0.1", "facecolor": "white", "linewidth": 0}
        text = f"×{cell.weight:g}"
        ax.annotate(text, shown.mean(axis=0), ha="center", va="center", color=_GREY, fontsize=9, bbox=patch)
