"""A complex in arrays of a fixed size, and the call that makes one."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int, Int8

from jaxpoly._arguments import is_index
from jaxpoly._domain import Domain, GivenDomain, read_domain, split_pins
from jaxpoly._errors import InputError, TooLargeError
from jaxpoly._extraction.limits import Limit
from jaxpoly._layers.arrays import is_traced
from jaxpoly._network import Layer, read_layers
from jaxpoly._problem.problem import Output, fold, read_level
from jaxpoly._traced import implicit, measure
from jaxpoly._traced.carriers import Given, Model, carried, rounded, screened
from jaxpoly._traced.sealed import sealed
from jaxpoly._traced.search import Rows, search
from jaxpoly._traced.status import Status


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class PaddedComplex:
    """What `complex_of(params, size=...)` returns: a pytree. The vertices come first, then rows of zeros.

    Where `ok` is False, the mask is empty and the f-vector is all -1, and `status` says why.
    """

    vertices: Float[Array, "*batch size d"]  # differentiable in the weights and the level
    signs: Int8[Array, "*batch size N"]
    mask: Bool[Array, "*batch size"]
    f_vector: Int[Array, "*batch d+1"]
    ok: Bool[Array, "*batch"]
    status: Status
    _model: Model
    _rows: Rows

    def boundary_measure(self) -> Float[Array, "*batch"]:
        """The length, area or (d - 1)-volume of the decision boundary in the domain. For d = 1, its points.

        It is differentiable. Where `ok` is False it is NaN, with a zero gradient.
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
        function = partial(sealed, measure.boundary_measure)
        for _ in range(np.ndim(self.ok)):
            function = jax.vmap(function)  # type: ignore[assignment]
        return function(self._model, self._rows, jax.lax.stop_gradient(self.vertices), self.ok)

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
    output: Output,
    max_vertices: Any,
) -> PaddedComplex:
    if any(map(is_traced, jax.tree.leaves([size, output, max_vertices]))):
        raise InputError(
            "size, output and max_vertices must be static, but one is traced. Close over them, or name them "
            "in jit's static_argnames."
        )
    if not is_index(size, np.inf) or size == 0:
        raise InputError(f"size is the room for vertices: a whole number, 1 or more. Got {size!r}.")
    if not Limit.read(max_vertices).allows(size):
        raise TooLargeError(f"size is {size}, but max_vertices is {max_vertices}. size alone is a limit.")
    layers = read_layers(params, negative_slope)
    pins, domain = split_pins(domain, len(layers[0].kernel))
    region = read_domain(domain, len(layers[0].kernel if pins is None else pins.free))
    if not is_traced(level):
        level = read_level(level)
    elif level.shape or jnp.iscomplexobj(level):
        raise InputError(f"level must be one real number, but got {level!r}. For several, use jax.vmap.")
    output = _read_output(output, layers[-1].units)
    return _extract(carried(Given(layers, level, pins)), carried(region), output, int(size))


def _read_output(output: Output, logits: int) -> Output:
    """Checked as `fold` checks it, and hashable."""
    fold([Layer(np.zeros((1, logits)), np.zeros(logits), np.zeros(0))], None, output)
    return None if output is None else tuple(np.ravel(output).tolist())


def _extract(given: Given, domain: Domain, output: Output, size: int) -> PaddedComplex:
    """In separate steps, so that a program pays only for those that it uses or differentiates."""
    dtype = jax.dtypes.canonicalize_dtype(float)
    network = sealed(screened, given, output=output)
    found = sealed(search, network, domain, carried(np.finfo(dtype).max), size=size)
    model = Model(network.layers, sealed(rounded, given, found.ok, output=output, dtype=dtype), domain)
    vertices = sealed(implicit.vertices, model, found.rows, found.points, dtype=dtype)
    return PaddedComplex(
        vertices, found.signs, found.rows.mask, found.f_vector, found.ok, found.status, model, found.rows
    )
