"""Derivatives, and the call inside the user's transformations."""

from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import networks
import numpy as np
import optax
import pytest
from flax import nnx
from flax.training.train_state import TrainState
from traced_checks import BOX, WIDTHS, assert_same, float32, in_box, member, stack

import jaxpoly

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::FutureWarning")  # of dtypes

LAYERS = float32(networks.normal(WIDTHS, 1))
DIRECTION = float32(networks.normal(WIDTHS, 2))


class MLP(nn.Module):
    @nn.compact
    def __call__(self, x):
        for width in WIDTHS[1:-1]:
            x = nn.relu(nn.Dense(width)(x))
        return nn.Dense(1)(x)


def length(params, **options):
    return in_box(params, **options).boundary_measure()


def moved(step):
    return jax.tree.map(lambda a, b: np.float64(a) + step * np.float64(b), LAYERS, DIRECTION)


def along(gradient):
    return sum(jax.tree.leaves(jax.tree.map(np.vdot, gradient, DIRECTION)))


def eager_length(layers, **options):
    return jaxpoly.complex_of(layers, domain=BOX, **options).decision_boundary().measure()


@pytest.mark.parametrize("slope", [0.0, 0.3])
@pytest.mark.slow
def test_the_measures_gradient_matches_finite_differences(slope):
    measure, h = partial(eager_length, negative_slope=slope), 1e-6
    weights, level = jax.grad(lambda w, c: length(w, level=c, negative_slope=slope), (0, 1))(LAYERS, 0.25)
    expected = (measure(moved(h), level=0.25) - measure(moved(-h), level=0.25)) / (2 * h)
    assert along(weights) == pytest.approx(expected, rel=1e-4) and abs(expected) > 0.1
    expected = (measure(LAYERS, level=0.25 + h) - measure(LAYERS, level=0.25 - h)) / (2 * h)
    assert level == pytest.approx(expected, rel=1e-4) and level.dtype == np.float32


@pytest.mark.slow
def test_the_vertices_derivatives_match_finite_differences():
    def vertices(step):
        with jax.enable_x64(True):
            return np.asarray(in_box(moved(step)).vertices)

    def velocities(params):
        return jax.jvp(lambda w: in_box(w).vertices, (params,), (DIRECTION,))[1]

    h = 1e-6
    first, second = jax.jvp(velocities, (LAYERS,), (DIRECTION,))
    np.testing.assert_allclose(first, (vertices(h) - vertices(-h)) / (2 * h), rtol=1e-4, atol=1e-5)
    expected = (vertices(10 * h) - 2 * vertices(0) + vertices(-10 * h)) / (10 * h) ** 2
    np.testing.assert_allclose(second, expected, rtol=1e-2, atol=1e-2)
    backward = jax.grad(lambda w: in_box(w).vertices.sum())(LAYERS)
    assert along(backward) == pytest.approx(float(first.sum()), rel=1e-4) and abs(first.sum()) > 0.1


def test_a_failed_network_has_a_nan_measure_and_a_zero_gradient():
    with_nan = [LAYERS[0], (LAYERS[1][0] * np.nan, LAYERS[1][1]), LAYERS[2]]
    value, gradient = jax.value_and_grad(lambda w, c: length(w, level=c) ** 2, (0, 1))(with_nan, 0.0)
    assert np.isnan(value)
    assert all((leaf == 0).all() for leaf in jax.tree.leaves(gradient))


def test_a_boundary_that_fills_a_region_has_an_infinite_measure_and_a_zero_gradient():
    layers = float32(networks.plateau(WIDTHS, 1))
    layers[1][1][:] = -100
    value, gradient = jax.value_and_grad(lambda w, c: length(w, level=c) ** 2, (0, 1))(layers, 0.0)
    assert value == np.inf
    assert all((leaf == 0).all() for leaf in jax.tree.leaves(gradient))


def test_with_zero_biases_the_gradient_is_that_of_the_generic_networks_next_door():
    """Those have each bias raised by far more than the biases before it."""
    checked = 0
    h = 1e-8
    for seed in range(12):
        layers = float32(networks.zero_bias(WIDTHS, seed))
        value, gradient = jax.value_and_grad(lambda w, c: length(w, level=c), (0, 1))(layers, 0.0)
        assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(gradient))
        if not 0 < value < np.inf:
            continue
        # The kernels can move, and the output's bias can rise, without leaving that side.
        direction = [(kernel, 0 * bias) for kernel, bias in DIRECTION]
        direction[-1][1][:] = 1
        ahead = jax.tree.map(lambda a, b: np.float64(a) + h * np.float64(b), layers, direction)
        expected = (eager_length(ahead) - eager_length(layers)) / h
        slope = sum(jax.tree.leaves(jax.tree.map(np.vdot, gradient[0], direction)))
        assert slope == pytest.approx(expected, rel=1e-3)
        checked += 1
    assert checked >= 3


