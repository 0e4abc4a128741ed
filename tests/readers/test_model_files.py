"""`Network.from_file`: `.nnet`, the finer points of files of weights, and damage to each format."""

import gzip
import json
import sys
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp
import pytest
import safetensors.flax
import safetensors.numpy
from flax import serialization
from readers.model_zoo import assert_close, forward, pairs, points
from readers.saved_models import LAYERS, nnet_function, nnet_text, write_keras, write_nnet, write_onnx

from jaxpoly import Box, InputError, JaxpolyError, Network

read = Network.from_file
CHAIN = pairs((2, 4, 4, 4, 1))


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


NNET_SPELLINGS = {
    "as it is": lambda text: text,
    "Windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "carriage returns": lambda text: text.replace("\n", "\r"),
    "no last commas": lambda text: text.replace(",\n", "\n").rstrip(),
    "no last line break": str.rstrip,
    "no comment": lambda text: text.partition("\n")[2],
    "spaces": lambda text: text.replace(",", " , ").replace("\n", "\n\n"),
    "tabs": lambda text: text.replace(",", "\t"),
    "from a spreadsheet": lambda text: text.replace("\n", ",,\n,,,\n"),
}


@pytest.mark.parametrize("name", NNET_SPELLINGS)
def test_nnet_with_the_scaling_in_its_header(name):
    Path("model").write_bytes(NNET_SPELLINGS[name](nnet_text()).encode())
    assert read("model").widths == (2, 4, 3, 2)
    np.testing.assert_allclose(read("model")(points()), nnet_function(points()), atol=1e-10)


# Each is followed by the weights of |x - y| - 1. Then come the domain, and the value at (3, 1).
NNET_HEADERS = {
    "text for a flag": ("2,2,1,2,|2,2,1,|unused|-9,-8,|9,8,|0,0,0,|1,1,1,", Box([-9, -8], [9, 8]), 1),
    "no scaling of the output": ("2,2,1,2|2,2,1|0|-9,-9|9,9|1,0|0.5,1", Box([-9, -9], [9, 9]), 2),
    "lines left out": ("2|2,2,1|0|0|0|0|0", None, 1),
    "a width too many": ("2, 2, 1, 2 |2, 2,1, 1 |0|0|0|0|0", None, 1),
    "zeros for no scaling": ("2,2,1,2|2,2,1|0|0,0|9,9|0,0,0|0,0,0", Box([0, 0], [9, 9]), 1),
    "an input too many": ("2,2,1,2|2,2,1|0|0,0,5|9,9,6|0,0,7,10|1,1,8,2", Box([0, 0], [9, 9]), 12),
    "open bounds": ("2,2,1,2|2,2,1|0|-inf,-Inf|inf,Inf|0|0", None, 1),
}


@pytest.mark.parametrize("name", NNET_HEADERS)
def test_nnet_headers_of_other_tools(name):
    header, domain, value = NNET_HEADERS[name]
    Path("model.nnet").write_text(f"{header}|1,-1|-1,1|0|0|1,1|-1|".replace("|", "\n"))
    network = read("model.nnet")
    assert (network.domain, network([3, 1])) == (domain, value)


NNET_FAULTS = {
    "Line 6 .* not above": lambda text: text.replace("\n3,3,", "\n3,-4,"),
    "Line 7 .* has 4 numbers, but expected 3": lambda text: text.replace("0.5,-1.0", "0,5,-1.0"),
    "Line 8 .* range of 0": lambda text: text.replace("0.25,", "0,"),
    "Line 8 .* 'nan'": lambda text: text.replace("0.25,", "nan,"),
    "Line 2 .* '3;2;2;4;'": lambda text: text.replace(",", ";"),
    "Line 3 .* has the widths": lambda text: text.replace("3,2,2,4", "3,5,2,4"),
    "after the last layer": lambda text: text + "1.0,\n",
    "ends where a neuron's weights": lambda text: (
        text.replace("2,4,3,2", "2,4e12,3,2").split("30.0,")[0] + "30"
    ),
    "lacks the comma": lambda text: text[:-5],
}


@pytest.mark.parametrize("cause", NNET_FAULTS)
def test_a_fault_in_nnet_is_named(cause):
    Path("model").write_text(NNET_FAULTS[cause](nnet_text()))
    with pytest.raises(InputError, match=cause):
        read("model")


def state_dict(layers, prefix=""):
    return {
        f"{prefix}{2 * i}.{name}": array.T.copy()
        for i, layer in enumerate(layers)
        for name, array in zip(("weight", "bias"), layer, strict=True)
    }


def write_shards(names=("model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors")):
    arrays = state_dict(CHAIN)
    places = {key: names[key >= "4"] for key in arrays}
    for name in names:
        safetensors.numpy.save_file({key: arrays[key] for key in arrays if places[key] == name}, name)
    Path("model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": places}))
    return names


@pytest.mark.parametrize("given", ["model.safetensors.index.json", "."])
def test_shards_are_read_through_their_index(given):
    first, second = write_shards()
    assert_close(read(given)(points()), forward(CHAIN, points()))
    Path(second).unlink()
    with pytest.raises(InputError, match=f"'{second}', which is not beside it"):
        read(given)
    Path("model.safetensors.index.json").unlink()
    for lone in first, ".":
        with pytest.raises(InputError, match=r"one shard of a model.*index"):
            read(lone)


def test_a_shard_of_any_name_is_known_by_its_index():
    first, _ = write_shards(("a.safetensors", "b.safetensors"))
    with pytest.raises(InputError, match=r"one shard.*'model\.safetensors\.index\.json'"):
        read(first)


