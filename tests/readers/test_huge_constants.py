"""A bound or a mask as large as the float type allows drowns none of the values beside it."""

import jax.numpy as jnp
import numpy as np
import pytest
from readers.model_zoo import points

import jaxpoly
from jaxpoly import Box, Network

LEAST = np.finfo(np.float32).min
FIRST = np.array([True, False])
FUNCTIONS = {
    "floor": lambda x: jnp.maximum(x, LEAST),
    "ceiling": lambda x: jnp.minimum(x, -LEAST),
    "both": lambda x: jnp.clip(x, LEAST, -LEAST),
    "floor and a kink": lambda x: jnp.clip(x + 0.1, LEAST, 0.2),
    "kink and a ceiling": lambda x: jnp.clip(0.3 * x, -0.2, 1e20),
    "a bound for each": lambda x: jnp.clip(x, np.float32([LEAST, -1]), np.float32([1, -LEAST])),
    "twice": lambda x: (y := 2 * x).clip(LEAST) + y.clip(LEAST, 1),
    "masked maximum": lambda x: jnp.stack([jnp.where(mask, LEAST, x).max() for mask in (FIRST, ~FIRST)]),
    "masked minimum": lambda x: jnp.stack([jnp.where(mask, 1e30, x).min() for mask in (FIRST, ~FIRST)]),
    "added mask": lambda x: jnp.stack([((x + 0.1 + mask * -1e18) * 0.3).max() for mask in (FIRST, ~FIRST)]),
    "larger of two": lambda x: jnp.maximum(jnp.where(FIRST, LEAST, x), jnp.where(FIRST, 2 * x, LEAST)),
    "smaller of two": lambda x: jnp.minimum(jnp.where(FIRST, -LEAST, x), jnp.where(FIRST, 2 * x, -LEAST)),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_nothing_is_lost(name):
    function = FUNCTIONS[name]
    network = Network.from_function(function, 2)
    np.testing.assert_allclose(network(points()), [function(x) for x in points()], atol=1e-5)


def test_a_far_kink_is_still_a_kink():
    network = Network.from_function(lambda x: jnp.clip(x, LEAST, 0.25) - 0.125, 1)
    assert sorted(jaxpoly.complex_of(network).vertices.ravel()) == pytest.approx([LEAST, 0.125, 0.25])
    assert jaxpoly.complex_of(network, domain=Box(-1, 1)).extrema()[:2] == (-1.125, 0.125)
