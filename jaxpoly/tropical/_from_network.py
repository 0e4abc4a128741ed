"""A network as a tropical rational function."""

import math
from collections.abc import Sequence
from fractions import Fraction
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int, Shaped
from numpy.typing import ArrayLike

from jaxpoly._complex import Complex, Subcomplex
from jaxpoly._domain import Box
from jaxpoly._errors import InputError
from jaxpoly._network import Network, read_layers
from jaxpoly.tropical._algebra import Polynomial, Rational
from jaxpoly.tropical._bounds import Bound, most_regions
from jaxpoly.tropical._map import RationalMap
from jaxpoly.tropical._points import Points, read_scalar, union
from jaxpoly.tropical._pullback import terms_of
from jaxpoly.tropical._regions import Regions, open_components
from jaxpoly.tropical._stages import Stage, as_network, evaluate, read_floats, read_stages, to_fractions
from jaxpoly.tropical._terms import Array, is_traced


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


class IntegerScaling(NamedTuple):
    """A network with integer kernels that computes `scale` times the original."""

    function: Rational | RationalMap  # with integer exponents
    scale: int  # the product of layer_scales
    layer_scales: list[int]
    kernels: list[Shaped[np.ndarray, "inputs units"]]  # Python ints
    biases: list[Shaped[np.ndarray, " units"]]  # Fractions
    thresholds: list[Shaped[np.ndarray, " units"]]  # Fractions, or -inf where a unit is not bent


class _OfNetwork:
    """What a function can tell of the network that it came from."""

    _stages: Sequence[Stage]
    _regions: Regions
    _units: list[int]  # of the last stage

    @property
    def _parts(self) -> Sequence["NetworkRational"]:
        raise NotImplementedError

    @property
    def _own_stages(self) -> list[Stage]:
        return [*self._stages[:-1], self._stages[-1].take(self._units)]

    @property
    def domain(self) -> Box | None:
        """The box in which the terms were read. Outside it f ⊘ g is not the network."""
        return self._regions.domain

    @cached_property
    def network(self) -> Network:
        """Exactly the network that was analysed, with its thresholds moved into biases."""
        return as_network(self._own_stages)

    def neuron(self, layer: int, index: int) -> Neuron:
        """The essential terms of F, G and H for one unit. Layers count from 0, and the output's is -1."""
        layer = _read_index(layer, len(self._stages), "layer")
        *before, stage = self._own_stages[: layer + 1]
        index = _read_index(index, len(stage.bias), f"index in layer {layer}")
        unit = self._units[index] if layer + 1 == len(self._stages) else index
        stage = self._stages[layer]
        unbent = Stage.affine(stage.kernel, stage.bias)
        return Neuron._make(
            Polynomial._of(terms_of([*before, last], self._regions.signs, unit, numerator)[0])
            for last, numerator in ((stage, True), (stage, False), (unbent, True))
        )

    def region_counts(self) -> RegionCounts:
        """Convex regions, maximal affine pieces and distinct affine maps, and the bound on all three."""
        maps: dict[tuple[int, ...], int] = {}
        rows = np.hstack([part._affine_maps() for part in self._parts]).tolist()
        labels = np.array([maps.setdefault(tuple(row), len(maps)) for row in rows])
        return RegionCounts(len(labels), self._regions.pieces(labels), len(maps), math.prod(self._factors()))

    def layer_bounds(self) -> list[Bound]:
        """The convex regions after each layer with neurons, beside those before it times Σ_{j≤d} C(n, j)."""
        counts = [1, *self._regions.after_each_stage()]
        return [
            Bound(counts[depth + 1], counts[depth] * factor)
            for depth, factor in enumerate(self._factors())
            if self._stages[depth].bent.any()
        ]

    def _factors(self) -> list[int]:
        return [most_regions(int(stage.bent.sum()), self._regions.dimension) for stage in self._stages]

    def scale_to_integers(self) -> IntegerScaling:
        """Scale layer l's kernel by the least s_l that makes it integer, and its biases by s_1⋯s_l."""
        scales, kernels, biases, thresholds, owed = [], [], [], [], 1
        for stage in self._own_stages:
            kernel = Points.of(stage.kernel)
            scales.append(kernel.denominator * owed)
            kernels.append(kernel.numerators * owed)
            biases.append(to_fractions(stage.bias) * math.prod(scales))
            thresholds.append(
                np.where(stage.bent, to_fractions(stage.thresholds) * math.prod(scales), -np.inf)
            )
            # A leaky slope is a factor of the exponents too, and the next kernel must clear its denominator.
            owed = Points.of(stage.slopes).denominator
        scale = math.prod(scales)
        parts = [part.numerator.dilate(scale) / part.denominator.dilate(scale) for part in self._parts]
        function = RationalMap(parts) if isinstance(self, RationalMap) else parts[0]
        return IntegerScaling(function, scale, scales, kernels, biases, thresholds)


