"""A network as a tropical rational function."""

import math
from collections.abc import Sequence
from fractions import Fraction
from itertools import accumulate
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from jaxpoly._arguments import read_count, read_place
from jaxpoly._bits import pack_in_order
from jaxpoly._complex import Complex, Subcomplex
from jaxpoly._domain import GivenDomain, part_of, split_pins
from jaxpoly._errors import InputError
from jaxpoly._layers.arrays import has_traced
from jaxpoly._layers.steps import merged
from jaxpoly._lazy import lazy
from jaxpoly._network import Network, read_layers, traits_of
from jaxpoly._topology import distinct, inner_facets, node_labels
from jaxpoly.tropical import _scaling
from jaxpoly.tropical._algebra import Polynomial, Rational, polynomial_of
from jaxpoly.tropical._bends import bends_of
from jaxpoly.tropical._hypersurface import Hypersurface
from jaxpoly.tropical._map import RationalMap
from jaxpoly.tropical._points import Points, read_scalar, union
from jaxpoly.tropical._polytope import Bound, most_regions
from jaxpoly.tropical._pullback import read_off_terms
from jaxpoly.tropical._regions import Regions
from jaxpoly.tropical._stages import Stage, Step, as_network, evaluate, read_floats, read_stages


class Neuron(NamedTuple):
    """A unit's value is F ⊘ G, and its value before the activation is H ⊘ G."""

    F: Polynomial
    G: Polynomial
    H: Polynomial


class RegionCounts(NamedTuple):
    """Three things that are all called linear regions: `maps <= pieces <= regions <= bound`."""

    regions: int  # convex cells, on which no neuron changes sign
    pieces: int  # maximal sets with connected interior on which the function is affine
    maps: int  # distinct affine maps
    bound: int  # the product over layers of Σ_{j≤d} C(width, j)


class ComponentBounds(NamedTuple):
    """The components of {ν > level} beside lin(f), and those of {ν < level} beside lin(g)."""

    above: Bound
    below: Bound


