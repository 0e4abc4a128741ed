"""Bare parameter trees: their order, their types, and what is refused."""

from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx, traverse_util
from readers.model_zoo import (
    KEY,
    MLP,
    WIDTHS,
    Compact,
    assert_close,
    batch_norm,
    forward,
    nnx_sequential,
    pairs,
    points,
    torch_function,
    torch_mlp,
    train_state,
    variables_of,
)

from jaxpoly import InputError, Network

read = Network.from_params


def named(layers, names, words=("kernel", "bias")):
    return {name: dict(zip(words, layer, strict=True)) for name, layer in zip(names, layers, strict=True)}


def assert_layers(network, layers):
    assert len(network.layers) == len(layers)
    for layer, (kernel, bias) in zip(network.layers, layers, strict=True):
        assert layer.kernel.dtype == layer.bias.dtype == np.float64
        np.testing.assert_array_equal(layer.kernel, np.asarray(kernel).astype(np.float64))
        np.testing.assert_array_equal(layer.bias, np.asarray(bias).astype(np.float64))


DEEP = pairs((2, *[3] * 12, 1))


@pytest.mark.parametrize(
    "pattern", ["Dense_{}", "layers_{}", "mlp/~/linear_{}", "Block_{}/Dense_0", "fc{}", "{}", "net.{}.linear"]
)
def test_the_order_survives_keys_sorted_as_strings(pattern):
    tree = named(DEEP, [pattern.format(i) for i in range(len(DEEP))])
    assert_layers(read(dict(sorted(tree.items()))), DEEP)


@pytest.mark.parametrize(
    "names",
    [
        ["input", "hidden_0", "hidden_1", "head"],
        ["linear", "linear_1", "linear_2", "linear_3"],
        ["Dense_0", "Block_0/Dense_0", "Block_1/Dense_0", "Dense_1"],
        ["torso_1", "torso_2", "torso_3", "value"],
    ],
)
def test_names_and_shapes_give_the_order(names):
    layers = pairs((2, 4, 4, 4, 1))
    tree = dict(sorted(named(layers, names).items()))
    assert_layers(read(tree), layers)
    assert_layers(read(tree, order=names), layers)


def test_layers_numbered_in_order_of_construction():
    model = Compact(lambda x: nn.Dense(1)(nn.relu(nn.Dense(4)(x))))
    variables = variables_of(model)
    assert_close(read(variables)(points()), model.apply(variables, points()))


def test_an_ambiguous_order_is_refused_until_it_is_named():
    model = Compact(lambda x: nn.Dense(2)(nn.relu(nn.Dense(8)(x))))
    variables = variables_of(model)
    with pytest.raises(InputError, match=r"ambiguous.*order=\['params/Dense_1', 'params/Dense_0'\]"):
        read(variables)
    for network in read(variables, order=["Dense_1", "Dense_0"]), read(train_state(model, variables)):
        assert_close(network(points()), model.apply(variables, points()))


@pytest.mark.parametrize(
    ("names", "widths"),
    [
        ("Dense_0 Dense_1 Dense_2 Dense_3", (2, 8, 2, 8, 1)),
        ("MLP_0/Dense_0 MLP_0/Dense_1 MLP_1/Dense_0 MLP_1/Dense_1", (3, 8, 3, 16, 1)),
        ("Dense_1 Dense_0 Dense_2", (8, 2, 8, 1)),
        ("left trunk_0 trunk_1 right", (16, 2, 8, 16, 1)),
        ("trunk policy value", (2, 4, 4, 1)),
        ("fc fc_mu fc_logvar", (2, 4, 4, 3)),
    ],
)
def test_parallel_heads_are_chained_only_on_request(names, widths):
    tree = named(pairs(widths), names.split())
    with pytest.raises(InputError, match=r"parallel heads.*key=.*order="):
        read(tree)
    assert_layers(read(tree, order=list(tree)), pairs(widths))


