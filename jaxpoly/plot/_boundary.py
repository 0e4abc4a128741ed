"""The decision boundary, on a line, in the plane and in space."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from jaxpoly._complex import Complex, Subcomplex
from jaxpoly._domain import Box
from jaxpoly._errors import InputError
from jaxpoly.plot import _shapes, _style, _view

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from plotly.graph_objects import Figure

_SURFACE = _style.STRONG[4]
_LIGHT = np.array([-4, -4, 7]) / 9
_MOST_EDGES = 30_000  # past this, lines would hide an interactive surface


def boundary(
    cx: Complex | Subcomplex,
    ax: Axes | None = None,
    *,
    view: Box | None = None,
    color: Any = None,
    label: str | None = None,
) -> Axes:
    """The decision boundary of a complex, or one that `boundary_of` found. Three inputs need 3-D axes.

    Lone points are drawn as dots, and regions that the boundary fills are hatched. `color` is matplotlib's,
    and a `label` goes in the legend.
    """
    whole = _read(cx, (1, 2, 3))
    colour = (_SURFACE if whole.dimension == 3 else _style.INK) if color is None else color
    if not _style.library("matplotlib.colors").is_color_like(colour):
        raise InputError(f"color must be one matplotlib colour, but got {color!r}.")
    if isinstance(cx, Complex) and cx.dimension < 3:
        # The clipped complex is shared with the other plots on these axes.
        ax, part = _view.prepare(cx, ax, Box(*_view.choose(whole, ax, view)))
        shown = part.decision_boundary()
    else:
        ax, shown = _view.prepare(whole, ax, view)
    (_draw_surface if shown.dimension == 3 else _draw_curve)(ax, shown, colour, label)
    if shown.dimension > 1 and len(dots := shown.vertices[_shapes.lone(shown, 0)]):
        ax.scatter(*dots.T, s=30, color=colour, zorder=2)
    if label is not None:
        _style.show_legend(ax)
    return ax


def interactive_boundary(cx: Complex | Subcomplex, *, view: Box | None = None) -> Figure:
    """The decision boundary of a network with three inputs, as a Plotly figure to turn and zoom."""
    whole, plotly = _read(cx, (3,)), _style.library("plotly.graph_objects")
    corners = _view.choose(whole, None, view)
    shown = _view.clip(whole, corners)
    vertices, faces = shown.mesh()
    indices = dict(zip("ijk", faces.T, strict=True))
    # Without faces, Plotly would triangulate the vertices itself.
    surface = plotly.Mesh3d(**_xyz(vertices), **indices, color=_SURFACE, flatshading=True, name="boundary")
    surface.lighting = {"ambient": 0.55, "diffuse": 0.7, "facenormalsepsilon": 0}
    traces = [surface] if len(faces) else []

    edges = _shapes.segments(shown)
    edges = edges if len(edges) <= _MOST_EDGES else edges[_shapes.lone(shown, 1)]
    path = np.pad(edges, ((0, 0), (0, 1), (0, 0)), constant_values=np.nan).reshape(-1, 3)
    line = {"color": _style.INK, "width": 1.5}
    traces.append(plotly.Scatter3d(**_xyz(path), mode="lines", line=line, name="edges", hoverinfo="skip"))
    if len(dots := shown.vertices[_shapes.lone(shown, 0)]):
        traces.append(plotly.Scatter3d(**_xyz(dots), mode="markers", marker={"size": 4}, name="points"))

    sides = corners[1] - corners[0]
    scene: dict[str, Any] = {
        f"{name}axis": {"range": limits.tolist(), "title": f"x{index}"}
        for name, index, limits in zip("xyz", "₁₂₃", corners.T, strict=True)
    }
    scene |= {"aspectmode": "manual", "aspectratio": _xyz(sides / sides.max())}
    scene["camera"] = {"eye": {"x": 1.0, "y": -1.7, "z": 1.3}}
    return plotly.Figure(traces, {"scene": scene, "margin": dict.fromkeys("lrtb", 10)})


def _read(cx: Any, dimensions: tuple[int, ...]) -> Subcomplex:
    whole = cx.decision_boundary() if isinstance(cx, Complex) else cx
    _view.require(whole, Subcomplex, dimensions)
    if whole.name != "decision boundary":
        raise InputError(
            f"This plot takes a complex or its decision boundary, but got the set '{whole.name}'. "
            "Use plot.regions(cx, color='class'), or the set's mesh()."
        )
    return whole


def _draw_curve(ax: Axes, cells: Subcomplex, colour: Any, label: str | None) -> None:
    d = cells.dimension
    if cells.f_vector[d]:
        _shapes.fill(ax, cells, facecolors="none", edgecolors=[colour], hatch="///", linewidths=0, zorder=2)
    border = cells.boundary_matrix(d).sum(1) < 2
    style = {"linewidths": 2.0} if d == 2 else {"linestyles": "dashed"}
    _shapes.stroke(ax, cells, border, colors=[colour], label=label, zorder=2, **style)


def _draw_surface(ax: Any, cells: Subcomplex, colour: Any, label: str | None) -> None:
    art = _style.library("mpl_toolkits.mplot3d.art3d")
    polygons, normals = _shapes.polygons(cells)
    if polygons:
        shades = _style.rgb(colour) * (0.4 + 0.6 * np.abs(normals @ _LIGHT))[:, None]
        style = {"edgecolors": 0.55 * shades, "linewidths": _style.line_width(len(polygons), 0.5)}
        ax.add_collection(art.Poly3DCollection(polygons, facecolors=shades, label=label, **style), False)
    if len(curves := _shapes.segments(cells)[_shapes.lone(cells, 1)]):
        ax.add_collection(art.Line3DCollection(curves, colors=[colour], linewidths=2.0), False)


def _xyz(points: np.ndarray) -> dict[str, Any]:
    return dict(zip("xyz", points.T, strict=True))