@jax.tree_util.register_static
class NetworkRational(_OfNetwork, Rational):
    """One output of a network as f ⊘ g, with essential terms only. Made by `rational_of`."""

    def __init__(self, stages: Sequence[Stage], regions: Regions, unit: int) -> None:
        self._stages, self._regions, self._units = stages, regions, [unit]
        f, self._term_of_f = terms_of(stages, regions.signs, unit, numerator=True)
        g, self._term_of_g = terms_of(stages, regions.signs, unit, numerator=False)
        Rational.__init__(self, Polynomial._of(f), Polynomial._of(g))

    @property
    def _parts(self) -> Sequence["NetworkRational"]:
        return [self]

    def __call__(self, points: ArrayLike) -> Float[Array, "*points"]:
        """The network's values, computed through its layers: f and g are huge beside their difference."""
        return evaluate(self._own_stages, points)[..., 0][()]

    def decision_boundary(self, level: float = 0.0) -> Subcomplex:
        """Where the function equals `level`. Plateaus aside, it lies in `level_hypersurface(level)`."""
        return self._complex_at(level).decision_boundary()

    def component_bounds(self, level: float = 0.0) -> ComponentBounds:
        """How many components the open sets above and below the level have, beside lin(f) and lin(g)."""
        cx = self._complex_at(level)
        above, below = open_components(cx, 1), open_components(cx, -1)
        return ComponentBounds(Bound(above, len(self.numerator)), Bound(below, len(self.denominator)))

    def _complex_at(self, level: float) -> Complex:
        """The level is taken off exactly, where `complex_of` would round it into the bias."""
        return self._regions.complex_of(as_network(self._own_stages, read_level(level)))

    def _affine_maps(self) -> Int[np.ndarray, "regions d+1"]:
        """Exact, up to one common factor."""
        rows = union([self.numerator._terms.exact, self.denominator._terms.exact]).numerators
        return rows[self._term_of_f] - rows[len(self.numerator) + self._term_of_g]


@jax.tree_util.register_static
class NetworkMap(_OfNetwork, RationalMap):
    """A network with several outputs, each a `NetworkRational`. Made by `rational_of`."""

    def __init__(self, stages: Sequence[Stage], regions: Regions) -> None:
        self._stages, self._regions, self._units = stages, regions, list(range(len(stages[-1].bias)))
        self._rationals = [NetworkRational(stages, regions, unit) for unit in self._units]
        RationalMap.__init__(self, self._rationals)

    @property
    def _parts(self) -> Sequence[NetworkRational]:
        return self._rationals


def rational_of(
    params: Any,
    *,
    domain: Box | None = None,
    thresholds: Any = None,
    negative_slope: float | None = None,
    output: int | tuple[int, int] | None = None,
    max_vertices: int | None = None,
    progress: bool | None = None,
) -> Any:
    """A network as a `NetworkRational` f ⊘ g, or as a `NetworkMap` if it has several outputs.

    `thresholds` makes the activation max(z, t). It is one number for all hidden neurons, or a list with an
    entry per layer, each a number or one per neuron. The output layer's entry may be left out, and -inf
    leaves a neuron unbent. With a `domain`, only the terms that are the maximum somewhere in it are kept.
    `output=(i, j)` adds a layer that takes the difference of two logits, so that nothing rounds.
    `params` and the other keywords are those of `jaxpoly.complex_of`.
    """
    layers = read_layers(params, negative_slope)
    if is_traced(layers):
        raise InputError(
            "rational_of got traced parameters, but the number of terms depends on their values. "
            "Call it outside jit, vmap and grad. Its result can be evaluated inside them."
        )
    stages = read_stages(layers, thresholds, output)
    regions = Regions(stages, domain, max_vertices=max_vertices, progress=progress)
    return NetworkRational(stages, regions, 0) if len(stages[-1].bias) == 1 else NetworkMap(stages, regions)


def read_level(level: float | Fraction) -> float:
    return float(read_floats(read_scalar(level, "level"), "level"))


def _read_index(index: int, count: int, name: str) -> int:
    if not isinstance(index, int | np.integer) or not -count <= index < count:
        raise InputError(f"The {name} must be an int from 0 to {count - 1}, but got {index!r}.")
    return int(index) % count
