"""Pinned inputs, which turn a network and a box into a slice and a box in the free coordinates."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxpoly._domain.box import Box
from jaxpoly._errors import InputError
from jaxpoly._layers.frame import Frame
from jaxpoly._layers.layer import Layer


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
