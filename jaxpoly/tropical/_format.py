"""Polynomials as text and as LaTeX, in the usual notation: 1 ⊕ 2x³ ⊕ 3xy."""

from collections.abc import Sequence
from fractions import Fraction

Number = float | int | Fraction

MAX_SHOWN = 12
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
_SUBSCRIPTS = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")


def polynomial(terms: Sequence[Sequence[Number]], count: int, latex: bool) -> str:
    """`terms` holds (exponents..., coefficient) of the first few of `count` terms."""
    ordered = sorted(terms, key=lambda term: (sum(term[:-1]), [-power for power in term[:-1]]))
    shown = [monomial(term, latex) for term in ordered]
    if count > len(terms):
        shown.append(rf"\cdots \text{{ ({count} terms)}}" if latex else f"… ({count} terms)")
    return (r" \oplus " if latex else " ⊕ ").join(shown)


def monomial(term: Sequence[Number], latex: bool) -> str:
    *exponents, coefficient = term
    factors = [
        _variable(axis, len(exponents), latex) + _power(power, latex)
        for axis, power in enumerate(exponents)
        if power
    ]
    text = _number(coefficient, latex)
    if not factors:
        return text
    if coefficient == 0:  # the multiplicative identity
        text = ""
    elif not text.replace(".", "").isdigit():
        text = f"({text})"
    spaced = latex or any("^" in factor for factor in factors)
    return text + (" " if spaced else "").join(factors)


def _variable(axis: int, count: int, latex: bool) -> str:
    if count <= 3:
        return "xyz"[axis]
    return f"x_{{{axis + 1}}}" if latex else "x" + str(axis + 1).translate(_SUBSCRIPTS)


def _power(power: Number, latex: bool) -> str:
    if power == 1:
        return ""
    text = _number(power, latex)
    if latex:
        return f"^{{{text}}}"
    if text.lstrip("-").isdigit():
        return text.translate(_SUPERSCRIPTS)
    return f"^({text})" if "/" in text else f"^{text}"


def _number(value: Number, latex: bool) -> str:
    exact = Fraction(value)
    if exact.denominator == 1 and not (isinstance(value, float) and abs(value) > 1e15):
        return str(exact)
    if exact.denominator < 1000 and exact.denominator.bit_count() > 1:
        return str(exact)
    text = f"{float(value):.6g}"
    mantissa, _, exponent = text.partition("e")
    if exponent:
        return rf"{mantissa} \cdot 10^{{{int(exponent)}}}" if latex else text
    return text if "." in text else text + ".0"  # so that a rounded value never passes for an integer
