"""Seeded makers of small networks, generic and not.

A maker takes the widths `(d, *hidden, outputs)` and a seed. It returns a list of `(kernel, bias)`, except
for `leaky`, `skip` and their integer forms, whose `(kernel, bias, slopes)` go to `jaxpoly.Network`.
"""

from itertools import pairwise

import numpy as np


def normal(widths, seed=0):
    rng = np.random.default_rng(seed)
    return [(rng.normal(size=shape), rng.normal(size=shape[1])) for shape in pairwise(widths)]


def integer(widths, seed=0, largest=2):
    rng = np.random.default_rng(seed)

    def draw(shape):
        return rng.integers(-largest, largest + 1, size=shape).astype(float)

    return [(draw(shape), draw(shape[1])) for shape in pairwise(widths)]


def ternary(widths, seed=0):
    return integer(widths, seed, largest=1)


def tenths(widths, seed=0):
    """Degenerate in decimal. The nearest floats keep some of the coincidences and just miss others."""
    return [(kernel / 10, bias / 10) for kernel, bias in integer(widths, seed, largest=3)]


def zero_bias(widths, seed=0):
    return [(kernel, np.zeros_like(bias)) for kernel, bias in normal(widths, seed)]


def some_zero_biases(widths, seed=0):
    rng = _second_stream(seed)
    return [(kernel, bias * (rng.random(bias.shape) < 0.5)) for kernel, bias in normal(widths, seed)]


def sparse(widths, seed=0, kept=0.5):
    rng = _second_stream(seed)
    return [tuple(a * (rng.random(a.shape) < kept) for a in layer) for layer in normal(widths, seed)]


def twins(widths, seed=0):
    """The last neuron of each hidden layer is a multiple of the first, positive or negative."""
    rng, layers = _second_stream(seed), normal(widths, seed)
    for kernel, bias in layers[:-1]:
        factor = rng.choice([1, -1, 2, -0.5])
        kernel[:, -1], bias[-1] = factor * kernel[:, 0], factor * bias[0]
    return layers


def dead(widths, seed=0):
    """One neuron of each hidden layer is constant: negative, positive or identically zero."""
    rng, layers = _second_stream(seed), normal(widths, seed)
    for kernel, bias in layers[:-1]:
        neuron = rng.integers(len(bias))
        kernel[:, neuron], bias[neuron] = 0, rng.integers(-1, 2)
    return layers


def plateau(widths, seed=0):
    """The output is zero wherever the last hidden layer is inactive, which its biases make likely."""
    layers = normal(widths, seed)
    for _, bias in layers[-2:-1]:
        bias[:] = -np.abs(bias)
    layers[-1][1][:] = 0
    return layers


def low_rank(widths, seed=0):
    """The first layer has rank below d, along no axis, so R^d has no vertices."""
    rng, layers = _second_stream(seed), normal(widths, seed)
    d, rank = widths[0], rng.integers(min(1, widths[0] - 1), widths[0])
    kernel = rng.integers(-3, 4, size=(d, rank)) @ rng.integers(-64, 65, size=(rank, widths[1]))
    return [(kernel / 64, layers[0][1]), *layers[1:]]


def near_parallel(widths, seed=0):
    """The last neuron of each hidden layer is 1e-13 from parallel to the first."""
    rng, layers = _second_stream(seed), normal(widths, seed)
    for kernel, _ in layers[:-1]:
        kernel[:, -1] = kernel[:, 0] + 1e-13 * rng.normal(size=len(kernel))
    return layers


def near_concurrent(widths, seed=0):
    """Every bent hyperplane passes through one point, but for the rounding of its bias."""
    layers, x = normal(widths, seed), _second_stream(seed).uniform(-1, 1, size=widths[0])
    for kernel, bias in layers:
        bias[:] = -x @ kernel
        x = np.zeros_like(bias)
    return layers


def tiny_biases(widths, seed=0):
    return [(kernel, 1e-14 * bias) for kernel, bias in normal(widths, seed)]


def far_away(widths, seed=0):
    """Vertices near 1e9."""
    return [(kernel, 1e9 * bias) for kernel, bias in normal(widths, seed)]


def rescaled(widths, seed=0):
    return rescale(normal(widths, seed), seed)


def rescale(layers, seed=0):
    """The same function, with each hidden neuron scaled by 2^30 or 2^-30."""
    rng, result, incoming = _second_stream(seed), [], np.ones(len(layers[0][0]))
    for depth, (kernel, bias) in enumerate(layers, 1):
        scale = 2.0 ** (rng.choice([-30, 30], size=len(bias)) * (depth < len(layers)))
        result.append((kernel / incoming[:, None] * scale, bias * scale))
        incoming = scale
    return result


def classifier(widths, seed=0, base=normal):
    """With two to four logits in place of the last width."""
    return base((*widths[:-1], 2 + seed % 3), seed)


def integer_classifier(widths, seed=0):
    return classifier(widths, seed, base=ternary)


def leaky(widths, seed=0, base=normal):
    """Each neuron has a slope of its own: ReLU, leaky, abs, linear or steeper on the left."""
    rng = _second_stream(seed)
    *hidden, output = base(widths, seed)
    bent = [(k, b, rng.choice([0, 0.01, 0.5, -1, 1, 2], size=len(b))) for k, b in hidden]
    return [*bent, (*output, np.zeros(0))]


def integer_leaky(widths, seed=0):
    return leaky(widths, seed, base=integer)


def skip(widths, seed=0, base=normal):
    """Each hidden layer also carries d affine units, unbent, to the next."""
    d, *hidden, outputs = widths
    layers = base((d, *(width + d for width in hidden), outputs), seed)
    return [(k, b, np.zeros(width)) for (k, b), width in zip(layers, [*hidden, 0], strict=True)]


def integer_skip(widths, seed=0):
    return skip(widths, seed, base=ternary)


def theorem_15_pair():
    """Two generic 2-3-1 networks whose 11 regions have the same sign sequences.

    The decision boundary of the first is a closed loop, and that of the second an unbounded line.
    """
    hidden = (np.array([[-1.0, 0, -1], [0, -1, -1]]), np.array([-1.0, 0, 1]))
    loop = [hidden, (np.array([[3.0], [3], [-2]]), np.array([2.0]))]
    line = [hidden, (np.array([[2.0], [3], [-2]]), np.array([3.0]))]
    return loop, line


def _second_stream(seed):
    return np.random.default_rng([seed, 1])


MAKERS = {
    maker.__name__: maker
    for maker in (
        *(normal, leaky, skip, classifier),
        *(integer, ternary, integer_leaky, integer_skip, integer_classifier),
        *(zero_bias, some_zero_biases, sparse, twins, dead, plateau, low_rank),
        *(tenths, near_parallel, near_concurrent, tiny_biases, far_away, rescaled),
    )
}
