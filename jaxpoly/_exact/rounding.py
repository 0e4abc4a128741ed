"""Folds linear steps into the layers that read them, with a bound on the error of each weight."""

from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np
from jaxtyping import Float, Int, Shaped
from scipy import sparse

from jaxpoly._errors import InputError
from jaxpoly._exact.network import ExactNetwork
from jaxpoly._layers.arrays import namespace
from jaxpoly._layers.layer import Layer
from jaxpoly._layers.steps import as_matrix, groups, merged

Errors = list[Float[Any, "*batch _rows _units"]]  # for each layer's kernel, with the bias as its last row

_ACCURACY = 2.0**-36  # relative, of each folded weight
_LEAST_SIZE = 2.0**-500  # the product of two such cannot underflow
_EXPONENT = 2047 << 52  # its bits in a float
_LARGE = 2**18  # entries


@np.errstate(all="ignore")
def without_steps(layers: Sequence[Layer]) -> tuple[list[Layer], Errors | None]:
    """A network or a stack, folded, and how far the true weights may be. That is None if they are the same.

    Each weight is right to 36 bits or more. So it has the true sign, and is zero only if the true one is.
    """
    layers = merged(layers)
    parts = parts_to_fold(layers)
    if len(parts) == len(layers):
        return layers, None
    matrices, errors = zip(*map(_folded, parts), strict=True)
    return as_layers(matrices, parts), [*errors]


def parts_to_fold(layers: Sequence[Layer]) -> list[Sequence[Layer]]:
    """A level or a difference of two logits keeps its layer, since the kernel does more with true weights."""
    if len(layers) > 1 and layers[-2].units <= 2 and not (layers[-2].neurons or layers[-1].neurons):
        return [*groups(layers[:-1]), layers[-1:]]
    return [*groups(layers)]


def as_layers(matrices: Sequence[Any], parts: Sequence[Sequence[Layer]]) -> list[Layer]:
    pairs = zip(matrices, parts, strict=True)
    return [Layer(matrix[..., :-1, :], matrix[..., -1, :], part[-1].slopes) for matrix, part in pairs]


def multiplied_out(steps: Sequence[Layer]) -> tuple[Any, Any]:
    """Their product as one matrix, and a bound on the error of each entry. They may be traced."""
    matrix = as_matrix(steps[0])
    error = namespace(matrix).zeros(matrix.shape)
    for layer in steps[1:]:
        matrix, error = through(matrix, error, layer)
    return matrix, error


def exact_columns(
    steps: Sequence[Layer], units: Int[np.ndarray, " n"]
) -> tuple[Shaped[np.ndarray, "n rows"], Fraction]:
    """These units of the last layer, as integer maps of the first one's inputs, and their common factor."""
    return ExactNetwork(steps).unit_maps(np.zeros((len(units), 0), bool), len(steps) - 1, units)


def _folded(steps: Sequence[Layer]) -> tuple[np.ndarray, np.ndarray]:
    matrix, error = multiplied_out(steps)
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


def through(matrix: Any, error: Any, layer: Layer) -> tuple[Any, Any]:
    """Products of numbers on coarse grids add up exactly, so only the small rest of each factor rounds."""
    kernel = layer.kernel
    terms = kernel.shape[-2]
    bits = (53 - terms.bit_length()) // 2
    left, right = _leading(matrix, bits, -1), _leading(kernel, bits, -2)
    left_rest, right_rest = matrix - left, kernel - right
    product = _times(left, right) + (_times(left_rest, right) + _times(matrix, right_rest))

    roundoff = (terms + 4) * 2.0**-52
    is_present = (matrix != 0) | (error != 0)
    spread = 1.01 * error + roundoff * abs(left_rest) + _LEAST_SIZE * is_present
    error = _times(spread, namespace(kernel).maximum(abs(kernel), _LEAST_SIZE) * (kernel != 0))
    error += roundoff * _times(abs(matrix), abs(right_rest)) + 2.0**-52 * abs(product)
    is_bias = np.arange(product.shape[-2])[:, None] == product.shape[-2] - 1
    product += is_bias * layer.bias[..., None, :]
    return product, error + is_bias * 2.0**-52 * abs(product)


def _leading(values: Any, bits: int, axis: int) -> Any:
    """Cut down to a grid with so many bits below the largest entry along the axis. The rest is a float."""
    xp = namespace(values)
    power = (abs(values).max(axis, keepdims=True, initial=0).view(np.int64) & _EXPONENT).view(np.float64)
    grid = xp.maximum(power * 2.0 ** (1 - bits), _LEAST_SIZE)
    return xp.trunc(values / grid) * grid


def _times(a: Any, b: Any) -> Any:
    """Convolutions and normalisations are large, and nearly all zeros."""
    if namespace(a, b) is np and a.ndim == 2 and a.size > _LARGE:
        if 32 * np.count_nonzero(a) < a.size:
            return sparse.csr_array(a) @ b
        if 32 * np.count_nonzero(b) < b.size:
            return a @ sparse.csr_array(b)
    return a @ b
