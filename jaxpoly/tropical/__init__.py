"""Tropical geometry of ReLU networks, after Zhang, Naitzat and Lim (2018)."""

from jaxpoly.tropical import plot
from jaxpoly.tropical._algebra import Polynomial, Rational, variables
from jaxpoly.tropical._from_network import NetworkMap, NetworkRational, rational_of
from jaxpoly.tropical._hypersurface import Hypersurface, Subdivision
from jaxpoly.tropical._map import RationalMap
from jaxpoly.tropical._polytope import (
    Bound,
    Polytope,
    minkowski_bound,
    minkowski_sum,
    zonotope,
    zonotope_bound,
)
from jaxpoly.tropical._semiring import max_plus, min_plus

__all__ = [
    "Bound",
    "Hypersurface",
    "NetworkMap",
    "NetworkRational",
    "Polynomial",
    "Polytope",
    "Rational",
    "RationalMap",
    "Subdivision",
    "max_plus",
    "min_plus",
    "minkowski_bound",
    "minkowski_sum",
    "plot",
    "rational_of",
    "variables",
    "zonotope",
    "zonotope_bound",
]
