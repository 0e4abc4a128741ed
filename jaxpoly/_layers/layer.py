"""One dense layer, the only building block of a network."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float


class Layer(NamedTuple):
    """The map `z = x @ kernel + bias`, then `z if z > 0 else slope * z` on its neurons.

    The first `len(slopes)` units are the neurons. The others are carried: they pass on unbent and have
    no sign column, which is how skip connections are written. An output layer has no slopes.

    Inside the library the arrays may also be tracers, or have a leading axis over networks.
    """

    kernel: Float[np.ndarray, "*batch inputs units"]
    bias: Float[np.ndarray, "*batch units"]
    slopes: Float[np.ndarray, "*batch neurons"]

    @property
    def units(self) -> int:
        return self.kernel.shape[-1]

    @property
    def neurons(self) -> int:
        return self.slopes.shape[-1]

    def activate(self, z: Float[np.ndarray, "*points units"]) -> Float[np.ndarray, "*points units"]:
        bent = z[..., : self.neurons]
        return np.concatenate([np.where(bent > 0, bent, self.slopes * bent), z[..., self.neurons :]], -1)
