"""The half-spaces of a convex hull: found exactly, then rounded outward to floats."""

from fractions import Fraction

import numpy as np
from jaxtyping import Float, Shaped

from jaxpoly._domain.cone import cone_of
from jaxpoly._domain.outline import round_up
from jaxpoly._errors import InputError

_fractions = np.frompyfunc(Fraction, 1, 1)


def facets_of(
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


def supports(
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
