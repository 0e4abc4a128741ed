"""One dense layer, the only building block of a network."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxpoly._layers.arrays import namespace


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

    def activate(self, z: Float[Any, "*points units"]) -> Float[Any, "*points units"]:
        if not self.neurons:
            return z
        xp, bent = namespace(z), z[..., : self.neurons]
        return xp.concatenate([xp.where(bent > 0, bent, self.slopes * bent), z[..., self.neurons :]], -1)
