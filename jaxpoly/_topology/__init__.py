"""From the vertices' signs to every cell, and on to homology over GF(2)."""

from jaxpoly._topology.coarsening import Coarsening
from jaxpoly._topology.homology import betti_numbers, components
from jaxpoly._topology.incidence import cell_vertices
from jaxpoly._topology.keys import Index, distinct
from jaxpoly._topology.lattice import Cells, Lattice, Selector

__all__ = [
    "Cells",
    "Coarsening",
    "Index",
    "Lattice",
    "Selector",
    "betti_numbers",
    "cell_vertices",
    "components",
    "distinct",
]