@pytest.mark.slow
def test_tied_weights_are_restored():
    torch = pytest.importorskip("torch")
    from safetensors.torch import save_model

    nn = torch.nn
    torch.manual_seed(1)
    tied = nn.Linear(8, 8)
    model = nn.Sequential(nn.Linear(2, 8), nn.ReLU(), tied, nn.ReLU(), tied, nn.ReLU(), nn.Linear(8, 1))
    save_model(model, "model", metadata={"format": "pt"})
    assert read("model").widths == (2, 8, 8, 8, 1)
    assert_close(read("model")(points()), model(torch.tensor(points())).detach())


@pytest.mark.slow
@pytest.mark.parametrize("name", ["e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu"])
def test_float8_safetensors(name):
    torch = pytest.importorskip("torch")
    from safetensors.torch import save_file

    dtype = getattr(torch, f"float8_{name}")
    tensors = {key: torch.tensor(array).float().to(dtype) for key, array in state_dict(CHAIN).items()}
    save_file(tensors, "model")
    np.testing.assert_array_equal(read("model").layers[1].kernel, tensors["2.weight"].float().T)


@pytest.mark.parametrize("dtype", [jnp.float8_e4m3fn, jnp.float8_e5m2])
def test_float8_is_not_called_damaged(dtype):
    arrays = {key: array.astype(dtype) for key, array in state_dict(CHAIN).items()}
    Path("model").write_bytes(serialization.to_bytes(arrays))
    np.testing.assert_array_equal(read("model").layers[1].kernel, arrays["2.weight"].astype(float).T)
    np.savez("model.npz", **arrays)
    with pytest.raises(InputError, match=r"8-bit floats.*safetensors"):
        read("model.npz")


@pytest.mark.parametrize("outer", ["", "agent."])
@pytest.mark.parametrize("widths", [(2, 4, 2), (2, 4, 1), (3, 5, 1)], ids=str)
def test_two_networks_are_listed_even_if_they_chain(outer, widths):
    actor = pairs((2, 4, 2), seed=1)
    arrays = state_dict(actor, f"{outer}actor.") | state_dict(pairs(widths), f"{outer}critic.")
    safetensors.numpy.save_file(arrays, "model")
    key = f"{outer}actor".replace(".", "/")
    with pytest.raises(InputError, match=f"holds 2 networks.*--key {key} or --key .*critic.*key='{key}'"):
        read("model")
    assert_close(read("model", key=key)(points()), forward(actor, points()))


def test_numbered_blocks_are_one_network():
    layers = pairs((2, 4, 3, 5, 1))
    safetensors.numpy.save_file(
        state_dict(layers[:2], "block0.") | state_dict(layers[2:], "block1."), "model"
    )
    assert_close(read("model")(points()), forward(layers, points()))


def test_the_last_step_is_found_after_any_prefix():
    options = ocp.CheckpointManagerOptions(step_prefix="run-2.b")
    with ocp.CheckpointManager(Path("steps").absolute(), options=options) as manager:
        manager.save(9, args=ocp.args.StandardSave(state_dict(LAYERS)))
        manager.save(10, args=ocp.args.StandardSave(state_dict(CHAIN)))
    Path("steps/run-2.b_11.orbax-checkpoint-tmp-77").mkdir()
    Path("steps/events.out.99").write_text("a log")
    assert read("steps").widths == (2, 4, 4, 4, 1)
    Path("steps/best5").write_bytes(serialization.to_bytes(CHAIN))
    with pytest.raises(InputError, match=r"several series.*best5.*run-2\.b_10"):
        read("steps")


@pytest.mark.parametrize(
    ("path", "options", "cause"),
    [
        (CHAIN, {}, "from_params"),
        ("model", {"layout": "rows"}, "layout must be"),
        ("model", {"logits": "yes"}, "logits must be"),
        ("model", {"key": "a"}, "records its own graph"),
        ("model", {"input_shape": 3}, r"shape \(None, 2\)"),
        ("model.gz", {}, "Unpack it"),
    ],
)
def test_bad_arguments_are_refused(path, options, cause):
    write_nnet("model")
    Path("model.gz").write_bytes(gzip.compress(b"anything"))
    with pytest.raises(InputError, match=cause):
        read(path, **options)


def test_a_missing_package_is_named(monkeypatch):
    write_onnx("model")
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(InputError, match=r"needs a package.*onnx.*Install it"):
        read("model")


def damaged_copies(whole, count):
    rng = np.random.default_rng(0)
    for length in rng.integers(len(whole) - 2, size=count // 3):
        yield "cut", whole[:length]
    for position in rng.integers(len(whole), size=count):
        flipped = whole[position] ^ (1 << rng.integers(8))
        yield "flipped", whole[:position] + bytes([flipped]) + whole[position + 1 :]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("model.nnet", write_nnet),
        ("model.onnx", write_onnx),
        pytest.param("model.keras", write_keras, marks=pytest.mark.slow),
        pytest.param("model.h5", write_keras, marks=pytest.mark.slow),
    ],
)
def test_damage_gives_one_line_or_changes_a_single_weight_at_most(name, write):
    """Only `.keras` has checksums. In the others, a changed weight makes another sound file."""
    write(name)
    right = read(name)
    for kind, contents in damaged_copies(Path(name).read_bytes(), 15 if name == "model.h5" else 45):
        Path(name).write_bytes(contents)
        try:
            network = read(name)
        except JaxpolyError as error:
            assert "\n" not in str(error)
            continue
        assert network.widths == right.widths
        layers = zip(network.layers, right.layers, strict=True)
        changed = sum(not all(map(np.array_equal, one, other)) for one, other in layers)
        assert changed <= (kind == "flipped" and name != "model.keras")
