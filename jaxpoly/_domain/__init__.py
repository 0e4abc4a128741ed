"""Where a network is analysed: what users pass as `domain=`, and the walls and corners that it has."""

from jaxpoly._domain.box import Box
from jaxpoly._domain.domain import Domain, GivenDomain, in_words, read_domain
from jaxpoly._domain.outline import Corners
from jaxpoly._domain.parts import on_slice, part_of
from jaxpoly._domain.pins import Pins, split_pins
from jaxpoly._domain.polyhedron import MAX_DIMENSION, Polyhedron
from jaxpoly._domain.traced import TracedHull, is_traced_domain, read_carried
