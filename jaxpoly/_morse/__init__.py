"""The network as a function on its complex: its values in a certain order, and the topology of its levels."""

from jaxpoly._morse.bars import Choice, Source
from jaxpoly._morse.diagram import Barcode, CriticalPoints, Diagram
from jaxpoly._morse.persistence import barcodes
from jaxpoly._morse.values import VertexValues