@pytest.mark.parametrize(
    ("names", "widths"),
    [
        ("Dense_0 Dense_1 Dense_2", (8, 2, 8, 1)),
        ("fc1 fc2 out", (2, 4, 2, 1)),
        ("Dense_0 Dense_1 Dense_2 Dense_3", (2, 8, 4, 8, 2)),
        ("Dense_0 Dense_1 Dense_2 Dense_3", (4, 4, 4, 8, 1)),
        ("layers_0 layers_2 layers_4 layers_6", (2, 8, 2, 8, 1)),
        ("0 2 4 6", (2, 8, 2, 8, 1)),
    ],
)
def test_a_width_that_returns_is_not_enough_for_a_head(names, widths):
    assert_layers(read(named(pairs(widths), names.split())), pairs(widths))


def test_unnumbered_layers_of_equal_shape_are_refused():
    with pytest.raises(InputError, match="ambiguous"):
        read(named(pairs((2, 4, 4, 4, 1)), ["first", "second", "third", "last"]))


@pytest.mark.parametrize(
    ("order", "message"),
    [
        (["a", "b"], "leaves out 'c'"),
        (["a", "b", "d"], "names 0 of the layers"),
        (["b", "a", "c"], "do not chain"),
        (["a", "b", "b", "c"], "'b' more than once"),
        ("abc", "must list"),
    ],
)
def test_a_bad_order_is_refused(order, message):
    with pytest.raises(InputError, match=message):
        read(named(pairs((2, 4, 4, 1)), "abc"), order=order)


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16, jnp.float8_e4m3fn, np.float64, np.int8])
def test_any_real_type_is_read_exactly(dtype):
    layers = jax.tree.map(lambda array: (3 * array).astype(dtype), pairs())
    assert_layers(read(layers), layers)


def test_denormals_are_kept():
    kernel = np.full((1, 1), 1e-42, np.float32)
    assert read([(jnp.asarray(kernel), None)]).layers[0].kernel[0, 0] == float(kernel[0, 0]) > 0


@pytest.mark.parametrize(
    "spell",
    [
        tuple,
        lambda layers: [list(layer) for layer in layers],
        lambda layers: [(kernel.tolist(), bias.tolist()) for kernel, bias in layers],
        lambda layers: [array for layer in layers for array in layer],
        lambda layers: [layers[0], (), layers[1], (), layers[2]],
        lambda layers: [{"w": kernel, "b": bias} for kernel, bias in layers],
        lambda layers: [{"weight": kernel.T, "bias": bias} for kernel, bias in layers],
        lambda layers: {
            f"{w}{i}": a for i, layer in enumerate(layers) for w, a in zip("Wb", layer, strict=True)
        },
        lambda layers: [*layers[:-1], (layers[-1][0], layers[-1][1].item())],
        lambda layers: [{"w": kernel, "b": bias[None]} for kernel, bias in layers],
        lambda layers: [{"w": kernel.T, "b": bias[:, None]} for kernel, bias in layers],
        lambda layers: {
            f"{w}_{place}": a
            for place, layer in zip(("in", "hidden", "out"), layers, strict=True)
            for w, a in zip("Wb", layer, strict=True)
        },
        lambda layers: {"weights": [kernel for kernel, _ in layers], "biases": [bias for _, bias in layers]},
        lambda layers: traverse_util.flatten_dict(named(layers, "abc")),
        lambda layers: zip(*zip(*layers, strict=True), strict=True),
        lambda layers: {"params": named(layers, "abc"), "step": 3, "opt_state": named(layers, "abc")},
    ],
)
def test_other_spellings_of_a_chain(spell):
    assert_layers(read(spell(pairs())), pairs())


@pytest.mark.parametrize(
    "dense",
    [
        partial(nn.Dense, use_bias=False),
        nn.remat(nn.Dense),
        partial(nn.Dense, kernel_init=nn.with_partitioning(nn.initializers.normal(1), (None, "model"))),
    ],
)
def test_variants_of_dense(dense):
    model = MLP(dense=dense)
    variables = variables_of(model)
    assert_close(read(variables)(points()), model.apply(variables, points()))


def test_two_kernels_in_a_list_are_no_pair():
    layers = pairs((2, 5, 1))
    assert_layers(read(dict(zip(("weights", "biases"), zip(*layers, strict=True), strict=True))), layers)


