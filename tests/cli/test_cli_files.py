"""`jaxpoly analyze` on each kind of file, written by its own library."""

import pickle
import subprocess
import sys
from functools import partial
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp
import pytest
import safetensors.flax
from flax import nnx, serialization, traverse_util
from flax.training import checkpoints
from readers.model_zoo import (
    MLP,
    Compact,
    NnxMLP,
    assert_regions_agree,
    batch_norm,
    equinox_mlp,
    forward,
    haiku_mlp,
    nnx_model,
    pairs,
    torch_function,
    torch_mlp,
    train_state,
    variables_of,
)

import jaxpoly

VARIABLES = variables_of(MLP())
APPLY = jax.jit(partial(MLP().apply, VARIABLES))
PAIRS = pairs()


def msgpack(tree):
    Path("model").write_bytes(serialization.to_bytes(tree))


def orbax(tree):
    with ocp.PyTreeCheckpointer() as checkpointer:
        checkpointer.save(Path("model").absolute(), tree)


def npz(*arrays, save=np.savez, **named):
    with open("model", "wb") as file:
        save(file, *arrays, **named)


def flat(tree, separator="/"):
    return traverse_util.flatten_dict(tree, sep=separator)


def orbax_steps():
    """Step 10 is the last, though it sorts before step 9 as a string."""
    with ocp.CheckpointManager(Path("model").absolute()) as manager:
        manager.save(9, args=ocp.args.StandardSave(variables_of(MLP(), seed=1)))
        manager.save(10, args=ocp.args.StandardSave(VARIABLES))


def orbax_items():
    state = train_state(MLP())
    items = {name: ocp.args.StandardSave(getattr(state, name)) for name in ("params", "opt_state")}
    with ocp.CheckpointManager(Path("model").absolute()) as manager:
        manager.save(1, args=ocp.args.Composite(**items, notes=ocp.args.JsonSave({"rate": 0.1})))


def torch_safetensors(module):
    from safetensors.torch import save_file

    save_file(module.state_dict(), "model", metadata={"format": "pt"})


def numbered(layers, names=("W{}", "b{}")):
    return {n.format(i): a for i, layer in enumerate(layers, 1) for n, a in zip(names, layer, strict=True)}


def assert_analysed(run, function, flags=""):
    run(f"analyze model --box -3 3 --save complex.npz {flags}")
    assert_regions_agree(jaxpoly.load("complex.npz"), function)


FLAX_FILES = {
    "msgpack": lambda: msgpack(VARIABLES),
    "msgpack of a TrainState": lambda: msgpack(train_state(MLP())),
    "orbax": lambda: orbax(VARIABLES),
    "orbax of a TrainState": lambda: orbax(train_state(MLP())),
    "orbax steps": orbax_steps,
    "orbax items": orbax_items,
    "flax checkpoints": lambda: checkpoints.save_checkpoint(Path("model").absolute(), VARIABLES, 5),
    "safetensors": lambda: safetensors.flax.save_file(flat(VARIABLES, "."), "model"),
    "npz": lambda: npz(**flat(VARIABLES)),
    "compressed npz": lambda: npz(save=np.savez_compressed, **flat(VARIABLES["params"], ".")),
    "npz of leaves": lambda: npz(*jax.tree.leaves(VARIABLES)),
}
NUMPY_FILES = {
    "msgpack of pairs": lambda: msgpack(PAIRS),
    "orbax of pairs": lambda: orbax(PAIRS),
    "in turn": lambda: npz(*[array for pair in PAIRS for array in pair]),
    "in turn, transposed": lambda: npz(*[array.T for pair in PAIRS for array in pair]),
    "kernels, then biases": lambda: npz(*[array for part in zip(*PAIRS, strict=True) for array in part]),
    "numbered": lambda: npz(**numbered(PAIRS, ("kernel_{}", "bias_{}"))),
    "columns": lambda: npz(**numbered([(kernel.T, bias[:, None]) for kernel, bias in PAIRS])),
    "keras names": lambda: npz(**numbered(PAIRS, ("dense_{}/kernel:0", "dense_{}/bias:0"))),
    "big-endian": lambda: npz(**numbered(jax.tree.map(lambda array: array.astype(">f8"), PAIRS))),
}


@pytest.mark.parametrize("name", FLAX_FILES)
def test_flax_files(run, name):
    FLAX_FILES[name]()
    assert_analysed(run, APPLY)


@pytest.mark.parametrize("name", NUMPY_FILES)
def test_float64_arrays_are_read_exactly(run, name):
    NUMPY_FILES[name]()
    assert_analysed(run, partial(forward, PAIRS))
    np.testing.assert_array_equal(jaxpoly.load("complex.npz").network.layers[1].kernel, PAIRS[1][0])


@pytest.mark.parametrize(
    "write",
    [msgpack, orbax, lambda t: npz(**flat(t)), lambda t: safetensors.flax.save_file(flat(t), "model")],
)
def test_bfloat16(run, write):
    variables = jax.tree.map(lambda array: array.astype(jnp.bfloat16), VARIABLES)
    write(variables)
    assert_analysed(run, jax.jit(partial(MLP().apply, variables)))


