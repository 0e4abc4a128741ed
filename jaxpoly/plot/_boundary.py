"""The decision boundary, contours and other subcomplexes, on a line, in the plane and in space."""

from typing import Any

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from jaxpoly._complex import Complex, Subcomplex, boundary_of, subsets
from jaxpoly._domain import Box
from jaxpoly._errors import InputError
from jaxpoly._layers.arrays import as_numpy
from jaxpoly.plot import _colours, _legend, _numbers, _shapes, _style, _view
from jaxpoly.plot._style import Axes, PlotlyFigure

_SURFACE = _style.STRONG[4]
_LIGHT = np.array([-4, -4, 7]) / 9
_MOST_DOTS = 100  # past this, dots at the vertices would hide a curve
_MOST_TICKS = 12  # levels that are each named on the colour bar
_MOST_EDGES = 30_000  # past this, lines would hide an interactive surface


def boundary(
    cx: Complex | Subcomplex,
    ax: Axes | None = None,
    *,
    view: Box | None = None,
    color: Any = None,
    label: str | None = None,
    per: str | None = None,
    cmap: Any = None,
    norm: Any = None,
    legend: bool = True,
    levels: ArrayLike | None = None,
) -> Axes:
    """The decision boundary, or any other subcomplex. A set of full dimension is filled.

    Lone points are drawn as dots, and regions that a boundary or a zero set fills are hatched.

    Args:
        cx: a complex with 1 to 3 inputs, for its decision boundary, or any subcomplex of one.
        ax: matplotlib axes, with `projection="3d"` for three inputs. By default a new figure is made.
        view: the `Box` to show. `help(jaxpoly.plot)` gives the default.
        color: one matplotlib colour, or an array with a number for each of the boundary's `vertices`, its
            `cells(d - 1)` or its `mesh().faces`. NaN is drawn in grey.
        label: the boundary's name in the legend. For an array, it is the colour bar's label.
        per: "vertex", "cell" or "face", for an array. By default it is the first of these that fits the
            array's length. A closed curve has as many cells as vertices, so its cells need `per="cell"`.
        cmap, norm: for an array, as in `regions`. Numbers of both signs are centred on zero by default.
        legend: whether to draw the legend or the colour bar.
        levels: draw the exact contours of a complex's F at these values, coloured by value or in one `color`.

    Raises:
        InputError: for another dimension, or an array or another argument that does not fit.
    """
    whole = read_boundary(cx, (1, 2, 3))
    if levels is not None:
        corners = _view.choose(cx, ax, view)
        contours = _contours(cx, levels, corners)
        values = np.array([*contours])
        heights = _numbers.Numbers(values, "cell", label or "$F$")
        scale = heights.scale(cmap, norm)
        ax = _view.axes_showing(corners, ax)
        colours = map(tuple, heights.colours(scale)) if color is None else [color] * len(values)
        name = None if color is None else label
        for contour, colour in zip(contours.values(), colours, strict=True):
            boundary(contour, ax, view=Box(*corners), color=colour, label=name, legend=legend)
        if legend and color is None:
            _colours.colour_bar(ax, scale, heights.label, values if len(values) <= _MOST_TICKS else None)
        return ax
    numbers = _numbers.read_boundary_numbers(whole, color, per)
    if numbers is None and (cmap is not None or norm is not None):
        raise InputError("cmap and norm need numbers to colour by. Pass color=boundary.curvature(), say.")
    corners = _view.choose(whole, ax, view)
    shown = _part_in_view(cx, whole, corners)
    scale = None if numbers is None else numbers.scale(cmap, norm)
    ax = _view.axes_showing(corners, ax)
    if numbers is None:
        _draw(ax, shown, _default_colour(whole) if color is None else color, label)
        if legend and label is not None:
            _legend.show(ax)
    else:
        numbers = _numbers.carry(numbers, whole, shown)
        _paint(ax, shown, numbers.colours(scale), numbers.per)
        if legend:
            _colours.colour_bar(ax, scale, numbers.label if label is None else label)
    return ax


