"""The network as a function on its complex: its values in a certain order, and the topology of its levels."""

from jaxpoly._morse.values import Order, VertexValues

__all__ = ["Order", "VertexValues"]
