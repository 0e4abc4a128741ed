"""Tropical polynomials and their quotients. `+` is ⊕, `*` is ⊙, `/` is ⊘, and `**` is the tropical power."""

from abc import ABC, abstractmethod
from fractions import Fraction
from numbers import Real
from typing import Any

import jax
import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from jaxpoly._arguments import read_count
from jaxpoly._errors import InputError
from jaxpoly._layers.arrays import has_traced
from jaxpoly._lazy import lazy
from jaxpoly._network import Network
from jaxpoly.tropical import _format
from jaxpoly.tropical._hull import Hull
from jaxpoly.tropical._hypersurface import DualHypersurface, Hypersurface, Subdivision
from jaxpoly.tropical._points import Points, pairwise_sums, read_scalar, union
from jaxpoly.tropical._polytope import Polytope
from jaxpoly.tropical._regions import Regions, decide_without_products
from jaxpoly.tropical._terms import Terms, merged, read_terms
from jaxpoly.tropical._to_network import network_of

Exact = int | Fraction


class Function(ABC):
    """A polynomial, a quotient or a map. NumPy leaves arithmetic to it, and it prints as text or LaTeX."""

    __array_ufunc__ = None

    @abstractmethod
    def _text(self, latex: bool) -> str: ...

    def __repr__(self) -> str:
        return self._text(latex=False)

    def _repr_latex_(self) -> str:
        return f"${self._text(latex=True)}$"


