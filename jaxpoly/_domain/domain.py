"""A domain in a known dimension. Nothing above this package asks what kind of domain the user gave."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from jaxpoly._domain.box import Box, bounds_of
from jaxpoly._domain.cone import Vectors, product_signs
from jaxpoly._domain.corners import Corners, box_corners, space_corners
from jaxpoly._domain.outline import outline_of
from jaxpoly._domain.polyhedron import MAX_DIMENSION, Polyhedron, walls_of
from jaxpoly._errors import InputError
from jaxpoly._exact import as_integers


@dataclass(frozen=True, eq=False)
class Domain:
    """A closed convex set with an interior."""

    given: Box | Polyhedron | None  # what the user passed
    walls: Float[np.ndarray, "walls d+1"]  # each is exactly `wall @ (x, 1) >= 0` on the domain
    bounds: Float[np.ndarray, "2 d"]  # the lower and upper corner of a box that holds it, perhaps infinite
    lines: Float[np.ndarray, "seeds d"]  # spans the whole lines in it; orthonormal, up to rounding
    corners: Corners

    @classmethod
    def space(cls, d: int) -> "Domain":
        bounds = np.repeat([[-np.inf], [np.inf]], d, 1)
        return cls(None, np.zeros((0, d + 1)), bounds, np.eye(d), space_corners(d))

    @classmethod
    def box(cls, bounds: Float[np.ndarray, "2 d"], given: Box | None = None) -> "Domain":
        """Needs lower < upper on every axis. Either may be infinite."""
        d = bounds.shape[1]
        if np.isfinite(bounds).all():
            return cls(given, box_walls(bounds), bounds, np.zeros((0, d)), box_corners(d))
        # Only which bounds are infinite matters to the corners, so such boxes share one outline.
        outline = outline_of(box_walls(np.where(np.isfinite(bounds), [[0.0], [1.0]], bounds)))
        return cls(given, box_walls(bounds), bounds, outline.lines, outline.corners)

    @classmethod
    def polyhedron(cls, given: Polyhedron) -> "Domain":
        walls = walls_of(given)
        outline = outline_of(walls)
        return cls(given, walls, outline.bounds, outline.lines, outline.corners)

    @property
    def dimension(self) -> int:
        return self.bounds.shape[1]

    @property
    def is_bounded(self) -> bool:
        return bool(np.isfinite(self.bounds).all())

    @property
    def fills_bounds(self) -> bool:
        """Whether it was given as the very box that `bounds` gives, as all of R^d is too."""
        return not isinstance(self.given, Polyhedron)

    def contains(self, points: Float[np.ndarray, "points d"]) -> Bool[np.ndarray, " points"]:
        """Exactly, with its walls included. The points must be finite."""
        inside = ((self.bounds[0] <= points) & (points <= self.bounds[1])).all(1)
        if not self.fills_bounds:
            homogeneous = Vectors.of(as_integers(np.insert(points[inside], self.dimension, 1, 1)))
            inside[inside] = (product_signs(homogeneous, Vectors.of(as_integers(self.walls))) >= 0).all(1)
        return inside

    def __str__(self) -> str:
        if isinstance(self.given, Box):
            return f"Box({self.given.lower}, {self.given.upper})"
        return f"R^{self.dimension}" if self.given is None else str(self.given)


def box_walls(bounds: Float[np.ndarray, "*boxes 2 d"]) -> Float[np.ndarray, "*boxes 2*d d+1"]:
    """Lower, upper for each axis in turn. An infinite bound gives the wall 1 >= 0, which is never met."""
    *boxes, _, d = bounds.shape
    limits = bounds.swapaxes(-1, -2).reshape(*boxes, 2 * d, 1)
    inward = np.tile([1.0, -1.0], d)[:, None]
    normals = np.where(np.isfinite(limits), np.repeat(np.eye(d), 2, 0) * inward, 0)
    offsets = np.where(np.isfinite(limits), -limits * inward, 1)
    return np.concatenate([normals, offsets], -1) + 0.0  # adding 0 leaves no negative zeros


def read_domain(given: Any, d: int) -> Domain:
    """What the user passed as `domain=`, for a network with d inputs."""
    if d > MAX_DIMENSION:
        raise InputError(
            f"The network has {d} inputs, but the input dimension can be at most {MAX_DIMENSION}: the cells "
            "multiply with each one. Restrict it to a line, plane or 3-space with jaxpoly.slice_through."
        )
    if given is None:
        return Domain.space(d)
    if isinstance(given, Polyhedron):
        if given.normals.shape[1] != d:
            raise InputError(
                f"The polyhedron lies in R^{given.normals.shape[1]}, but the network has {d} inputs. "
                "Give its normals one column per input."
            )
        return Domain.polyhedron(given)
    if not isinstance(given, Box):
        raise InputError(
            f"domain must be a jaxpoly.Box(lower, upper), or None for all of R^d, but got {given!r}."
        )
    bounds = bounds_of(given, d)
    if (bounds[0] == bounds[1]).any():
        raise InputError(f"Expected lower < upper on every axis, but got {given}.")
    return Domain.box(bounds, given)
