"""Where a network is analysed: what users pass as `domain=`, and the walls and corners that it has."""

from jaxpoly._domain.box import Box
from jaxpoly._domain.corners import Corners
from jaxpoly._domain.domain import Domain, read_domain
from jaxpoly._domain.polyhedron import MAX_DIMENSION, Polyhedron

__all__ = ["MAX_DIMENSION", "Box", "Corners", "Domain", "Polyhedron", "read_domain"]
