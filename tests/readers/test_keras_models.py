"""Keras models and their files. Other back ends than JAX need a process of their own."""

import json
import os
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from readers.model_zoo import assert_close, points

from jaxpoly import InputError, Network, slice_through

keras = pytest.importorskip("keras")
layers = keras.layers
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]


def randomized(model):
    rng = np.random.default_rng(0)
    for weight in model.weights:
        values = rng.normal(size=weight.shape)
        weight.assign(abs(values) if "variance" in weight.name else values)
    return model


def chain(activation="relu", head=None):
    return randomized(
        keras.Sequential([keras.Input((2,)), layers.Dense(4, activation), layers.Dense(3, head)])
    )


def residual():
    x = keras.Input((2,), batch_size=32)
    h = layers.Dense(3)(layers.Normalization(mean=[1, 2], variance=[4, 0.5])(x))
    h = layers.Add()([h, layers.PReLU()(layers.BatchNormalization()(h))])
    h = layers.Concatenate()([layers.ReLU(max_value=1)(h), layers.Dropout(0.5)(x)])
    return randomized(keras.Model(x, layers.Dense(1)(h)))


def cnn():
    images = [
        layers.Conv2D(2, 2, padding="same", activation="leaky_relu"),
        layers.MaxPooling2D(padding="same"),
    ]
    head = [layers.GlobalAveragePooling2D(), layers.Dense(2)]
    return randomized(keras.Sequential([keras.Input((3, 4, 1)), layers.Rescaling(0.5), *images, *head]))


def assert_computes(network, model, shape=(2,)):
    x = points(int(np.prod(shape)), 32)
    assert_close(network(x), model(x.reshape(-1, *shape)))


@pytest.mark.parametrize("make", [residual, cnn])
def test_a_model_and_its_files(make, tmp_path):
    model = make()
    shape = model.input_shape[1:]
    assert_computes(Network.from_params(model), model, shape)
    for name in "model.keras", "model.h5":
        model.save(tmp_path / name)
        assert_computes(Network.from_file((tmp_path / name).rename(tmp_path / "no suffix")), model, shape)
    model.save(tmp_path / "unzipped", zipped=False)
    assert_computes(Network.from_file(tmp_path / "unzipped"), model, shape)


class Own(keras.Model):
    def __init__(self, **options):
        super().__init__(**options)
        self.dense = layers.Dense(2)

    def call(self, x):
        return x + keras.ops.absolute(self.dense(x))


def test_a_subclass_needs_its_weights_and_its_code(tmp_path):
    model = Own()
    with pytest.raises(InputError, match="no weights yet"):
        Network.from_params(model)
    model(points())
    assert_computes(Network.from_params(model), model)
    model.save(tmp_path / "own.keras")
    with pytest.raises(InputError, match=r"not part of Keras \(Could not locate class 'Own'\)"):
        Network.from_file(tmp_path / "own.keras")


def test_a_slice():
    model = cnn()
    images = points(12, 3).reshape(3, 3, 4, 1)
    plane = slice_through(model, images)
    assert_close(plane(plane.anchors), model(images))


@pytest.mark.parametrize("head", ["sigmoid", "softmax", "log_softmax"])
def test_logits(head):
    with pytest.raises(InputError, match="logits=True"):
        Network.from_params(chain(head=head))
    assert_computes(Network.from_params(chain(head=head), logits=True), chain())


def test_anything_else_is_refused():
    with pytest.raises(InputError, match="gelu"):
        Network.from_params(chain("gelu"))
    with pytest.raises(InputError, match="in LayerNormalization"):
        Network.from_params(keras.Sequential([keras.Input((2,)), layers.LayerNormalization()]))
    x = keras.Input((2,))
    with pytest.raises(InputError, match="2 outputs"):
        Network.from_params(keras.Model(x, [layers.Dense(1)(x), layers.Dense(1)(x)]))


