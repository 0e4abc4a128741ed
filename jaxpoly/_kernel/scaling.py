"""Rescaling by powers of two, which rounds nothing and changes no sign.

Like `weights`, this works on NumPy arrays and on tracers, with any leading axes over networks.
"""

from types import ModuleType

import numpy as np
from jaxtyping import Float, Int

from jaxpoly._domain import Domain
from jaxpoly._kernel.arrays import Array
from jaxpoly._network import Layer

NO_EXPONENT = -(2**24)  # that of zero
SMALLEST = 2.0**-1000  # a device reads denormals as zero, so no number that is not zero is left below this
_NEAR = 3  # doublings
_THIN = 12


def power_of_two(exponents: Int[Array, "*shape"], xp: ModuleType) -> Float[Array, "*shape"]:
    """Built from its bits. On a GPU, `ldexp` calls a `pow` that can be one unit too low."""
    return (xp.clip(exponents, -1022, 1023).astype(np.int64) + 1023 << 52).view(np.float64)


def binary_parts(
    values: Float[Array, "*shape"], xp: ModuleType
) -> tuple[Float[Array, "*shape"], Int[Array, "*shape"]]:
    """`frexp`, for finite values. A device has no denormals, which makes it much less code to compile."""
    if xp is np:
        return np.frexp(values)
    bits = values.view(np.int64)
    exponents = xp.where(values != 0, (bits >> 52 & 2047) - 1022, 0)
    return (bits - (exponents << 52)).view(np.float64), exponents.astype(np.int32)


def exponents_of(values: Float[Array, "*shape"], xp: ModuleType) -> Int[Array, "*shape"]:
    """The least e for which the value's size is below 2^e."""
    return xp.where(values != 0, binary_parts(values, xp)[1], NO_EXPONENT)


def shifted(
    values: Float[Array, "*shape"], shifts: Int[Array, "..."], xp: ModuleType
) -> Float[Array, "*shape"]:
    """`values * 2^shifts`, exactly, except that a result below SMALLEST becomes about half of that."""
    fractions, exponents = binary_parts(values, xp)
    return fractions * power_of_two(xp.maximum(exponents + shifts, -1000), xp)


def axis_exponents(first: Layer, domain: Domain, xp: ModuleType) -> Int[Array, "*batch d"]:
    """The base 2 logarithm of the unit in which the kernel measures each axis. No result depends on it.

    The systems are best conditioned where the vertices' coordinates are near 1, and the axes' weights alike.
    """
    is_sloped = first.kernel != 0
    # The biases of later layers are most likely near 1, even if these are zero.
    offsets = xp.where(first.bias != 0, binary_parts(first.bias, xp)[1], 0)[..., None, :]
    crossings = xp.where(is_sloped, offsets - binary_parts(first.kernel, xp)[1], 0)
    typical = crossings.sum(-1) // xp.maximum(is_sloped.sum(-1), 1)  # where the planes cross each axis

    # The domain's extent is the unit, unless it is vast beside that.
    gap = xp.maximum(xp.maximum(domain.bounds[..., 0, :], -domain.bounds[..., 1, :]), 0)
    wanted = xp.maximum(xp.maximum(typical, 0), exponents_of(gap, xp) - 1)
    reach = xp.abs(domain.bounds).max(-2)
    extent = binary_parts(reach, xp)[1] - 1
    units = xp.where(xp.isfinite(reach) & (extent <= wanted + _NEAR), extent, wanted)

    # An axis that is shorter than the others, as the weights see it, gets a larger unit.
    even = xp.minimum(typical + (units - typical).max(-1, keepdims=True), units.max(-1, keepdims=True))
    return xp.clip(xp.minimum(even, units + _THIN), -1000, 1000)