def test_nnx_states():
    model = nnx_sequential()
    state = nnx.state(model, nnx.Param)
    for params in state, nnx.to_pure_dict(state), nnx.split(model):
        assert_close(read(params)(points()), model(points()))


@pytest.mark.parametrize("widths", [WIDTHS, (2, 2, 2), (2, 6, 2), (4, 3, 4)])
@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.slow
def test_state_dicts_are_transposed_whatever_their_shapes(widths, bias):
    module, x = torch_mlp("LeakyReLU", widths, bias=bias), points(widths[0])
    assert_close(read(module.state_dict(), negative_slope=0.01)(x), torch_function(module)(x))


@pytest.mark.slow
def test_a_bfloat16_state_dict():
    module = torch_mlp().bfloat16()
    network = read(module.state_dict(keep_vars=True))
    assert_close(network(points()), torch_function(module.float())(points()))


def test_the_network_keeps_its_own_copy():
    layers = pairs()
    network = read(layers)
    layers[0][0][:] = 0
    assert_close(network(points()), forward(pairs(), points()))
    assert repr(network) == "Network(2-5-4-1, taken as a chain of ReLU layers)"


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("word", ["kernel", "bias"])
def test_weights_that_are_not_finite_are_named(value, word):
    tree = named(pairs(), ["Dense_0", "Dense_1", "Dense_2"])
    tree["Dense_1"][word].flat[1] = value
    with pytest.raises(InputError, match=f"{word} of layer 'Dense_1' holds {value}.*checkpoint"):
        read(tree)


def _layer_norm(x):
    return nn.Dense(1)(nn.LayerNorm()(nn.Dense(3)(x)))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: variables_of(Compact(batch_norm)), "BatchNorm_0.*from_function"),
        (lambda: variables_of(Compact(batch_norm))["params"], "BatchNorm_0.*from_function"),
        (lambda: variables_of(Compact(_layer_norm)), "LayerNorm_0.*from_function"),
        (lambda: variables_of(nn.Conv(2, (3, 3)), (4, 4, 1)), "convolution.*from_function"),
        (lambda: named(pairs((2, 5)) + pairs((4, 1)), "ab"), "'a'.* has 5 outputs.*'b'.* takes 4"),
        (lambda: pairs((2, 5)) + pairs((4, 1)), "'0'.* has 5 outputs.*'1'.* takes 4"),
        (lambda: [(kernel.T, bias) for kernel, bias in pairs()], "transpose"),
        (lambda: [np.eye(5), np.ones((1, 5))], "one bias per output"),
        (lambda: {"weight_orig": np.eye(2), "weight_mask": np.eye(2)}, "weight_orig"),
        (lambda: [(kernel + 0j, bias) for kernel, bias in pairs()], "real numbers"),
        (lambda: [(np.array([[2**60 + 1]]), None)], "cannot hold exactly"),
        (lambda: [(np.zeros((2, 0)), np.zeros(0))], "at least one"),
        (lambda: [([[1, 2], [3]], [0, 0])], "array of real numbers"),
        (lambda: jax.tree.map(lambda *a: np.stack(a), pairs(), pairs()), "complexes_of"),
        (lambda: jax.eval_shape(MLP().init, KEY, jnp.zeros(2)), "real numbers"),
        (lambda: MLP(), "holds no weights"),
        (lambda: jnp.tanh, "from_function"),
        (lambda: "model.npz", "Found no layers.*jaxpoly analyze"),
        (lambda: None, "Found no layers"),
        (lambda: {}, "Found no layers"),
        (lambda: np.zeros((2, 2)), "Found no layers"),
    ],
)
def test_bad_parameters_are_refused_with_the_cause(make, message):
    with pytest.raises(InputError, match=message):
        read(make())


@pytest.mark.parametrize("slope", [np.nan, "steep", [0.1, 0.2], 1j])
def test_a_bad_slope_is_refused(slope):
    with pytest.raises(InputError, match="negative_slope"):
        read(pairs(), negative_slope=slope)
