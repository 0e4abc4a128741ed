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


@pytest.mark.slow
@pytest.mark.parametrize("sides", [(1, 1, 1e8), (1e-4, 1e7, 1), (1e9, 1, 1e9)])
def test_the_measure_in_a_long_thin_box(sides):
    sides = np.array(sides)
    box = jaxpoly.Box(-sides, sides)
    (kernel, bias), *rest = networks.normal((3, 5, 5, 1), 1)
    layers = [(kernel / sides[:, None], bias), *rest]
    level = jaxpoly.Network.from_params(layers)(0.1 * sides).item()

    def traced(level):
        return jaxpoly.complex_of(layers, domain=box, level=level, size=512).boundary_measure()

    def of_mesh(level):
        vertices, faces = jaxpoly.boundary_of(layers, domain=box, level=level).mesh()
        a, b, c = vertices[faces.T]
        return np.linalg.norm(np.cross(b - a, c - a), axis=1).sum() / 2

    value, slope = jax.value_and_grad(traced)(level)
    assert value == pytest.approx(of_mesh(level), rel=1e-5)
    assert slope == pytest.approx((of_mesh(level + 1e-6) - of_mesh(level - 1e-6)) / 2e-6, rel=1e-3)


@pytest.mark.slow
def test_the_measure_of_two_small_components_far_apart():
    """Two octahedra around ±1e6 along a turned axis."""
    turn = np.linalg.qr(np.random.default_rng(0).normal(size=(3, 3)))[0]
    kernel = turn[:, [0, 0, 0, 0, 1, 1, 2, 2]] * [-1, 1, 1, 1, 1, -1, 1, -1]
    hidden = kernel, 1e6 * np.array([-1, 1, 0, -1, 0, 0, 0, 0])
    layers = [hidden, (np.array([[1.0, 1, -2, 2, 1, 1, 1, 1]]).T, -np.ones(1))]
    padded = jaxpoly.complex_of(layers, domain=jaxpoly.Box(-2e6, 2e6), size=512)
    assert padded.boundary_measure() == pytest.approx(8 * 3**0.5, rel=1e-6)


def test_a_wall_that_the_device_would_round_is_flagged():
    layers = float32(networks.normal((2, 5, 5, 1), 1))
    padded = jaxpoly.complex_of(
        layers, domain=Polyhedron([[1, 2], [1, -3]], [4, 1e-310]), size=SIZES["wedge"]
    )
    assert not padded.ok and padded.status == padded.status.DENORMAL
