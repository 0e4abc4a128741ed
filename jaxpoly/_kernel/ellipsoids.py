"""A bound on a forward pass's error that stays sharp however deep the network is.

A bound for each unit alone must assume that all errors add up, so it grows by a factor in every layer. An
ellipsoid keeps track of how they cancel. If the errors of a layer's units are `G @ e`, for some vector e of
the errors made so far, its matrix is at least `G @ G.T`. That costs two products of matrices for each vertex.

The last row and column belong to X[d], which every layer reads through its biases.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from jaxpoly._kernel import lanes
from jaxpoly._kernel.weights import Run

Ellipsoid = Float[Array, "units+1 units+1 tile"]

_UNDERFLOW = 2.0**-600


def with_axes(radii: Float[Array, "units+1 tile"]) -> Ellipsoid:
    return jnp.where(np.eye(len(radii), dtype=bool)[..., None], radii * radii, 0)


def reach(ellipsoid: Ellipsoid) -> Float[Array, "units tile"]:
    """How far it extends along each unit."""
    return jnp.sqrt(_diagonal(ellipsoid)[:-1])


def through_kernel(
    ellipsoid: Ellipsoid,
    layer: Run,
    length: Float[Array, " tile"],
    roundoff: Float[Array, ""],
) -> Ellipsoid:
    """`length` is that of the layer's inputs, to which its own rounding is proportional."""
    matrix = jnp.concatenate([layer.kernel.T, np.eye(len(layer.kernel))[-1:]])

    def on_first_axis(tensor: Array) -> Array:
        return lax.dot(matrix, tensor.reshape(len(tensor), -1)).reshape(len(matrix), *tensor.shape[1:])

    mapped = on_first_axis(on_first_axis(ellipsoid).swapaxes(0, 1))
    # The products above round too, by amounts that this bounds.
    squares = _diagonal(ellipsoid)
    trace = lanes.total(squares[:-1]) + layer.largest_bias**2 * squares[-1]
    products = 16 * len(matrix) * roundoff
    widening = jnp.concatenate(
        [layer.size[:, None] ** 2 * (length**2 + products * trace), products * squares[-1:]]
    )
    widening += _UNDERFLOW
    return mapped + jnp.where(np.eye(len(matrix), dtype=bool)[..., None], widening, 0)


def through_gates(ellipsoid: Ellipsoid, gates: Float[Array, "width tile"]) -> Ellipsoid:
    factors = jnp.concatenate([gates, jnp.ones_like(gates[:1])])
    return ellipsoid * factors * factors[:, None]


def _diagonal(ellipsoid: Ellipsoid) -> Float[Array, "units+1 tile"]:
    size = len(ellipsoid)
    return ellipsoid.reshape(size * size, -1)[:: size + 1]
