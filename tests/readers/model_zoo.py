"""One small model of each kind, made by its own library, beside that library's own evaluation of it.

Each maker returns what a user would pass to `complex_of`, and the model's function on a batch of points.
"""

from collections.abc import Callable
from functools import cache, partial
from itertools import pairwise

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from flax.core import freeze
from flax.training.train_state import TrainState

import jaxpoly
from jaxpoly import Network

WIDTHS = (2, 5, 4, 1)
KEY = jax.random.key(0)
MODELS = {}


def points(dimension=2, count=200):
    return np.random.default_rng(1).uniform(-3, 3, (count, dimension)).astype(np.float32)


def randomized(tree, seed=0):
    """The same tree with no zero bias and no unit variance, so that a dropped array shows."""
    rng = np.random.default_rng(seed)

    def draw(path, leaf):
        if not (hasattr(leaf, "shape") and jnp.issubdtype(leaf.dtype, jnp.floating)):
            return leaf
        values = rng.normal(size=leaf.shape)
        positive = "var" in jax.tree_util.keystr(path)
        return jnp.asarray((0.5 + np.abs(values) if positive else values).astype(leaf.dtype))

    return jax.tree.map_with_path(draw, tree)


def variables_of(model, shape=(2,), seed=0, **flags):
    return randomized(jax.eval_shape(partial(model.init, **flags), KEY, jnp.zeros(shape)), seed)


def pairs(widths=WIDTHS, seed=0):
    rng = np.random.default_rng(seed)
    return [(rng.normal(size=(m, n)), rng.normal(size=n)) for m, n in pairwise(widths)]


def forward(layers, x, activation=lambda z: np.maximum(z, 0)):
    for kernel, bias in layers[:-1]:
        x = activation(x @ kernel + bias)
    return x @ layers[-1][0] + layers[-1][1]


def assert_close(actual, expected):
    expected = np.asarray(expected, np.float64).reshape(len(actual), -1)
    assert expected.std(0).min() > 1e-3, "a constant model would show nothing"
    np.testing.assert_allclose(actual, expected, atol=1e-5 * np.abs(expected).max(), rtol=0)


def assert_regions_agree(cx, function):
    """Each region's affine map is the model's own, at a point inside it and at random points."""
    regions = cx.linear_regions()
    inside = regions.interior_points()
    assert len(regions) > 1
    assert_close(np.einsum("rod,rd->ro", regions.weights, inside) + regions.biases, function(inside))
    x = np.random.default_rng(2).uniform(*cx.domain.bounds(cx.dimension), (200, cx.dimension))
    row = {signs.tobytes(): i for i, signs in enumerate(regions.signs)}
    cells = cx.cells(cx.dimension)[cx.locate(x), : regions.signs.shape[1]]
    found = [row[signs.tobytes()] for signs in cells]
    assert_close(np.einsum("pod,pd->po", regions.weights[found], x) + regions.biases[found], function(x))


class MLP(nn.Module):
    features: tuple = WIDTHS[1:]
    activation: Callable = nn.relu
    dense: Callable = nn.Dense

    @nn.compact
    def __call__(self, x):
        for width in self.features[:-1]:
            x = self.activation(self.dense(width)(x))
        return self.dense(self.features[-1])(x)


class Compact(nn.Module):
    """A linen module whose body is any function."""

    body: Callable

    @nn.compact
    def __call__(self, x, **flags):
        return self.body(x, **flags)


class NnxMLP(nnx.Module):
    def __init__(self, rngs, activation=nnx.relu):
        self.head = nnx.Linear(4, 1, rngs=rngs)
        self.stem = nnx.Linear(2, 5, rngs=rngs)
        self.body = nnx.Linear(5, 4, rngs=rngs)
        self.dropout = nnx.Dropout(0.5, deterministic=True, rngs=rngs)
        self.activation = activation

    def __call__(self, x):
        return self.head(self.dropout(self.activation(self.body(self.activation(self.stem(x))))))


class StateWithStatistics(TrainState):
    batch_stats: dict


def train_state(model, variables=None):
    params = (variables or variables_of(model))["params"]
    return TrainState.create(apply_fn=model.apply, params=params, tx=optax.adam(1e-3))


def nnx_model(make):
    return randomized(make(nnx.Rngs(0)))


def nnx_sequential(activation=nnx.relu):
    def make(rngs):
        linear = partial(nnx.Linear, rngs=rngs)
        return nnx.Sequential(linear(2, 5), activation, linear(5, 4), activation, linear(4, 1))

    return nnx_model(make)


def equinox_mlp(**options):
    eqx = pytest.importorskip("equinox")
    sizes = {"in_size": 2, "out_size": 1, "width_size": 5, "depth": 2}
    return randomized(eqx.nn.MLP(**sizes | options, key=KEY))


def haiku_mlp(**options):
    hk = pytest.importorskip("haiku")
    model = hk.transform(lambda x: hk.nets.MLP(WIDTHS[1:], **options)(x))
    return model, variables_of(model)


def torch_mlp(activation="ReLU", widths=WIDTHS, **options):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    parts = []
    for m, n in pairwise(widths):
        parts += [torch.nn.Linear(m, n, **options), getattr(torch.nn, activation)()]
    return torch.nn.Sequential(*parts[:-1])


def torch_function(module):
    import torch

    return lambda x: module(torch.tensor(x, dtype=torch.float32)).detach().numpy()


