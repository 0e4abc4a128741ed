"""The bounds of the backward passes hold in exact arithmetic."""

from itertools import product

import networks
import numpy as np
import pytest
from exactness.compare import as_params
from reference import to_fractions
from search.test_search_answers import KINDS, exact_outputs

from jaxpoly._network import read_layers
from jaxpoly._pieces.relaxation import Relaxation


def relaxed(layers, boxes):
    own = read_layers(as_params(layers))
    ranges = np.tile([[-np.inf], [np.inf]], (len(boxes), 1, sum(layer.units for layer in own)))
    return Relaxation(own, boxes, ranges)


@pytest.mark.parametrize("kind", KINDS)
@np.errstate(all="ignore")
def test_no_bound_is_passed_at_a_corner(kind):
    """In a tiny box, only the room for rounding lies between a bound and the truth."""
    rng = np.random.default_rng(0)
    layers = networks.MAKERS[kind]((2, 5, 5, 5, 2), 0)
    centres, halves = rng.normal(size=(8, 1, 2)), 10.0 ** -np.arange(0, 16, 2)[:, None, None]
    boxes = centres + halves * [[-1], [1]]
    relaxation, weights = relaxed(layers, boxes), rng.normal(size=(8, 2))
    least = relaxation.below(weights, np.zeros(8), np.arange(8)).least()
    rows = np.zeros((8, 2, 3))
    rows[..., :2] = rng.normal(size=(8, 2, 2))
    for index, box in enumerate(boxes):
        outputs = np.array([exact_outputs(layers, corner) for corner in product(*box.T)])
        true = min(outputs @ to_fractions(weights[index]))
        assert least[index] <= true
        assert index < 6 or true - least[index] < 1e-9 * max(abs(true), 1)
        # Both rows are only just met at the first corner.
        rows[index, :, 2] = np.nextafter(
            -(to_fractions(rows[index, :, :2]) @ outputs[0]).astype(float), -np.inf
        )
    assert len(relaxation.may_hold(rows, np.full((8, 2), 0.5), np.arange(8), 0.0)) == 8


@np.errstate(all="ignore")
def test_an_overflow_bounds_nothing():
    layers = [(1e200 * kernel, bias) for kernel, bias in networks.normal((2, 4, 4, 1))]
    relaxation = relaxed(layers, np.array([[[-1.0, -1], [1, 1]]]))
    assert relaxation.below(np.ones((1, 1)), np.zeros(1), np.zeros(1, int)).least() == -np.inf


@np.errstate(all="ignore")
def test_a_mix_rules_out_what_no_row_does_alone():
    """|x| cannot be both below 0.4 and above 0.6."""
    layers = [(np.array([[1.0, -1]]), np.zeros(2)), (np.ones((2, 1)), np.zeros(1))]
    rows = np.array([[[1, -0.4], [-1, 0.6]]])
    relaxation = relaxed(layers, np.array([[[-1.0], [1]]]))
    assert not len(relaxation.may_hold(rows, np.array([[1.0, 0]]), np.zeros(1, int), 0.0))
