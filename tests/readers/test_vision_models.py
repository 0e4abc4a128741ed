"""Convolutional models of each library, too large to read whole, against their own outputs."""

import flax.linen as nn
import jax
import keras
import numpy as np
import pytest
import torch
from torch import nn as tnn

import jaxpoly
from jaxpoly._readers.keras_models import reader as keras_reader

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]
IMAGES = np.random.default_rng(0).normal(size=(3, 24, 24, 3))


def assert_maps_are(model, near, tolerance):
    """The map of each region gives the model's logits inside it."""
    regions = jaxpoly.complex_of(near, output=(0, 1)).linear_regions()
    x = regions.interior_points()
    logits = np.asarray(model(near.lift(x)))
    assert len(x) > 1 and sum(near.widths[1:-1]) < 200
    np.testing.assert_allclose(near(x), logits, atol=tolerance)
    values = (regions.weights[:, 0] * x).sum(1) + regions.biases[:, 0]
    np.testing.assert_allclose(values, logits[:, 0] - logits[:, 1], atol=tolerance)


class Block(tnn.Sequential):
    def forward(self, x):
        return (x + super().forward(x)).relu()


def test_pytorch_and_onnx(tmp_path):
    torch.manual_seed(0)
    stem = tnn.Conv2d(3, 8, 3, 1, 1), tnn.BatchNorm2d(8), tnn.ReLU(), tnn.MaxPool2d(3, 2, 1)
    block = Block(tnn.Conv2d(8, 8, 3, 1, 1), tnn.BatchNorm2d(8), tnn.ReLU6(), tnn.Conv2d(8, 8, 3, 1, 1))
    model = tnn.Sequential(*stem, block, tnn.AdaptiveAvgPool2d(2), tnn.Flatten(), tnn.Linear(32, 1000))
    images = IMAGES.transpose(0, 3, 1, 2)
    model(torch.tensor(images).float())  # BatchNorm gathers some statistics.
    torch.onnx.export(model.eval(), (torch.zeros(1, 3, 24, 24),), tmp_path / "model.onnx", dynamo=False)
    own, saved = (
        jaxpoly.slice_around(m, images[0], images[1:], 0.1) for m in (model, tmp_path / "model.onnx")
    )
    model.double().requires_grad_(False)
    assert_maps_are(lambda x: model(torch.tensor(x)), own, 1e-12)
    assert_maps_are(lambda x: model(torch.tensor(x)), saved, 1e-5)  # Its BatchNorm was folded in float32.


def test_flax():
    class Model(nn.Module):
        @nn.compact
        def __call__(self, x):
            x = nn.max_pool(nn.relu(nn.BatchNorm(True)(nn.Conv(8, (3, 3))(x))), (2, 2), (2, 2))
            x = nn.avg_pool(nn.relu(x + nn.Conv(8, (3, 3))(x)), (4, 4), (4, 4))
            return nn.softmax(nn.Dense(10, name="head")(x.reshape(len(x), -1)))

    def logits(x):
        with jax.enable_x64(True):
            return Model().apply(variables, x, capture_intermediates=True)[1]["intermediates"]["head"][
                "__call__"
            ][0]

    variables = Model().init(jax.random.key(0), IMAGES)
    near = jaxpoly.slice_around(Model().bind(variables), IMAGES[0], IMAGES[1:], 0.1, logits=True)
    assert_maps_are(logits, near, 1e-12)


@pytest.mark.parametrize("back_end", ["jax", "tensorflow"])
def test_keras(back_end, monkeypatch):
    """On the second it is read in a worker."""
    monkeypatch.setattr(keras_reader, "_back_end", lambda: back_end)
    keras.utils.set_random_seed(0)
    layers = keras.layers
    stem = [
        keras.Input((24, 24, 3)),
        layers.Conv2D(8, 3, padding="same"),
        layers.BatchNormalization(),
        layers.ReLU(),
    ]
    model = keras.Sequential([*stem, layers.MaxPool2D(), layers.GlobalAveragePooling2D(), layers.Dense(10)])
    assert_maps_are(model, jaxpoly.slice_around(model, IMAGES[0], IMAGES[1:], 0.1), 1e-5)