@pytest.mark.parametrize("name", ["model.keras", "model.h5"])
def test_stored_code_does_not_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = keras.Sequential([keras.Input((2,)), layers.Lambda(lambda x: open("ran", "w").close() or x)])
    model.save(name)
    os.remove("ran")
    with pytest.raises(InputError, match="stores code, in a Lambda"):
        Network.from_file(name)
    assert not os.path.exists("ran")


def test_only_an_activation_may_be_named_as_one(tmp_path):
    config = keras.saving.serialize_keras_object(chain())
    config["config"]["layers"][1]["config"]["activation"] = keras.saving.serialize_keras_object(
        keras.utils.to_categorical
    )
    with zipfile.ZipFile(tmp_path / "model.keras", "w") as archive:
        archive.writestr("config.json", json.dumps(config))
    with pytest.raises(InputError, match="no activation"):
        Network.from_file(tmp_path / "model.keras")


def test_a_file_on_which_hdf5_would_never_return(tmp_path):
    path = tmp_path / "model.h5"
    chain().save(path)
    contents = bytearray(path.read_bytes())
    # The heap's first entry becomes free space of size 0, so the search for the next one never moves on.
    first_entry = contents.index(b"GCOL") + 16
    contents[first_entry : first_entry + 16] = bytes(16)
    path.write_bytes(contents)
    with pytest.raises(InputError, match="damaged"):
        Network.from_file(path)


def test_the_hard_sigmoid_of_keras_2_is_refused(tmp_path):
    import h5py

    for activation in "relu", "hard_sigmoid":
        chain(activation).save(tmp_path / f"{activation}.h5")
        assert_computes(Network.from_file(tmp_path / f"{activation}.h5"), chain(activation))
        with h5py.File(tmp_path / f"{activation}.h5", "r+") as file:
            file.attrs["keras_version"] = np.bytes_("2.2.4")
    assert_computes(Network.from_file(tmp_path / "relu.h5"), chain())
    with zipfile.ZipFile(tmp_path / "old.keras", "w") as archive:
        archive.writestr("config.json", chain("hard_sigmoid").to_json())
        archive.writestr("metadata.json", '{"keras_version": "2.15.0"}')
    for name in "hard_sigmoid.h5", "old.keras":
        with pytest.raises(InputError, match=r"'hard_sigmoid' of Keras 2\.\d"):
            Network.from_file(tmp_path / name)


def test_weights_without_their_model(tmp_path):
    chain().save_weights(tmp_path / "model.weights.h5")
    with pytest.raises(InputError, match="Save the whole model"):
        Network.from_file(tmp_path / "model.weights.h5")


def run_python(script, **environment):
    """Runs a script in which the back end is not yet chosen."""
    settings = {name: value for name, value in os.environ.items() if name != "KERAS_BACKEND"} | environment
    settings["PYTHONPATH"] = os.pathsep.join(sys.path)
    done = subprocess.run([sys.executable, "-c", script], env=settings, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("back_end", ["torch", "numpy"])
def test_other_back_ends(back_end):
    """NumPy's goes the same way as TensorFlow's, through a saved copy."""
    pytest.importorskip(back_end)
    script = """
import jaxpoly
from readers.test_keras_models import assert_close, cnn, keras, points

model = keras.Sequential([keras.Input((3, 4, 1)), body := cnn(), keras.layers.Softmax()])
images = points(12, 3).reshape(3, 3, 4, 1)
plane = jaxpoly.slice_through(model, images, logits=True)
assert_close(plane(plane.anchors), keras.ops.convert_to_numpy(body(images)))
assert plane.neurons["name"][-1].endswith("/dense"), plane.neurons
print(keras.backend.backend())
"""
    assert run_python(script, KERAS_BACKEND=back_end).split() == [back_end]


def test_reading_a_file_chooses_no_back_end_for_the_program(tmp_path):
    chain().save(path := tmp_path / "model.keras")
    script = f"import sys, jaxpoly; print(jaxpoly.Network.from_file({str(path)!r}), 'keras' in sys.modules)"
    assert run_python(script).split() == ["Network(2-4-3)", "False"]
