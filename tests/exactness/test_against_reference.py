"""Cells, incidence, vertices and topology equal those of the exact reference."""

from fractions import Fraction

import networks
import numpy as np
import pytest
from exactness.compare import assert_exact, check, complex_of, draw, draw_box
from reference import Reference, vertices_by_lemma_23

from jaxpoly import JaxpolyError


@pytest.mark.parametrize("kind", networks.MAKERS)
@pytest.mark.parametrize("boxed", [False, True], ids=["whole", "box"])
@pytest.mark.parametrize("d", [1, 2, 3, pytest.param(4, marks=pytest.mark.slow)])
def test_seeded_networks(d, boxed, kind):
    seed = list(networks.MAKERS).index(kind) + d + 100 * boxed
    check(draw(kind, d, seed), draw_box(d, seed) if boxed else None)


@pytest.mark.parametrize("kind", networks.MAKERS)
def test_every_strategy(kind, strategy):
    for seed, box in enumerate([None, (-1.0, 1.5)]):
        check(networks.MAKERS[kind]((3, 4, 3, 1), 3 * seed), box)


@pytest.mark.parametrize("widths", [(1, 4, 4, 1), (2, 4, 3, 3, 1), (3, 4, 2, 1)])
def test_all_combinations_in_all_regions_give_the_same_vertices(widths):
    layers = networks.normal(widths, seed=23)
    cx, expected = complex_of(layers), vertices_by_lemma_23(layers)
    rows = [tuple(row) for row in cx.signs.tolist()]
    assert sorted(rows) == sorted(expected)
    np.testing.assert_allclose(cx.vertices, np.array([expected[row] for row in rows], float), 1e-9, 1e-9)


@pytest.mark.parametrize("slope", [0.25, -1.0, 1.0])
def test_negative_slope(slope):
    layers = networks.integer((2, 5, 4, 1), seed=1)
    assert_exact(complex_of(layers, negative_slope=slope), Reference(layers, negative_slope=slope))


@pytest.mark.parametrize(("output", "mix"), [(1, [0, 1, 0]), ((2, 0), [-1, 0, 1])])
def test_level_of_a_chosen_output(output, mix):
    *hidden, (kernel, bias) = layers = networks.integer((2, 5, 4, 3), seed=2)
    mix = np.array(mix)[:, None]
    folded = [*hidden, (kernel @ mix, bias @ mix - 1.5)]
    assert_exact(complex_of(layers, output=output, level=1.5), Reference(folded))


def test_a_denormal_slope_is_not_zero():
    layers = networks.normal((2, 3, 3, 1), seed=1)
    check([(k, b, np.full(len(b) if len(b) > 1 else 0, 1e-310)) for k, b in layers], (-2.0, 2.0))
    with pytest.raises(JaxpolyError, match="beyond 1e308"):
        complex_of(layers, negative_slope=1e-310)


@pytest.mark.slow
def test_seventy_layers():
    check([(np.abs(kernel), bias) for kernel, bias in networks.normal((1, *[2] * 70, 1))])


@pytest.mark.parametrize("seed", range(6))
def test_a_solution_is_not_taken_for_its_antipode(seed):
    """A logit's slope all but cancels, so that floats put its crossing at the wrong end of the line."""
    rng = np.random.default_rng(seed)
    a, w = rng.uniform(0.5, 1, 8), rng.uniform(0.5, 1, 8) * [1, 1, 1, -1, -1, -1, 1, 1]
    for n, target in ((6, 0), (7, 1e-19)):
        w[n] = (target - float(sum(Fraction(x) * Fraction(y) for x, y in zip(a[:n], w, strict=False)))) / a[n]
    middle, last = np.zeros((8, 8)), np.zeros((8, 3))
    middle[1], last[:, 0], last[0, 2] = a, w, 1
    first = np.array([[0.9] + [0.5] * 7]), np.array([1e20, 0, 1, 1, 1, 1, 1, 1])
    check([first, (middle, np.zeros(8)), (last, np.array([-1e-8, 0, -100]))])