class _OfNetwork:
    """What a function can tell of the network that it came from."""

    _regions: Regions
    _outputs: tuple[Any, ...]  # a NetworkRational for each

    @property
    def domain(self) -> GivenDomain:
        """The domain in which the terms were read. Outside it f ⊘ g is not the network."""
        return self._regions.domain

    @lazy
    def network(self) -> Network:
        """Exactly the network that was analysed, with each threshold as a shift before and after a ReLU."""
        return as_network(self._regions.stages)

    def neuron(self, layer: int, index: int) -> Neuron:
        """The essential terms of F, G and H for one unit.

        Args:
            layer: counts from 0, and the output's is -1.
            index: the unit's place in its layer.

        Raises:
            InputError: if there is no such unit.
        """
        stages = self._regions.stages
        depths = [depth for depth, stage in enumerate(stages) if not isinstance(stage, Step)]
        place = read_place(layer, len(depths), "The layer")
        index = read_place(index, len(stages[depths[place]].bias), f"The index in layer {place}")
        (*before, unit), _, _, signs = self._regions.ending_at(depths[place], index)
        return Neuron._make(
            polynomial_of(read_off_terms([*before, last], signs, numerator)[0])
            for last, numerator in ((unit, True), (unit, False), (Stage.affine(unit.kernel, unit.bias), True))
        )

    def region_counts(self) -> RegionCounts:
        """The numbers of convex `regions`, maximal affine `pieces` and distinct `maps`, and their `bound`."""
        maps: dict[tuple[int, ...], int] = {}
        terms = [part._terms_on_regions() for part in self._outputs]
        rows = np.hstack([f.numerators - g.numerators for f, g in terms]).tolist()
        labels = np.array([maps.setdefault(tuple(row), len(maps)) for row in rows])
        d, *widths, _ = self._regions.linear.complex.network.widths
        _, one, other = inner_facets(self._regions.linear.complex._level(d))
        joined = labels[one] == labels[other]
        pieces = int(node_labels(len(labels), one[joined], other[joined]).max()) + 1
        return RegionCounts(len(labels), pieces, len(maps), math.prod(most_regions(n, d) for n in widths))

    def layer_bounds(self) -> list[Bound]:
        """The convex regions after each layer with neurons, beside those before it times Σ_{j≤d} C(n, j)."""
        d, *widths, _ = self._regions.linear.complex.network.widths
        active = self._regions.linear.signs > 0
        firsts = (distinct(pack_in_order(active[:, :end])) for end in accumulate(widths))
        counts = [1, *(len(np.unique(first)) for first in firsts)]
        return [Bound(counts[i + 1], counts[i] * most_regions(n, d)) for i, n in enumerate(widths)]

    def scale_to_integers(self, denominator: int | None = None) -> _scaling.IntegerScaling:
        """Scales layer l's kernel by an s_l that makes it integer, and its biases by s_1⋯s_l.

        Args:
            denominator: by default nothing is rounded, and s_l is the least that will do. Trained weights
                then give exponents of dozens of digits. With a denominator q, weights and leaky slopes are
                first rounded to multiples of 1/q, and the scaled biases and thresholds to integers.

        Returns:
            The integer `kernels`, their `biases` and `thresholds`, and the `function` with integer exponents.
            `function / scale` is within `error` of the network on its domain, and no parameter moved by
            more than `weight_error`.

        Raises:
            InputError: unless `denominator` is None or an int >= 1 whose integers float64 can hold.
        """
        denominator = None if denominator is None else read_count(denominator, "denominator", least=1)
        scaled, scales, change = _scaling.scale_stages(self._regions.stages, denominator)
        scale = math.prod(scales)
        error = 0.0
        if denominator is None:
            parts = [part.numerator.dilate(scale) / part.denominator.dilate(scale) for part in self._outputs]
            function = RationalMap(parts) if len(parts) > 1 else parts[0]
        else:
            rounded = _scaling.as_float_stages(scaled)
            function = _function_of(rounded, self._regions.keywords)
            if change:
                error = _scaling.largest_difference(self._regions, rounded, scale)
        kernels, biases, *_ = map(list, zip(*scaled, strict=True))
        thresholds = [np.where(stage.bent, stage.thresholds, -np.inf) for stage in scaled]
        return _scaling.IntegerScaling(function, scale, scales, kernels, biases, thresholds, error, change)


@jax.tree_util.register_static
class NetworkRational(_OfNetwork, Rational):
    """One output of a network as f ⊘ g, with essential terms only. Made by `rational_of`."""

    _regions: Regions

    def __init__(self, regions: Regions) -> None:
        self._regions = regions
        f, self._term_of_f = read_off_terms(regions.stages, regions.signs, numerator=True)
        g, self._term_of_g = read_off_terms(regions.stages, regions.signs, numerator=False)
        Rational.__init__(self, polynomial_of(f), polynomial_of(g))

    @property
    def _outputs(self) -> tuple["NetworkRational"]:  # type: ignore[override]
        return (self,)

    def __call__(self, points: ArrayLike) -> Float[Any, "*points"]:
        """The values, of shape (...), at points of shape (..., d).

        They are computed through the layers, since f and g are huge beside their difference.
        """
        return evaluate(self._regions.stages, points)[..., 0][()]

    def hypersurface(self) -> Hypersurface:
        """Where the network bends: T(f) - T(g), without the facets whose weights cancel exactly.

        A weight is positive where the network is convex, and negative where it is concave. With a domain,
        the cells end at its walls. In the plane, edges that continue each other are joined. In more
        dimensions the cells are faces of the linear regions, and directions are always unit vectors.
        """
        f, g = self._terms_on_regions()
        gradients = Points(np.hstack([f.numerators[:, :-1], g.numerators[:, :-1]]), f.denominator)
        return bends_of(self._regions.linear, gradients)

    def decision_boundary(self, level: float = 0.0) -> Subcomplex:
        """Where the function equals `level`. Plateaus aside, it lies in `level_hypersurface(level)`.

        Raises:
            InputError: unless `level` is one finite number that float64 holds exactly.
        """
        return self._regions.complex_at(read_level(level)).decision_boundary()

    def component_bounds(self, level: float = 0.0) -> ComponentBounds:
        """How many components the open sets above and below the level have, beside lin(f) and lin(g).

        Raises:
            InputError: unless `level` is one finite number that float64 holds exactly.
        """
        cx = self._regions.complex_at(read_level(level))
        above, below = _open_components(cx, 1), _open_components(cx, -1)
        return ComponentBounds(Bound(above, len(self.numerator)), Bound(below, len(self.denominator)))

    def _terms_on_regions(self) -> tuple[Points, Points]:
        """The term of f and that of g on each region, over one denominator."""
        terms = union([self.numerator._terms.exact, self.denominator._terms.exact])
        return terms.take(self._term_of_f), terms.take(len(self.numerator) + self._term_of_g)


