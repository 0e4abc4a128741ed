"""The numbers that colour regions, and the user's own numbers on a boundary, carried into a view."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxpoly._complex import Complex, Subcomplex, subsets
from jaxpoly._complex.cellular import Cellular
from jaxpoly._domain import read_domain
from jaxpoly._errors import InputError
from jaxpoly._layers.arrays import as_numpy
from jaxpoly.plot import _colours, _style, _view

COLOURINGS = ("signs", "gradient", "value", "class")
_PLACES = ("vertex", "cell", "face")
_PIXELS = 320  # along each axis, of the picture of the network's value


class Numbers(NamedTuple):
    values: Float[np.ndarray, "*shape"]
    per: str  # "region", "pixel", or one of _PLACES
    label: str  # of the colour bar
    centred: bool = False  # whether their sign matters

    def scale(self, cmap: Any, norm: Any) -> Any:
        """A matplotlib `ScalarMappable`. Limits that `norm` leaves open are set from the finite numbers."""
        colors = _style.library("matplotlib.colors")
        if cmap is None and self.per not in _PLACES:
            cmap = _style.DIVERGING if self.centred else _style.RAMP
        elif cmap is None:  # a thin line needs colours that are never near white
            diverging = colors.LinearSegmentedColormap.from_list("signed", _style.LINE_DIVERGING)
            cmap = diverging if self.centred else _style.LINE_RAMP
        if (cmap := _colours.read_cmap(cmap)).get_bad()[3] == 0:  # or cells without a number would not show
            cmap = cmap.with_extremes(bad=_colours.NO_NUMBER)
        if norm is None:
            norm = colors.CenteredNorm() if self.centred else colors.Normalize()
        try:
            scale = _style.library("matplotlib.cm").ScalarMappable(norm, cmap)
            finite = self.values[np.isfinite(self.values)]
            scale.norm.autoscale_None(finite if len(finite) else np.ones(1))
            scale.norm.inverse(scale.norm(1.0))  # bad limits would otherwise fail only when drawn
        except (TypeError, ValueError) as error:
            raise InputError(
                "norm must be a matplotlib Normalize or the name of a scale, with its limits in order. "
                f"For 'log' they and some numbers must be positive. Got {norm!r}: {error}"
            ) from error
        return scale

    def colours(self, scale: Any) -> Float[np.ndarray, "n 4"]:
        return scale.to_rgba(np.ma.masked_invalid(self.values)) if len(self.values) else np.empty((0, 4))


def read_colouring(cx: Complex, color: Any, layers: int | None = None) -> str | Float[np.ndarray, " R"]:
    expected = f"color must be one of {COLOURINGS}, or a number for each linear region"
    if isinstance(color, str):
        if color not in COLOURINGS:
            raise InputError(f"{expected}, but got {color!r}.")
        return color
    values = as_numpy(color, "color").astype(float)
    if values.shape != (count := len(cx.linear_regions(layers)),):
        raise InputError(f"{expected}, of which there are {count}, but got the shape {values.shape}.")
    return values


def on_regions(
    cx: Complex, shown: Complex, colouring: str | Float[np.ndarray, " R"], layers: int | None = None
) -> Numbers | None:
    """Those that colour `shown`, the part of `cx` in a view. None if the colouring needs no numbers."""
    linear = shown.linear_regions(layers)
    if not isinstance(colouring, str):
        rows = _view.rows_in(cx.linear_regions(layers).complex, linear.complex, cx.dimension)
        return Numbers(colouring[rows], "region", "")
    if colouring == "gradient":
        label = r"$\|\nabla F\|$" if layers is None else f"norm of layer {layers}'s Jacobian"
        return Numbers(np.linalg.norm(linear.weights, axis=(1, 2)), "region", label)
    if colouring != "value":
        return None
    grid = np.stack(np.meshgrid(*((tick[1:] + tick[:-1]) / 2 for tick in pixel_edges(shown))), -1)
    outputs = np.sort([shown.network(row) for row in grid.reshape(-1, _PIXELS, cx.dimension)])
    is_single = outputs.shape[-1] == 1
    values = outputs[..., 0] if is_single else outputs[..., -1] - outputs[..., -2]
    # The pixels outside a polyhedron are hidden, and must not stretch the colour scale.
    inside = values.ravel()[read_domain(shown.domain, cx.dimension).contains(grid.reshape(-1, cx.dimension))]
    if len(inside):
        values = values.clip(inside.min(), inside.max())
    return Numbers(values, "pixel", "$F$" if is_single else "lead of the top logit", centred=is_single)


def pixel_edges(shown: Cellular) -> list[Float[np.ndarray, " pixels"]]:
    bounds = read_domain(shown.domain, shown.dimension).bounds
    return [np.linspace(low, high, _PIXELS + 1) for low, high in bounds.T]


def read_boundary_numbers(boundary: Subcomplex, color: Any, per: str | None) -> Numbers | None:
    """None if `color` is one colour."""
    if per is not None and per not in _PLACES:
        raise InputError(f"per must be one of {_PLACES}, or None, but got {per!r}.")
    # Three or four numbers may be a colour's components, but an array that fits the boundary is not.
    is_colour = per is None and (color is None or _style.library("matplotlib.colors").is_color_like(color))
    is_surface = subsets.is_surface(boundary.name)
    if is_colour and not (isinstance(color, np.ndarray) and is_surface):
        return None
    expected = "color must be one matplotlib colour, or a number for each vertex, cell or mesh face"
    if color is None or isinstance(color, str):
        raise InputError(f"{expected}, but got {color!r}" + (f" with per={per!r}." if per else "."))
    if not is_surface:
        raise InputError(
            f"The set '{boundary.name}' takes one matplotlib colour. Numbers colour a decision boundary or a "
            "zero set, and the linear regions in plot.regions."
        )
    values = as_numpy(color, "color").astype(float)
    counts = {}
    for place in _PLACES if per is None else (per,):
        counts[place] = _count(boundary, place)
        if values.shape == (counts[place],):
            finite = values[np.isfinite(values)]
            return Numbers(values, place, f"at each {place}", bool((finite < 0).any() and (finite > 0).any()))
    if is_colour:
        return None
    sizes = ", ".join(f"{count} per {place}" for place, count in counts.items() if count is not None)
    raise InputError(f"{expected} ({sizes or 'it has no mesh'}), but got the shape {values.shape}.")


def carry(numbers: Numbers, whole: Subcomplex, shown: Subcomplex) -> Numbers:
    """For the part of a boundary that a view shows. A vertex that the view's wall makes gets NaN."""
    k = whole.dimension - 1
    if numbers.per == "face" and (shown is not whole or k < 2):
        # A view cuts the polygons into other triangles, so each polygon takes the mean of its own.
        cells = whole.mesh().cells
        assert cells is not None
        totals, counts = (np.bincount(cells, w, len(whole.cells(k))) for w in (numbers.values, None))
        means = np.where(counts > 0, totals / np.maximum(counts, 1), np.nan)
        numbers = numbers._replace(values=means, per="cell")
    if shown is whole:
        return numbers
    rows = _view.rows_in(whole, shown, 0 if numbers.per == "vertex" else k)
    return numbers._replace(values=np.append(numbers.values, np.nan)[rows])


def _count(boundary: Subcomplex, place: str) -> int | None:
    if place != "face":
        return len(boundary.cells(0 if place == "vertex" else boundary.dimension - 1))
    has_mesh = boundary.dimension > 1 and not boundary.components().unbounded
    return len(boundary.mesh().faces) if has_mesh else None
