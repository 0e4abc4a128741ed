"""The keywords that every entry point shares, checked once and applied to each network."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from jaxpoly._complex.complex import Complex
from jaxpoly._complex.subcomplex import Subcomplex
from jaxpoly._complex.subsets import BOUNDARY
from jaxpoly._domain import Domain, GivenDomain, read_domain, split_pins
from jaxpoly._errors import InputError
from jaxpoly._extraction.counts import cell_counts
from jaxpoly._extraction.limits import Limit
from jaxpoly._extraction.progress import Progress
from jaxpoly._layers.steps import merged
from jaxpoly._morse import Choice
from jaxpoly._network import Layer, Network, read_chain, traits_of, with_traits
from jaxpoly._pieces import boundary_skeleton, contenders_of, counts_in_boxes, whole_skeleton
from jaxpoly._problem.problem import Output, Problem, pose_contenders, pose_exactly, read_level, select_output
from jaxpoly._problem.skeleton import Skeleton


class CellCounts(NamedTuple):
    """What `count_cells` gives."""

    f_vector: tuple[int, ...]  # the number of cells of each dimension from 0 to d
    num_regions: int  # the linear regions, which the output does not cut


@dataclass(frozen=True)
class Request:
    level: float | None
    output: Output
    limit: Limit

    @classmethod
    def read(cls, level: Any, output: Output, max_vertices: Any) -> "Request":
        return cls(read_level(level), output, Limit.read(max_vertices))

    @property
    def choice(self) -> Choice:
        return Choice(self.level, self.output)

    def network(self, params: Any, negative_slope: float | None, domain: Any) -> tuple[Network, GivenDomain]:
        """The folded network and its domain, both in the inputs that the domain leaves free."""
        layers = read_chain(params, negative_slope)
        if layers.is_traced:
            raise InputError(
                "The weights are traced, as under jit, vmap, scan or grad, where every shape must be static. "
                "Pass size=..., the room for vertices, to complex_of, or call it outside the transformation."
            )
        traits = traits_of(params)._replace(labels=layers.labels)
        inputs = len(layers[0].kernel)
        pins, domain = split_pins(traits.domain_for(domain, inputs, self.output), inputs)
        folded = select_output(layers if pins is None else [pins.step, *layers], *self.choice)
        return with_traits(merged(folded), traits.analysed(pins, domain, self.output)), domain

    def pose(self, layers: Sequence[Layer], domain: Domain) -> Problem:
        """Takes folded layers."""
        if contenders := contenders_of(layers, domain):
            return pose_contenders(layers, domain, contenders)
        return pose_exactly(layers, domain)

    def extract(self, layers: Sequence[Layer], domain: Domain, progress: bool | None = False) -> Skeleton:
        with Progress(progress) as bar:
            return self.check(whole_skeleton(self.pose(layers, domain), self.limit, bar.show_share))

    def check(self, skeleton: Skeleton) -> Skeleton:
        """Holds one network's true vertices, which are no more than its rows, against `max_vertices`."""
        if not self.limit.allows(len(skeleton.vertices.basis)):
            self.limit.check(len(skeleton.cells()[0]))
        return skeleton

    def check_set(self, found: Subcomplex, skeleton: Skeleton) -> Subcomplex:
        """The same for a set that was found alone, of which only its own vertices count."""
        if not self.limit.allows(len(skeleton.vertices.basis)):
            self.limit.check(found.f_vector[0])
        return found

    def complex(self, network: Network, given: GivenDomain, progress: bool | None = False) -> Complex:
        skeleton = self.extract(network.layers, read_domain(given, network.widths[0]), progress)
        return Complex(network, given, skeleton, self.choice)

    def counts(self, network: Network, given: GivenDomain, progress: bool | None) -> CellCounts:
        problem = self.pose(network.layers, read_domain(given, network.widths[0]))
        with Progress(progress) as bar:
            counts = counts_in_boxes(network.layers, problem, self.limit, bar.show_share)
            if counts is not None:
                return CellCounts(*counts)
            skeleton = self.check(whole_skeleton(problem, self.limit, bar.show_share))
            counts = tuple(cell_counts(skeleton)[0].tolist()), int(cell_counts(skeleton, hidden=True)[0, -1])
            return CellCounts(*counts)

    def boundary(self, network: Network, given: GivenDomain, progress: bool | None) -> Subcomplex:
        problem = self.pose(network.layers, read_domain(given, network.widths[0]))
        with Progress(progress) as bar:
            skeleton = boundary_skeleton(network.layers, problem, self.limit, bar.show_share)
        return self.check_set(Subcomplex(network, given, skeleton, BOUNDARY), skeleton)
