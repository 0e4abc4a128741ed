"""A network together with its linear regions, from which all of its tropical form is read."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int, UInt32

from jaxpoly._bits import pack, pack_in_order, unpack, words_for
from jaxpoly._complex import Complex, LinearRegions, complex_of
from jaxpoly._domain import GivenDomain, read_domain
from jaxpoly.tropical._points import Points, union
from jaxpoly.tropical._stages import Stage, as_network, difference_of

Facets = Int[np.ndarray, " facets"]
Signs = Sequence[UInt32[np.ndarray, "regions _"]]  # for each stage, a bit for each unit with z > t
_SAMPLES = 24


class Regions(NamedTuple):
    stages: Sequence[Stage]
    keywords: dict[str, Any]  # of `complex_of`, for every complex of this network
    linear: LinearRegions
    signs: Signs

    @classmethod
    def of(cls, stages: Sequence[Stage], keywords: dict[str, Any]) -> "Regions":
        # The outputs' zeros are not wanted, so the complex is given a constant output, which cuts nothing.
        constant = Stage.affine(np.zeros((len(stages[-1].bias), 1)), np.ones(1))
        linear = complex_of(as_network([*stages, constant]), **keywords).linear_regions()
        by_stage = np.split(linear.signs > 0, np.cumsum([stage.bent.sum() for stage in stages]), axis=1)
        signs = [
            pack(active, np.flatnonzero(stage.bent), words_for(len(stage.bent)))
            for active, stage in zip(by_stage, stages, strict=False)
        ]
        return cls(stages, keywords, linear, signs)

    @property
    def domain(self) -> GivenDomain:
        return self.keywords["domain"]

    def ending_at(self, depth: int, unit: int) -> "Regions":
        """The same regions, with the network whose one output is this unit of this stage."""
        stages = [*self.stages[:depth], self.stages[depth].take([unit])]
        signs = [*self.signs[:depth], pack_in_order(unpack(self.signs[depth], np.array([unit])))]
        return self._replace(stages=stages, signs=signs)

    def complex_at(self, level: float) -> Complex:
        """That of the output less `level`."""
        return complex_of(as_network(self.stages), level=level, **self.keywords)


def decide_without_products(terms: Sequence[Points], one: Regions | None, two: Regions | None) -> bool | None:
    """Whether two quotients f ⊘ g and f' ⊘ g' are the same function, or None if only products can tell.

    They are exactly if f ⊙ g' and f' ⊙ g have the same essential terms. Those products can be huge, so three
    exact tests that need neither come first.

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