def interactive_boundary(cx: Complex | Subcomplex, *, view: Box | None = None) -> PlotlyFigure:
    """The decision boundary of a network with three inputs, as a Plotly figure to turn and zoom.

    Args:
        cx: a complex, for its decision boundary, or any subcomplex.
        view: the `Box` to show. `help(jaxpoly.plot)` gives the default.

    Raises:
        InputError: for another number of inputs.
    """
    whole = read_boundary(cx, (3,))
    plotly = _style.library("plotly.graph_objects")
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


def read_boundary(cx: Any, dimensions: tuple[int, ...]) -> Subcomplex:
    whole = cx.decision_boundary() if isinstance(cx, Complex) else cx
    _view.require(whole, Subcomplex, dimensions)
    return whole


def _contours(cx: Complex | Subcomplex, levels: Any, corners: _view.Corners) -> dict[float, Subcomplex]:
    if not isinstance(cx, Complex) or cx.network.widths[-1] > 1:
        raise InputError(
            "levels needs a complex with one output. Pass output= to complex_of for a classifier."
        )
    values = np.unique(as_numpy(levels, "levels").astype(float))
    if np.ndim(levels) != 1 or not len(values) or not np.isfinite(values).all():
        raise InputError(
            f"levels must be a list of finite values of F, such as [-1, 0, 1], but got {levels!r}."
        )
    seen = _view.domain_in(cx, corners)
    return {level: boundary_of(cx.network, domain=seen, level=level) for level in values.tolist()}


def _default_colour(cells: Subcomplex) -> Any:
    """A side of the boundary has the colour of its class."""
    classes = [subsets.CLASS + str(c) for c in range(cells.network.widths[-1])]
    for names in classes, [subsets.SUBLEVEL, subsets.SUPERLEVEL]:
        if cells.name in names:
            return _style.STRONG[names.index(cells.name) % len(_style.STRONG)]
    if cells.name == subsets.BOUNDARY:
        return _SURFACE if cells.dimension == 3 else _style.INK
    return _style.LAYERS[0]


def _part_in_view(cx: Complex | Subcomplex, whole: Subcomplex, corners: _view.Corners) -> Subcomplex:
    inside = (corners[0] <= whole.vertices) & (whole.vertices <= corners[1])
    if inside.size and inside.all() and not whole.components().unbounded:
        return whole
    if isinstance(cx, Complex) and cx.dimension < 3:
        # The clipped complex is shared with the other plots on these axes.
        return _view.clip(cx, corners).decision_boundary()
    return _view.clip(whole, corners)


def _draw(ax: Axes, cells: Subcomplex, colour: Any, label: str | None) -> None:
    """In one colour."""
    is_solid = cells._measured == cells.dimension
    if cells.dimension == 3:
        surface = cells.subcomplex(_outer(cells), 2) if is_solid else cells
        shades = _lit(_style.rgb(colour), _shapes.normals(surface), shadow=0.6)
        style = {"edgecolors": 0.55 * shades, "linewidths": _style.line_width(len(shades), 0.5)}
        _add_surface(ax, _shapes.polygons(surface), facecolors=shades, label=label, **style)
    elif is_solid:
        style = {"linewidths": 0, "alpha": 0.4, "antialiased": False, "zorder": 0.7}
        _shapes.fill(ax, cells, facecolors=[colour], label=label, **style)
        _shapes.stroke(ax, cells, _outer(cells), colors=[colour], linewidths=1.2, zorder=1.9)
    else:
        _hatch(ax, cells, colour)
        style = {"linewidths": 2.0} if cells.dimension == 2 else {"linestyles": "dashed"}
        _shapes.stroke(ax, cells, _outer(cells), colors=[colour], label=label, **style)
    _draw_lone_cells(ax, cells, colour, colour)


