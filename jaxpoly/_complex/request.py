"""The keywords that every entry point shares, checked once and applied to each network."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from jaxpoly._complex.complex import Complex
from jaxpoly._complex.subcomplex import Subcomplex
from jaxpoly._complex.subsets import BOUNDARY
from jaxpoly._domain import Box
from jaxpoly._errors import InputError
from jaxpoly._extraction.limits import Limit
from jaxpoly._extraction.progress import Progress
from jaxpoly._extraction.pruning import boundary_skeleton
from jaxpoly._extraction.single import extract
from jaxpoly._layers.arrays import is_traced
from jaxpoly._morse import Choice
from jaxpoly._network import Layer, Network, read_layers
from jaxpoly._problem.problem import Output, Problem, fold, needs_axes, pose, read_domain, read_level
from jaxpoly._problem.skeleton import Skeleton


@dataclass(frozen=True)
class Request:
    domain: Box | None
    level: float | None
    output: Output
    limit: Limit

    @classmethod
    def read(cls, domain: Box | None, level: Any, output: Output, max_vertices: Any) -> "Request":
        return cls(domain, read_level(level), output, Limit.read(max_vertices))

    @property
    def choice(self) -> Choice:
        return Choice(self.level, self.output)

    def fold(self, layers: Sequence[Layer]) -> list[Layer]:
        """Checks one network or a stack against the domain, and folds in the level and the output."""
        read_domain(self.domain, layers)
        return fold(layers, self.level, self.output)

    def network(self, params: Any, negative_slope: float | None) -> Network:
        layers = read_layers(params, negative_slope)
        if any(is_traced(layer.kernel) or is_traced(layer.bias) for layer in layers):
            raise InputError(
                "The weights are traced, as under jit, vmap, scan or grad, where every shape must be static. "
                "Pass size=..., the room for vertices, to complex_of, or call it outside the transformation."
            )
        folded = self.fold(layers)
        return params.with_layers(folded) if isinstance(params, Network) else Network(folded)

    def pose(self, layers: Sequence[Layer]) -> Problem:
        """Takes folded layers. The members of a stack must agree on `needs_axes`."""
        bounds = read_domain(self.domain, layers)
        return pose(layers, bounds, bool(needs_axes(layers, bounds).any()))

    def extract(self, layers: Sequence[Layer], progress: bool | None = False) -> Skeleton:
        with Progress(progress, "vertices") as bar:
            return self.check(extract(self.pose(layers), self.limit, bar.show))

    def check(self, skeleton: Skeleton) -> Skeleton:
        """Holds one network's true vertices, which are no more than its rows, against `max_vertices`."""
        if not self.limit.allows(len(skeleton.vertices.basis)):
            self.limit.check(len(skeleton.cells()[0]))
        return skeleton

    def complex(self, network: Network, progress: bool | None = False) -> Complex:
        return Complex(network, self.domain, self.extract(network.layers, progress), self.choice)

    def boundary(self, network: Network, progress: bool | None) -> Subcomplex:
        with Progress(progress, "vertices") as bar:
            skeleton = boundary_skeleton(network, self.pose(network.layers), self.limit, bar.show)
        boundary = Subcomplex(network, self.domain, skeleton, BOUNDARY)
        if not self.limit.allows(len(skeleton.vertices.basis)):
            self.limit.check(boundary.f_vector[0])
        return boundary
