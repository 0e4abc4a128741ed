"""A domain that is given by half-spaces."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from jaxpoly._domain.hull import facets_of, supports
from jaxpoly._domain.numbers import read_numbers
from jaxpoly._domain.outline import EMPTY, Flat, outline_of
from jaxpoly._errors import InputError, TooLargeError

MAX_DIMENSION = 10
MAX_HALF_SPACES = 4096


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
        normals, vertices = facets_of(cloud)
        _require_few(len(normals))
        return cls(normals, supports(normals, vertices))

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
