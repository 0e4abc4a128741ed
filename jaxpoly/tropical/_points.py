"""Points with rational coordinates, held as Python integers so that no operation rounds."""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Shaped

from jaxpoly._errors import InputError, TooLargeError
from jaxpoly._exact.integers import primitive, unit

MAX_SUMS = 2_000_000


class Points(NamedTuple):
    """The rows of `numerators / denominator`. The denominator is positive."""

    numerators: Shaped[np.ndarray, "n axes"]
    denominator: int

    @classmethod
    def of(cls, values: Shaped[np.ndarray, "*n axes"]) -> "Points":
        """From an array of finite floats, ints or fractions."""
        ratios = [value.as_integer_ratio() for value in values.ravel().tolist()]
        denominator = math.lcm(*{below for _, below in ratios})
        numerators = [above * (denominator // below) for above, below in ratios]
        return cls(np.array(numerators, dtype=object).reshape(values.shape), denominator)

    def take(self, index: Any) -> "Points":
        return Points(self.numerators[index], self.denominator)

    def scale(self, factor: Fraction | int) -> "Points":
        common = math.gcd(factor.numerator, self.denominator)
        denominator = self.denominator // common * factor.denominator
        return Points(self.numerators * (factor.numerator // common), denominator)

    def distinct(self) -> "Points":
        rows = dict.fromkeys(map(tuple, self.numerators.tolist()))
        return Points(np.array(list(rows), dtype=object), self.denominator)

    def floats(self) -> Float[np.ndarray, "n axes"]:
        return quotient(self.numerators, self.denominator)

    def fractions(self) -> list[tuple[Fraction | int, ...]]:
        """Each row, with whole numbers as ints."""
        below = self.denominator
        return [
            tuple(Fraction(above, below) if above % below else above // below for above in row)
            for row in self.numerators.tolist()
        ]

    def are_integers(self) -> bool:
        return not (self.numerators % self.denominator).any()


def quotient(above: Any, below: Any) -> Float[np.ndarray, "*shape"]:
    """The correctly rounded quotients of Python integers."""
    try:
        return np.asarray(above / below, dtype=np.float64)
    except OverflowError as error:
        raise TooLargeError(
            "A result is beyond the range of float64. Rescale the input, or read the exact values "
            "with Polynomial.terms()."
        ) from error


def union(parts: Sequence[Points]) -> Points:
    """The rows of all the parts, in order."""
    denominator = math.lcm(*(part.denominator for part in parts))
    scaled = [part.numerators * (denominator // part.denominator) for part in parts]
    return Points(np.concatenate(scaled), denominator)


def pairwise_sums(first: Points, second: Points) -> Points:
    count = len(first.numerators)
    others = len(second.numerators)
    if count * others > MAX_SUMS:
        raise TooLargeError(
            f"Combining {count:,} terms or points with {others:,} makes more than {MAX_SUMS:,} sums. "
            "Prune the operands with essential(), or use dilate() for a power."
        )
    rows, denominator = union([first, second])
    return Points((rows[:count, None] + rows[None, count:]).reshape(count * others, -1), denominator)


def read_numbers(values: Any, name: str) -> Shaped[np.ndarray, "*shape"]:
    """An object array of Python floats, ints and fractions, none of them rounded on the way."""
    try:
        array = np.array(values, dtype=object)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{name} must be a rectangular array of concrete real numbers, but got a "
            f"{type(values).__name__} that is ragged or traced. Build it outside jit."
        ) from error
    numbers = [_read_number(value, name) for value in array.ravel()]
    return np.array(numbers, dtype=object).reshape(array.shape)


def _read_number(value: Any, name: str) -> float | int | Fraction:
    number = value.item() if getattr(value, "shape", None) == () else value
    if not isinstance(number, float | int | Fraction):
        raise InputError(
            f"{name} must be a rectangular array of floats, ints or Fractions, but it holds {value!r}."
        )
    return number


def require_finite(numbers: Shaped[np.ndarray, "*shape"], name: str) -> None:
    for number in numbers.ravel():
        if isinstance(number, float) and not math.isfinite(number):
            raise InputError(f"{name} must be finite, but got {number}.")


def read_scalar(value: Any, name: str) -> Fraction:
    number = read_numbers(value, name)
    if number.ndim:
        raise InputError(f"{name} must be one real number, but has shape {number.shape}.")
    require_finite(number, name)
    return Fraction(number.item())


def read_points(values: Any, name: str) -> Points:
    numbers = read_numbers(values, name)
    if numbers.ndim != 2 or numbers.size == 0:
        raise InputError(f"{name} must have shape (n, d) with n, d >= 1, but has shape {numbers.shape}.")
    require_finite(numbers, name)
    return Points.of(numbers)


def line_of(vector: Shaped[np.ndarray, " axes"]) -> tuple[int, ...]:
    """A name that a non-zero integer vector shares with just those that are parallel to it."""
    (step,) = primitive(vector[None])
    return max(tuple(step), tuple(-step))


def directions_of(vectors: Shaped[np.ndarray, "n axes"], on_lattice: bool) -> Float[np.ndarray, "n axes"]:
    """Non-zero integer vectors as primitive ones on the lattice, and otherwise as unit vectors."""
    return quotient(primitive(vectors), 1) if on_lattice else unit(vectors)


def length_of(step: Shaped[np.ndarray, " axes"], denominator: int, on_lattice: bool) -> float:
    """The lattice length of `step / denominator`, or its Euclidean length."""
    if on_lattice:
        return float(quotient(math.gcd(*step), denominator))
    return math.hypot(*quotient(step, denominator))
