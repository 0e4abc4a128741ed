"""Tropical rational maps: one rational function per output."""

import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from jaxpoly._errors import InputError
from jaxpoly._layers.arrays import has_traced
from jaxpoly._network import Network
from jaxpoly.tropical._algebra import Function, Polynomial, Rational
from jaxpoly.tropical._terms import Array
from jaxpoly.tropical._to_network import network_of


@jax.tree_util.register_static
class RationalMap(Function):
    """A sequence of rational functions of the same variables. Arithmetic acts on each output.

    Args:
        outputs: one or more Rationals or Polynomials.

    Raises:
        InputError: if there is none, or they differ in their number of variables.
    """

    def __init__(self, outputs: Iterable[Rational | Polynomial]) -> None:
        given = list(outputs) if isinstance(outputs, Iterable) else []
        if not given or not all(isinstance(each, Rational | Polynomial) for each in given):
            raise InputError(f"A RationalMap takes a list of Rationals or Polynomials, but got {outputs!r}.")
        self._outputs = tuple(each if isinstance(each, Rational) else Rational(each, 0) for each in given)
        if len(sizes := {each.dimension for each in given}) > 1:
            raise InputError(f"A map's outputs must share their variables, but they have {sorted(sizes)}.")

    @property
    def dimension(self) -> int:
        """The number of variables."""
        return self[0].dimension

    def __len__(self) -> int:
        return len(self._outputs)

    def __iter__(self) -> Iterator[Rational]:
        return iter(self._outputs)

    def __getitem__(self, output: int) -> Rational:
        return self._outputs[output]

    def __call__(self, points: ArrayLike) -> Float[Array, "*points outputs"]:
        """The values, of shape (..., outputs), at points of shape (..., d), as for a Rational."""
        values = [each(points) for each in self]
        return jnp.stack(values, axis=-1) if has_traced(values) else np.stack(values, axis=-1)

    def essential(self) -> "RationalMap":
        """The same map, with only essential terms."""
        return RationalMap(each.essential() for each in self)

    def equivalent(self, other: "RationalMap") -> bool:
        """Whether each output is exactly the same function as the other map's. See `Rational.equivalent`.

        Raises:
            InputError: unless `other` is a RationalMap with as many outputs and variables.
        """
        if not isinstance(other, RationalMap) or len(other) != len(self):
            got = f"one with {len(other)}" if isinstance(other, RationalMap) else f"a {type(other).__name__}"
            raise InputError(f"Expected a RationalMap with {len(self)} outputs, but got {got}.")
        return all(mine.equivalent(theirs) for mine, theirs in zip(self, other, strict=True))

    def to_network(self) -> Network:
        """A ReLU network with an affine last layer that computes this map. See `Rational.to_network`."""
        return network_of([f._terms.rounded for each in self for f in (each.numerator, each.denominator)])

    def _each(self, operation: Callable[[Any, Any], Rational], other: Any) -> "RationalMap":
        per_output = isinstance(other, RationalMap | list | tuple) or getattr(other, "ndim", 0) > 0
        others = list(other) if per_output else [other] * len(self)
        if len(others) != len(self):
            raise InputError(f"The map has {len(self)} outputs, but the other operand has {len(others)}.")
        return RationalMap(map(operation, self, others))

    def __add__(self, other: Any) -> "RationalMap":
        return self._each(operator.add, other)

    def __mul__(self, other: Any) -> "RationalMap":
        return self._each(operator.mul, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __truediv__(self, other: Any) -> "RationalMap":
        return self._each(operator.truediv, other)

    def __rtruediv__(self, other: Any) -> "RationalMap":
        return self._each(lambda mine, theirs: theirs / mine, other)

    def __pow__(self, exponent: Any) -> "RationalMap":
        return self._each(operator.pow, exponent)

    def __eq__(self, other: object) -> bool:
        return self._outputs == other._outputs if isinstance(other, RationalMap) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._outputs)

    def _text(self, latex: bool) -> str:
        rows = [each._text(latex) for each in self]
        if latex:
            return r"\begin{pmatrix} " + r" \\ ".join(rows) + r" \end{pmatrix}"
        return "[" + ",\n ".join(rows) + "]"
