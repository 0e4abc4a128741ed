"""From the vertices' signs to every cell, and on to homology over GF(2)."""

from jaxpoly._topology.cells import Cells, Selector, facet_unions, inner_facets
from jaxpoly._topology.coarsening import Coarsening
from jaxpoly._topology.groups import Groups, odd, ranges, starts_of
from jaxpoly._topology.homology import betti_numbers, component_labels, components, node_labels
from jaxpoly._topology.keys import Index, distinct, group
from jaxpoly._topology.lattice import Lattice
