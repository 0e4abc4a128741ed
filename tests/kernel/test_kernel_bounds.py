"""Every stated error is at least the true one, and every certified sign is exact, on hard networks.

test_kernel_terms.py takes the bound apart.
"""

from dataclasses import replace

import networks
import numpy as np
import pytest
import strategies
from exact_vertices import assert_certified
from exactness.compare import as_params

import jaxpoly
from jaxpoly import Box
from jaxpoly._kernel import weights
from jaxpoly._kernel.zeros import largest_primes
from jaxpoly._problem import Problem

SQUARE = Box(-1, 1)
NARROW = (2, 16, 16, 16, 1)


def lively(widths, seed=0, centre=0.0, reach=1.0):
    """Each neuron bends within reach of the centre, however deep it lies."""
    rng = np.random.default_rng(seed)
    x = centre + reach * rng.uniform(-1, 1, (64, widths[0]))
    layers = []
    for kernel, _ in networks.normal(widths, seed):
        kernel *= np.sqrt(2 / len(kernel))
        bias = -np.quantile(x @ kernel, 0.2, 0)
        layers.append((kernel, bias))
        x = np.maximum(x @ kernel + bias, 0)
    return layers


def ill_conditioned(widths):
    """The first layer's lines meet at angles of a thousandth or less."""
    (kernel, bias), *rest = lively(widths)
    return [(np.array([[1, 1], [1, 1 + 3e-3]]) @ kernel, bias), *rest]


def with_stable_pairs(widths, pairs, mix=1.0):
    """The first layer gains neurons that keep one sign in the square, in pairs that nearly cancel."""
    rng = np.random.default_rng(0)
    (k0, b0), (k1, b1), *rest = lively(widths)
    extra = rng.uniform(-1, 1, (2, pairs))
    mixed = mix * rng.normal(size=(pairs, widths[2])) / pairs
    first = np.hstack([k0, extra, extra + 1e-3 / mix]), np.r_[b0, np.full(2 * pairs, 3.0)]
    return [first, (np.vstack([k1, mixed, -mixed]), b1), *rest]


HARD = {
    "ill-conditioned": (lambda: ill_conditioned(NARROW), None),
    "deep": (lambda: lively((2, *[10] * 30, 1)), Box(-0.28, 0.28)),
    "wide": (lambda: lively((2, 40, 40, 40, 1)), Box(-0.5, 0.5)),
    "vast box": (lambda: lively(NARROW), Box(-1e15, 1e15)),
    "small distant box": (lambda: lively(NARROW, centre=1e3, reach=1e-2), Box(1e3 - 1e-2, 1e3 + 1e-2)),
    "folded": (lambda: with_stable_pairs((2, 24, 24, 1), 400), SQUARE),
    "leaky": (lambda: networks.leaky(NARROW), None),
}


@pytest.mark.parametrize("way", strategies.NAMES[:2])
@pytest.mark.parametrize("name", HARD)
def test_hard_networks_are_certified_by_the_kernel(name, way):
    make, domain = HARD[name]
    with strategies.using(way, few_doubts=0):
        cx = jaxpoly.complex_of(as_params(make()), domain=domain)
    assert_certified(cx, sample=40)
    assert cx.stats.host_vertices < 0.01 * len(cx.vertices)


@pytest.fixture(params=strategies.NAMES[:2])
def slower_tiers(request):
    """Even one doubt is worth them."""
    with strategies.using(request.param, few_doubts=0):
        yield


@pytest.mark.parametrize("kind", networks.MAKERS)
def test_every_kind_is_certified_after_the_slower_tiers(kind, slower_tiers):
    for domain in (SQUARE, None):
        assert_certified(jaxpoly.complex_of(as_params(networks.MAKERS[kind]((2, 5, 4, 1))), domain=domain))


@pytest.mark.slow
def test_deep_degenerate_networks_are_certified_after_the_slower_tiers(slower_tiers):
    assert_certified(jaxpoly.complex_of(networks.ternary((2, *[6] * 30, 1), seed=1), domain=SQUARE))


def extreme(seed):
    """Small whole weights, some of which are moved by up to 1000 binary places. So are the slopes."""
    rng = np.random.default_rng(seed)

    def moved(array):
        places = rng.choice([-1070, -1000, -500, -130, -60, -30, 30, 130], array.shape)
        return np.ldexp(array, places * (rng.random(array.shape) < 0.25))

    return [tuple(map(moved, layer)) for layer in networks.integer_leaky((2, 3, 3, 3, 1), seed)]


