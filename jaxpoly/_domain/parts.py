"""Parts of domains: of a network's own, outside which it is not the model, and of a box that pins inputs."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxpoly._domain.box import Box
from jaxpoly._domain.cone import Vectors, cone_of, product_signs
from jaxpoly._domain.domain import GivenDomain, box_walls, in_words, read_domain
from jaxpoly._domain.outline import outline_of
from jaxpoly._domain.polyhedron import Polyhedron, walls_of
from jaxpoly._errors import InputError
from jaxpoly._exact import as_integers
from jaxpoly._layers.frame import Frame
from jaxpoly._layers.layer import Layer

_FRAME_ROUNDING = 2.0**-44  # relative, and ample


class Pins(NamedTuple):
    """They turn a network and a box into a slice and a box in the free coordinates."""

    free: Int[np.ndarray, " d"]  # the inputs that are not pinned, in order
    values: Float[np.ndarray, " inputs"]  # 0 at the free inputs

    @property
    def step(self) -> Layer:
        """The linear step from the free inputs to all of them."""
        axes = self.free[:, None] == np.arange(len(self.values))
        return Layer(axes.astype(float), self.values, np.zeros(0))

    def frame(self, outer: Frame | None) -> Frame:
        """From the free coordinates to whole inputs. `outer` is the network's own, if it is a slice too."""
        no_anchors = np.zeros((0, len(self.free)))
        if outer is None:
            return Frame(self.values, self.step.kernel, no_anchors)
        return Frame(
            outer.origin + np.tensordot(self.values, outer.axes, 1), outer.axes[self.free], no_anchors
        )


def split_pins(given: Any, inputs: int) -> tuple[Pins | None, Any]:
    """What a domain pins, if anything, and the domain in the coordinates that are left."""
    if not isinstance(given, Box):
        return None, given
    lower, upper = given.bounds(inputs)
    is_free = lower < upper
    if is_free.all():
        return None, given
    if not is_free.any():
        raise InputError(
            "The box is a single point, since it pins every input. A domain needs lower < upper on some axis."
        )
    return Pins(np.flatnonzero(is_free), np.where(is_free, 0, lower)), Box(lower[is_free], upper[is_free])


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
