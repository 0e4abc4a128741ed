"""What part of the input space to show, and the cells there.

Clipping is left to the kernel: a view is a box, and the complex in a box has only bounded cells.
"""

from typing import Any, TypeVar

import numpy as np
from jaxtyping import Float, Int

from jaxpoly import _caches
from jaxpoly._bits import pack_in_order
from jaxpoly._complex import Complex, Subcomplex, boundary_of, complex_of
from jaxpoly._complex.cellular import Cellular, column_widths
from jaxpoly._complex.subcomplex import part_of
from jaxpoly._complex.subsets import BOUNDARY
from jaxpoly._domain import Box, GivenDomain, Polyhedron, read_domain
from jaxpoly._errors import InputError
from jaxpoly._topology import distinct
from jaxpoly.plot._style import axes_or_new, check_axes, label_inputs

Corners = Float[np.ndarray, "2 d"]
Drawn = TypeVar("Drawn", Complex, Subcomplex)

_LARGEST = 1e150  # of a coordinate in a view, so that its square is a float too
_FINEST = 1e-14  # of a view's side, relative to its coordinates


def require(cx: Any, kind: type, dimensions: tuple[int, ...]) -> None:
    if not isinstance(cx, kind):
        remedy = " plot.boundary draws any subcomplex." * isinstance(cx, Subcomplex)
        raise InputError(f"This plot takes the result of complex_of, but got a {type(cx).__name__}.{remedy}")
    if (d := cx.dimension) not in dimensions:  # type: ignore[attr-defined]
        remedy = "Restrict it with slice_through" + (", or use plot.boundary." if d == 3 else ".")
        raise InputError(
            f"This plot needs {' or '.join(map(str, dimensions))} inputs, but the network has {d}. "
            + (remedy if d > max(dimensions) else "Use plot.regions or plot.boundary.")
        )


def axes_showing(corners: Corners, ax: Any) -> Any:
    d = corners.shape[1]
    ax = axes_or_new(ax, d)
    for name, (low, high) in zip("xyz", corners.T, strict=False):
        inverted = getattr(ax, f"{name}axis").get_inverted()
        ax.set(**{f"{name}lim": (high, low) if inverted else (low, high)})
    label_inputs(ax, d)
    return ax


def drawable(corners: Corners) -> Corners:
    """The same corners, if matplotlib's floats can tell the points between them apart."""
    sizes = np.abs(corners).max(0)
    if not (sizes <= _LARGEST).all():
        problem = f"reaches beyond {_LARGEST:g}. Give a smaller box or view"
    elif (corners[1] - corners[0] < np.maximum(_FINEST * sizes, 1 / _LARGEST)).any():
        problem = "is too thin for float64. Give a wider box or view"
    else:
        return corners
    lower, upper = corners.tolist()
    raise InputError(f"Cannot draw the box from {lower} to {upper}, which {problem}, or rescale the inputs.")


def choose(cx: Complex | Subcomplex, ax: Any, view: Box | None) -> Corners:
    d = cx.dimension
    if (corners := decided(cx.domain, d, ax, view)) is None:
        bounds = read_domain(cx.domain, d).bounds
        square = square_around(np.vstack([_landmarks(cx), _data_corners(ax, d)]).clip(*bounds))
        corners = np.where(np.isfinite(bounds).all(0), bounds, square.clip(*bounds))
    return drawable(corners)


def decided(given: GivenDomain, d: int, ax: Any, view: Box | None) -> Corners | None:
    """The view that the user, the axes or a bounded domain has settled, in that order."""
    shown = fixed_limits(ax, d)
    if isinstance(view, Box):
        return view.bounds(d)
    if view is not None:
        raise InputError(f"view must be a jaxpoly.Box, such as Box(-1, 1), but got {view!r}.")
    domain = read_domain(given, d)
    return domain.bounds if shown is None and domain.is_bounded else shown


def fixed_limits(ax: Any, d: int) -> Corners | None:
    """What the axes show, if an earlier plot or the user has set all their limits."""
    check_axes(ax, d)
    if ax is None or any(getattr(ax, f"get_autoscale{name}_on")() for name in "xyz"[:d]):
        return None
    return np.sort([getattr(ax, f"get_{name}lim")() for name in "xyz"[:d]]).T


