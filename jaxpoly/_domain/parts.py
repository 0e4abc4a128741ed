"""The parts of a network's own domain, outside which it is not the model."""

from typing import Any

import numpy as np
from jaxtyping import Float

from jaxpoly._domain.box import Box
from jaxpoly._domain.cone import Vectors, cone_of, product_signs
from jaxpoly._domain.domain import GivenDomain, box_walls, in_words, read_domain
from jaxpoly._domain.outline import outline_of
from jaxpoly._domain.polyhedron import Polyhedron, walls_of
from jaxpoly._errors import InputError
from jaxpoly._exact import as_integers
from jaxpoly._layers.frame import Frame

_FRAME_ROUNDING = 2.0**-44  # relative, and ample


def part_of(own: GivenDomain, given: Any, inputs: int) -> Any:
    """What the user passed as `domain=`, or else `own`. Refuses one that reaches beyond that, exactly."""
    if own is None or given is None:
        return own if given is None else given
    lower, upper = given.bounds(inputs) if isinstance(given, Box) else read_domain(given, inputs).bounds
    if isinstance(own, Box):
        least, most = own.bounds(inputs)
        is_inside = (least <= lower).all() and (upper <= most).all()
    else:
        cone = cone_of(np.vstack([np.eye(inputs + 1)[-1], _walls(given, inputs)]))
        rays = Vectors.of(np.vstack([cone.rays.exact, cone.lines, -cone.lines]))
        is_inside = (product_signs(rays, Vectors.of(as_integers(walls_of(own)))) >= 0).all()
    if not is_inside:
        raise InputError(
            f"The network is the model only on its own domain, {in_words(own, inputs):.200}, but "
            f"{in_words(given, inputs):.200} reaches beyond that. Give a part of it, or leave the domain out."
        )
    return given


def on_slice(own: GivenDomain, frame: Frame) -> GivenDomain:
    """Its part on a slice, in the slice's coordinates. The frame's rounding leaves none of its points out."""
    if own is None:
        return None
    origin, axes = frame.origin.ravel(), frame.axes.reshape(len(frame.axes), -1)
    walls = _walls(own, len(origin))
    normals, offsets = walls[:, :-1], walls[:, -1]
    sizes = abs(normals) @ (abs(origin) + abs(frame.anchors).max())
    try:
        whole = Polyhedron(-normals @ axes.T, normals @ origin + offsets + _FRAME_ROUNDING * sizes)
        outline = outline_of(walls_of(whole))
    except InputError:
        raise InputError(
            f"The slice misses the network's own domain, {in_words(own, len(origin)):.200}. "
            "Give points that lie in it."
        ) from None
    is_met = outline.corners.zero[:, 1 : 1 + len(walls)].any(0)
    return (
        Box(*outline.bounds) if len(axes) == 1 else Polyhedron(whole.normals[is_met], whole.offsets[is_met])
    )


def _walls(given: Box | Polyhedron, inputs: int) -> Float[np.ndarray, "walls columns"]:
    return box_walls(given.bounds(inputs)) if isinstance(given, Box) else walls_of(given)
