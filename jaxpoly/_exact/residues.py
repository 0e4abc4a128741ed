"""Large integers as their residues modulo many small primes, so that BLAS multiplies them exactly."""

from functools import cache
from math import isqrt, prod

import numpy as np
from jaxtyping import Float, Int, Shaped

_LIMB = 22  # bits, as in the largest prime
_SUMMED = 2**8  # products of a limb and a residue that add up exactly


class Residues:
    """Holds integers below 2^bits in size, through sums of up to `terms` products."""

    def __init__(self, bits: int, terms: int) -> None:
        size = min((52 - terms.bit_length()) // 2, 22)
        self.primes = _primes(size, bits // (size - 1) + 2)
        self._product, self._basis = _remainder_basis(tuple(self.primes.tolist()))

    def of(
        self, odd: Int[np.ndarray, "*shape"], shifts: Int[np.ndarray, "*shape"]
    ) -> Float[np.ndarray, "primes *shape"]:
        """The residues of odd * 2^shifts."""
        whole, exponents = odd.astype(float).ravel(), shifts.astype(np.int32).ravel()
        count = int((exponents + np.frexp(whole)[1]).max(initial=0)) // _LIMB + 1
        # The same limbs serve every prime, so one product weighs them all.
        limbs = np.empty((count, len(whole)))
        for i, limb in enumerate(limbs):
            high = np.trunc(np.ldexp(whole, np.clip(exponents - _LIMB * i, -64, _LIMB)))
            np.subtract(high, np.trunc(high * 2.0**-_LIMB) * 2.0**_LIMB, out=limb)
        powers = np.array([[pow(2, _LIMB * i, p) for i in range(count)] for p in self.primes.tolist()], float)
        residues = np.zeros((len(powers), len(whole)))
        for start in range(0, count, _SUMMED):
            residues = self.reduce(
                residues + powers[:, start : start + _SUMMED] @ limbs[start : start + _SUMMED]
            )
        return residues.reshape(-1, *odd.shape)

    def reduce(self, values: Float[np.ndarray, "primes *shape"]) -> Float[np.ndarray, "primes *shape"]:
        primes = self.primes.astype(float).reshape(-1, *[1] * (values.ndim - 1))
        multiples = values / primes
        np.rint(multiples, out=multiples)
        multiples *= primes
        return np.subtract(values, multiples, out=multiples)

    def integers(self, values: Float[np.ndarray, "primes *shape"]) -> Shaped[np.ndarray, "*shape"]:
        """By the Chinese remainder theorem."""
        total = np.moveaxis(values, 0, -1).astype(np.int64).astype(object) @ self._basis
        half = self._product // 2
        return (total + half) % self._product - half


@cache
def _primes(size: int, count: int) -> Int[np.ndarray, " count"]:
    """The largest primes below 2^size."""
    candidates = np.arange(2**size - 1, max(2**size - 64 * count - 256, 2 ** (size - 1)), -2)
    divisors = np.arange(3, isqrt(2**size) + 1, 2)
    for block in np.array_split(divisors, 16):
        candidates = candidates[(candidates[:, None] % block).all(1)]
    return candidates[:count]


@cache
def _remainder_basis(primes: tuple[int, ...]) -> tuple[int, Shaped[np.ndarray, " primes"]]:
    product = prod(primes)
    return product, np.array([product // p * pow(product // p, -1, p) for p in primes], object)
