"""Small complexes of every kind, which share a few compiled programs."""

from functools import cache

import numpy as np
from networks import MAKERS

import jaxpoly

WIDTHS = {1: (1, 5, 4, 1), 2: (2, 5, 4, 1), 3: (3, 5, 4, 1)}
GENERIC = ["normal", "leaky", "skip", "classifier"]
DEGENERATE = ["integer", "ternary", "integer_leaky", "integer_skip", "integer_classifier"]
DEGENERATE += ["zero_bias", "sparse", "twins", "dead", "plateau", "low_rank"]
DELICATE = ["tenths", "near_parallel", "near_concurrent", "tiny_biases", "rescaled"]
BOX = jaxpoly.Box(-2, 2)


@cache
def drawn(kind, d, seed=0, domain=BOX):
    layers = MAKERS[kind](WIDTHS[d], seed)
    return jaxpoly.complex_of(jaxpoly.Network(layers) if len(layers[0]) == 3 else layers, domain=domain)


def sum_of_kinks(normals, offsets, weights, bias):
    """F(x) = bias + sum of weight * relu(normal @ x + offset), through a second layer that cuts nothing."""
    normals, weights = np.array(normals, float), np.array(weights, float)
    first = (normals.T, np.zeros(len(normals)) + offsets, np.zeros(len(normals)))
    return jaxpoly.Network([first, (weights[:, None], [bias], []), ([[1.0]], [0.0], [])])


def diamond(d, radius=1.0):
    """F(x) = |x|_1 - radius."""
    return sum_of_kinks(np.vstack([np.eye(d), -np.eye(d)]), 0, np.ones(2 * d), -radius)


def pre_activations(network, x):
    values = []
    for layer in network.layers:
        z = x @ layer.kernel + layer.bias
        values.append(z[:, : layer.neurons])
        x = layer.activate(z)
    return np.hstack(values), x
