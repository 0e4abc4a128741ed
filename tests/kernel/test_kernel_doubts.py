"""The kernel's slower tiers settle what the filter doubts, exactly, and leave the host next to nothing."""

import networks
import numpy as np
import pytest
import strategies
from exactness.compare import assert_same_cells, assert_same_vertices, complex_of
from reference import Reference

import jaxpoly
from jaxpoly._kernel.zeros import largest_primes

BOX = (-2.0, 2.0)


@pytest.fixture(params=strategies.NAMES[:2])
def in_tiers(request):
    """Even the first doubt goes to the slower tiers. A compiled program then takes them into its loop."""
    with strategies.using(request.param, few_doubts=0):
        yield


def assert_exact(layers, box):
    cx = complex_of(layers, box)
    exact = Reference(layers, box)
    assert_same_cells(cx, exact)
    assert_same_vertices(cx, exact)
    return cx


def rounded_to_float32(layers):
    return [tuple(part.astype(np.float32).astype(float) for part in layer) for layer in layers]


def max_of_mins(seed):
    """max(min(a, b), min(a, c)), with each max or min written as four ReLUs."""
    [(kernel, bias)] = rounded_to_float32(networks.normal((2, 3), seed))
    kernel, bias, layers = kernel[:, [0, 1, 0, 2]], bias[[0, 1, 0, 2]], []
    for sign in (-1, 1):
        pairs = np.eye(len(bias) // 2)
        spread = np.kron(pairs, [[1, -1, 1, -1], [1, -1, -1, 1]])
        layers.append((kernel @ spread, bias @ spread))
        kernel, bias = np.kron(pairs, [[0.5], [-0.5], [sign / 2], [sign / 2]]), np.zeros(len(pairs))
    return [*layers, (kernel, bias)]


@pytest.mark.parametrize("box", [BOX, None])
@pytest.mark.parametrize("kind", ["ternary", "integer", "integer_skip", "integer_classifier"])
def test_whole_numbers_need_no_host(in_tiers, kind, box):
    cx = assert_exact(networks.MAKERS[kind]((2, 6, 5, 4, 1), seed=1), box)
    assert not cx.is_generic
    assert cx.stats.host_vertices == 0


@pytest.mark.parametrize("seed", range(3))
def test_max_and_min_need_no_host(in_tiers, seed):
    assert assert_exact(max_of_mins(seed), BOX).stats.host_vertices == 0


@pytest.mark.parametrize("kind", ["tenths", "near_concurrent", "integer_leaky", "tiny_biases"])
def test_what_is_nearly_zero_is_not_taken_for_zero(in_tiers, kind):
    assert_exact(networks.MAKERS[kind]((2, 6, 5, 4, 1), seed=1), BOX)


@pytest.mark.parametrize("size", range(21, 27))
def test_a_multiple_of_the_first_primes_is_not_taken_for_zero(in_tiers, size):
    """The third line misses the corner of the first two by a number that two of the primes divide."""
    gap = np.prod(largest_primes(size, 2).astype(float)) * 2.0**-110
    hidden = np.array([[1.0, 0, 1], [0, 1, -1]]), np.array([-1, -1, gap])
    cx = assert_exact([hidden, (np.ones((3, 1)), np.ones(1))], BOX)
    assert cx.stats.host_vertices > 0


def test_a_deep_network_settles_its_doubts_in_the_tiers(in_tiers):
    """The weights are so large that a bound for each unit alone is of no use in the later layers."""
    layers = rounded_to_float32(networks.normal((1, *[16] * 28, 1), seed=0))
    layers = [(kernel / 4, bias / 4) for kernel, bias in layers]
    cx = assert_exact(layers, BOX)
    assert cx.stats.launches <= 4  # a compiled program needs no help with them
    assert cx.stats.host_vertices <= len(cx.vertices) / 100


def test_a_deep_network_proves_its_zeros_in_the_tiers(in_tiers):
    cx = assert_exact(networks.ternary((1, *[4] * 14, 1), seed=3), BOX)
    assert not cx.is_generic
    assert cx.stats.host_vertices == 0


def test_a_batch_settles_its_doubts_in_the_tiers(in_tiers):
    members = [networks.ternary((2, 6, 5, 4, 1), seed) for seed in range(5)]
    batch = jaxpoly.complexes_of(members, domain=jaxpoly.Box(*BOX))
    for cx, layers in zip(batch, members, strict=True):
        assert_same_cells(cx, Reference(layers, BOX))
        assert cx.stats.host_vertices == 0


def test_rough_coordinates_are_refined_alone_and_in_a_batch():
    """Most of the vertices lie far out, where nearly parallel lines meet."""
    (kernel, bias), *later = networks.normal((2, 12, 6, 1), seed=0)
    layers = [(kernel[:, :1] + 1e-3 * kernel, bias), *later]
    exact = Reference(layers)
    for cx in (complex_of(layers), jaxpoly.complexes_of([layers, layers])[1]):
        assert_same_vertices(cx, exact)
        assert cx.stats.host_vertices <= len(cx.vertices) / 100


@pytest.mark.slow
def test_networks_that_go_in_turn_keep_their_places_between_launches():
    """The ternary ones stop for their doubts after most rounds, and the others finish at once."""
    members = [(networks.ternary if seed % 2 else networks.normal)((4, 8, 7, 1), seed) for seed in range(5)]
    with strategies.using("cpu"):
        batch = jaxpoly.complexes_of(members)
    for layers, cx, f_vector in zip(members, batch, batch.f_vectors, strict=True):
        alone = complex_of(layers)
        np.testing.assert_array_equal(cx.signs, alone.signs)
        np.testing.assert_allclose(cx.vertices, alone.vertices, 1e-9, 1e-9)
        assert tuple(f_vector) == tuple(len(alone.cells(k)) for k in range(5))


@pytest.mark.parametrize("seed", range(3))
def test_a_proof_that_many_rows_share_takes_no_near_twin_for_a_twin(seed):
    layers = networks.normal((2, 16, 16, 1), seed)
    for kernel, bias, *_ in layers[:-1]:
        kernel[:, 8:], bias[8:] = kernel[:, :8], bias[:8]
        bias[12:] = np.nextafter(bias[12:], np.inf)
    with strategies.using("numpy", few_doubts=np.inf):
        in_integers = jaxpoly.complex_of(layers)
    with strategies.using("numpy"):
        assert np.array_equal(jaxpoly.complex_of(layers).signs, in_integers.signs)
