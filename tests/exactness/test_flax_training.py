"""A plain Flax MLP needs no options, from its zero biases at initialization to the end of training."""

import flax.linen as nn
import jax
import numpy as np
import optax
import pytest
from exactness.compare import assert_exact
from reference import Reference

import jaxpoly


class MLP(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = nn.relu(nn.Dense(8)(x))
        x = nn.relu(nn.Dense(6)(x))
        return nn.Dense(1)(x)


@pytest.fixture(scope="module", params=[2, 3])
def checkpoints(request):
    """The parameters after 0, 1 and 1,000 Adam steps on telling a ball from its outside."""
    x = np.random.default_rng(0).normal(size=(256, request.param)).astype(np.float32)
    outside = np.float32(np.linalg.norm(x, axis=1, keepdims=True) > 1.2)
    model, adam = MLP(), optax.adam(1e-2)

    def loss(params):
        return optax.sigmoid_binary_cross_entropy(model.apply(params, x), outside).mean()

    @jax.jit
    def step(params, state):
        updates, state = adam.update(jax.grad(loss)(params), state)
        return optax.apply_updates(params, updates), state

    history = [model.init(jax.random.key(0), x)]
    state = adam.init(history[0])
    for _ in range(1000):
        params, state = step(history[-1], state)
        history.append(params)
    return history


@pytest.mark.slow
@pytest.mark.parametrize("steps", [0, 1, 1000])
def test_exact_throughout_training(checkpoints, steps):
    params = checkpoints[steps]
    layers = [(dense["kernel"], dense["bias"]) for _, dense in sorted(params["params"].items())]
    assert_exact(jaxpoly.complex_of(params), Reference(layers))


@pytest.mark.slow
def test_training_turns_a_cone_into_a_sphere(checkpoints):
    initial, trained = jaxpoly.complex_of(checkpoints[0]), jaxpoly.complex_of(checkpoints[-1])
    assert not initial.is_generic
    np.testing.assert_array_equal(initial.vertices, np.zeros((1, initial.dimension)))
    assert trained.decision_boundary().betti() == {2: (1, 1, 0), 3: (1, 0, 1, 0)}[trained.dimension]
