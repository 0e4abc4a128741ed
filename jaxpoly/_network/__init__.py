"""What is analysed: networks and their slices."""

from jaxpoly._layers.frame import Frame
from jaxpoly._layers.layer import Layer
from jaxpoly._network.network import Network, read_chain, read_layers, traits_of, with_traits
from jaxpoly._network.slices import slice_around, slice_through
from jaxpoly._network.stacks import read_stacks
from jaxpoly._network.traits import Traits
