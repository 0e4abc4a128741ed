"""Domains whose numbers may be traced, as the call with `size=` takes them."""

from dataclasses import dataclass, replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float

from jaxpoly._domain.box import Box, stand_in
from jaxpoly._domain.domain import Domain, read_domain
from jaxpoly._domain.parts import part_of
from jaxpoly._domain.pins import Pins, split_pins
from jaxpoly._domain.polyhedron import Polyhedron, walls_of
from jaxpoly._errors import InputError
from jaxpoly._float64.carriers import Wide, carried, in_float64, widened
from jaxpoly._layers.arrays import has_traced

_ROUNDING = 2.0**-40  # relative, and ample for a hull's walls


@dataclass(frozen=True, eq=False, repr=False)
class TracedHull:
    """The simplex with these traced corners, which is the domain "hull" of a traced slice."""

    corners: Wide

    def __repr__(self) -> str:
        return f"the hull of {len(self.corners)} traced points"


def is_traced_domain(given: Any) -> bool:
    return isinstance(given, TracedHull) or (isinstance(given, Box) and has_traced(given.lower, given.upper))


def read_carried(own: Any, given: Any, inputs: int) -> tuple[Pins | None, Domain]:
    """`part_of`, `split_pins` and `read_domain` in one. The domain's arrays are carriers.

    A traced box that reaches beyond the network's own domain comes out empty.
    """
    if given is None or given is own:
        own, given = None, own
    if not (is_traced_domain(own) or is_traced_domain(given)):
        pins, given = split_pins(part_of(own, given, inputs), inputs)
        return pins, carried(read_domain(given, inputs if pins is None else len(pins.free)))
    if isinstance(given, TracedHull) and own is None:
        return None, _hull(given, inputs)
    if not isinstance(given, Box):
        raise InputError("Only a Box can be checked to lie in a traced domain. Give one, or no domain.")

    pins, free = split_pins(stand_in(given), inputs)
    axes = np.arange(inputs) if pins is None else pins.free
    like = read_domain(free, len(axes))
    if isinstance(own, Box):
        limits: Any = _sides(own)
    else:
        limits = own and (_hull(own, inputs).walls if isinstance(own, TracedHull) else walls_of(own))
    arguments = carried([_sides(given), limits, like.walls])
    walls, bounds = in_float64(_box, *arguments, inputs=inputs, axes=tuple(axes.tolist()))
    return pins, carried(replace(like, walls=walls, bounds=bounds))


def _sides(box: Box) -> list[Any]:
    return [side if has_traced(side) else np.asarray(side) for side in (box.lower, box.upper)]


def _box(*arguments: Any, inputs: int, axes: tuple[int, ...]) -> tuple[Array, Array]:
    """The walls and the bounds. It takes the sides, what they must lie within, and a stand-in's walls."""
    sides, limits, like = widened(arguments)
    bounds = _bounds(sides, inputs)
    if limits is not None:
        bounds = jnp.where(_is_within(bounds, limits), bounds, 0)
    bounds = bounds[:, np.array(axes)]
    offsets = jnp.where(like[:, :-1].any(1), (bounds.T * np.array([-1.0, 1.0])).ravel(), 1)
    return like.at[:, -1].set(offsets), bounds


def _bounds(sides: list[Any], inputs: int) -> Float[Array, "2 inputs"]:
    return jnp.stack([jnp.broadcast_to(jnp.asarray(side), inputs) for side in sides])


def _is_within(bounds: Float[Array, "2 d"], limits: Any) -> Bool[Array, ""]:
    """`limits` are the sides of a box, or walls."""
    if isinstance(limits, list):
        least, most = _bounds(limits, bounds.shape[1])
        return ((least <= bounds[0]) & (bounds[1] <= most)).all()
    normals, offsets = limits[:, :-1], limits[:, -1]
    terms = jnp.where(normals == 0, 0, normals * jnp.where(normals > 0, *bounds))
    return (terms.sum(1) + offsets >= _ROUNDING * abs(terms).sum(1)).all()


def _hull(hull: TracedHull, d: int) -> Domain:
    if len(hull.corners) != d + 1:
        raise InputError(f"The network has {d} inputs, but its domain is {hull}.")
    like = read_domain(Polyhedron(np.vstack([-np.eye(d), np.ones(d)]), np.eye(d + 1)[-1]), d)
    walls, bounds = in_float64(_simplex, hull.corners)
    return carried(replace(like, walls=walls, bounds=bounds))


def _simplex(carrier: Wide) -> tuple[Float[Array, "walls walls"], Float[Array, "2 d"]]:
    """The walls are the barycentric coordinates."""
    corners = carrier.widened()
    walls = jnp.linalg.inv(jnp.column_stack([corners, jnp.ones(len(corners))])).T
    margin = _ROUNDING**0.5 * jnp.ptp(corners, 0)
    return walls, lax.stop_gradient(jnp.stack([corners.min(0) - margin, corners.max(0) + margin]))
