"""What is analysed: networks and boxes."""

from jaxpoly._layers.frame import Frame
from jaxpoly._layers.layer import Layer
from jaxpoly._network.network import Network, read_layers
from jaxpoly._network.slices import slice_through
from jaxpoly._network.stacks import read_stacks

__all__ = ["Frame", "Layer", "Network", "read_layers", "read_stacks", "slice_through"]
