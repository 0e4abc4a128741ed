"""The call with `size=` on polyhedra, open boxes and pinned inputs."""

from itertools import product

import jax
import networks
import numpy as np
import pytest
from traced_checks import SIZE, assert_same, float32

import jaxpoly
from jaxpoly import Box, Polyhedron

CASES = {
    "wedge": (2, Polyhedron([[1, 2], [1, -3]], [4, 3])),
    "pinned": (3, Box([-2, 0.3, -2], [2, 0.3, 2])),
    "octahedron": (3, Polyhedron(list(product((1, -1), repeat=3)), 2)),
}
SIZES = {"wedge": SIZE, "pinned": SIZE, "octahedron": 300}

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", CASES)
def test_the_traced_complex_is_the_eager_one(name):
    d, domain = CASES[name]
    layers = float32(networks.normal((d, 5, 5, 1), 1))
    padded = jaxpoly.complex_of(layers, domain=domain, size=SIZES[name])
    cx = jaxpoly.complex_of(layers, domain=domain)
    assert_same(padded, cx, 1e-5)
    assert padded.num_regions == len(cx.linear_regions())
    assert tuple(padded.boundary_components()) == cx.decision_boundary().components()
    assert tuple(padded.boundary_betti()) == cx.decision_boundary().betti()


@pytest.mark.parametrize("name", ["pinned", "octahedron"])
def test_the_measure_and_its_gradient(name):
    d, domain = CASES[name]
    layers = networks.normal((d, 5, 5, 1), 1)
    level = jaxpoly.Network.from_params(layers)(np.full(d, 0.3))[0]

    def moved(step):
        kernel, bias = layers[0]
        return [(kernel + step, bias), *layers[1:]]

    def traced(step):
        return jaxpoly.complex_of(
            moved(step), domain=domain, level=level, size=SIZES[name]
        ).boundary_measure()

    def eager(step):
        return jaxpoly.boundary_of(moved(step), domain=domain, level=level).measure()

    value, slope = jax.value_and_grad(traced)(0.0)
    assert 0 < value == pytest.approx(eager(0), rel=1e-5)
    assert slope == pytest.approx((eager(1e-6) - eager(-1e-6)) / 2e-6, rel=1e-3)


def test_a_wall_that_the_device_would_round_is_flagged():
    layers = float32(networks.normal((2, 5, 5, 1), 1))
    padded = jaxpoly.complex_of(
        layers, domain=Polyhedron([[1, 2], [1, -3]], [4, 1e-310]), size=SIZES["wedge"]
    )
    assert not padded.ok and padded.status == padded.status.DENORMAL