@jax.tree_util.register_static
class NetworkMap(_OfNetwork, RationalMap):
    """A network with several outputs, each a `NetworkRational`. Made by `rational_of`."""

    def __init__(self, regions: Regions) -> None:
        self._regions = regions
        units = range(len(regions.stages[-1].bias))
        RationalMap.__init__(self, [NetworkRational(regions.ending_at(-1, unit)) for unit in units])


def rational_of(
    params: Any,
    *,
    domain: GivenDomain = None,
    thresholds: Any = None,
    negative_slope: float | None = None,
    output: int | tuple[int, int] | None = None,
    max_vertices: int | None = None,
    progress: bool | None = None,
) -> Any:
    """A network as a `NetworkRational` f ⊘ g, or as a `NetworkMap` if it has several outputs.

    Args:
        params: a network, in any form that `jaxpoly.complex_of` takes.
        domain: keeps only the terms that are the maximum somewhere in it. Where a box pins inputs, the
            result is a function of the others.
        thresholds: makes the activation max(z, t). It is one number for all hidden neurons, or a list with
            an entry per layer, each a number or one per neuron. The output layer's entry may be left out,
            and -inf leaves a neuron unbent.
        output: a logit j, or a pair (i, j). A pair adds a layer that subtracts, so that nothing rounds.
        negative_slope, max_vertices, progress: as in `jaxpoly.complex_of`.

    Raises:
        InputError: for parameters that are traced or are no ReLU network, or a keyword that does not fit.
        TooLargeError: if `complex_of` refuses the network.
    """
    layers = read_layers(params, negative_slope)
    if has_traced(layers):
        raise InputError(
            "rational_of got traced parameters, but the number of terms depends on their values. "
            "Call it outside jit, vmap and grad. Its result can be evaluated inside them."
        )
    inputs = len(layers[0].kernel)
    pins, domain = split_pins(part_of(traits_of(params).domain, domain, inputs), inputs)
    if pins is not None:
        layers = merged([pins.step, *layers])
    keywords = {"domain": domain, "max_vertices": max_vertices, "progress": progress}
    return _function_of(read_stages(layers, thresholds, output), keywords)


def _function_of(stages: Sequence[Stage], keywords: dict[str, Any]) -> NetworkRational | NetworkMap:
    return (NetworkRational if len(stages[-1].bias) == 1 else NetworkMap)(Regions.of(stages, keywords))


def _open_components(cx: Complex, sign: int) -> int:
    """Of the open set where the output has this sign."""
    facets, one, other = inner_facets(cx._level(cx.dimension))
    joined = cx.cells(cx.dimension - 1)[facets, -1] == sign
    is_inside = cx.cells(cx.dimension)[:, -1] == sign
    return len(np.unique(node_labels(len(is_inside), one[joined], other[joined])[is_inside]))


def read_level(level: float | Fraction) -> float:
    return float(read_floats(read_scalar(level, "level"), "level"))
