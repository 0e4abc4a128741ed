"""The cells of a network with one or two inputs."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float, Int8
from numpy.typing import ArrayLike
from scipy import sparse

from jaxpoly._arguments import is_index
from jaxpoly._complex import Complex
from jaxpoly._domain import Box
from jaxpoly._errors import InputError
from jaxpoly._layers.arrays import as_numpy
from jaxpoly.plot import _shapes, _style, _view
from jaxpoly.plot._boundary import boundary

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_COLOURINGS = ("signs", "gradient", "value", "class")
_PIXELS = 320  # along each axis, of the picture of the network's value
_EDGE = (0.1, 0.1, 0.1, 0.55)


def regions(
    cx: Complex,
    ax: Axes | None = None,
    *,
    color: str | ArrayLike = "signs",
    view: Box | None = None,
    legend: bool = True,
) -> Axes:
    """The linear regions in the plane. On a line they are bands, under the network's graph.

    `color` is one of these, or a number for each of `cx.linear_regions()`:

    - "signs": a region keeps its colour for as long as it keeps its signs, as in training.
    - "gradient": the norm of the gradient, or the Frobenius norm of a classifier's Jacobian.
    - "value": F, or a classifier's lead of the top logit over the next.
    - "class": the sign of F, or the top class.
    """
    _view.require(cx, Complex, (1, 2))
    values = _read_colouring(cx, color)
    ax, shown = _view.prepare(cx, ax, view)
    linear = shown.linear_regions()
    style = {"edgecolors": [_EDGE], "linewidths": _style.line_width(len(linear), 0.5), "zorder": 0.6}
    if cx.dimension == 1:
        style["alpha"] = 0.5  # so that the graph stands out
    if values is not None:
        rows = slice(None) if shown is cx else cx.linear_regions().locate(linear.interior_points())
        filled = _shapes.fill(ax, linear.complex, array=values[rows], cmap=_style.RAMP, **style)
        _colour_bar(ax, filled, "", legend)
    elif color == "signs":
        _shapes.fill(ax, linear.complex, facecolors=_stable_colours(linear.signs), **style)
    elif color == "gradient":
        norms = np.linalg.norm(linear.weights, axis=(1, 2))
        filled = _shapes.fill(ax, linear.complex, array=norms, cmap=_style.RAMP, **style)
        _colour_bar(ax, filled, r"$\|\nabla F\|$", legend)
    elif color == "value":
        _shade_values(ax, shown, legend)
        _shapes.fill(ax, linear.complex, facecolors="none", **style)
    else:
        _fill_classes(ax, shown, legend, style | {"edgecolors": [(*_EDGE[:3], 0.3)]})
    if cx.dimension == 1:
        _graph(ax, shown, legend)
    return ax


def hyperplanes(
    cx: Complex,
    ax: Axes | None = None,
    *,
    layers: Iterable[int] | None = None,
    view: Box | None = None,
    legend: bool = True,
) -> Axes:
    """The bent hyperplanes, with one colour a layer. `layers` chooses some, counting the first as 1."""
    _view.require(cx, Complex, (1, 2))
    ends, d = np.cumsum([0, *cx.network.widths[1:-1]]), cx.dimension
    chosen = _read_layers(layers, len(ends) - 1)
    ax, shown = _view.prepare(cx, ax, view)
    cells = shown.linear_regions().complex
    facets, sides = cells.boundary_matrix(d).tocoo().coords
    colours = _style.rgb(_style.STRONG[:6])
    if len(ends) - 1 > len(colours):
        colours = _style.library("matplotlib").colormaps["viridis"](np.linspace(0, 0.9, len(ends) - 1))
    for layer in chosen:
        # A neuron that vanishes on both sides of a facet cuts nothing there.
        zeros = [(cells.cells(k)[:, ends[layer - 1] : ends[layer]] == 0).sum(1) for k in (d - 1, d)]
        cut = np.unique(facets[zeros[0][facets] > zeros[1][sides]])
        width = _style.line_width(cells.f_vector[d], 1.8 * 0.8 ** min(layer - 1, 3))
        style = {"colors": [colours[layer - 1]], "linewidths": width, "zorder": 1 + 0.5 / layer}
        _shapes.stroke(ax, cells, cut, label=f"layer {layer}", **style)
    if legend:
        _style.show_legend(ax)
    return ax


def dual(cx: Complex, ax: Axes | None = None, *, view: Box | None = None) -> Axes:
    """The dual complex: a dot in each 2-cell, a link across each edge, and a patch around each vertex.

    For a generic network it is the sign complex, and the patches are its squares. On a new figure, the
    regions and the decision boundary are drawn under it.
    """
    _view.require(cx, Complex, (2,))
    if ax is None:
        ax = boundary(cx, regions(cx, view=view))
    ax, shown = _view.prepare(cx, ax, view)
    centres, middles = shown.interior_points(2), shown.interior_points(1)
    edges, vertices = (np.flatnonzero(shown.wall_signs(k).all(1)) for k in (1, 0))
    sides, ends = shown.boundary_matrix(2).tocsr(), shown.boundary_matrix(1).tocsr()[vertices]
    # A link bends at the middle of its edge, so that it stays within its two cells.
    first, second = centres[sides[edges].indices.reshape(-1, 2).T]
    links = np.stack([first, middles[edges], second], 1)
    stars = sparse.hstack([ends, ends @ sides], format="csr")
    corners = np.vstack([middles, centres])[stars.indices]
    offsets = corners - np.repeat(shown.vertices[vertices], np.diff(stars.indptr), 0)
    patches = _shapes.around(corners, offsets, stars.indptr)

    collections, width = _style.library("matplotlib.collections"), _style.line_width(len(centres), 1.4)
    colour = _style.STRONG[7]
    _shapes.add(ax, collections.PolyCollection(patches, facecolors=[(1, 1, 1, 0.55)], zorder=0.8), 2)
    _shapes.add(ax, collections.LineCollection(links, colors=colour, linewidths=width, zorder=2.5), 2)
    ax.scatter(*centres.T, s=(4 * width) ** 2, color=colour, linewidths=0, zorder=2.6)
    return ax


def _read_colouring(cx: Complex, color: Any) -> Float[np.ndarray, " R"] | None:
    """None for a colouring that is named."""
    expected = f"color must be one of {_COLOURINGS}, or a number for each linear region"
    if isinstance(color, str):
        if color not in _COLOURINGS:
            raise InputError(f"{expected}, but got {color!r}.")
        return None
    values, count = as_numpy(color, "color").astype(float), len(cx.linear_regions())
    if values.shape != (count,):
        raise InputError(f"{expected}, of which there are {count}, but got the shape {values.shape}.")
    return values


def _read_layers(layers: Any, count: int) -> list[int]:
    if layers is None:
        return list(range(1, count + 1))
    chosen = list(layers) if np.iterable(layers) else [layers]
    if not all(is_index(layer, count + 1) and layer > 0 for layer in chosen):
        raise InputError(f"layers must be hidden layers, from 1 to {count}, but got {layers!r}.")
    return sorted(set(map(int, chosen)))


def _stable_colours(signs: Int8[np.ndarray, "R hidden"]) -> Float[np.ndarray, "R 3"]:
    """Each active neuron moves the colour on by a step that is never 0, so neighbours differ."""
    count = len(_style.LIGHT)
    steps = (1 + np.arange(signs.shape[1]) % (count - 1)).astype(np.uint8)
    return _style.rgb(_style.LIGHT)[((signs > 0) * steps).sum(1) % count]


def _colour_bar(ax: Axes, artist: Any, label: str, wanted: bool) -> None:
    if wanted:
        ax.figure.colorbar(artist, cax=ax.inset_axes((1.04, 0, 0.04, 1)), label=label)


def _shade_values(ax: Axes, cx: Complex, legend: bool) -> None:
    assert cx.domain is not None
    ticks = [np.linspace(low, high, _PIXELS + 1) for low, high in cx.domain.bounds(cx.dimension).T]
    grid = np.stack(np.meshgrid(*((tick[1:] + tick[:-1]) / 2 for tick in ticks)), -1)
    outputs = np.sort([cx.network(row) for row in grid.reshape(-1, _PIXELS, cx.dimension)])
    style: dict[str, Any] = {"cmap": _style.RAMP, "rasterized": True, "zorder": 0.5}
    if outputs.shape[-1] == 1:
        values, label = outputs[..., 0], "$F$"
        style |= {"cmap": "RdBu_r", "norm": _style.library("matplotlib.colors").CenteredNorm()}
    else:
        values, label = outputs[..., -1] - outputs[..., -2], "lead of the top logit"
    if cx.dimension == 1:
        ticks.append(np.array([0.0, 1.0]))
        style |= {"transform": ax.get_xaxis_transform(), "alpha": 0.5}
    _colour_bar(ax, ax.pcolormesh(*ticks, values, **style), label, legend)


def _fill_classes(ax: Axes, cx: Complex, legend: bool, style: dict[str, Any]) -> None:
    count = cx.network.widths[-1]
    signs, names = cx.cells(cx.dimension)[:, -count:], [f"class {c}" for c in range(count)] + ["tie"]
    if count == 1:
        signs, names = signs * [-1, 1], ["$F < 0$", "$F > 0$", "$F = 0$"]
    classes = np.where((signs > 0).any(1), signs.argmax(1), -1)
    colours = np.vstack([_style.class_colours(np.arange(signs.shape[1])), _style.rgb(_style.GREY)])
    colours = 0.55 + 0.45 * colours  # pale, so that data points of the same class show
    _shapes.fill(ax, cx, facecolors=colours[classes], **style)
    if not legend:
        return
    for c in np.unique(classes):
        if count > 2 and cx.dimension == 2 and c >= 0:
            _name_class(ax, cx, np.flatnonzero(classes == c), str(c))
        else:
            ax.fill([], [], color=colours[c], label=names[c])
    _style.show_legend(ax)


def _name_class(ax: Axes, cx: Complex, cells: np.ndarray, name: str) -> None:
    """Many classes are easier to find by number than by colour."""
    points, areas = cx.interior_points(2)[cells], cx.volumes(2)[cells]
    place = points[np.linalg.norm(points * areas.sum() - areas @ points, axis=1).argmin()]
    circle = {"boxstyle": "circle,pad=0.25", "facecolor": "white", "edgecolor": _style.INK}
    ax.annotate(name, place, ha="center", va="center", bbox=circle, zorder=5)


def _graph(ax: Axes, cx: Complex, legend: bool) -> None:
    kinks = np.sort(cx.linear_regions().complex.vertices, 0)
    outputs = cx.network(kinks).T
    if len(outputs) == 1:
        ax.axhline(0, color=_style.GREY, linewidth=0.8)
        ax.plot(kinks, outputs[0], color=_style.INK)
    else:
        for c, colour in enumerate(_style.class_colours(np.arange(len(outputs)))):
            ax.plot(kinks, outputs[c], color=colour, linestyle=_style.DASHES[c % 4], label=f"logit {c}")
    ax.set_ylabel(ax.get_ylabel() or ("$F(x)$" if len(outputs) == 1 else "logits"))
    if legend:
        _style.show_legend(ax)
