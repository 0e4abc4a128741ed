"""A domain in a known dimension. Nothing above this package asks what kind of domain the user gave."""

import reprlib
from dataclasses import dataclass, field, replace
from types import ModuleType
from typing import Any

import jax
import numpy as np
from jaxtyping import Bool, Float, Shaped

from jaxpoly._caches import remembered
from jaxpoly._domain.box import Box
from jaxpoly._domain.cone import Vectors, product_signs
from jaxpoly._domain.outline import Corners, NoInterior, outline_of
from jaxpoly._domain.polyhedron import MAX_DIMENSION, Polyhedron, walls_of
from jaxpoly._errors import InputError
from jaxpoly._exact import as_integers

GivenDomain = Box | Polyhedron | None  # what users pass as `domain=`
AnyArray = Any  # of NumPy, or under `jit` of JAX


@dataclass(frozen=True)
class Kind:
    """What a domain is, whatever its numbers. It is static under `jit`, and a whole stack shares it."""

    corners: Corners = field(compare=False, repr=False)
    is_bounded: bool
    is_box: bool  # it fills its bounds, and its walls are `box_walls` of those, or none for all of R^d
    _signs: bytes = field(repr=False)  # the corners, in a form that hashes

    @classmethod
    def of(cls, corners: Corners, *, is_box: bool) -> "Kind":
        signs = np.packbits([corners.positive, corners.zero]).tobytes()
        sizes = np.array([*corners.zero.shape, corners.basis.shape[1]]).tobytes()
        return cls(corners, not corners.zero[:, 0].any(), is_box, sizes + signs)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Domain:
    """A closed convex set with an interior, or a stack of them with a leading axis on every array."""

    walls: Float[AnyArray, "*batch walls d+1"]  # each is exactly `wall @ (x, 1) >= 0` on the domain
    bounds: Float[AnyArray, "*batch 2 d"]  # the lower and upper corner of a box around it, perhaps infinite
    lines: Float[AnyArray, "*batch seeds d"]  # spans the whole lines in it; orthonormal, up to rounding
    kind: Kind = field(metadata={"static": True})

    @classmethod
    def space(cls, d: int) -> "Domain":
        bounds = np.repeat([[-np.inf], [np.inf]], d, 1)
        return cls(np.zeros((0, d + 1)), bounds, np.eye(d), _space_kind(d))

    @classmethod
    def box(cls, bounds: Float[np.ndarray, "*batch 2 d"]) -> "Domain":
        """Needs lower < upper on every axis. Any bound may be infinite, if it is so in the whole stack."""
        *batch, _, d = bounds.shape
        is_finite = np.isfinite(bounds.reshape(-1, 2, d)[0])
        lines = np.eye(d)[~is_finite.any(0)]
        kind = _box_kind(tuple(is_finite.ravel().tolist()))
        return cls(box_walls(bounds), bounds, np.broadcast_to(lines, (*batch, *lines.shape)), kind)

    @classmethod
    def polyhedron(cls, walls: Float[np.ndarray, "walls d+1"]) -> "Domain":
        outline = outline_of(walls)
        return cls(walls, outline.bounds, outline.lines, Kind.of(outline.corners, is_box=False))

    def with_parts(self, walls: Float[np.ndarray, "walls d+1"], corners: Corners) -> "Domain":
        """Several polytopes within this box, which one run of the kernel cuts side by side.

        They have these walls, after the box's own, and these corners. Only the kernel can take the result.
        """
        return replace(self, walls=np.vstack([self.walls, walls]), kind=Kind.of(corners, is_box=True))

    def clipped(self, bounds: Float[np.ndarray, "2 d"]) -> "Domain | None":
        """Its part in a box within its bounds, or None if that has no interior.

        The box's walls are the last 2d. Those that lie at the domain's own bounds add nothing.
        """
        if self.is_box:
            return Domain.box(bounds)
        cuts = np.where(bounds == self.bounds, [[-np.inf], [np.inf]], bounds)
        try:
            return Domain.polyhedron(np.vstack([self.walls, box_walls(cuts)]))
        except NoInterior:
            return None

    @property
    def dimension(self) -> int:
        return self.bounds.shape[-1]

    @property
    def corners(self) -> Corners:
        return self.kind.corners

    @property
    def is_bounded(self) -> bool:
        return self.kind.is_bounded

    @property
    def is_box(self) -> bool:
        """All of R^d counts as one."""
        return self.kind.is_box

    def stacked(self, batch: tuple[int, ...], xp: ModuleType = np) -> "Domain":
        """The same for each member of a stack, with no copy. A stack of that shape stays as it is."""
        walls, bounds, lines = (
            xp.broadcast_to(part, batch + part.shape[-2:]) for part in (self.walls, self.bounds, self.lines)
        )
        return Domain(walls, bounds, lines, self.kind)

    def __getitem__(self, members: int | np.ndarray) -> "Domain":
        return replace(
            self, walls=self.walls[members], bounds=self.bounds[members], lines=self.lines[members]
        )

    def contains(self, points: Float[np.ndarray, "points d"]) -> Bool[np.ndarray, " points"]:
        """Exactly, with its walls included. The points must be finite."""
        inside = ((self.bounds[0] <= points) & (points <= self.bounds[1])).all(1)
        if not self.is_box:
            homogeneous = Vectors.of(as_integers(np.insert(points[inside], self.dimension, 1, 1)))
            inside[inside] = (product_signs(homogeneous, Vectors.of(as_integers(self.walls))) >= 0).all(1)
        return inside

    def ways_in(
        self, points: Float[np.ndarray, "points d"]
    ) -> tuple[Shaped[np.ndarray, " d+1"], Shaped[np.ndarray, "points d"]]:
        """How to step off the walls: toward a homogeneous integer point, then up or down each axis in turn.

        A box needs only the axes, so its point is zero, which makes no step.
        """
        aim = np.zeros(self.dimension + 1, object) if self.is_box else outline_of(self.walls).inside
        return aim, np.where(points < self.bounds[1], 1, -1).astype(np.int8)

    def within(self, corners: Float[np.ndarray, "2 d"]) -> Box | Polyhedron | None:
        """Its part in a bounded box, as a user would give it, or None if that has no interior."""
        lower, upper = corners.clip(*self.bounds)
        if (lower == upper).any():
            return None
        if self.is_box:
            return Box(lower, upper)
        walls = np.vstack([self.walls, box_walls(corners)])
        try:
            outline_of(walls + 0.0)
        except InputError:
            return None
        return Polyhedron(-walls[:, :-1], walls[:, -1])