def test_an_nnx_state(run):
    model = nnx_model(NnxMLP)
    orbax(nnx.state(model))
    assert_analysed(run, model)


def test_haiku(run):
    model, params = haiku_mlp(activation=jnp.abs)
    msgpack(params)
    assert_analysed(run, jax.jit(partial(model.apply, params, None)), "--negative-slope -1")


def test_equinox(run):
    model = equinox_mlp()
    orbax(pytest.importorskip("equinox").filter(model, lambda leaf: isinstance(leaf, jax.Array)))
    assert_analysed(run, jax.vmap(model))


@pytest.mark.slow
@pytest.mark.parametrize("write", [torch_safetensors, lambda module: npz(**module.state_dict())])
@pytest.mark.parametrize("bias", [True, False])
def test_pytorch(run, write, bias):
    module = torch_mlp("LeakyReLU", bias=bias)
    write(module)
    assert_analysed(run, torch_function(module), "--negative-slope 0.01")


@pytest.mark.parametrize("layout", ["in-out", "out-in"])
def test_square_weights_need_a_layout(run, refusal, layout):
    layers = pairs((2, 2, 2, 2), seed=3)
    npz(**numbered([(kernel.T if layout == "out-in" else kernel, bias) for kernel, bias in layers]))
    assert "--layout" in refusal("analyze model")
    assert_analysed(run, lambda x: forward(layers, x)[:, 0], f"--layout {layout} --output 0")


def test_an_ambiguous_order_is_asked_for(run, refusal):
    layers = pairs((2, 4, 4, 4, 1))
    named = dict(zip(["first", "second", "third", "last"], layers, strict=True))
    msgpack({name: {"kernel": kernel, "bias": bias} for name, (kernel, bias) in named.items()})
    assert "--order first," in refusal("analyze model")
    assert_analysed(run, partial(forward, layers), "--order first,second,third,last")


@pytest.mark.parametrize("write", [msgpack, orbax])
def test_the_model_is_picked_from_among_other_things(run, refusal, write):
    write({"model": train_state(MLP()), "ema": variables_of(MLP(), seed=1), "config": {"name": "mlp"}})
    message = refusal("analyze model")
    assert "--key model" in message and "--key ema" in message
    assert "no part 'best'" in refusal("analyze model --key best")
    assert_analysed(run, APPLY, "--key model")


def text(contents):
    return lambda: Path("model").write_bytes(contents)


def cut(write):
    def make():
        write()
        Path("model").write_bytes(Path("model").read_bytes()[:-20])

    return make


def unscaled_batch_norm(x):
    return nn.Dense(1)(nn.relu(nn.BatchNorm(True, use_bias=False, use_scale=False)(nn.Dense(5)(x))))


BAD_FILES = {
    "no file or directory": lambda: None,
    "is empty": text(b""),
    "no format": text(b"w1,w2\n1,2\n"),
    "Git LFS": text(b"version https://git-lfs.github.com/spec/v1\n"),
    "no Orbax checkpoint": lambda: Path("model").mkdir(),
    "as Flax msgpack": cut(FLAX_FILES["msgpack"]),
    "as safetensors": cut(FLAX_FILES["safetensors"]),
    "as .npz": cut(FLAX_FILES["npz"]),
    "'model' is a pickle": text(pickle.dumps(PAIRS)),
    "An entry of 'model' is a pickle": lambda: npz(**VARIABLES),
    "no names": lambda: npz(np.eye(2), save=np.save),
    "no arrays": npz,
    "saved complex": lambda: jaxpoly.complex_of(PAIRS, domain=jaxpoly.Box(-1, 1)).save("model"),
    "'inputs'": lambda: npz(inputs=np.eye(2), labels=np.ones(2)),
    "BatchNorm_0": lambda: msgpack(variables_of(Compact(batch_norm))),
    "batch_stats": lambda: msgpack(variables_of(Compact(unscaled_batch_norm))),
    "convolution": lambda: msgpack(variables_of(nn.Conv(2, (3, 3)), (4, 4, 1))),
    "do not chain": lambda: msgpack(pairs((2, 5)) + pairs((4, 1))),
    "holds nan": lambda: msgpack([(np.full((2, 1), np.nan), np.zeros(1))]),
    "784 inputs": lambda: msgpack(pairs((784, 8, 10))),
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_a_bad_file_gets_one_line_with_the_cause(refusal, cause):
    BAD_FILES[cause]()
    message = refusal("analyze model")
    assert cause in message
    assert "--key" not in message


@pytest.mark.slow
def test_torch_save_is_never_unpickled(refusal):
    pytest.importorskip("torch").save(torch_mlp().state_dict(), "model")
    assert "is a pickle" in refusal("analyze model")


@pytest.mark.slow
def test_a_damaged_orbax_checkpoint_gets_one_line_from_a_real_process(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    orbax(train_state(MLP()))
    for file in Path("model").glob("**/d/*"):
        file.write_bytes(file.read_bytes()[:10])
    done = subprocess.run(
        [sys.executable, "-m", "jaxpoly", "analyze", "model"], capture_output=True, text=True
    )
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.count("\n") == 1 and "damaged" in done.stderr
