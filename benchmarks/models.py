"""Flax models, as their users would write them."""

from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax
import numpy as np

from benchmarks.common import Layers


class MLP(nn.Module):
    widths: Sequence[int]

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        for width in self.widths[:-1]:
            x = nn.relu(nn.Dense(width)(x))
        return nn.Dense(self.widths[-1])(x)


class ResNet(nn.Module):
    """Two residual blocks with BatchNorm."""

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False) -> jax.Array:
        h = nn.Dense(16)(x)
        for _ in range(2):
            h += nn.Dense(16)(nn.relu(nn.BatchNorm(use_running_average=not train, momentum=0.9)(h)))
        return nn.Dense(1)(nn.relu(h))


class CNN(nn.Module):
    """For one 28 x 28 x 1 image."""

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        for features in (4, 8):
            x = nn.relu(nn.Conv(features, (3, 3), strides=2)(x))
        return MLP((32, 10))(x.reshape(-1))


def flax_stack(widths: Sequence[int], count: int, seed: int = 0) -> Any:
    """Default initializations, whose biases are all zero, with a leading axis over networks."""
    keys = jax.random.split(jax.random.key(seed), count)
    stack = jax.vmap(MLP(widths[1:]).init, in_axes=(0, None))(keys, np.zeros(widths[0], np.float32))
    return jax.block_until_ready(stack)


def flax_network(widths: Sequence[int]) -> Layers:
    params = jax.device_get(flax_stack(widths, 1))["params"]
    layers = (params[f"Dense_{i}"] for i in range(len(params)))
    return [(layer["kernel"][0], layer["bias"][0]) for layer in layers]
