"""Whether two quotients f ⊘ g and f' ⊘ g' are the same function.

They are exactly if f ⊙ g' and f' ⊙ g have the same essential terms. Those products can be huge, so this
module has three exact tests that need neither.
"""

from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxpoly._domain import read_domain
from jaxpoly.tropical._points import Points, union
from jaxpoly.tropical._pullback import read_off_terms
from jaxpoly.tropical._regions import Regions, Scope
from jaxpoly.tropical._stages import Stage, difference_of

_PROBES = 24


class Source(NamedTuple):
    """The network with one output that a polynomial was read from."""

    stages: Sequence[Stage]
    scope: Scope


class Quotient(NamedTuple):
    """The terms above and below, and the network that gave both, if one did."""

    numerator: Points
    denominator: Points
    source: Source | None


def decide_without_products(one: Quotient, other: Quotient) -> bool | None:
    """Whether they are equal, or None if only the products can tell.

    Two networks that were read on one domain are compared on that domain, since their terms hold only there.
    """
    if _differ_by_a_common_monomial(one, other):
        return True
    scope = None
    if one.source and other.source and one.source.scope.domain == other.source.scope.domain:
        scope = one.source.scope
    if _differ_at(_probes(one.numerator.numerators.shape[1] - 1, scope), one, other):
        return False
    if one.source and other.source and scope:
        return _is_zero(difference_of(one.source.stages, other.source.stages), scope)
    return None


def _differ_by_a_common_monomial(one: Quotient, other: Quotient) -> bool:
    """Whether adding one row to all the terms of one quotient gives those of the other."""
    if (count := len(one.numerator.numerators)) != len(other.numerator.numerators):
        return False
    rows = union([one.numerator, one.denominator, other.numerator, other.denominator]).numerators
    halves = np.split(rows, [count + len(one.denominator.numerators)])
    moved = [(half - half[:count].min(axis=0)).tolist() for half in halves]
    first, second = ((sorted(half[:count]), sorted(half[count:])) for half in moved)
    return first == second


def _probes(dimension: int, scope: Scope | None) -> Float[np.ndarray, "n d"]:
    """Some points of the domain, at many scales. Few pairs of different functions agree on all of them."""
    rng = np.random.default_rng(0)
    domain = read_domain(scope and scope.domain, dimension)
    if domain.is_bounded:
        shares = rng.random((_PROBES, dimension))
        points = domain.bounds[0] * shares + domain.bounds[1] * (1 - shares)
    else:
        points = rng.normal(size=(_PROBES, dimension)) * np.geomspace(1e-2, 1e6, _PROBES)[:, None]
    return points[domain.contains(points)]


def _differ_at(points: Float[np.ndarray, "n d"], one: Quotient, other: Quotient) -> bool:
    def value(terms: Points, point: Points) -> Fraction:
        homogeneous = np.append(point.numerators[0], np.array([point.denominator], dtype=object))
        return Fraction((terms.numerators @ homogeneous).max(), terms.denominator * point.denominator)

    return any(
        value(one.numerator, point) - value(one.denominator, point)
        != value(other.numerator, point) - value(other.denominator, point)
        for point in map(Points.of, points[:, None])
    )


def _is_zero(stages: Sequence[Stage], scope: Scope) -> bool:
    """Whether the network's f and g have the same term on each of its regions."""
    signs = Regions(stages, scope).signs
    f, term_of_f = read_off_terms(stages, signs, 0, numerator=True)
    g, term_of_g = read_off_terms(stages, signs, 0, numerator=False)
    rows = union([f.exact, g.exact]).numerators
    return bool((rows[term_of_f] == rows[f.count + term_of_g]).all())
