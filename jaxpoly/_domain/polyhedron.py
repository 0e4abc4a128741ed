"""A domain that is given by half-spaces, or as a hull, whose facets are found exactly and rounded outward."""

from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from jaxtyping import Float, Shaped
from numpy.typing import ArrayLike

from jaxpoly._domain.box import read_numbers
from jaxpoly._domain.cone import cone_of
from jaxpoly._domain.outline import EMPTY, Flat, outline_of, round_up
from jaxpoly._errors import InputError, TooLargeError

MAX_DIMENSION = 10
MAX_HALF_SPACES = 4096
_fractions = np.frompyfunc(Fraction, 1, 1)


@dataclass(frozen=True, init=False, repr=False)
class Polyhedron:
    """The closed set `normals @ x <= offsets`, bounded or not, with each float read as the rational it is.

    Rows may be redundant or repeated, and any number of them may meet in a point. A row whose normal is zero,
    or whose offset is inf, is never met. Polyhedra are equal if they have the same rows in the same order.
    One that is flat, or has over 10 columns, can be a target, but not a domain.

    Args:
        normals: shape (m, d), with m at most 4,096.
        offsets: shape (m,), or one number for all rows.

    Raises:
        InputError: if the set is empty, or the arrays are not as described.
        TooLargeError: past 4,096 half-spaces, or if working it out takes more than 25,000 corners.
    """

    _rows: bytes  # each normal and its offset, in a form that hashes and cannot change
    _dimension: int

    def __init__(self, normals: ArrayLike, offsets: ArrayLike) -> None:
        matrix = _read_rows(normals, "Polyhedron's normals", "half-space")
        _require_few(len(matrix))
        limits = read_numbers(offsets, "Polyhedron's offsets")
        if limits.shape not in ((), (len(matrix),)):
            raise InputError(
                f"Polyhedron's offsets must have shape ({len(matrix)},), one for each row of normals, but "
                f"have shape {limits.shape}."
            )
        if (np.isneginf(limits) | ((limits < 0) & ~matrix.any(1))).any():
            raise InputError(EMPTY)
        rows = np.column_stack([matrix, np.broadcast_to(limits, len(matrix))])
        object.__setattr__(self, "_rows", rows.tobytes())
        object.__setattr__(self, "_dimension", matrix.shape[1])
        if self._dimension <= MAX_DIMENSION:
            with suppress(Flat):
                outline_of(walls_of(self))  # refuses an empty one

    @classmethod
    def hull(cls, points: ArrayLike) -> "Polyhedron":
        """The convex hull of `points`, of shape (n, d), with one half-space for each facet.

        The facets are found exactly. Each normal is then rounded to float64, and its offset is the least
        float64 that keeps every point inside. So the result always holds the points, and is exactly their
        hull if nothing had to be rounded, as for small integers. Otherwise a facet tilts by about 1e-16, and
        a point on more than d facets can turn into a cluster of corners.

        Raises:
            InputError: if the points lie in one hyperplane, which makes the hull flat.
            TooLargeError: if the hull is past the limits of a `Polyhedron`.
        """
        name = "The points of a hull"
        cloud = _read_rows(points, name, "point")
        if not len(cloud):
            raise InputError("The hull of no points is empty. Give at least d + 1 points.")
        if cloud.shape[1] > MAX_DIMENSION:
            raise InputError(f"{name} can have at most {MAX_DIMENSION} columns, but have {cloud.shape[1]}.")
        normals, vertices = _facets_of(cloud)
        _require_few(len(normals))
        return cls(normals, _supports(normals, vertices))

    @property
    def normals(self) -> Float[np.ndarray, "m d"]:
        """(m, d): the outward normals, as given. The array is read-only."""
        return np.frombuffer(self._rows).reshape(-1, self._dimension + 1)[:, :-1]

    @property
    def offsets(self) -> Float[np.ndarray, " m"]:
        """(m,): the right-hand sides, as given. The array is read-only."""
        return np.frombuffer(self._rows)[self._dimension :: self._dimension + 1]

    def __repr__(self) -> str:
        count = len(self.offsets)
        return f"Polyhedron({count} half-space{'s' * (count != 1)} in R^{self._dimension})"


def walls_of(polyhedron: Polyhedron) -> Float[np.ndarray, "m d+1"]:
    """Each is `wall @ (x, 1) >= 0`. A row that is never met gives the wall 1 >= 0."""
    walls = np.column_stack([-polyhedron.normals, polyhedron.offsets]) + 0.0
    walls[np.isinf(polyhedron.offsets) | ~polyhedron.normals.any(1)] = np.eye(walls.shape[1])[-1]
    return walls


def _read_rows(value: ArrayLike, name: str, kind: str) -> Float[np.ndarray, "rows d"]:
    rows = read_numbers(value, name)
    if rows.ndim != 2 or not rows.shape[1]:
        raise InputError(
            f"{name} must have one row for each {kind}, and one column for each coordinate, but have shape "
            f"{rows.shape}."
        )
    if not np.isfinite(rows).all():
        raise InputError(f"{name} must be finite, but row {np.isfinite(rows).all(1).argmin()} is not.")
    return rows


def _require_few(count: int) -> None:
    if count > MAX_HALF_SPACES:
        raise TooLargeError(
            f"The polyhedron has {count:,} half-spaces, but the limit is {MAX_HALF_SPACES:,}. Use fewer "
            "half-spaces or points, or a Box around it."
        )


def _facets_of(
    points: Float[np.ndarray, "points d"],
) -> tuple[Float[np.ndarray, "facets d"], Float[np.ndarray, "vertices d"]]:
    """The hull's outward normals, each with its largest entry in [1, 2], and points with the same hull."""
    with np.errstate(all="ignore"):
        spread = ((points - points.mean(0)) / np.ptp(points, axis=0)) ** 2
    points = points[np.argsort(-spread.sum(1), kind="stable")]  # once the far ones are in, few others cut

    # The walls w with w @ (x, 1) >= 0 at every point form a cone, whose extreme rays are the facets.
    cone = cone_of(np.column_stack([points, np.ones(len(points))]))
    if len(cone.lines):
        d = points.shape[1]
        raise InputError(
            f"The hull is flat: the points span only {d - len(cone.lines)} of the {d} dimensions. To analyse "
            "a network in their span, use slice_through."
        )
    return _rounded(-cone.rays.exact[:, :-1]), points[np.unique(cone.basis)]


def _supports(
    normals: Float[np.ndarray, "facets d"], points: Float[np.ndarray, "points d"]
) -> Float[np.ndarray, " facets"]:
    """For each normal, the least float that is at least `normal @ point` for every point."""
    roundoff = (points.shape[1] + 4) * 2.0**-52
    offsets = []
    for normal in normals:
        with np.errstate(all="ignore"):  # an overflow only leaves more points to the exact sum
            values = points @ normal
            errors = roundoff * (np.abs(points) @ np.abs(normal)) + 2.0**-1000
            contenders = points[~(values + errors < (values - errors).max())]
        offsets.append(round_up((_fractions(contenders) @ _fractions(normal)).max()))
    return np.array(offsets)


def _rounded(normals: Shaped[np.ndarray, "facets d"]) -> Float[np.ndarray, "facets d"]:
    """Divided by a power of two, which loses nothing of entries that fit in 53 bits."""
    scales = np.array([1 << (size.bit_length() - 1) for size in np.abs(normals).max(1)], object)
    return (normals / scales[:, None]).astype(float)
