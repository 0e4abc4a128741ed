"""Equivalence, rounding, and results that are shared between threads and processes."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import networks
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxpoly import Box, InputError
from jaxpoly.tropical import Polynomial, Polytope, _points, rational_of, zonotope

LAYERS = networks.normal((2, 6, 5, 1))
BOX = Box(-1, 1)


def with_units(layers, kernel, bias, outgoing):
    """More units in the first layer."""
    (first, offsets), (second, next_offsets), *rest = layers
    wider = np.hstack([first, kernel]), np.append(offsets, bias)
    return [wider, (np.vstack([second, outgoing]), next_offsets), *rest]


@pytest.fixture
def no_products(monkeypatch):
    monkeypatch.setattr(_points, "MAX_SUMS", 0)


def test_equal_networks_with_different_terms(no_products):
    nu = rational_of(LAYERS)
    twice = rational_of(with_units(LAYERS, [[1, 1], [2, 2]], [1, 1], [[1] * 5, [-1] * 5]))
    assert twice != nu and twice.equivalent(nu) and nu.essential().equivalent(twice.essential())
    deeper = rational_of([*LAYERS[:2], (LAYERS[2][0] * [1, -1], LAYERS[2][1] * [1, -1]), ([[1], [-1]], [0])])
    assert deeper.equivalent(nu) and pickle.loads(pickle.dumps(nu)).equivalent(deeper)
    assert nu.equivalent(nu) and not nu.equivalent(rational_of(networks.normal((2, 6, 5, 1), 1)))


def test_a_difference_behind_layers_that_both_share(no_products):
    first, *rest = LAYERS
    for outgoing, is_equal in ([[1], [-1]], True), ([[1], [-1 + 2.0**-50]], False):
        # Two more neurons, which are active only far beyond the samples.
        wider = [first, *with_units(rest, np.ones((6, 2)), [-1e12] * 2, outgoing)]
        assert rational_of(wider).equivalent(rational_of(LAYERS)) == is_equal


def test_on_a_domain_the_terms_beyond_it_do_not_count():
    """The same function everywhere, though the terms that each has in the box part ways outside it."""
    nu = rational_of(LAYERS, domain=BOX)
    twice = rational_of(with_units(LAYERS, [[1, 1], [2, 2]], [1, 1], [[1] * 5, [-1] * 5]), domain=BOX)
    far = 100 * np.random.default_rng(0).normal(size=(50, 2))
    assert not np.allclose(*(each.numerator(far) - each.denominator(far) for each in (nu, twice)))
    assert twice.equivalent(nu)


def test_a_difference_that_no_sample_would_meet(no_products):
    # A tent of width 2^-39 is added to the next layer's inputs.
    offsets = -0.5 - 2.0**-40 * np.arange(3)
    bumped = with_units(LAYERS, [[1, 1, 1], [0, 0, 0]], offsets, np.outer([1, -2, 1], np.ones(5)))
    assert not rational_of(bumped).equivalent(rational_of(LAYERS))
    left = Box(-1, 0.5)
    assert rational_of(bumped, domain=left).equivalent(rational_of(LAYERS, domain=left))


@pytest.mark.slow
def test_the_parts_of_a_network_are_not_taken_for_the_network():
    nu, other = rational_of(LAYERS), rational_of(with_units(LAYERS, [[1], [0]], [-1e9], np.ones((1, 5))))
    assert not (nu.numerator / other.denominator).equivalent(nu)
    assert (nu.numerator / nu.numerator).equivalent(0)
    assert not (nu.denominator / nu.numerator).equivalent(nu)


def test_maps_are_compared_output_by_output(no_products):
    layers = networks.normal((2, 4, 3, 3))
    swapped = [*layers[:2], (layers[2][0][:, ::-1], layers[2][1][::-1])]
    assert rational_of(layers).equivalent(rational_of(layers))
    assert not rational_of(layers).equivalent(rational_of(swapped))
    with pytest.raises(InputError, match="3 outputs"):
        rational_of(layers).equivalent(rational_of(LAYERS))


@pytest.mark.parametrize("slope", [0, *(pytest.param(a, marks=pytest.mark.slow) for a in (0.1, -1))])
def test_rounding_to_a_denominator(slope):
    nu = rational_of(LAYERS, domain=BOX, negative_slope=slope, thresholds=0.25)
    scaled = nu.scale_to_integers(denominator=100)
    function, scale, layer_scales, kernels, biases, thresholds, *_ = scaled
    assert layer_scales == ([100, 1000, 1000] if slope == 0.1 else [100] * 3)
    assert all(type(power) is int for exponents in function.numerator.terms() for power in exponents)
    changes = [
        np.abs(k / s - layer[0]).max() for k, s, layer in zip(kernels, layer_scales, LAYERS, strict=True)
    ]
    assert max(changes) - 1e-15 <= scaled.weight_error <= 0.005

    grid = np.stack(np.meshgrid(*[np.linspace(-1, 1, 201)] * 2), -1)
    sampled = np.abs(function(grid) / scale - nu(grid)).max()
    assert 0.9 * scaled.error < sampled <= scaled.error + 1e-14
    point = value = np.array([Fraction(1, 3), Fraction(-2, 5)])
    a = Fraction(str(slope))
    for kernel, bias, limits in zip(kernels, biases, thresholds, strict=True):
        z = value @ kernel + bias
        value = a * z + (1 - a) * np.maximum(z, limits)
    f, g = function.numerator.terms(), function.denominator.terms()
    assert value[0] == max(c + point @ e for e, c in f.items()) - max(c + point @ e for e, c in g.items())
    assert pickle.loads(pickle.dumps(scaled)).error == scaled.error


@pytest.mark.slow
def test_the_error_of_rounding_without_a_domain():
    assert rational_of(LAYERS).scale_to_integers().error == 0
    assert rational_of(LAYERS).scale_to_integers(10).error == np.inf
    assert rational_of(networks.integer((2, 6, 5, 1))).scale_to_integers(3).error == 0
    several = rational_of(networks.normal((2, 4, 3, 3)), domain=BOX)
    scaled = several.scale_to_integers(1000)
    assert_allclose(scaled.function([0.3, 1]) / scaled.scale, several([0.3, 1]), atol=scaled.error)


@pytest.mark.parametrize("denominator", [0, -3, 0.01, True, "10", 10**30])
def test_bad_denominators(denominator):
    with pytest.raises(InputError, match="denominator"):
        rational_of(LAYERS).scale_to_integers(denominator)


POINTS = np.random.default_rng(0).integers(0, 4, (60, 4))
RESULTS = {
    "polytope": (lambda: Polytope(POINTS), lambda p: p.f_vector),
    "zonotope": (lambda: zonotope(POINTS[:7]), lambda p: p.f_vector),
    "hypersurface": (
        lambda: Polynomial(POINTS[:, 0], POINTS[:, 1:]).hypersurface(),
        lambda s: s.rays.tolist(),
    ),
    "network": (lambda: rational_of(LAYERS), lambda nu: (nu.region_counts(), nu.hypersurface().f_vector)),
    "numerator": (lambda: rational_of(LAYERS).numerator, lambda f: f.dual_subdivision().cells(1)),
    "bends": (lambda: rational_of(LAYERS).hypersurface(), lambda s: s.weights.tolist()),
    "map": (lambda: rational_of(networks.normal((2, 4, 3, 3))), lambda nu: nu.region_counts()),
}


@pytest.mark.parametrize(("make", "read"), RESULTS.values(), ids=RESULTS)
def test_results_are_shared_and_copied_at_any_time(make, read):
    right, result = read(make()), make()
    copies = [pickle.loads(pickle.dumps(result)), copy.deepcopy(result)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(read, [result] * 4)) == [right] * 4
    copies += [pickle.loads(pickle.dumps(result)), copy.deepcopy(result)]
    assert list(map(read, copies)) == [right] * 4