@remembered
def _space_kind(d: int) -> Kind:
    return Kind.of(outline_of(np.zeros((0, d + 1))).corners, is_box=True)


@remembered
def _box_kind(is_finite: tuple[bool, ...]) -> Kind:
    """Only which of the lower, then the upper, bounds are finite matters to a box's corners."""
    bounds = np.where(np.reshape(is_finite, (2, -1)), [[0.0], [1.0]], [[-np.inf], [np.inf]])
    return Kind.of(outline_of(box_walls(bounds)).corners, is_box=True)


def box_walls(bounds: Float[np.ndarray, "*boxes 2 d"]) -> Float[np.ndarray, "*boxes 2*d d+1"]:
    """Lower, upper for each axis in turn. An infinite bound gives the wall 1 >= 0, which is never met."""
    *boxes, _, d = bounds.shape
    limits = bounds.swapaxes(-1, -2).reshape(*boxes, 2 * d, 1)
    inward = np.tile([1.0, -1.0], d)[:, None]
    normals = np.where(np.isfinite(limits), np.repeat(np.eye(d), 2, 0) * inward, 0)
    offsets = np.where(np.isfinite(limits), -limits * inward, 1)
    return np.concatenate([normals, offsets], -1) + 0.0  # adding 0 leaves no negative zeros


def read_domain(given: Any, d: int) -> Domain:
    """What the user passed as `domain=`, for a network with d inputs. `split_pins` comes first."""
    if d > MAX_DIMENSION:
        raise InputError(
            f"The network has {d} inputs, but the input dimension can be at most {MAX_DIMENSION}: the cells "
            "multiply with each one. Restrict it with jaxpoly.slice_through, or pin inputs of a Box."
        )
    if given is None:
        return Domain.space(d)
    if isinstance(given, Polyhedron):
        if given.normals.shape[1] != d:
            raise InputError(
                f"The polyhedron lies in R^{given.normals.shape[1]}, but the network has {d} inputs. "
                "Give its normals one column per input."
            )
        return Domain.polyhedron(walls_of(given))
    if not isinstance(given, Box):
        raise InputError(
            "domain must be a jaxpoly.Box(lower, upper), a jaxpoly.Polyhedron(normals, offsets), or None for "
            f"all of R^d, but got {reprlib.repr(given)}. Only complexes_of takes a list of them."
        )
    bounds = given.bounds(d)
    assert (bounds[0] < bounds[1]).all(), "split_pins takes the pinned inputs out first"
    return Domain.box(bounds)


def in_words(given: GivenDomain, d: int) -> str:
    if isinstance(given, Box):
        return f"Box({given.lower}, {given.upper})"
    return f"R^{d}" if given is None else str(given)