def model(make):
    MODELS[make.__name__] = cache(make)
    return make


def _linen(name, module, read):
    def make():
        variables = variables_of(module)
        return read(module, variables), jax.jit(partial(module.apply, variables))

    MODELS[name] = cache(make)


def _traced(module, variables):
    return Network.from_function(lambda x: module.apply(variables, x), (2,))


def _residual(x):
    x = nn.Dense(3)(x)
    for _ in range(2):
        x = x + nn.Dense(3)(nn.relu(nn.Dense(3)(x)))
    return nn.Dense(1)(x)


def _concatenated(x):
    h = nn.relu(nn.Dense(4)(x))
    return nn.Dense(1)(nn.relu(nn.Dense(4)(jnp.concatenate([h, x], -1))))


def _normalised(x):
    x = (x - np.array([0.5, -1.0])) / jnp.array([2.0, 0.3])
    return nn.Dense(1)(nn.relu(nn.Dense(5)(x)))


def batch_norm(x, train=False):
    x = nn.relu(nn.BatchNorm(use_running_average=not train, epsilon=0.1)(nn.Dense(5)(x)))
    return nn.Dense(1)(nn.Dropout(0.5, deterministic=not train)(x))


def _maxout(x):
    return nn.Dense(1)(jnp.maximum(nn.Dense(4)(x), nn.Dense(4)(x)))


_ACTIVATIONS = {
    "relu": nn.relu,
    "leaky_relu": partial(nn.leaky_relu, negative_slope=0.2),
    "abs": jnp.abs,
}
_TWO_KINKS = {"relu6": lambda z: nn.relu6(3 * z), "hard_tanh": nn.hard_tanh}
_BODIES = {
    "prelu": lambda x: nn.Dense(1)(nn.PReLU()(nn.Dense(5)(x))),
    "maximum": _maxout,
    "residual": _residual,
    "concatenated": _concatenated,
    "normalised": _normalised,
    "batch_norm": batch_norm,
}

_linen("linen_variables", MLP(), lambda _, variables: variables)
_linen("linen_params", MLP(), lambda _, variables: variables["params"])
_linen("linen_frozen", MLP(), lambda _, variables: freeze(variables))
_linen("linen_bound", MLP(activation=jnp.abs), lambda module, variables: module.bind(variables))
_linen("train_state", MLP(), train_state)
_linen("train_state_leaky", MLP(activation=nn.leaky_relu), train_state)
_linen("train_state_residual", Compact(_residual), train_state)
for _name, _activation in _ACTIVATIONS.items():
    _linen(f"function_{_name}", MLP(activation=_activation), _traced)
for _name, _activation in _TWO_KINKS.items():
    _linen(f"function_{_name}", MLP((4, 1), _activation), _traced)
for _name, _body in _BODIES.items():
    _linen(f"function_{_name}", Compact(_body), _traced)


def _sliced(name, pool):
    def body(x):
        x = pool(nn.relu(nn.Conv(1, (2, 2), padding="VALID")(x)))
        return nn.Dense(1)(x.reshape(len(x), -1))

    def make():
        module = Compact(body)
        apply = jax.jit(partial(module.apply, variables_of(module, (1, 3, 3, 1))))
        network = jaxpoly.slice_through(apply, np.random.default_rng(0).normal(size=(3, 3, 3, 1)))
        return network, lambda x: apply(network.lift(x))

    MODELS[name] = cache(make)


_sliced("slice_convolution", lambda x: x)
_sliced("slice_average_pooling", lambda x: nn.avg_pool(x, (2, 1)))
_sliced("slice_max_pooling", lambda x: nn.max_pool(x, (2, 2)))


@model
def list_of_pairs():
    return pairs(), partial(forward, pairs())


@model
def negative_slope():
    network = Network.from_params(pairs(), negative_slope=0.25)
    return network, partial(forward, pairs(), activation=lambda z: np.maximum(z, z / 4))


@model
def train_state_batch_norm():
    module = Compact(batch_norm)
    variables = variables_of(module)
    state = StateWithStatistics.create(apply_fn=module.apply, tx=optax.sgd(0.1), **variables)
    return state, partial(module.apply, variables)


@model
def nnx_module():
    module = nnx_model(NnxMLP)
    return module, module


@model
def nnx_state():
    module = nnx_model(NnxMLP)
    return nnx.state(module), module


@model
def nnx_sequential_leaky():
    module = nnx_sequential(nnx.leaky_relu)
    return module, module


@model
def nnx_batch_norm():
    def make(rngs):
        norm = nnx.BatchNorm(5, use_running_average=True, rngs=rngs)
        return nnx.Sequential(nnx.Linear(2, 5, rngs=rngs), norm, nnx.relu, nnx.Linear(5, 1, rngs=rngs))

    module = nnx_model(make)
    return module, module


@model
def haiku_params():
    module, params = haiku_mlp()
    return params, partial(module.apply, params, None)


@model
def equinox_relu():
    module = equinox_mlp()
    return module, jax.vmap(module)


@model
def equinox_leaky_scalar():
    module = equinox_mlp(activation=jax.nn.leaky_relu, out_size="scalar")
    return module, jax.vmap(module)


@model
def torch_state_dict():
    module = torch_mlp()
    return module.state_dict(), torch_function(module)


@model
def torch_module_prelu():
    module = torch_mlp("PReLU")
    return module, torch_function(module)
