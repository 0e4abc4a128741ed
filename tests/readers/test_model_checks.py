"""The check of a reading: what it must notice, what it must let pass, and what it must leave alone."""

from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from readers.model_zoo import forward, pairs

from jaxpoly import InputError, Network
from jaxpoly._layers.layer import Layer
from jaxpoly._readers.builder import MismatchError, check_layers

check = partial(check_layers, eps=float(np.finfo(np.float32).eps), head=None, frame=None)


def deep(depth, width=32):
    """Float32 layers that keep the size of their values."""
    layers = pairs((2, *[width] * depth, 1))
    return [(np.float32(kernel * (2 / len(kernel)) ** 0.5), np.float32(bias / 10)) for kernel, bias in layers]


@pytest.mark.parametrize("depth", [1, 10, 100])
def test_rounding_passes_and_one_percent_does_not_at_any_depth(depth):
    weights = deep(depth)
    layers = Network.from_params(weights).layers
    check(layers, lambda x: forward(weights, np.float32(x)))
    with pytest.raises(MismatchError):
        check(layers, lambda x: 1.01 * forward(weights, np.float32(x)))


@pytest.mark.parametrize(
    "original",
    [
        lambda x: x.clip(None, 50),
        lambda x: x.clip(-1e5, None),
        lambda x: np.where(abs(x) < 1e-2, 0, x),
        lambda x: x + 1e-4,
        lambda x: x * np.nan,
    ],
)
def test_a_difference_at_any_scale_is_noticed(original):
    with pytest.raises(MismatchError):
        check([Layer(np.eye(1), np.zeros(1), np.zeros(0))], original)


@pytest.mark.parametrize("least", [np.finfo(np.float32).min, np.finfo(np.float64).min])
def test_a_clamp_at_the_least_float_hides_nothing(least):
    layers = [
        Layer(np.array([[-1.0, 1]]), np.array([least, 0.0]), np.zeros(1)),
        Layer(np.ones((2, 1)), np.zeros(1), np.zeros(0)),
    ]
    check(layers, lambda x: x)
    with pytest.raises(MismatchError):
        check(layers, lambda x: 1.01 * x)


def test_huge_terms_that_swallow_the_input_are_noticed():
    layers = [
        Layer(np.eye(1), np.full(1, 1e30), np.zeros(1)),
        Layer(np.eye(1), np.full(1, -1e30), np.zeros(0)),
    ]
    with pytest.raises(MismatchError):
        check(layers, lambda x: x)


@pytest.mark.parametrize("dtype", [jnp.float8_e4m3fn, jnp.float8_e5m2, jnp.float4_e2m1fn])
def test_a_cast_to_eight_bits_or_fewer_is_refused(dtype):
    with pytest.raises(InputError, match=f"casts to {np.dtype(dtype)}"):
        Network.from_function(lambda x: nn.relu(x).astype(dtype).astype(x.dtype), 1)


@pytest.mark.slow
def test_reading_keeps_the_programs_that_the_user_compiled(compilations):
    step, x, kernel = jax.jit(lambda x: 2 * x), jnp.ones(2), pairs()[0][0]
    step(x)
    Network.from_function(block := jax.checkpoint(lambda x: x @ kernel), 2)
    with compilations() as names:
        step(x)
    assert not names
    assert jnp.asarray(kernel).dtype == block(x).dtype == np.float32
