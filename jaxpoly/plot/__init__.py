"""Pictures. A still plot draws on the matplotlib axes `ax`, or on a new figure, and returns the axes.

A `view` is the `Box` to show. By default it is what the axes show already, if their limits are set; else the
box around the complex's domain. Along an axis on which that is unbounded, the view holds most of the
vertices. Cells are clipped to it exactly.
"""

from jaxpoly.plot._animation import animate
from jaxpoly.plot._boundary import boundary, interactive_boundary
from jaxpoly.plot._data import betti, points
from jaxpoly.plot._persistence import persistence
from jaxpoly.plot._regions import dual, hyperplanes, regions

__all__ = [
    "animate",
    "betti",
    "boundary",
    "dual",
    "hyperplanes",
    "interactive_boundary",
    "persistence",
    "points",
    "regions",
]
