"""A bound on a forward pass's error that stays sharp however deep the network is.

A bound for each unit alone must assume that all errors add up, so it grows by a factor in every layer. An
ellipsoid keeps track of how they cancel. If the errors of a layer's units are `G @ e`, for some vector e of
the errors made so far, its matrix is at least `G @ G.T`. That costs two products of matrices for each vertex.

The last row and column belong to X[d], which every layer reads through its biases.
"""

from __future__ import annotations

import numpy as np
from jaxtyping import Float

from jaxpoly._kernel.arrays import Array, is_numpy, namespace, product, total
from jaxpoly._kernel.weights import Run

Ellipsoid = Float[Array, "units+1 units+1 tile"]

_UNDERFLOW = 2.0**-600


def with_axes(radii: Float[Array, "units+1 tile"]) -> Ellipsoid:
    return _widened(namespace(radii).zeros((len(radii), *radii.shape)), radii * radii)


def reach(ellipsoid: Ellipsoid) -> Float[Array, "units tile"]:
    """How far it extends along each unit."""
    return namespace(ellipsoid).sqrt(_diagonal(ellipsoid)[:-1])


def through_kernel(
    ellipsoid: Ellipsoid,
    layer: Run,
    length: Float[Array, " tile"],
    roundoff: Float[Array, ""],
) -> Ellipsoid:
    """`length` is that of the layer's inputs, to which its own rounding is proportional."""
    xp = namespace(ellipsoid)
    matrix = xp.concatenate([layer.kernel.T, np.eye(len(layer.kernel))[-1:]])

    def on_first_axis(tensor: Array) -> Array:
        return product(matrix, tensor.reshape(len(tensor), -1)).reshape(len(matrix), *tensor.shape[1:])

    mapped = on_first_axis(on_first_axis(ellipsoid).swapaxes(0, 1))
    # The products above round too, by amounts that this bounds.
    squares = _diagonal(ellipsoid)
    trace = total(squares[:-1]) + layer.largest_bias**2 * squares[-1]
    products = 16 * len(matrix) * roundoff
    widening = xp.concatenate(
        [layer.size[:, None] ** 2 * (length**2 + products * trace), products * squares[-1:]]
    )
    return _widened(mapped, widening + _UNDERFLOW)


def through_gates(ellipsoid: Ellipsoid, gates: Float[Array, "width tile"]) -> Ellipsoid:
    xp = namespace(gates)
    factors = xp.concatenate([gates, xp.ones_like(gates[:1])]).astype(float)
    return ellipsoid * factors * factors[:, None]


def _widened(ellipsoid: Ellipsoid, amounts: Float[Array, "units+1 tile"]) -> Ellipsoid:
    """With these added to its diagonal. NumPy adds in place."""
    if is_numpy(ellipsoid):
        _diagonal(ellipsoid)[:] += amounts
        return ellipsoid
    return ellipsoid + namespace(ellipsoid).where(np.eye(len(amounts), dtype=bool)[..., None], amounts, 0)


def _diagonal(ellipsoid: Ellipsoid) -> Float[Array, "units+1 tile"]:
    size = len(ellipsoid)
    return ellipsoid.reshape(size * size, -1)[:: size + 1]
