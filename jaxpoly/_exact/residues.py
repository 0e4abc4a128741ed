"""Large integers as their residues modulo many small primes, so that BLAS multiplies them exactly."""

from functools import cache
from math import isqrt, prod

import numpy as np
from jaxtyping import Float, Int, Shaped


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
        distinct, which = np.unique(shifts, return_inverse=True)
        powers = np.array([[pow(2, s, p) for s in distinct.tolist()] for p in self.primes.tolist()], float)
        low = (odd % self.primes.reshape(-1, *[1] * odd.ndim)).astype(float)
        return self.reduce(low * powers[:, which.reshape(odd.shape)])

    def reduce(self, values: Float[np.ndarray, "primes *shape"]) -> Float[np.ndarray, "primes *shape"]:
        primes = self.primes.astype(float).reshape(-1, *[1] * (values.ndim - 1))
        return values - primes * np.rint(values / primes)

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
