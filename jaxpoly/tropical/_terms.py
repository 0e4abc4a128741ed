"""The terms of a polynomial: exact for algebra and geometry, and rounded for evaluation."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxpoly._blocks import blocks
from jaxpoly._errors import InputError
from jaxpoly._layers.arrays import has_traced, read_inputs
from jaxpoly._lazy import lazy
from jaxpoly.tropical._points import Points, read_numbers, require_finite

Array = jax.Array | np.ndarray


class Terms:
    """One row per term: its exponents, then its coefficient. No two rows have the same exponents.

    Either form is made on first use, since the exact terms of a network cost far more than the floats.
    """

    def __init__(
        self,
        exact: Points | Callable[[], Points],
        rounded: Float[Array, "terms columns"] | None = None,
        essential: bool = False,
    ) -> None:
        self._exact = exact
        self._rounded = rounded
        self.is_traced = has_traced(rounded)
        shape: tuple[int, ...] = self.exact.numerators.shape if rounded is None else rounded.shape
        self.count = shape[0]
        self.dimension = shape[1] - 1
        self.essential = essential or self.count == 1  # whether every term is known to be

    @lazy
    def exact(self) -> Points:
        return self._exact if isinstance(self._exact, Points) else self._exact()

    @lazy
    def rounded(self) -> Float[Any, "terms columns"]:
        rounded = self.exact.floats() if self._rounded is None else self._rounded
        if isinstance(rounded, np.ndarray):
            rounded.flags.writeable = False
        return rounded

    def rows_to_print(self, count: int) -> list[Any]:
        """The first few. They are exact, unless that would take work."""
        if isinstance(self._exact, Points):
            return self.exact.take(slice(count)).fractions()
        return self.rounded[:count].tolist()

    def maximum(self, points: Any) -> Float[Any, "*points"]:
        x = read_inputs(points, self.dimension)
        terms = self.rounded
        if has_traced(x, terms):
            # JAX must get a copy: a NumPy array that a float32 trace has captured stays rounded for it.
            terms = terms if has_traced(terms) else terms.copy()
            return (jnp.matmul(x, terms[:, :-1].T, precision="highest") + terms[:, -1]).max(axis=-1)
        rows = x.reshape(-1, self.dimension)
        values = np.empty(len(rows))
        for tile in blocks(len(rows), self.count // 16):
            values[tile] = (rows[tile] @ terms[:, :-1].T + terms[:, -1]).max(axis=1)
        return values.reshape(x.shape[:-1])[()]


def merged(rows: Points) -> Terms:
    """Of rows with the same exponents, the one with the largest coefficient stays."""
    best: dict[tuple[int, ...], int] = {}
    for *exponents, coefficient in rows.numerators.tolist():
        key = tuple(exponents)
        best[key] = max(coefficient, best.get(key, coefficient))
    table = np.array([(*key, coefficient) for key, coefficient in best.items()], dtype=object)
    return Terms(Points(table, rows.denominator))


def read_terms(coefficients: Any, exponents: Any) -> Terms:
    if has_traced(coefficients, exponents):
        columns = _columns(jnp.asarray(coefficients), jnp.asarray(exponents))
        return Terms(_refuse_tracers, jnp.column_stack(columns))
    powers, constants = _columns(
        read_numbers(coefficients, "coefficients"), read_numbers(exponents, "exponents")
    )
    require_finite(powers, "exponents")
    rows = np.column_stack([powers, constants])[constants != -np.inf]
    require_finite(rows[:, -1], "coefficients other than -inf")
    if not len(rows):
        raise InputError("Every coefficient is -inf, which leaves no term. Give at least one that is finite.")
    return merged(Points.of(rows))


def _columns(coefficients: Any, exponents: Any) -> tuple[Any, Any]:
    powers = exponents[:, None] if exponents.ndim == 1 else exponents
    if powers.ndim != 2 or coefficients.shape != powers.shape[:1] or powers.size == 0:
        raise InputError(
            "A polynomial takes coefficients of shape (terms,), then exponents of shape (terms, d), with "
            f"terms, d >= 1, but got {coefficients.shape} and {exponents.shape}."
        )
    return powers, coefficients


def _refuse_tracers() -> Points:
    raise InputError(
        "A polynomial with traced coefficients or exponents can only be evaluated. "
        "Do its algebra and geometry outside jit, vmap and grad."
    )
