"""A complex in arrays of a fixed size, and the call that makes one."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int, Int8

from jaxpoly._arguments import is_index
from jaxpoly._domain import GivenDomain, read_carried
from jaxpoly._errors import InputError, TooLargeError
from jaxpoly._extraction import choice
from jaxpoly._extraction.limits import Limit
from jaxpoly._float64.carriers import Bits, Wide, carried
from jaxpoly._float64.sealed import sealed
from jaxpoly._layers.arrays import has_traced, is_traced
from jaxpoly._network import read_layers, traits_of
from jaxpoly._problem.problem import Output, read_level, read_output
from jaxpoly._traced import counts, implicit, measure, topology
from jaxpoly._traced.model import Given, Model, rounded, screened
from jaxpoly._traced.rows import Rows
from jaxpoly._traced.search import listed, search
from jaxpoly._traced.status import Status

_OFFERED = (
    "vertices, signs, mask, f_vector, num_regions, boundary_betti(), boundary_components(), "
    "boundary_measure(), ok and status"
)
# What to use in place of an attribute of the eager `Complex`.
_ALTERNATIVES = {
    "decision_boundary": "boundary_betti(), boundary_components() or boundary_measure()",
    "betti": "boundary_betti()",
    "components": "boundary_components()",
    "measure": "boundary_measure()",
    "linear_regions": "num_regions",
    "cells": "signs and mask for the vertices, or f_vector for the counts",
    "dimension": "vertices.shape[-1]",
    "is_generic": "ok, which is True for degenerate networks too",
    "persistence": "the bars of an eager diagram, diagram.longest(k, n), which work under jit",
}


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class PaddedComplex:
    """What `complex_of(params, size=...)` returns: a pytree. The vertices come first, then rows of zeros.

    Where `ok` is False, the mask is empty and every count is -1, and `status` says why.

    Attributes:
        vertices: (size, d), differentiable in all that is traced.
        signs: (size, N) int8, the sign of each hidden neuron and then each output at each vertex.
        mask: (size,), True for the rows that are vertices.
        f_vector: (d + 1,), the number of cells of each dimension.
        ok: (), whether the complex was found and certified.
        status: a `Status`, which prints as the cause and the remedy.

    Under `vmap` or `scan`, these and the methods' results gain leading axes.
    """

    vertices: Float[Array, "*batch size d"]
    signs: Int8[Array, "*batch size N"]
    mask: Bool[Array, "*batch size"]
    f_vector: Int[Array, "*batch d+1"]
    ok: Bool[Array, "*batch"]
    status: Status
    _model: Model
    _rows: Rows
    _points: Bits  # of the rows
    _errors: Bits  # bounds on those

    @property
    def num_regions(self) -> Int[Array, "*batch"]:
        """The number of linear regions: the d-cells of the hidden neurons alone, not cut by the output."""
        if "_num_regions" in vars(self):
            return vars(self)["_num_regions"]
        regions = self._each(_num_regions, self._model, self._rows, self._points, self._errors, self.ok)
        if not is_traced(regions):  # a tracer must not outlive its trace
            vars(self)["_num_regions"] = regions
        return regions

    def boundary_components(self) -> Int[Array, "*batch 2"]:
        """(2,): how many components of the decision boundary are bounded, and how many are not."""
        return self._each(partial(_counted, topology.boundary_components, (2,)), self._rows, self.ok)

    def boundary_betti(self, *, compactified: bool = False) -> Int[Array, "*batch d+1"]:
        """(d + 1,): the decision boundary's Betti numbers. `compactified` adds one point at infinity.

        Raises:
            InputError: for more than 3 inputs, or if `compactified` is traced.
        """
        if (d := self.vertices.shape[-1]) > topology.MAX_BETTI_DIMENSION:
            raise InputError(
                f"boundary_betti with size= takes at most {topology.MAX_BETTI_DIMENSION} inputs, but the "
                f"network has {d}. Use boundary_components(), or call complex_of without size, and use "
                "decision_boundary().betti()."
            )
        if is_traced(compactified):
            raise InputError("compactified must be a static True or False, but it is traced.")
        betti = partial(_counted, topology.boundary_betti, (d + 1,), compactified=bool(compactified))
        return self._each(betti, self._rows, self.ok)

    def boundary_measure(self) -> Float[Array, "*batch"]:
        """The length, area or (d - 1)-volume of the decision boundary. For d = 1, its points.

        It is differentiable. It is infinite where the boundary fills a region, and NaN where `ok` is False.
        Both have a zero gradient.

        Raises:
            InputError: for an unbounded domain, or more than 6 inputs.
        """
        if not self._model.domain.is_bounded:
            raise InputError(
                "boundary_measure needs a box or a polytope, as the boundary in an unbounded domain can be "
                "unbounded. Pass domain=jaxpoly.Box(lower, upper), with finite bounds, to complex_of."
            )
        if (d := self.vertices.shape[-1]) > measure.MAX_MEASURED_DIMENSION:
            raise InputError(
                f"boundary_measure with size= takes at most {measure.MAX_MEASURED_DIMENSION} inputs, but the "
                f"network has {d}. Call complex_of without size, and use decision_boundary().measure()."
            )
        points = self._points, self._errors
        return self._each(measure.boundary_measure, self._model, self._rows, points, self.ok)

    def _each(self, function: Callable[..., Array], *arguments: Any) -> Array:
        """Maps over the axes that `vmap` and `scan` have added."""
        for _ in range(np.ndim(self.ok)):
            function = jax.vmap(function)
        return function(*arguments)

    if not TYPE_CHECKING:  # which would then accept any attribute

        def __getattr__(self, name: str) -> NoReturn:
            message = f"A PaddedComplex has no attribute {name!r}."
            if not name.startswith("_"):
                instead = f"use {_ALTERNATIVES[name]}" if name in _ALTERNATIVES else f"there are {_OFFERED}"
                message += (
                    f" With size=, {instead}. For all that a Complex has, call complex_of without size, "
                    "outside jit."
                )
            raise AttributeError(message, name=name, obj=self)

    def __repr__(self) -> str:
        if not isinstance(self.f_vector, np.ndarray | Array) or is_traced(self.f_vector):
            return f"PaddedComplex(vertices={self.vertices!r})"
        *batch, size = self.mask.shape
        if batch:
            return f"PaddedComplex(size={size}, batch={tuple(batch)}, ok={np.sum(self.ok)} of {self.ok.size})"
        found = f"f_vector={tuple(self.f_vector.tolist())}" if self.ok else self.status
        return f"PaddedComplex(size={size}, {found})"


def padded_complex(
    params: Any,
    size: Any,
    domain: GivenDomain,
    level: Any,
    negative_slope: float | None,
    output: Any,
    max_vertices: Any,
) -> PaddedComplex:
    if has_traced(size, output, max_vertices):
        raise InputError(
            "size, output and max_vertices must be static, but one is traced. Close over them, or name them "
            "in jit's static_argnames."
        )
    if not is_index(size, np.inf) or size == 0:
        raise InputError(f"size is the room for vertices: a whole number, 1 or more. Got {size!r}.")
    if not Limit.read(max_vertices).allows(size):
        raise TooLargeError(f"size is {size}, but max_vertices is {max_vertices}. size alone is a limit.")
    layers = read_layers(params, negative_slope)
    traits = traits_of(params)
    traits.require_one_decision(output)
    pins, region = read_carried(traits.domain, domain, len(layers[0].kernel))
    if not is_traced(level):
        level = read_level(level)
    elif level.shape or jnp.iscomplexobj(level):
        raise InputError(f"level must be one real number, but got {level!r}. For several, use jax.vmap.")
    output = None if output is None else tuple(read_output(output, layers[-1].units))  # hashable
    layers = layers if pins is None else [pins.step, *layers]
    return _extract(carried(Given(layers, level, region)), output, int(size))


def _extract(given: Given, output: Output, size: int) -> PaddedComplex:
    """In separate steps, so that a program pays only for those that it uses or differentiates."""
    dtype = jax.dtypes.canonicalize_dtype(float)
    network = sealed(screened, given, output=output)
    found = sealed(search, network, carried(np.finfo(dtype).max), size=size)
    moving = sealed(rounded, given, found.ok, output=output, size=network.numbers.shape[0], dtype=dtype)
    model = Model(Wide(network.numbers, moving, found.ok), network.packing, network.domain)
    form = found.rows.form
    d = form.columns.dimension + form.lineality
    shown = sealed(listed, found.rows, found.points, found.is_vertex, size=size)
    if form.lineality:
        vertices = jnp.zeros((size, d), dtype)
    else:
        vertices = sealed(implicit.vertices, model, shown.rows, shown.points)
    known = _known(model, found.rows, found.points, found.errors, hidden=False)
    return PaddedComplex(
        vertices=vertices,
        signs=shown.signs,
        mask=shown.rows.mask,
        f_vector=_counted(counts.f_vector, (d + 1,), found.rows, known, found.ok),
        ok=found.ok,
        status=found.status,
        _model=model,
        _rows=found.rows,
        _points=found.points,
        _errors=found.errors,
    )


def _num_regions(model: Model, rows: Rows, points: Bits, errors: Bits, ok: Array) -> Int[Array, ""]:
    return _counted(counts.num_regions, (), rows, _known(model, rows, points, errors, hidden=True), ok)


def _known(model: Model, rows: Rows, points: Bits, errors: Bits, *, hidden: bool) -> counts.Known:
    shaped: Any = jax.ShapeDtypeStruct
    like = counts.Known(shaped((rows.dimension + 1,), np.int32), shaped((), bool))
    arrays = model, rows, points, errors
    return sealed(counts.known, *arrays, like=like, in_turn=not choice.compiled().is_remote, hidden=hidden)


def _counted(function: Callable[..., Array], shape: tuple[int, ...], *arrays: Any, **static: Any) -> Array:
    """Runs a function that builds cells, and gives integers of this shape."""
    return sealed(function, *arrays, like=jax.ShapeDtypeStruct(shape, np.int32), in_turn=True, **static)
