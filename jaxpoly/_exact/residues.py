"""Large integers as their residues modulo many small primes, so that BLAS multiplies them exactly."""

from itertools import pairwise
from math import isqrt, prod

import numpy as np
from jaxtyping import Float, Int, Shaped

from jaxpoly._caches import remembered

_LIMB = 22  # bits, as in the largest prime
_SUMMED = 2**8  # products of a limb and a residue that add up exactly
_THIN = 16  # below this many rows or columns, Python's own integers multiply matrices sooner
_ROWS = 1024  # multiplied at once


class Residues:
    """Holds integers below 2^bits in size, through sums of up to `terms` products."""

    def __init__(self, bits: int, terms: int) -> None:
        size = min((52 - terms.bit_length()) // 2, 22)
        self.primes = largest_primes(size, bits // (size - 1) + 2)
        self._basis, self._shares = _remainder_basis(tuple(self.primes.tolist()))

    def of(
        self, odd: Int[np.ndarray, "*shape"], shifts: Int[np.ndarray, "*shape"]
    ) -> Float[np.ndarray, "primes *shape"]:
        """The residues of odd * 2^shifts."""
        whole, exponents = odd.astype(float).ravel(), shifts.astype(np.int32).ravel()
        count = int((exponents + np.frexp(whole)[1]).max(initial=0)) // _LIMB + 1
        limbs = np.empty((count, len(whole)))
        for i, limb in enumerate(limbs):
            high = np.trunc(np.ldexp(whole, np.clip(exponents - _LIMB * i, -64, _LIMB)))
            np.subtract(high, np.trunc(high * 2.0**-_LIMB) * 2.0**_LIMB, out=limb)
        return self._of_limbs(limbs, _LIMB).reshape(-1, *odd.shape)

    def of_integers(self, integers: Shaped[np.ndarray, "*shape"]) -> Float[np.ndarray, "primes *shape"]:
        """The residues of Python integers."""
        return self._of_limbs(_short_limbs(integers.ravel().tolist()), 16).reshape(-1, *integers.shape)

    def _of_limbs(self, limbs: Float[np.ndarray, "limbs n"], bits: int) -> Float[np.ndarray, "primes n"]:
        """From digits in base 2^bits, lowest first. They serve every prime, so one product weighs them."""
        primes = self.primes.tolist()
        powers = np.array([[pow(2, bits * i, p) for i in range(len(limbs))] for p in primes], float)
        residues = np.zeros((len(primes), limbs.shape[1]))
        for start in range(0, len(limbs), _SUMMED):
            block = slice(start, start + _SUMMED)
            residues = self.reduce(residues + powers[:, block] @ limbs[block])
        return residues

    def reduce(self, values: Float[np.ndarray, "primes *shape"]) -> Float[np.ndarray, "primes *shape"]:
        primes = self.primes.astype(float).reshape(-1, *[1] * (values.ndim - 1))
        multiples = values / primes
        np.rint(multiples, out=multiples)
        multiples *= primes
        return np.subtract(values, multiples, out=multiples)

    def integers(self, values: Float[np.ndarray, "primes *shape"]) -> Shaped[np.ndarray, "*shape"]:
        """By the Chinese remainder theorem: a sum over the basis, less a multiple of the primes' product."""
        residues = values.reshape(len(self.primes), -1)
        # The integers are tiny beside that product, so rounding finds the multiple for certain.
        multiples = np.rint(self._shares @ residues)
        limbs = (self._basis @ np.vstack([residues, -multiples])).astype(np.int64)
        for low, high in pairwise(limbs):
            high += low >> 16
        data = limbs.T.astype("<u2").tobytes()
        size = 2 * len(limbs)
        integers = [
            int.from_bytes(data[i : i + size], "little", signed=True) for i in range(0, len(data), size)
        ]
        return np.array(integers, dtype=object).reshape(values.shape[1:])


def integer_matmul(a: Shaped[np.ndarray, "n k"], b: Shaped[np.ndarray, "k m"]) -> Shaped[np.ndarray, "n m"]:
    """`a @ b` for arrays of Python integers."""
    if min(b.shape) < _THIN or not len(a):
        return a @ b
    bits = _bit_length(a.ravel().tolist()) + _bit_length(b.ravel().tolist()) + len(b).bit_length()
    residues = Residues(bits + 1, len(b))
    right = residues.of_integers(b)
    blocks = np.split(a, range(_ROWS, len(a), _ROWS))
    products = (residues.reduce(residues.of_integers(block) @ right) for block in blocks)
    return np.concatenate([residues.integers(product) for product in products])


def _short_limbs(values: list[int]) -> Float[np.ndarray, "limbs n"]:
    """Digits in base 2^16, lowest first. The last one carries the sign."""
    count = _bit_length(values) // 16 + 1
    data = b"".join([value.to_bytes(2 * count, "little", signed=True) for value in values])
    limbs = np.frombuffer(data, "<u2").reshape(-1, count).T.astype(float)
    limbs[-1] -= (limbs[-1] >= 2**15) * 2**16
    return limbs


def _bit_length(values: list[int]) -> int:
    return max(max(values), -min(values)).bit_length()


@remembered
def largest_primes(size: int, count: int) -> Int[np.ndarray, " count"]:
    """The largest primes below 2^size."""
    candidates = np.arange(2**size - 1, max(2**size - 64 * count - 256, 2 ** (size - 1)), -2)
    divisors = np.arange(3, isqrt(2**size) + 1, 2)
    for block in np.array_split(divisors, 16):
        candidates = candidates[(candidates[:, None] % block).all(1)]
    return candidates[:count]


@remembered
def _remainder_basis(
    primes: tuple[int, ...],
) -> tuple[Float[np.ndarray, "limbs columns"], Float[np.ndarray, " primes"]]:
    """For each prime, the integer that is 1 modulo it and 0 modulo the others.

    They come in limbs, followed by the primes' product, and then as shares of that product.
    """
    product = prod(primes)
    basis = [product // p * pow(product // p, -1, p) for p in primes]
    return _short_limbs([*basis, product]), np.array([value / product for value in basis])