@pytest.mark.parametrize("domain", [SQUARE, Box(0, 1e-300), Box(-1e300, 1e300)], ids=["unit", "tiny", "vast"])
def test_weights_and_slopes_that_underflow_or_overflow(domain, slower_tiers):
    for seed in range(12):
        assert_certified(jaxpoly.complex_of(jaxpoly.Network(extreme(seed)), domain=domain))


def test_an_error_that_would_underflow():
    layers = [(np.array([[3.0, 7], [5, -11]]), np.array([-1e-307, 3e-308])), (np.ones((2, 1)), np.ones(1))]
    assert_certified(jaxpoly.complex_of(layers, domain=Box(-1e-305, 1e-305)))


def test_a_value_that_fades_past_the_least_float_is_no_zero():
    """Each layer multiplies a carried unit by 2^-200, and adds a neuron that is switched off."""
    fading = np.array([[0, 1], [0, 2.0**-200]]), np.array([-1.0, 0]), np.zeros(1)
    first = np.zeros((1, 2)), np.array([-1.0, 1]), np.zeros(1)
    last = np.ones((2, 1)), np.zeros(1), np.zeros(0)
    cx = jaxpoly.complex_of(jaxpoly.Network([first, *[fading] * 29, last]), domain=SQUARE)
    assert cx.signs[:, -1].tolist() == [1, 1]


def test_cancellation_in_the_folded_neurons():
    layers = with_stable_pairs((2, 24, 24, 1), 400, mix=1e6)
    assert_certified(jaxpoly.complex_of(layers, domain=SQUARE), sample=20)


def test_cancellation_in_the_assembly_is_measured_by_the_refinement():
    """The filter's bound on these vertices is far above 1e-9, and their true error is not."""
    cx = jaxpoly.complex_of(with_stable_pairs((2, 8, 16, 1), 4, mix=1e4), domain=SQUARE)
    assert_certified(cx)
    assert cx.stats.host_vertices < 0.05 * len(cx.vertices)


@pytest.mark.parametrize("declared", ["as roundoff", "as errors"])
@pytest.mark.parametrize("kind", ["normal", "integer", "integer_leaky", "near_concurrent"])
def test_a_device_that_errs_as_much_as_it_may(kind, declared, monkeypatch):
    """Real rounding stays far below the bound. Here each weight is off by all that is allowed."""
    rng = np.random.default_rng(0)
    relative = 2.0**-36
    prepare = Problem.weights
    if declared == "as roundoff":  # which is at least 13 units here
        monkeypatch.setattr(weights, "UNIT_ROUNDOFF", relative / 13)

    def off(array):
        return array * (1 + 0.99 * relative * rng.choice([-1, 1], array.shape))

    def sloppy(problem, *arguments):
        layers = [layer._replace(kernel=off(layer.kernel), bias=off(layer.bias)) for layer in problem.layers]
        share = relative * (declared == "as errors")
        errors = [share * np.abs(np.vstack([layer.kernel, layer.bias])) for layer in layers]
        return prepare(replace(problem, layers=layers, errors=errors), *arguments)

    monkeypatch.setattr(Problem, "weights", sloppy)
    for seed in range(3):
        layers = networks.MAKERS[kind]((2, 4, 4, 1), seed)
        assert_certified(jaxpoly.complex_of(as_params(layers), domain=SQUARE))


@pytest.mark.parametrize("exponent", [-48, 0, 976], ids=["fractions", "whole numbers", "the largest floats"])
def test_a_multiple_of_the_first_primes_is_no_zero(exponent, slower_tiers):
    """The output is a multiple of 14 primes that no float can tell from zero, beside two ones that cancel."""
    slopes = np.ldexp(largest_primes(24, 14).reshape(7, 2).prod(1), exponent)[:, None]
    layers = [(np.eye(2, 4, 3), np.array([-1.0, -1, -1, 0]), np.ones(1))]  # the last unit carries x
    same = np.array([[1.0, 0, 0, 0], [0, 3, -2, 0], [0, -2, 3, 0], [0, 0, 0, 1]])
    layers += [(same, np.zeros(4), slope) for slope in slopes]
    layers += [(np.eye(4)[::-1], np.zeros(4), np.zeros(1))]  # its vertices lack only the output's sign
    layers += [(np.array([[0], [1], [-1], [2.0**-50]]), np.zeros(1), np.zeros(0))]
    cx = jaxpoly.complex_of(jaxpoly.Network(layers), domain=SQUARE)
    assert cx.signs[:, -1].tolist() == [-1] * 6
