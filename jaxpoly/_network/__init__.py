"""What is analysed: networks and boxes."""

from jaxpoly._network.box import Box
from jaxpoly._network.layer import Layer
from jaxpoly._network.network import Network

__all__ = ["Box", "Layer", "Network"]
