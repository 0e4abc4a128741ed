"""The cells of a network with one or two inputs."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from jaxtyping import Int
from numpy.typing import ArrayLike
from scipy import sparse

from jaxpoly._arguments import is_index
from jaxpoly._complex import Complex
from jaxpoly._complex.cellular import Cellular
from jaxpoly._domain import Box
from jaxpoly._errors import InputError
from jaxpoly._topology import node_labels
from jaxpoly.plot import _colours, _legend, _numbers, _shapes, _style, _view
from jaxpoly.plot._boundary import boundary
from jaxpoly.plot._persistence import mark_critical
from jaxpoly.plot._style import Axes

Style = dict[str, Any]

_EDGE = (0.1, 0.1, 0.1, 0.55)
_NUMBERED = 0.004  # the least share of the view that a further patch of a class needs, to get its number


def regions(
    cx: Complex,
    ax: Axes | None = None,
    *,
    color: str | ArrayLike = "signs",
    view: Box | None = None,
    legend: bool = True,
    cmap: Any = None,
    norm: Any = None,
    critical_points: bool = False,
    layers: int | None = None,
) -> Axes:
    """The linear regions in the plane. On a line they are bands, under the network's graph.

    Args:
        cx: a complex with 1 or 2 inputs.
        ax: matplotlib axes. By default a new figure is made.
        color: an array with a number for each of `cx.linear_regions()`, or one of these:
            "signs": a region keeps its colour for as long as it keeps its signs, as in training.
            "gradient": the norm of the gradient, or the Frobenius norm of a classifier's Jacobian.
            "value": F, or a classifier's lead of the top logit over the next.
            "class": the sign of F, or the top class.
        view: the `Box` to show. `help(jaxpoly.plot)` gives the default.
        legend: whether to draw the legend, the colour bar and the classes' numbers.
        cmap: a matplotlib colour map, or its name. "signs" and "class" take their palette from it.
        norm: a matplotlib `Normalize`, or the name of a scale such as "log". Plots that are given the same
            `Normalize` share a scale. A number that the scale cannot place, such as inf, is drawn in grey.
        critical_points: whether to mark `cx.critical_points()`, each by its index.
        layers: draw `cx.linear_regions(layers)`, the regions of the first so many hidden layers. An array has
            a number for each of those, and "gradient" is of the last one's activations.

    Raises:
        InputError: for another number of inputs, or an array or another argument that does not fit.
    """
    _view.require(cx, Complex, (1, 2))
    colouring = _numbers.read_colouring(cx, color, layers)
    corners = _view.choose(cx, ax, view)
    shown = _view.clip(cx, corners)
    numbers = _numbers.on_regions(cx, shown, colouring, layers)
    if numbers is None and norm is not None:
        raise InputError(f"norm needs numbers, but color is {color!r}. Use 'gradient', 'value' or an array.")
    scale = None if numbers is None else numbers.scale(cmap, norm)
    # Those of the whole complex, since the edges of the view are no walls.
    critical = cx.critical_points() if critical_points else None
    linear = shown.linear_regions(layers)
    ax = _view.axes_showing(corners, ax)
    style = {"edgecolors": [_EDGE], "linewidths": _style.line_width(len(linear), 0.5), "zorder": 0.6}
    if cx.dimension == 1:
        style["alpha"] = 0.5  # so that the graph stands out
    if numbers is not None:
        artist = _fill_numbers(ax, linear.complex, numbers, scale, style)
        if legend:
            _colours.colour_bar(ax, artist, numbers.label)
    elif colouring == "signs":
        _shapes.fill(ax, linear.complex, facecolors=_colours.sign_colours(linear.signs, cmap), **style)
    else:
        edges = [(*_EDGE[:3], 0.3)] if layers is None else "face"
        _fill_classes(ax, shown, cmap, legend, style | {"edgecolors": edges})
        if layers is not None:
            _shapes.fill(ax, linear.complex, facecolors="none", **style)
    if cx.dimension == 1:
        _graph(ax, shown)
    if critical is not None:
        mark_critical(ax, critical, corners)
    if legend and (cx.dimension == 1 or critical_points or (numbers is None and colouring == "class")):
        _legend.show(ax)
    return ax


def hyperplanes(
    cx: Complex,
    ax: Axes | None = None,
    *,
    layers: Iterable[int] | None = None,
    view: Box | None = None,
    legend: bool = True,
) -> Axes:
    """The bent hyperplanes, with one colour a layer.

    Args:
        cx: a complex with 1 or 2 inputs.
        ax: matplotlib axes. By default a new figure is made.
        layers: the hidden layers to draw, counting the first as 1. By default all are drawn.
        view: the `Box` to show. `help(jaxpoly.plot)` gives the default.
        legend: whether to draw the legend.

    Raises:
        InputError: for another number of inputs, a layer that is not there, or an argument that does not fit.
    """
    _view.require(cx, Complex, (1, 2))
    ends = np.cumsum([0, *cx.network.widths[1:-1]])
    d = cx.dimension
    count = len(ends) - 1
    chosen: Any = list(range(1, count + 1) if layers is None else layers if np.iterable(layers) else [layers])
    if not all(is_index(layer, count + 1) and layer > 0 for layer in chosen):
        raise InputError(f"layers must be hidden layers, from 1 to {count}, but got {layers!r}.")
    corners = _view.choose(cx, ax, view)
    cells = _view.clip(cx, corners).linear_regions().complex
    ax = _view.axes_showing(corners, ax)
    facets, sides = cells.boundary_matrix(d).tocoo().coords
    colours = _style.rgb(_style.LAYERS)
    if count > len(colours):
        colours = _style.library("matplotlib").colormaps["magma"](np.linspace(0.15, 0.65, count))
    for layer in sorted(set(map(int, chosen))):
        # A neuron that vanishes on both sides of a facet cuts nothing there.
        zeros = [(cells.cells(k)[:, ends[layer - 1] : ends[layer]] == 0).sum(1) for k in (d - 1, d)]
        cut = np.unique(facets[zeros[0][facets] > zeros[1][sides]])
        width = _style.line_width(cells.f_vector[d], 1.8 * 0.8 ** min(layer - 1, 3))
        style = {"colors": [colours[layer - 1]], "linewidths": width, "zorder": 1 + 0.5 / layer}
        _shapes.stroke(ax, cells, cut, label=f"layer {layer}", **style)
    if legend:
        _legend.show(ax)
    return ax


def dual(cx: Complex, ax: Axes | None = None, *, view: Box | None = None) -> Axes:
    """The dual complex: a dot in each 2-cell, a link across each edge, and a patch around each vertex.

    For a generic network it is the sign complex, and the patches are its squares. On a new figure, the
    regions and the decision boundary are drawn under it.

    Args:
        cx: a complex with 2 inputs.
        ax: matplotlib axes. By default a new figure is made.
        view: the `Box` to show. `help(jaxpoly.plot)` gives the default.

    Raises:
        InputError: for another number of inputs, or an argument that does not fit.
    """
    _view.require(cx, Complex, (2,))
    if ax is None:
        ax = boundary(cx, regions(cx, view=view))
    shown = _view.clip(cx, limits := _view.choose(cx, ax, view))
    ax = _view.axes_showing(limits, ax)
    centres = shown.interior_points(2)
    middles = shown.interior_points(1)
    edges, vertices = (np.flatnonzero(shown.wall_signs(k).all(1)) for k in (1, 0))
    sides = shown.boundary_matrix(2).tocsr()
    ends = shown.boundary_matrix(1).tocsr()[vertices]
    # A link bends at the middle of its edge, so that it stays within its two cells.
    first, second = centres[sides[edges].indices.reshape(-1, 2).T]
    links = np.stack([first, middles[edges], second], 1)
    stars = sparse.hstack([ends, ends @ sides], format="csr")
    corners = np.vstack([middles, centres])[stars.indices]
    offsets = corners - np.repeat(shown.vertices[vertices], np.diff(stars.indptr), 0)
    patches = _shapes.around(corners, offsets, stars.indptr)

    width = _style.line_width(len(centres), 1.4)
    colour = _style.STRONG[7]
    _shapes.add(ax, "PolyCollection", patches, facecolors=[(1, 1, 1, 0.55)], zorder=0.8)
    _shapes.add(ax, "LineCollection", links, colors=colour, linewidths=width, zorder=2.5)
    ax.scatter(*centres.T, s=(4 * width) ** 2, color=colour, linewidths=0, zorder=2.6)
    return ax


def label_classes(ax: Axes, classes: Iterable[int], outputs: int, cmap: Any) -> None:
    """Puts these classes in the legend. A tie is class -1."""
    names, colours = _colours.class_key(outputs, cmap)
    for c in classes:
        ax.fill([], [], color=colours[c], label=names[c], gid=f"{_style.CLASS}{c}")


def _fill_numbers(ax: Axes, cells: Cellular, numbers: _numbers.Numbers, scale: Any, style: Style) -> Any:
    """Returns the artist that has the colours."""
    colouring = {"cmap": scale.cmap, "norm": scale.norm}
    if numbers.per == "region":
        return _shapes.fill(ax, cells, array=numbers.values, **colouring, **style)
    edges = _numbers.pixel_edges(cells)
    if cells.dimension == 1:
        edges.append(np.array([0.0, 1.0]))
        colouring |= {"transform": ax.get_xaxis_transform(), "alpha": 0.5}
    image = ax.pcolormesh(*edges, numbers.values, rasterized=True, zorder=0.5, **colouring)
    if cells.dimension == 2:
        _shapes.confine(ax, image, cells)
    _shapes.fill(ax, cells, facecolors="none", **style)
    return image


def _fill_classes(ax: Axes, cx: Complex, cmap: Any, legend: bool, style: Style) -> None:
    outputs = cx.network.widths[-1]
    signs = cx.cells(cx.dimension)[:, -outputs:]
    if outputs == 1:
        signs = signs * [-1, 1]
    classes = np.where((signs > 0).any(1), signs.argmax(1), -1)
    _shapes.fill(ax, cx, facecolors=_colours.class_key(outputs, cmap)[1][classes], **style)
    if legend:
        label_classes(ax, np.unique(classes).tolist(), outputs, cmap)
    if legend and outputs > 2 and cx.dimension == 2:
        _number_classes(ax, cx, classes)


def _number_classes(ax: Axes, cx: Complex, classes: Int[np.ndarray, " cells"]) -> None:
    """Many classes are easier to find by number. Each gets it on its largest patch, and on its large ones."""
    from scipy.spatial import KDTree

    one, other = cx.dual_graph().nonzero()
    alike = classes[one] == classes[other]
    patch_of_cell = node_labels(len(classes), one[alike], other[alike])
    areas = np.bincount(patch_of_cell, cx.volumes(2))
    class_of_patch = classes[np.unique(patch_of_cell, return_index=True)[1]]
    # A number goes in the cell that is farthest from the borders between classes, and from the walls.
    points = cx.interior_points(2)
    rims = cx.boundary_matrix(2) @ sparse.eye_array(len(areas), format="csr")[patch_of_cell]
    borders = np.unique((rims == 1).nonzero()[0])
    ends = cx.vertices[cx.cell_vertices(1)[borders].indices].reshape(-1, 2, 2)
    on_borders = np.linspace(ends[:, 0], ends[:, 1], 9).reshape(-1, 2)  # a long edge needs several points
    depths = KDTree(on_borders).query(points)[0]
    deepest_first = np.argsort(-depths)
    places = points[deepest_first[np.unique(patch_of_cell[deepest_first], return_index=True)[1]]]

    order = np.argsort(-areas)
    numbered = areas >= _NUMBERED * areas.sum()
    numbered[order[np.unique(class_of_patch[order], return_index=True)[1]]] = True
    numbered &= class_of_patch >= 0  # a tie has no number
    _style.write(ax, zip(class_of_patch[numbered], places[numbered], strict=True), bbox=_style.CIRCLE)


def _graph(ax: Axes, cx: Complex) -> None:
    kinks = np.sort(cx.linear_regions().complex.vertices, 0)
    outputs = cx.network(kinks).T
    if len(outputs) == 1:
        ax.axhline(0, color=_style.GREY, linewidth=0.8)
        ax.plot(kinks, outputs[0], color=_style.INK)
    else:
        for c, colour in enumerate(_style.class_colours(np.arange(len(outputs)))):
            ax.plot(kinks, outputs[c], color=colour, linestyle=_style.DASHES[c % 4], label=f"logit {c}")
    ax.set_ylabel(ax.get_ylabel() or ("$F(x)$" if len(outputs) == 1 else "logits"))
