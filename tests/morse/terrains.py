"""Small networks with many bars. Random ones seldom have more than one or two."""

import networks
import numpy as np

import jaxpoly

WIDTHS = {1: (1, 8, 8, 1), 2: (2, 7, 6, 1), 3: (3, 5, 4, 1), 4: (4, 5, 2, 1)}


def rugged(widths, seed=0):
    """The last layer is fitted so that the slopes of the hidden neurons nearly cancel."""
    *hidden, _ = networks.normal(widths, seed)
    rng = np.random.default_rng([seed, 2])
    x = rng.uniform(-2, 2, (60, widths[0]))
    for kernel, bias in hidden:
        x = np.maximum(x @ kernel + bias, 0)
    fit = np.linalg.lstsq(x - x.mean(0), rng.normal(size=(60, 1)))[0]
    return [*hidden, (fit + 1e-3 * rng.normal(size=fit.shape), rng.normal(size=1))]


def egg_box(d, knots=(-1, 0, 1)):
    """The sum over the axes of a zigzag that is 0, 1, 0 at the knots and rises beyond them."""
    kernel = np.kron(np.eye(d), [[-1, 1, 1, 1]])
    bias = np.tile([knots[0], *np.negative(knots)], d).astype(float)
    return [(kernel, bias), (np.tile([1.0, 1, -2, 2], d)[:, None], np.zeros(1))]


def bars_of(diagram):
    return sorted((k, *bar) for k, bars in enumerate(diagram) for bar in bars.tolist())


def in_box(params, reach=2, **options):
    return jaxpoly.complex_of(params, domain=jaxpoly.Box(-reach, reach), **options)
