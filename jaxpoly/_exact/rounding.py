"""Folds linear steps into the layers that read them, with a bound on the error of each weight."""

from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np
from jaxtyping import Float, Int, Shaped
from scipy import sparse

from jaxpoly._errors import InputError
from jaxpoly._exact.network import ExactNetwork
from jaxpoly._layers.layer import Layer
from jaxpoly._layers.steps import as_matrix, groups, merged

Errors = list[Float[Any, "*batch _rows _units"]]  # for each layer's kernel, with the bias as its last row

_ACCURACY = 2.0**-36  # relative, of each folded weight
_LEAST_SIZE = 2.0**-500  # the product of two such cannot underflow
_LARGE = 2**18  # entries


@np.errstate(all="ignore")
def without_steps(layers: Sequence[Layer]) -> tuple[list[Layer], Errors | None]:
    """A network or a stack, folded, and how far the true weights may be. That is None if they are the same.

    Each weight is right to 36 bits or more. So it has the true sign, and is zero only if the true one is.
    """
    layers = merged(layers)
    # A level or a difference of two logits keeps its layer, since the kernel does more with true weights.
    body, tail = layers, []
    if len(layers) > 1 and layers[-2].units <= 2 and not (layers[-2].neurons or layers[-1].neurons):
        body, tail = layers[:-1], layers[-1:]
    parts = [*groups(body), *groups(tail)]
    if len(parts) == len(layers):
        return layers, None
    matrices, errors = zip(*map(_folded, parts), strict=True)
    slopes = (part[-1].slopes for part in parts)
    return [Layer(m[..., :-1, :], m[..., -1, :], s) for m, s in zip(matrices, slopes, strict=True)], [*errors]


def exact_columns(
    steps: Sequence[Layer], units: Int[np.ndarray, " n"]
) -> tuple[Shaped[np.ndarray, "n rows"], Fraction]:
    """These units of the last layer, as integer maps of the first one's inputs, and their common factor."""
    return ExactNetwork(steps).unit_maps(np.zeros((len(units), 0), bool), len(steps) - 1, units)


def _folded(steps: Sequence[Layer]) -> tuple[np.ndarray, np.ndarray]:
    matrix = as_matrix(steps[0])
    error = np.zeros(matrix.shape)
    for layer in steps[1:]:
        matrix, error = _through(matrix, error, layer)

    # Where the terms cancel or overflow, integers take over.
    is_rough = ~((error <= _ACCURACY * abs(matrix)) & np.isfinite(matrix)).all(-2)
    for member in map(tuple, np.argwhere(is_rough.any(-1))):
        units = np.flatnonzero(is_rough[member])
        columns, factor = exact_columns([Layer(*(part[member] for part in own)) for own in steps], units)
        exact = columns.T * factor
        sizes = abs(exact[columns.T != 0])
        if len(sizes) and not 2.0**-960 < sizes.min() <= sizes.max() < 2.0**1023:
            raise InputError(
                "The product of two linear steps in a row overflows or underflows float64, as when huge "
                "inputs are pinned. Rescale the inputs or the weights."
            )
        matrix[member][:, units] = exact
        error[member][:, units] = 2.0**-52 * abs(matrix[member][:, units])
    return matrix, error


def _through(matrix: np.ndarray, error: np.ndarray, layer: Layer) -> tuple[np.ndarray, np.ndarray]:
    """Products of numbers on coarse grids add up exactly, so only the small rest of each factor rounds."""
    kernel = layer.kernel
    terms = kernel.shape[-2]
    bits = (53 - terms.bit_length()) // 2
    left, right = leading(matrix, bits, -1), leading(kernel, bits, -2)
    left_rest, right_rest = matrix - left, kernel - right
    product = _times(left, right) + (_times(left_rest, right) + _times(matrix, right_rest))

    roundoff = (terms + 4) * 2.0**-52
    is_present = (matrix != 0) | (error != 0)
    spread = 1.01 * error + roundoff * abs(left_rest) + _LEAST_SIZE * is_present
    error = _times(spread, np.maximum(abs(kernel), _LEAST_SIZE) * (kernel != 0))
    error += roundoff * _times(abs(matrix), abs(right_rest)) + 2.0**-52 * abs(product)
    product[..., -1, :] += layer.bias
    error[..., -1, :] += 2.0**-52 * abs(product[..., -1, :])
    return product, error


def leading(values: np.ndarray, bits: int, axis: int) -> np.ndarray:
    """Cut down to a grid with so many bits below the largest entry along the axis. The rest is a float."""
    grid = np.ldexp(1.0, np.maximum(np.frexp(abs(values).max(axis, keepdims=True))[1] - bits, -500))
    return np.trunc(values / grid) * grid


def _times(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Convolutions and normalisations are large, and nearly all zeros."""
    if a.ndim == 2 and a.size > _LARGE:
        if 32 * np.count_nonzero(a) < a.size:
            return sparse.csr_array(a) @ b
        if 32 * np.count_nonzero(b) < b.size:
            return a @ sparse.csr_array(b)
    return a @ b
