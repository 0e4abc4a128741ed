"""Checks that need no reference, on networks larger than it handles quickly."""

from itertools import pairwise
from math import comb

import networks
import numpy as np
import pytest
from exactness.compare import cells_of, complex_of

KINDS = ["normal", "integer", "zero_bias", "sparse", "twins", "near_concurrent"]
WIDTHS = [(2, 8, 8, 8, 8, 1), (3, 8, 7, 6, 1), (4, 6, 5, 1)]
CUBE = (-1.0, 1.0)


@pytest.fixture(scope="module", params=[(kind, widths) for kind in KINDS for widths in WIDTHS], ids=str)
def layers(request):
    kind, widths = request.param
    return networks.MAKERS[kind](widths, seed=4)


@pytest.fixture(scope="module", params=[None, CUBE], ids=["whole", "box"])
def box(request):
    return request.param


@pytest.fixture(scope="module")
def cx(layers, box):
    return complex_of(layers, box)


def alternating_sum(counts):
    return sum((-1) ** k * count for k, count in enumerate(counts))


def test_euler_characteristics(cx, box):
    assert alternating_sum(cx.f_vector) == (1 if box else (-1) ** cx.dimension)
    for closed in (cx.decision_boundary(), cx.sublevel_set()):
        assert alternating_sum(closed.betti(compactified=True)) == alternating_sum(closed.f_vector) + 1


def test_the_boundary_of_a_boundary_is_zero(cx):
    maps = [cx.boundary_matrix(k + 1).astype(int) for k in range(cx.dimension)]
    for lower, upper in pairwise(maps):
        assert set((lower @ upper).data) == {2}


def test_permuting_and_rescaling_neurons_changes_nothing(cx, layers, box):
    rng = np.random.default_rng(0)
    orders = [np.arange(cx.dimension), *(rng.permutation(len(bias)) for _, bias in layers)]
    permuted = [(k[i][:, j], b[j]) for (k, b), (i, j) in zip(layers, pairwise(orders), strict=True)]
    starts = np.cumsum([0, *(len(bias) for _, bias in layers[:-1])])
    columns = np.hstack([start + order for start, order in zip(starts, orders[1:], strict=True)])

    other = complex_of(networks.rescale(permuted), box)
    for k in range(cx.dimension + 1):
        expected = [(tuple(signs[c] for c in columns), walls) for signs, walls in cells_of(cx, k)]
        assert sorted(cells_of(other, k)) == sorted(expected)
    assert other.decision_boundary().betti() == cx.decision_boundary().betti()


def test_volumes_add_up_to_the_box(layers):
    cx = complex_of(layers, CUBE)
    assert cx.linear_regions().volumes().sum() == pytest.approx(2**cx.dimension, rel=1e-9)


@pytest.mark.parametrize("d", [1, 2, 3, 4])
def test_one_generic_layer_gives_binomial_counts(d):
    n = 8
    hidden, (kernel, _) = networks.normal((d, n, 1), seed=d)
    cx = complex_of([hidden, (np.abs(kernel), np.ones(1))])  # A positive output cuts nothing.
    # Each k-flat is the meet of d - k hyperplanes, and is cut by the others.
    expected = [comb(n, d - k) * sum(comb(n - d + k, i) for i in range(k + 1)) for k in range(d + 1)]
    assert list(cx.f_vector) == expected


@pytest.mark.parametrize("widths", [(1, 8, 8, 1), *WIDTHS])
def test_a_generic_boundary_with_c_components_leaves_one_more_piece(widths, box):
    for seed in range(4):
        cx = complex_of(networks.normal(widths, seed), box)
        pieces = cx.sublevel_set().betti()[0] + cx.superlevel_set().betti()[0]
        assert pieces == sum(cx.decision_boundary().components()) + 1
