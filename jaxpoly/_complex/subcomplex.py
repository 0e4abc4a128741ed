"""A closed set of cells, and its topology."""

from typing import NamedTuple

from jaxpoly._complex.cellular import Cellular
from jaxpoly._complex.skeleton import Skeleton
from jaxpoly._network import Box, Network
from jaxpoly._topology import Selector, betti_numbers, components


class Components(NamedTuple):
    bounded: int
    unbounded: int


class Subcomplex(Cellular):
    """A decision boundary, a level set or a class region. It numbers its own cells."""

    def __init__(
        self, network: Network, domain: Box | None, skeleton: Skeleton, selector: Selector, name: str
    ) -> None:
        super().__init__(network, domain, skeleton, skeleton.cells(selector))
        self._name = name

    def betti(self, *, compactified: bool = False) -> tuple[int, ...]:
        """The d + 1 Betti numbers over GF(2). `compactified` adds one point at infinity, always."""
        return tuple(betti_numbers(self._cells.fine, 1, compactified)[0].tolist())

    def components(self) -> Components:
        """How many connected components are bounded, and how many are not."""
        return Components(*components(self._cells.fine, 1)[0].tolist())

    def __repr__(self) -> str:
        return f"Subcomplex({self._name} of {self.network!r} on {self._where()}, f_vector={self.f_vector})"
