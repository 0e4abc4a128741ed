"""Models that are more than a chain, slices and boxes, all traced."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from traced_checks import assert_blank, assert_same, member

import jaxpoly
from jaxpoly import Box, Network, Polyhedron

RNG = np.random.default_rng(0)
LAYERS = [(RNG.normal(size=shape), RNG.normal(size=shape[1]) / 3) for shape in [(4, 5), (5, 5), (5, 1)]]
POINTS = RNG.normal(size=(3, 4))
PLANE = jaxpoly.slice_through(LAYERS, POINTS)
LEVEL = PLANE(np.zeros(2)).item()


class Residual(nn.Module):
    @nn.compact
    def __call__(self, x):
        h = nn.Dense(6)((x - 0.1307) / 0.3081)
        h = h + nn.Dense(6)(nn.PReLU()(nn.BatchNorm(use_running_average=True)(nn.Dense(5)(h))))
        return nn.Dense(1)(nn.relu(h))


def residual(variables):
    return Network.from_function(lambda x: Residual().apply(variables, x), 2)


def moved(tree, seed, size):
    rng = np.random.default_rng(seed)
    return jax.tree.map(lambda own: own + size * rng.normal(size=np.shape(own)), tree)


def assert_gradient(gradient, eager, arguments):
    """Against central differences of the eager call, along a random direction."""
    with jax.enable_x64(True):
        arguments = jax.tree.map(lambda own: np.asarray(own, np.float64), arguments)
        up, down = (eager(moved(arguments, 1, size)) for size in (1e-7, -1e-7))
    direction = moved(jax.tree.map(np.zeros_like, arguments), 1, 1)
    slope = sum(map(np.vdot, jax.tree.leaves(gradient), jax.tree.leaves(direction)))
    assert slope and np.isclose(slope, (up - down) / 2e-7, rtol=1e-3)


@pytest.mark.slow
def test_default_initializations_behind_rounding_steps_are_exact():
    stack = jax.vmap(lambda key: Residual().init(key, jnp.zeros(2)))(jax.random.split(jax.random.key(0), 12))

    def found(variables):
        padded = jaxpoly.complex_of(residual(variables), domain=Box(-1, 1), size=128)
        return padded, padded.num_regions, padded.boundary_betti()

    results = jax.jit(jax.vmap(found))(stack)
    for i in range(12):
        padded, regions, betti = member(results, i)
        cx = jaxpoly.complex_of(residual(member(stack, i)), domain=Box(-1, 1))
        assert not cx.is_generic
        assert_same(padded, cx)
        assert (regions, tuple(betti)) == (cx.num_regions, cx.decision_boundary().betti())


SLICES = {
    "around": lambda layers, points, t: (jaxpoly.slice_around(layers, points[0], points[1:], 4 * t), None),
    "hull": lambda layers, points, t: (jaxpoly.slice_through(layers, points, domain="hull"), None),
    "box": lambda layers, points, t: (jaxpoly.slice_through(layers, points), Box([-t, -0.1], t)),
    "pinned": lambda layers, points, t: (layers, Box([0.1, -4 * t, 0.3, -3], [0.1, 3, 0.3, 5 * t])),
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", SLICES)
def test_gradients_reach_points_directions_and_bounds(kind):
    def complex_at(arguments, **options):
        network, domain = SLICES[kind](*arguments)
        return jaxpoly.complex_of(network, domain=domain, level=LEVEL, **options)

    def loss(arguments):
        padded = complex_at(arguments, size=80)
        return padded.boundary_measure() + (padded.vertices**2).sum(), padded

    def eager(arguments):
        cx = complex_at(arguments)
        return cx.decision_boundary().measure() + (cx.vertices**2).sum()

    arguments = jax.tree.map(np.float32, (LAYERS, POINTS, 0.7))
    gradient, padded = jax.grad(loss, has_aux=True)(arguments)
    assert tuple(padded.f_vector.tolist()) == complex_at(arguments).f_vector
    assert_gradient(gradient, eager, arguments)


@pytest.mark.slow
@pytest.mark.parametrize("own", [Box(-1, 1), Polyhedron.hull([[-1, -1], [-1, 4], [4, -1]])])
def test_a_traced_box_that_is_no_domain_is_flagged(own):
    network = Network(PLANE.layers, domain=own)
    uppers = np.float32([0.5, -1, -2, 1.75, np.nan, 1e-40])
    padded = jax.vmap(lambda t: jaxpoly.complex_of(network, domain=Box(-0.75, t), size=80))(uppers)
    assert_same(member(padded, 0), jaxpoly.complex_of(network, domain=Box(-0.75, 0.5)))
    for i in range(1, 6):
        assert_blank(member(padded, i))
    assert (padded.status[1:4] == padded.status.DOMAIN).all() and "own domain" in str(padded.status[3])
    assert padded.status[5] == padded.status.DENORMAL


@pytest.mark.slow
def test_a_traced_slice_with_too_few_dimensions_is_flagged():
    def loss(layers, points):
        padded = jaxpoly.complex_of(jaxpoly.slice_through(layers, points, domain="hull"), size=80)
        return padded.vertices.sum(), padded

    gradient, padded = jax.grad(loss, (0, 1), has_aux=True)(LAYERS, POINTS[[0, 1, 0]])
    assert_blank(padded)
    assert "too few dimensions" in str(padded.status)
    assert not any(own.any() for own in jax.tree.leaves(gradient))


@pytest.mark.parametrize("kind", [pytest.param("residual", marks=pytest.mark.slow), "reduced_slice"])
def test_bars_take_traced_models(kind):
    if kind == "residual":
        start = jax.tree.map(np.float32, moved(Residual().init(jax.random.key(0), jnp.zeros(2)), 0, 0.2))
        read, domain = residual, Box(-1, 1)
    else:
        start, domain = jax.tree.map(np.float32, LAYERS), None

        def read(layers):
            return jaxpoly.slice_around(layers, POINTS[0], POINTS[1:], 0.6, negative_slope=-0.5)

        assert sum(read(start).widths[1:-1]) < 10

    def diagram_of(params):
        return jaxpoly.complex_of(read(params), domain=domain).persistence()

    def longest(params):
        return diagram_of(params)[0][1]

    bars = diagram_of(start).longest(0, 1)
    assert np.allclose(bars(read(start)), longest(start), atol=1e-5)
    value, gradient = jax.jit(jax.value_and_grad(lambda own: bars(read(own)).sum()))(start)
    assert np.isclose(value, longest(start).sum(), atol=1e-5)
    assert_gradient(gradient, lambda own: longest(own).sum(), start)