@jax.tree_util.register_static
class Polynomial(Function):
    """The function max over i of `coefficients[i] + exponents[i] @ x`.

    Numbers may be floats, ints or Fractions, and are kept exactly. Terms with equal exponents are merged,
    and those with coefficient -inf dropped. Nothing else is pruned until `essential` is called.

    Args:
        coefficients: of shape (terms,).
        exponents: of shape (terms, d), or (terms,) for one variable. They may be negative, or not whole.

    Raises:
        InputError: if the shapes do not fit, a number is NaN or +inf, or no term is left.
        TooLargeError: from a product of more than 2,000,000 pairs of terms, and from the methods that need
            a hull, if it has more than 200,000 facets.
    """

    def __init__(self, coefficients: ArrayLike, exponents: ArrayLike) -> None:
        self._terms = read_terms(coefficients, exponents)

    @property
    def coefficients(self) -> Float[np.ndarray, " terms"]:
        """In float64, of shape (terms,)."""
        return self._terms.rounded[:, -1]

    @property
    def exponents(self) -> Float[np.ndarray, "terms d"]:
        """In float64, of shape (terms, d)."""
        return self._terms.rounded[:, :-1]

    @property
    def dimension(self) -> int:
        """The number of variables."""
        return self._terms.dimension

    def __len__(self) -> int:
        return self._terms.count

    def terms(self) -> dict[tuple[Exact, ...], Exact]:
        """The exact coefficient of each exponent, in the order of `exponents`."""
        return {row[:-1]: row[-1] for row in self._terms.exact.fractions()}

    def __call__(self, points: ArrayLike) -> Float[Any, "*points"]:
        """The values, of shape (...), at points of shape (..., d): in NumPy float64, or in JAX if traced."""
        return self._terms.maximum(points)

    def essential(self) -> "Polynomial":
        """The same function, with only the terms that are the sole maximum somewhere."""
        if self._terms.essential:
            return self
        return polynomial_of(Terms(self._terms.exact.take(self._lifted.upper_vertices), essential=True))

    def num_linear_regions(self) -> int:
        """lin(f): the number of essential terms."""
        return len(self.essential())

    def newton_polytope(self) -> Polytope:
        """The hull of the exponents."""
        return Polytope(self._terms.exact.take(np.s_[:, :-1]))

    def lifted_polytope(self) -> Polytope:
        """P(f): the hull of the points (exponents, coefficient)."""
        return Polytope(self._lifted)

    @lazy
    def _lifted(self) -> Hull:
        return Hull(self._terms.exact)

    def dual_subdivision(self) -> Subdivision:
        """The subdivision of the Newton polytope by the upper faces of P(f)."""
        return Subdivision(self._lifted)

    def hypersurface(self) -> Hypersurface:
        """T(f): where two or more terms attain the maximum."""
        return DualHypersurface(self.dual_subdivision())

    def dilate(self, factor: Any) -> "Polynomial":
        """The function `self ** factor` for a factor >= 0, with each term raised alone and no cross terms.

        Raises:
            InputError: if the factor is not one finite number, or is negative and there are several terms.
        """
        a = read_scalar(factor, "The factor")
        if a < 0 and len(self) > 1:
            raise InputError(f"dilate needs a factor >= 0, but got {factor}. Use ** for a negative power.")
        rows = self._terms.exact.scale(a)
        return polynomial_of(Terms(rows, essential=self._terms.essential) if a else merged(rows))

    def equivalent(self, other: Any) -> bool:
        """Whether the two are exactly the same function. See `Rational.equivalent`."""
        return Rational(self, 0).equivalent(other)

    def to_network(self) -> Network:
        """A ReLU network with an affine last layer that computes this function. See `Rational.to_network`."""
        return Rational(self, 0).to_network()

    def __add__(self, other: Any) -> "Polynomial":
        if _is_minus_infinity(other):
            return self
        if (g := _polynomial(other, self.dimension)) is None:
            return NotImplemented
        return polynomial_of(merged(union([self._terms.exact, g._terms.exact])))

    def __mul__(self, other: Any) -> "Polynomial":
        if (g := _polynomial(other, self.dimension)) is None:
            return NotImplemented
        rows = pairwise_sums(self._terms.exact, g._terms.exact)
        if len(self) == 1 or len(g) == 1:  # a translation, which keeps terms distinct and essential
            return polynomial_of(Terms(rows, essential=self._terms.essential and g._terms.essential))
        return polynomial_of(merged(rows))

    __radd__ = __add__
    __rmul__ = __mul__

    def __truediv__(self, other: Any) -> "Rational":
        g = _polynomial(other, self.dimension)
        return NotImplemented if g is None else Rational(self, g)

    def __rtruediv__(self, other: Any) -> "Rational":
        f = _polynomial(other, self.dimension)
        return NotImplemented if f is None else Rational(f, self)

    def __pow__(self, exponent: Any) -> Any:
        """A whole power is multiplied out, any other dilates, and a negative one of a sum is a Rational."""
        a = read_scalar(exponent, "The power")
        if a < 0 and len(self) > 1:
            return Rational(0, self**-a)
        if a.denominator > 1 or a <= 1 or len(self) == 1:
            return self.dilate(a)
        half = self ** (a // 2)
        return half * half * self if a % 2 else half * half

    def __eq__(self, other: object) -> bool:
        """Whether the terms are the same, in any order."""
        if not isinstance(other, Polynomial):
            return NotImplemented
        return self is other or (len(self) == len(other) and self.terms() == other.terms())

    def __hash__(self) -> int:
        return hash((len(self), self.dimension))

    def _text(self, latex: bool) -> str:
        if self._terms.is_traced:
            return f"({len(self)} traced terms)"
        return _format.polynomial(self._terms.rows_to_print(_format.MAX_SHOWN), len(self), latex)


@jax.tree_util.register_static
class Rational(Function):
    """The function `numerator ⊘ denominator`, which is their difference. Arithmetic prunes no terms.

    Args:
        numerator, denominator: two Polynomials of the same variables, or one and a number.

    Raises:
        InputError: if they are anything else.
    """

    _regions: Regions | None = None  # of the network that it was read from

    def __init__(self, numerator: Any, denominator: Any) -> None:
        sizes = [part.dimension for part in (numerator, denominator) if isinstance(part, Polynomial)]
        f, g = (_polynomial(part, sizes[0]) if sizes else None for part in (numerator, denominator))
        if f is None or g is None:
            raise InputError(
                "A Rational takes two Polynomials, or one and a number, but got "
                f"{type(numerator).__name__} and {type(denominator).__name__}."
            )
        self.numerator: Polynomial = f
        self.denominator: Polynomial = g

    @property
    def dimension(self) -> int:
        """The number of variables."""
        return self.numerator.dimension

    def __call__(self, points: ArrayLike) -> Float[Any, "*points"]:
        """The values, of shape (...), at points of shape (..., d): in NumPy float64, or in JAX if traced."""
        return self.numerator(points) - self.denominator(points)

    def essential(self) -> "Rational":
        """The same function, with only the essential terms above and below."""
        return self if self._regions else Rational(self.numerator.essential(), self.denominator.essential())

    def level_hypersurface(self, level: Any = 0.0) -> Hypersurface:
        """T(f ⊕ level ⊙ g), which holds the topological boundary of the set where f ⊘ g equals `level`.

        Raises:
            InputError: if `level` is not one finite number.
            TooLargeError: if the hull of the terms has more than 200,000 facets.
        """
        return (self.numerator + self.denominator * read_scalar(level, "level")).hypersurface()

    def equivalent(self, other: Any) -> bool:
        """Whether the two are exactly the same function.

        Two results of `rational_of` on the same domain are compared on that domain. All else is compared as
        f ⊘ g on all of R^d.

        Args:
            other: a Rational or a Polynomial of the same variables, or a number.

        Raises:
            InputError: if `other` is anything else.
            TooLargeError: for two networks, if `complex_of` refuses their difference. For other functions,
                if they are hard to tell apart and f ⊙ g' has more than 2,000,000 pairs of terms.
        """
        if (that := _rational(other, self.dimension)) is None:
            raise InputError(
                f"Expected a Polynomial, a Rational or a number, but got {type(other).__name__}."
            )
        one, two = self.essential(), that.essential()
        terms = [f._terms.exact for each in (one, two) for f in (each.numerator, each.denominator)]
        if (decided := decide_without_products(terms, one._regions, two._regions)) is not None:
            return decided
        ratio = (one / two).essential()
        return ratio.numerator == ratio.denominator

    def to_network(self) -> Network:
        """A ReLU network with an affine last layer that computes this function, from its float64 terms.

        Raises:
            TooLargeError: if it would have more than 2^27 weights.
        """
        return network_of([self.numerator._terms.rounded, self.denominator._terms.rounded])

    def __add__(self, other: Any) -> "Rational":
        if _is_minus_infinity(other):
            return self
        if (that := _rational(other, self.dimension)) is None:
            return NotImplemented
        if self.denominator == that.denominator:
            return Rational(self.numerator + that.numerator, self.denominator)
        above = self.numerator * that.denominator + that.numerator * self.denominator
        return Rational(above, self.denominator * that.denominator)

    def __mul__(self, other: Any) -> "Rational":
        if (that := _rational(other, self.dimension)) is None:
            return NotImplemented
        return Rational(self.numerator * that.numerator, self.denominator * that.denominator)

    __radd__ = __add__
    __rmul__ = __mul__

    def __truediv__(self, other: Any) -> "Rational":
        that = _rational(other, self.dimension)
        return NotImplemented if that is None else self * Rational(that.denominator, that.numerator)

    def __rtruediv__(self, other: Any) -> "Rational":
        that = _rational(other, self.dimension)
        return NotImplemented if that is None else that / self

    def __pow__(self, exponent: Any) -> "Rational":
        a = read_scalar(exponent, "The power")
        f = self.numerator ** abs(a)
        g = self.denominator ** abs(a)
        return Rational(f, g) if a >= 0 else Rational(g, f)

    def __eq__(self, other: object) -> bool:
        """Whether the terms are the same, above and below."""
        if not isinstance(other, Rational):
            return NotImplemented
        return self.numerator == other.numerator and self.denominator == other.denominator

    def __hash__(self) -> int:
        return hash((self.numerator, self.denominator))

    def _text(self, latex: bool) -> str:
        f, g = self.numerator._text(latex), self.denominator._text(latex)
        return rf"\left({f}\right) \oslash \left({g}\right)" if latex else f"({f}) ⊘ ({g})"


def variables(dimension: int) -> tuple[Polynomial, ...]:
    """The coordinates of R^d as polynomials, so that 1 ⊕ 3xy can be written `1 + 3 * x * y`.

    Raises:
        InputError: unless `dimension`, which is d, is an int >= 1.
    """
    dimension = read_count(dimension, "of variables", least=1)
    return tuple(Polynomial([0], [row]) for row in np.eye(dimension, dtype=int))


def polynomial_of(terms: Terms) -> Polynomial:
    polynomial = Polynomial.__new__(Polynomial)
    polynomial._terms = terms
    return polynomial


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) or getattr(value, "shape", None) == ()


def _is_minus_infinity(value: Any) -> bool:
    return _is_number(value) and not has_traced(value) and bool(value == -np.inf)


def _polynomial(value: Any, dimension: int) -> Polynomial | None:
    if _is_number(value):
        row = np.array([[*[0] * dimension, read_scalar(value, "A constant")]], dtype=object)
        return polynomial_of(Terms(Points.of(row)))
    if not isinstance(value, Polynomial):
        return None
    if value.dimension != dimension:
        raise InputError(
            f"Functions of {dimension} and of {value.dimension} variables cannot be combined. "
            "Give their exponents the same number of columns."
        )
    return value


def _rational(value: Any, dimension: int) -> Rational | None:
    if isinstance(value, Rational):
        _polynomial(value.numerator, dimension)  # refuses other variables
        return value
    f = _polynomial(value, dimension)
    return None if f is None else Rational(f, 0)
