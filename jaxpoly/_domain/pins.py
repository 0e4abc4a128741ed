"""Pinned inputs, which turn a network and a box into a slice and a box in the free coordinates."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxpoly._domain.box import Box
from jaxpoly._errors import InputError
from jaxpoly._exact import as_integers
from jaxpoly._layers.frame import Frame
from jaxpoly._layers.layer import Layer


class Pins(NamedTuple):
    free: Int[np.ndarray, " d"]  # the inputs that are not pinned, in order
    values: Float[np.ndarray, " inputs"]  # 0 at the free inputs

    def fold(self, layers: Sequence[Layer]) -> list[Layer]:
        """The network, or each of a stack, on the free inputs. Each first bias is correctly rounded."""
        first, *rest = layers
        used = np.flatnonzero(self.values)
        # Each row gets a last entry of 1, which becomes the power of two that made the row whole.
        point = as_integers(np.append(self.values[used], 1))
        weights = np.concatenate([first.kernel[..., used, :].mT, first.bias[..., None]], -1)
        units = as_integers(np.insert(weights, len(point), 1, -1))
        try:
            bias = (units[..., :-1] @ point / (units[..., -1] * point[-1])).astype(float)
        except OverflowError:
            raise InputError(
                "The pinned inputs times the first layer's weights overflow float64. Rescale the inputs."
            ) from None
        return [Layer(first.kernel[..., self.free, :], bias, first.slopes), *rest]

    def frame(self, outer: Frame | None) -> Frame:
        """From the free coordinates to whole inputs. `outer` is the network's own, if it is a slice too."""
        no_anchors = np.zeros((0, len(self.free)))
        if outer is None:
            axes = self.free[:, None] == np.arange(len(self.values))
            return Frame(self.values, axes.astype(float), no_anchors)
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
    return Pins(np.flatnonzero(is_free), np.where(is_free, 0, lower)), Box(lower[is_free], upper[is_free])