def _paint(ax: Axes, cells: Subcomplex, colours: Float[np.ndarray, "n 4"], per: str) -> None:
    """With a colour for each vertex, cell or mesh face."""
    (_paint_surface if cells.dimension == 3 else _paint_curve)(ax, cells, colours, per)
    _draw_lone_cells(ax, cells, colours[_shapes.lone(cells, 0)] if per == "vertex" else _style.GREY)


def _paint_curve(ax: Any, cells: Subcomplex, colours: Float[np.ndarray, "n 4"], per: str) -> None:
    _hatch(ax, cells, _style.GREY)
    outer = _outer(cells)
    if per != "vertex" or cells.dimension == 1:
        _shapes.stroke(ax, cells, outer, colors=colours[outer], linewidths=3.0)
        return
    # Each half of an edge takes the colour of its own vertex.
    ends = cells.boundary_matrix(1).indices.reshape(-1, 2)[outer]
    middles = np.repeat(cells.vertices[ends].mean(1), 2, 0)
    halves = np.stack([cells.vertices[ends.ravel()], middles], 1)
    _shapes.add(ax, "LineCollection", halves, colors=colours[ends.ravel()], linewidths=3.0)
    dots = np.unique(ends)
    size = 36 if len(dots) <= _MOST_DOTS else 9  # small ones only round off the joints
    ax.scatter(*cells.vertices[dots].T, s=size, color=colours[dots], linewidths=0, zorder=2.1)


def _paint_surface(ax: Axes, cells: Subcomplex, colours: Float[np.ndarray, "n 4"], per: str) -> None:
    shapes: Any
    owners: Any  # the 2-cell that each shape is a part of
    if per == "vertex":
        shapes, vertices, owners = _shapes.corner_patches(cells)
        colours = colours[vertices]
    elif per == "face":
        mesh = cells.mesh()
        shapes, owners = mesh.vertices[mesh.faces], mesh.cells
    else:
        shapes, owners = _shapes.polygons(cells), slice(None)
    # Light shadows show the form, and still let the colours be read. Edges close the seams.
    shades = _lit(colours[:, :3], _shapes.normals(cells)[owners], shadow=0.25)
    _add_surface(ax, shapes, facecolors=shades, edgecolors=shades, linewidths=0.3)


def _outer(cells: Subcomplex) -> np.ndarray:
    """Which (d - 1)-cells are not inside the set."""
    return cells.boundary_matrix(cells.dimension).sum(1) < 2


def _hatch(ax: Axes, cells: Subcomplex, colour: Any) -> None:
    """The regions that a boundary fills."""
    if cells.f_vector[-1]:
        _shapes.fill(ax, cells, facecolors="none", edgecolors=[colour], hatch="///", linewidths=0, zorder=2)


def _lit(colours: np.ndarray, normals: Float[np.ndarray, "n 3"], shadow: float) -> Float[np.ndarray, "n 3"]:
    return colours * (1 - shadow + shadow * np.abs(normals @ _LIGHT))[:, None]


def _add_surface(ax: Axes, polygons: Any, **style: Any) -> None:
    if len(polygons):
        _shapes.add(ax, "Poly3DCollection", polygons, **style)


def _draw_lone_cells(ax: Any, cells: Subcomplex, of_points: Any, of_curves: Any = _style.GREY) -> None:
    """Those below dimension d - 1 that bound no other, in these colours."""
    if cells.dimension == 3 and len(curves := _shapes.segments(cells)[_shapes.lone(cells, 1)]):
        _shapes.add(ax, "Line3DCollection", curves, colors=[of_curves], linewidths=2.0)
    if cells.dimension > 1 and len(dots := cells.vertices[_shapes.lone(cells, 0)]):
        ax.scatter(*dots.T, s=30, color=of_points, zorder=2)


def _xyz(points: np.ndarray) -> dict[str, Any]:
    return dict(zip("xyz", points.T, strict=True))
