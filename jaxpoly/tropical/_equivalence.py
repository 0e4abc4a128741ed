"""Whether two quotients f ⊘ g and f' ⊘ g' are the same function.

They are exactly if f ⊙ g' and f' ⊙ g have the same essential terms. Those products can be huge, so three
exact tests that need neither come first.
"""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from jaxpoly._complex import complex_of
from jaxpoly._domain import GivenDomain, read_domain
from jaxpoly.tropical._points import Points, union
from jaxpoly.tropical._regions import Regions
from jaxpoly.tropical._stages import as_network, difference_of

_SAMPLES = 24


def decide_without_products(terms: Sequence[Points], one: Regions | None, two: Regions | None) -> bool | None:
    """Whether they are equal, or None if only the products can tell.

    `terms` are those of f, g, f' and g'. `one` and `two` are the networks that the quotients were read from,
    if any. Two that were read on one domain are compared on that domain, since their terms hold only there.
    """
    f, g, f2, g2 = np.split(union(terms).numerators, np.cumsum([len(part.numerators) for part in terms[:3]]))
    d = f.shape[1] - 1
    shift = f2.min(axis=0) - f.min(axis=0)  # a monomial that may multiply both f and g
    if all(sorted((mine + shift).tolist()) == sorted(theirs.tolist()) for mine, theirs in ((f, f2), (g, g2))):
        return True
    networks = (one, two) if one and two and one.domain == two.domain else None
    for point in _samples(networks[0].domain if networks else None, d):
        x = Points.of(np.append(point, 1)).numerators
        if (f @ x).max() - (g @ x).max() != (f2 @ x).max() - (g2 @ x).max():
            return False
    if networks is None:
        return None
    difference = as_network(difference_of(*(each.stages for each in networks)))
    return not complex_of(difference, **networks[0].keywords).cells(d)[:, -1].any()


def _samples(given: GivenDomain, dimension: int) -> Float[np.ndarray, "n d"]:
    """Some points of the domain, at many scales. Few pairs of different functions agree on all of them."""
    rng = np.random.default_rng(0)
    domain = read_domain(given, dimension)
    if domain.is_bounded:
        shares = rng.random((_SAMPLES, dimension))
        points = domain.bounds[0] * shares + domain.bounds[1] * (1 - shares)
    else:
        points = rng.normal(size=(_SAMPLES, dimension)) * np.geomspace(1e-2, 1e6, _SAMPLES)[:, None]
    return points[domain.contains(points)]
