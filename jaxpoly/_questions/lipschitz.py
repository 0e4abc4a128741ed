"""The Lipschitz constant on a convex domain, which is the largest norm of a region's linear map."""

from collections.abc import Sequence
from math import prod

import numpy as np
from jaxtyping import Float, Int8

from jaxpoly import _geometry
from jaxpoly._blocks import in_blocks
from jaxpoly._errors import JaxpolyError
from jaxpoly._exact import ExactNetwork
from jaxpoly._network import Layer

Signs = Int8[np.ndarray, "regions hidden"]


def lipschitz(layers: Sequence[Layer], signs: Signs, norm: float) -> float:
    """Floats with an error bound rule out most regions. The maps of the others are worked out exactly."""
    values, errors = _estimates(layers, signs, norm)
    contenders = signs[values + errors >= (values - errors).max()]
    network = ExactNetwork(layers)
    return max(
        float(np.linalg.matrix_norm(_rounded_maps(network, layers, some), ord=norm).max())
        for some in in_blocks(contenders, 2 * max(layer.units for layer in layers))
    )


@np.errstate(all="ignore")  # an overflow only makes an error infinite
def _estimates(
    layers: Sequence[Layer], signs: Signs, norm: float
) -> tuple[Float[np.ndarray, " regions"], Float[np.ndarray, " regions"]]:
    """The norm of each region's map, and a bound on its error."""
    sizes = [Layer(*map(np.abs, layer)) for layer in layers]
    roundoff = (sum(len(layer.kernel) + 2 for layer in layers) + 64) * 2.0**-52
    # What underflows in one layer can be magnified by all the later ones.
    underflow = 2.0**-1000 * prod(max(size.kernel.sum(), 1) * size.slopes.max(initial=1) for size in sizes)
    errors = roundoff * _geometry.output_maps(sizes, signs)[..., :-1].sum((1, 2)) + underflow
    maps = _geometry.output_maps(layers, signs)[..., :-1]
    failed = ~np.isfinite(errors + maps.sum((1, 2)))
    maps[failed] = 0
    return np.linalg.norm(maps, norm, axis=(1, 2)), np.where(failed, np.inf, errors)


def _rounded_maps(
    network: ExactNetwork, layers: Sequence[Layer], signs: Signs
) -> Float[np.ndarray, "regions outputs d"]:
    rows = []
    for output in range(layers[-1].units):
        maps, factor = network.unit_maps(signs > 0, len(layers) - 1, output)
        try:
            rows.append((maps[:, :-1] * factor.numerator / factor.denominator).astype(float))
        except OverflowError:
            raise JaxpolyError(
                "The network's slope lies beyond 1e308, where float64 ends. Rescale the last layer."
            ) from None
    return np.stack(rows, 1)