def clip(cx: Drawn, corners: Corners) -> Drawn:
    domain = read_domain(cx.domain, cx.dimension)
    if np.array_equal(corners.clip(*domain.bounds), domain.bounds):
        return cx
    if isinstance(cx, Subcomplex) and not any(cx.f_vector):
        return cx
    seen = domain_in(cx, corners)
    part: Any = _caches.views.get(cx)  # read once, since another thread may replace it
    if part is None or part.domain != seen:
        if isinstance(cx, Complex):
            part = complex_of(cx.network, domain=seen)
        else:
            part = boundary_of(cx.network, domain=seen) if cx.name == BOUNDARY else _cells_in(cx, seen)
        _caches.views[cx] = part
    return part


def domain_in(cx: Complex | Subcomplex, corners: Corners) -> Box | Polyhedron:
    if (seen := read_domain(cx.domain, cx.dimension).within(corners)) is None:
        raise InputError(f"The view {Box(*corners)} misses the complex's {cx.domain}. Pass view=Box(...).")
    return seen


def rows_in(whole: Cellular, part: Cellular, k: int) -> Int[np.ndarray, " f_k"]:
    """For each k-cell of a view, the k-cell of `whole` that it lies in, or -1.

    The two have the same signs, and lie on the same walls among those of the whole domain.
    """
    old, new = (read_domain(cells.domain, whole.dimension).walls for cells in (whole, part))
    off_walls = ~((part.wall_signs(k) == 0) @ (new[:, None] == old).all(2))
    names = np.block([[whole.cells(k), whole.wall_signs(k)], [part.cells(k), off_walls]])
    known = len(whole.cells(k))
    rows = distinct(pack_in_order(np.hstack([names > 0, names == 0])))[known:]
    return np.where(rows < known, rows, -1)


def _cells_in(cells: Subcomplex, seen: Box | Polyhedron) -> Subcomplex:
    cx = complex_of(cells.network, domain=seen)
    layers = len(column_widths(cells)) - 1
    part = cx if layers == len(cx.network.widths) - 1 else cx.linear_regions(layers or None).complex
    masks = {k: rows_in(cells, part, k) >= 0 for k in range(cx.dimension + 1)}
    return part_of(part, masks, cells._measured, cells.name)


def _landmarks(cx: Complex | Subcomplex) -> Float[np.ndarray, "n d"]:
    """The vertices without their outliers. More of the decision boundary is kept, since it matters most."""
    if not any(cx.f_vector):
        return np.zeros((1, cx.dimension))
    points = cx.interior_points(next(k for k, count in enumerate(cx.f_vector) if count))
    centre = np.median(points, axis=0)
    boundary = cx.decision_boundary() if isinstance(cx, Complex) else cx
    distances, to_boundary = (np.abs(part - centre).max(1) for part in (points, boundary.vertices))
    radius = 2 * np.quantile(distances, 0.7)
    wanted = np.argsort(to_boundary)
    if boundary.components().unbounded:
        wanted = wanted[:1]
    if boundary is not cx:
        wanted = wanted[to_boundary[wanted] <= 4 * radius]
    return np.vstack([points[distances <= radius], boundary.vertices[wanted]])


def _data_corners(ax: Any, d: int) -> Float[np.ndarray, "n d"]:
    if ax is None or not ax.has_data():
        return np.zeros((0, d))
    corners = np.reshape(ax.get_w_lims(), (3, 2)).T if d == 3 else ax.dataLim.get_points()[:, :d]
    return corners[np.isfinite(corners).all(1)]


def square_around(points: Float[np.ndarray, "n d"]) -> Corners:
    centre = (points.min(0) + points.max(0)) / 2
    side = np.ptp(points, axis=0).max()
    if side <= 1e-9 * np.abs(centre).max():  # one point, as far as the ticks can tell
        side = max(2.0, 1e-6 * np.abs(centre).max())
    # A few vertices need room around them, to show the unbounded cells.
    return centre + side * (0.55 + 1 / max(len(points), 3)) * np.array([[-1.0], [1.0]])