def test_no_boundary_has_no_length_and_no_gradient():
    value, gradient = jax.value_and_grad(lambda w, c: length(w, level=c), (0, 1))(LAYERS, 1e6)
    assert value == 0 and all((leaf == 0).all() for leaf in jax.tree.leaves(gradient))


@pytest.mark.slow
def test_a_penalty_shortens_the_boundary_under_jit_scan_grad_and_vmap():
    points = np.random.default_rng(0).uniform(-1, 1, (256, 2)).astype(np.float32)
    labels = points[:, 1] > 0.5 * np.sin(4 * points[:, 0])
    penalties, optimizer = np.float32([0, 0.1]), optax.adam(0.03)

    def loss(layers, penalty):
        x = points
        for kernel, bias in layers:
            x = jax.nn.relu(logits := x @ kernel + bias)
        padded = in_box(layers)
        fit = optax.sigmoid_binary_cross_entropy(logits[:, 0], labels).mean()
        return fit + penalty * padded.boundary_measure(), (padded, fit)

    def total(pair):
        losses, extras = jax.vmap(loss)(pair, penalties)
        return losses.sum(), extras

    def step(state, _):
        pair, moments = state
        gradient, (padded, fit) = jax.grad(total, has_aux=True)(pair)
        updates, moments = optimizer.update(gradient, moments)
        return (optax.apply_updates(pair, updates), moments), (pair, padded, fit)

    train = jax.jit(lambda pair: jax.lax.scan(step, (pair, optimizer.init(pair)), length=200)[1])
    pairs, padded, fits = train(stack([LAYERS, LAYERS]))
    assert padded.ok.all()
    for index in [(0, 0), (100, 1), (199, 0)]:
        assert_same(member(padded, index), jaxpoly.complex_of(member(pairs, index), domain=BOX))
    plain, penalised = (eager_length(member(pairs, (-1, i))) for i in range(2))
    assert penalised < 0.9 * plain and fits[-1, 1] < 0.5


@pytest.mark.slow
def test_vmap_of_grad_lowers_for_cuda_and_never_calls_the_host():
    def loss(layers):
        padded = in_box(layers)
        return padded.boundary_measure() + padded.vertices.sum(), (
            padded,
            padded.num_regions,
            padded.boundary_betti(),
        )

    program = jax.jit(jax.vmap(jax.grad(loss, has_aux=True)))
    exported = jax.export.export(program, platforms=["cuda"])(stack([LAYERS, LAYERS]))
    assert "callback" not in exported.mlir_module() and "f64" in exported.mlir_module()
    assert all(result.dtype.itemsize <= 4 for result in exported.out_avals)


def test_flax_objects_are_read_while_traced():
    expected = in_box(LAYERS).boundary_measure()
    params = {f"Dense_{i}": {"kernel": kernel, "bias": bias} for i, (kernel, bias) in enumerate(LAYERS)}
    state = TrainState.create(apply_fn=MLP().apply, params=params, tx=optax.sgd(0.1))
    assert jax.jvp(lambda p: length(state.replace(params=p)), (params,), (params,))[0] == expected

    linears = [nnx.Linear(*kernel.shape, rngs=nnx.Rngs(0)) for kernel, _ in LAYERS]
    for linear, (kernel, bias) in zip(linears, LAYERS, strict=True):
        linear.kernel[...], linear.bias[...] = kernel, bias
    graph, weights = nnx.split(nnx.Sequential(linears[0], nnx.relu, linears[1], nnx.relu, linears[2]))
    assert jax.jvp(lambda w: length(nnx.merge(graph, w)), (weights,), (weights,))[0] == expected


def test_bfloat16_tracers_are_taken_as_they_are():
    layers = jax.tree.map(lambda part: jnp.asarray(part, jnp.bfloat16), LAYERS)
    padded = jax.vjp(lambda w: (0.0, in_box(w)), layers, has_aux=True)[2]
    assert_same(padded, jaxpoly.complex_of(layers, domain=BOX))
    assert padded.vertices.dtype == np.float32
    assert jax.tree.structure(padded) == jax.tree.structure(in_box(LAYERS))


def test_new_weights_and_a_new_box_compile_nothing(caplog):
    assert length(LAYERS) > 0 and len(jaxpoly.complex_of(LAYERS, domain=BOX).vertices)
    with jax.log_compiles():
        length(DIRECTION, domain=jaxpoly.Box(0, 1))
        assert len(jaxpoly.complex_of(DIRECTION, domain=BOX).vertices)
        assert "Compiling" not in caplog.text
        jax.jit(lambda x: x + 1)(1)
    assert "Compiling" in caplog.text and not jax.config.jax_enable_x64


def test_strict_settings_do_not_reach_the_kernel():
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"), jax.debug_nans(True):
        assert length(LAYERS) == pytest.approx(eager_length(LAYERS), rel=1e-6)
