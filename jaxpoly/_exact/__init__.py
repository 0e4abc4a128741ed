"""Exact arithmetic on the host, for the few signs and points that floats cannot certify, and sure ranges."""

from jaxpoly._exact.integers import as_integers, as_point, null_vectors, signs_of
from jaxpoly._exact.network import ExactNetwork
