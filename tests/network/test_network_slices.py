"""Lines, planes and 3-spaces through the inputs of a model."""

from functools import partial

import flax.linen as nn
import jax
import numpy as np
import pytest
from readers.model_zoo import (
    MLP,
    Compact,
    assert_close,
    forward,
    nnx_sequential,
    pairs,
    points,
    torch_function,
    torch_mlp,
    train_state,
    variables_of,
)

from jaxpoly import InputError, Network, slice_through

IMAGES = np.random.default_rng(0).random((11, 6, 6, 1), np.float32)
LAYERS = pairs((36, 8, 8, 3))


@pytest.mark.parametrize("count", [2, 3, 4, 11])
def test_coordinates_are_orthonormal_and_centred(count):
    inputs = IMAGES[:count].astype(np.float64)
    network = slice_through(LAYERS, list(inputs))
    assert network.widths == (count - 1, 8, 8, 3)
    axes = network.frame.axes.reshape(count - 1, -1)
    np.testing.assert_allclose(axes @ axes.T, np.eye(count - 1), atol=1e-14)
    np.testing.assert_allclose(network.lift(np.zeros(count - 1)), inputs.mean(0), atol=1e-14)
    np.testing.assert_allclose(network.lift(network.anchors), inputs, atol=1e-14)
    np.testing.assert_allclose(network.project(inputs), network.anchors, atol=1e-14)
    assert_close(network(network.anchors), forward(LAYERS, inputs.reshape(count, -1)))


def _cnn(x):
    x = nn.max_pool(nn.relu(nn.Conv(2, (3, 3))(x)), (2, 2), (2, 2))
    x = nn.avg_pool(nn.relu(x + nn.Conv(2, (3, 3))(x)), (2, 2))
    return nn.Dense(3)(x.reshape(len(x), -1))


def test_a_cnn_as_a_function_or_an_object():
    model = Compact(_cnn)
    variables = variables_of(model, (1, 6, 6, 1))
    apply = partial(model.apply, variables)
    for given in apply, train_state(model, variables), model.bind(variables):
        network = slice_through(given, IMAGES[:3])
        assert_close(network(points()), jax.jit(apply)(network.lift(points())))


def test_images_for_a_model_of_vectors():
    model = MLP((8, 3), nn.leaky_relu)
    variables = variables_of(model, (36,))
    for given, options in (train_state(model, variables), {}), (variables, {"negative_slope": 0.01}):
        network = slice_through(given, IMAGES[:3], **options)
        assert_close(network(points()), model.apply(variables, network.lift(points()).reshape(-1, 36)))


@pytest.mark.slow
def test_a_torch_model_and_torch_points():
    module = torch_mlp(widths=(36, 8, 3))
    import torch

    for given in module, module.state_dict():
        network = slice_through(given, torch.tensor(IMAGES[:3]).flatten(1))
        assert_close(network(points()), torch_function(module)(network.lift(points())))


def test_a_slice_of_a_slice():
    plane = slice_through(LAYERS, IMAGES[:3])
    line = slice_through(plane, plane.anchors[:2])
    assert_close(line(points(1)), plane(line.lift(points(1))))


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (IMAGES[:1], "2 to 11"),
        ([*IMAGES, IMAGES[0] + 1], "2 to 11"),
        ([*IMAGES[:4], IMAGES[:4].mean(0)], "affinely dependent"),
        ([IMAGES[0], IMAGES[0]], "equal"),
        ([IMAGES[0], IMAGES[1], (IMAGES[0] + 2 * IMAGES[1]) / 3], "collinear"),
        ([IMAGES[0], IMAGES[1, :3]], "one shape"),
        (IMAGES[:2] * np.nan, "NaN"),
        (IMAGES[:2, :3], "36 inputs"),
    ],
)
def test_bad_points_are_refused(inputs, message):
    with pytest.raises(InputError, match=message):
        slice_through(LAYERS, inputs)


def test_a_smooth_model_is_refused():
    with pytest.raises(InputError, match="gelu"):
        slice_through(nnx_sequential(nn.gelu), np.eye(2))


def test_only_a_slice_lifts():
    with pytest.raises(InputError, match="not a slice"):
        Network.from_params(LAYERS).lift([0.0])
