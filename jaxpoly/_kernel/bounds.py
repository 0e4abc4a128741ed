"""How far a computed vertex can be from the true one. docs/exactness.md derives every term."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, UInt32

from jaxpoly._kernel.arrays import Array, kept, namespace, squared_length
from jaxpoly._kernel.layout import COORDINATES, FIRST_WALL
from jaxpoly._kernel.scaling import SMALLEST
from jaxpoly._kernel.solve import GUESS_LENGTH, NullVector, Solutions
from jaxpoly._kernel.weights import UNIT_ROUNDOFF, ScaledDomain

_WALLS_ROUNDING = 2.0**-40  # of the mean of a polyhedron's 4,096 walls, in a guess


class Rounding(NamedTuple):
    """The assembly's rounding changes a row's value at the true vertex by at most
    `roundoff * (assembly + feedback * (drift + the distance to that vertex))`."""

    assembly: Float[Array, " tile"]  # the sum of exposure * |inputs| over the layers
    feedback: Float[Array, " tile"]  # the sum of exposure * |stretch of the inputs|
    roundoff: Float[Array, ""]
    drift: Float[Array, ""]  # a forward pass errs by no more than moving the point this far could


def error_radius(null: NullVector, rounding: Rounding) -> Float[Array, " tile"]:
    """A bound on the distance from each computed point to the true one, or infinity."""
    normalising = 2 * (len(null.point) + 2) * UNIT_ROUNDOFF
    assembly = rounding.roundoff * rounding.assembly
    feedback = rounding.roundoff * rounding.feedback
    radius = 1.25 * null.amplification * (null.residual + normalising + assembly + feedback * rounding.drift)
    is_trusted = (
        (null.amplification < 2.0**30)
        & (null.amplification * feedback < 1 / 16)
        & (radius < 2.0**-10)
        # The point is near Y, and not near -Y:
        & (null.height > 2 * GUESS_LENGTH * (radius + rounding.roundoff) + _WALLS_ROUNDING)
    )
    return namespace(radius).where(is_trusted, radius, np.inf)


def coordinates(
    domain: ScaledDomain, solutions: Solutions, radius: Float[Array, " tile"], zero: UInt32[Array, " tile"]
) -> tuple[Float[Array, "d tile"], Float[Array, " tile"]]:
    """Each solution as a point or a unit direction of the input space, and a bound on its error.

    `zero` is word 0 of the true zeros. A coordinate on a box's wall, or known to vanish, comes out exact.
    """
    xp = namespace(radius)
    point = solutions.null.point
    axes = np.arange(len(point) - 1, dtype=np.uint32)[:, None]
    is_infinite = zero & 1 == 1
    largest = domain.scale.max()
    # In units of the largest scale, the input is `upper / lower`.
    upper = xp.where(zero >> COORDINATES + axes & 1 == 1, 0.0, point[:-1] * (domain.scale / largest)[:, None])
    length = xp.sqrt(squared_length(upper))
    lower = xp.where(is_infinite, length, point[-1])
    unit = xp.where(is_infinite, 1.0, largest / solutions.systems.nearness)
    x = upper / lower * unit

    low, high = domain.bounds[..., None]
    walls = (zero & domain.box_walls) >> FIRST_WALL + 2 * axes
    # Each coordinate is the sum of three terms, of which two are zero. No vertex is on an infinite wall.
    x = kept(xp.where(is_infinite, x, xp.minimum(xp.maximum(x, low), high)), walls & 3 == 0)
    for bound, side in ((low, 1), (high, 2)):
        x += kept(xp.where(xp.isinf(bound), 0, bound), (walls & side != 0) & ~is_infinite)

    error = 1.01 * (radius + 4 * UNIT_ROUNDOFF) * unit * xp.sqrt(1 + (length / lower) ** 2) / (lower - radius)
    # In a tiny domain, both x and its error can underflow.
    return x, xp.where(lower > 2 * radius, error + SMALLEST, np.inf)
