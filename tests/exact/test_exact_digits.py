from fractions import Fraction

import numpy as np
import pytest

from jaxpoly._exact.digits import integer_matrix


@pytest.mark.parametrize("spread", [0, 30, 1000])
@pytest.mark.parametrize(("size", "share"), [(5, 1), (40, 1), (40, 0.03)], ids=["small", "dense", "sparse"])
def test_a_matrix_of_floats_times_integers_is_exact(size, share, spread):
    rng = np.random.default_rng(spread)
    matrix = np.ldexp(rng.normal(size=(size, size)), rng.integers(-spread, spread + 1, (size, size)))
    matrix *= rng.random(matrix.shape) < share
    matrix[0], matrix[-1, -1] = -np.nextafter(2.0**spread, 0), 1  # the first row's digits are all full
    other = rng.integers(-(2**62), 2**62, (size, 3)).astype(object) ** 3
    other[:, 0] = 2**191 - 1
    integers, scale = integer_matrix(matrix)
    assert (integers @ other == np.frompyfunc(Fraction, 1, 1)(matrix) @ other * scale).all()
