"""Objects that show their own function are read as that function, or refused."""

from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from flax.training.train_state import TrainState
from readers.model_zoo import (
    KEY,
    MLP,
    Compact,
    NnxMLP,
    StateWithStatistics,
    assert_close,
    batch_norm,
    equinox_mlp,
    haiku_mlp,
    nnx_model,
    nnx_sequential,
    points,
    randomized,
    torch_mlp,
    train_state,
    variables_of,
)

from jaxpoly import InputError, Network
from jaxpoly._network import read_layers
from jaxpoly._readers.jax_models import sharing_traces

read = Network.from_params


def state_of(apply_fn, params):
    return TrainState.create(apply_fn=apply_fn, params=params, tx=optax.sgd(0.1))


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (lambda: train_state(MLP(activation=nn.gelu)), "gelu"),
        (lambda: train_state(Compact(lambda x: nn.sigmoid(MLP()(x)))), "sigmoid"),
        (lambda: nnx_sequential(nnx.tanh), "tanh"),
        (lambda: nnx.split(nnx_sequential(nnx.silu)), "silu"),
        (lambda: nnx_model(partial(NnxMLP, activation=nnx.elu)), "elu"),
        (lambda: equinox_mlp(activation=jax.nn.softplus), "softplus"),
        (lambda: equinox_mlp(final_activation=jnp.tanh), "tanh"),
        (lambda: {"model": nnx_sequential(nnx.tanh)}, "Pass that model itself"),
        (lambda: [train_state(MLP(activation=nn.gelu))], "Pass that model itself"),
        pytest.param(lambda: {"model": torch_mlp("Tanh")}, "Sequential", marks=pytest.mark.slow),
    ],
)
def test_another_activation_is_never_read_as_relu(make, name):
    with pytest.raises(InputError, match=name):
        read(make())


def test_no_activation_is_not_read_as_relu():
    model = nnx_model(lambda rngs: nnx.Sequential(nnx.Linear(2, 5, rngs=rngs), nnx.Linear(5, 1, rngs=rngs)))
    assert read(model).widths == (2, 1)
    assert_close(read(model)(points()), model(points()))


def test_a_final_activation_is_kept():
    model = equinox_mlp(final_activation=jnp.abs)
    assert_close(read(model)(points()), jax.vmap(model)(points()))


def test_a_scalar_input():
    model = equinox_mlp(in_size="scalar")
    assert_close(read(model)(points(1)), jax.vmap(model)(points(1)[:, 0]))


@pytest.mark.parametrize("inputs", [1, 2])
def test_a_model_that_flattens_a_batch(inputs):
    model = Compact(lambda x: MLP()(x.reshape(len(x), -1))[:, 0])
    variables = variables_of(model, (1, inputs))
    assert_close(read(train_state(model, variables))(points(inputs)), model.apply(variables, points(inputs)))


def test_a_model_that_takes_any_width_is_refused():
    with pytest.raises(InputError, match=r"more than one size.*from_function"):
        read(train_state(Compact(lambda x: MLP()(x[..., :2]))))


def test_layers_of_equal_shape_follow_the_calls_and_not_the_numbers():
    def body(x):
        first, third, second, last = nn.Dense(4), nn.Dense(4), nn.Dense(4), nn.Dense(1)
        return last(nn.relu(third(nn.relu(second(nn.relu(first(x)))))))

    model = Compact(body)
    variables = variables_of(model)
    assert_close(read(train_state(model, variables))(points()), model.apply(variables, points()))


def test_a_shared_layer_and_a_masked_kernel():
    def body(x):
        shared, mask = nn.Dense(2), np.tri(2, 3)
        x = nn.leaky_relu(shared(nn.leaky_relu(shared(x))))
        return nn.Dense(1)(nn.relu(nn.Einsum((2, 3), "...i,io->...o")(x) + x @ mask))

    model = Compact(body)
    variables = variables_of(model)
    assert_close(read(train_state(model, variables))(points()), model.apply(variables, points()))


def test_ways_to_fill_a_train_state():
    model = MLP(activation=jnp.abs)
    variables = variables_of(model)
    for state in (
        state_of(model.apply, variables),
        state_of(jax.jit(model.apply), variables["params"]),
        state_of(lambda params, x: model.apply({"params": params}, x), variables["params"]),
    ):
        assert_close(read(state)(points()), model.apply(variables, points()))
    assert read(state_of(None, variables)).widths == (2, 5, 4, 1)


def test_a_train_state_of_haiku_or_nnx():
    model, params = haiku_mlp(activation=jnp.abs)
    assert_close(read(state_of(model.apply, params))(points()), model.apply(params, None, points()))
    module = nnx_sequential(jnp.abs)
    graphdef, params = nnx.split(module)
    for state in (
        state_of(graphdef.apply, params),
        nnx.TrainState.create(graphdef, params=params, tx=optax.sgd(1)),
    ):
        assert_close(read(state)(points()), module(points()))


@pytest.mark.parametrize(
    "body", [lambda x, train: batch_norm(x, train), lambda x, train=True: batch_norm(x, train)]
)
def test_a_train_flag_is_turned_off(body):
    model = Compact(body)
    variables = variables_of(model, train=False)
    state = StateWithStatistics.create(apply_fn=model.apply, tx=optax.sgd(0.1), **variables)
    assert_close(read(state)(points()), model.apply(variables, points(), train=False))


def test_a_module_in_training_mode_is_refused_and_left_as_it_was():
    def make(rngs):
        return nnx.Sequential(nnx.Linear(2, 5, rngs=rngs), nnx.BatchNorm(5, rngs=rngs), jnp.abs)

    dropping = nnx_model(NnxMLP)
    dropping.train()
    for model in dropping, nnx_model(make):
        before = [id(leaf) for leaf in jax.tree.leaves(model)]
        with pytest.raises(InputError, match="eval mode"):
            read(model)
        model.eval()
        network = read(model)
        assert [id(leaf) for leaf in jax.tree.leaves(model)] == before
        assert_close(network(points()), model(points()))


def test_a_module_with_no_call_is_not_read_as_relu():
    class Forward(nnx.Module):
        def __init__(self, rngs):
            self.first, self.last = nnx.Linear(2, 4, rngs=rngs), nnx.Linear(4, 1, rngs=rngs)

        def forward(self, x):
            return self.last(jnp.abs(self.first(x)))

    model = nnx_model(Forward)
    with pytest.raises(InputError, match="no __call__"):
        read(model)
    assert_close(Network.from_function(model.forward, 2)(points()), model.forward(points()))
    assert read(nnx.List([model.first, model.last])).widths == (2, 4, 1)


def test_a_module_under_nnx_jit_keeps_its_weights():
    class Jitted(NnxMLP):
        __call__ = nnx.jit(NnxMLP.__call__)

    model = nnx_model(Jitted)
    expected = model(points())
    with pytest.raises(InputError, match=r"nnx\.clone"):
        Network.from_function(lambda x: model(x), 2)
    for network in (
        read(model),
        Network.from_function(model, 2),
        Network.from_function(lambda x: nnx.clone(model)(x), 2),
    ):
        assert_close(network(points()), expected)
    np.testing.assert_array_equal(model(points()), expected)


def test_new_weights_and_a_new_activation_are_seen():
    model = nnx_model(NnxMLP)
    read(model)
    model.stem.kernel[...] *= -2
    assert_close(read(model)(points()), model(points()))
    model.activation = jnp.abs
    assert_close(read(model)(points()), model(points()))


def test_a_plain_model_gives_its_very_weights_under_jit_too():
    state = train_state(MLP(activation=nn.leaky_relu))
    kernel = state.params["Dense_1"]["kernel"]
    np.testing.assert_array_equal(read(state).layers[1].kernel, kernel)
    np.testing.assert_array_equal(jax.jit(lambda s: read_layers(s)[1].kernel)(state), kernel)


@pytest.mark.parametrize("dtype", [None, jnp.float32])
def test_negative_slope_may_repeat_but_not_contradict_the_model(dtype):
    state = train_state(MLP(activation=nn.leaky_relu, dense=partial(nn.Dense, dtype=dtype)))
    assert read(state, negative_slope=0.01).widths == (2, 5, 4, 1)
    with pytest.raises(InputError, match="its own activation"):
        read(state, negative_slope=0.2)


@pytest.mark.parametrize("body", [lambda x: MLP()(x), lambda x: MLP()(x) + x[..., :1]])
def test_nan_in_a_model_is_named(body):
    model = Compact(body)
    variables = variables_of(model)
    variables["params"]["MLP_0"]["Dense_1"]["bias"] *= np.nan
    with pytest.raises(InputError, match=r"Dense_1.*nan"):
        read(train_state(model, variables))


def test_an_equinox_sequential_with_prelu_and_dropout():
    eqx = pytest.importorskip("equinox")
    linear = partial(eqx.nn.Linear, key=KEY)
    parts = [linear(2, 5), eqx.nn.Lambda(eqx.nn.PReLU(jnp.ones(5))), eqx.nn.Dropout(), linear(5, 1)]
    model = eqx.nn.inference_mode(randomized(eqx.nn.Sequential(parts)))
    assert_close(read(model)(points()), jax.vmap(model)(points()))


def test_logits_and_an_input_shape():
    body = Compact(lambda x: MLP((4, 3))(x.reshape(len(x), -1)[:, :2]))
    variables = variables_of(body, (1, 2))
    headed = state_of(lambda variables, x: nn.softmax(body.apply(variables, x)), variables)
    with pytest.raises(InputError, match="logits=True"):
        read(headed, input_shape=(1, 2, 2))
    network = read(headed, input_shape=(1, 2, 2), logits=True)
    assert_close(network(points(4)), body.apply(variables, points(4)))
    with pytest.raises(InputError, match="has 2 inputs"):
        read(variables, input_shape=3)


def test_a_refusal_warns_against_the_bare_weights():
    with pytest.raises(InputError, match="Do not fall back on the model's bare weights"):
        read(nnx_sequential(nnx.tanh))


@pytest.mark.slow
@pytest.mark.parametrize("library", ["linen", "nnx", "equinox", "state"])
def test_a_model_is_read_as_it_is_now(library):
    now = {"activation": nn.relu}

    def activation(z):
        return now["activation"](z)

    make = {
        "linen": lambda: MLP(activation=activation).bind(variables_of(MLP())),
        "nnx": lambda: nnx_sequential(activation),
        "equinox": lambda: equinox_mlp(activation=activation),
        "state": lambda: train_state(MLP(activation=activation)),
    }
    model = make[library]()
    call = partial(model.apply_fn, {"params": model.params}) if library == "state" else model
    shift = np.zeros(())
    for function, value in [
        (nn.relu, 0),
        (partial(nn.leaky_relu, negative_slope=0.1), 0),
        (partial(nn.leaky_relu, negative_slope=0.2), 0),
        (moved := lambda z: abs(z - shift), 1),
        (moved, 2),
    ]:
        now["activation"], shift[...] = function, value
        assert_close(read(model)(points(2, 9)), [call(x) for x in points(2, 9)])
    now["activation"] = jnp.tanh
    with pytest.raises(InputError, match="tanh"):
        read(model)


def test_a_list_shares_its_traces_and_a_generator_does_not():
    slopes, calls = [0.5], []
    model = nnx_sequential(lambda z: calls.append(z) or nn.leaky_relu(z, slopes[-1]))
    read(model)
    calls.clear()
    with sharing_traces(models := [model] * 20):
        assert len([*map(read, models)]) == 20
    assert len(calls) == 2
    with sharing_traces(changing := (slopes.append(slope) or model for slope in (0.25, 0.75))):
        assert [read(member).layers[0].slopes[0] for member in changing] == [0.25, 0.75]


def test_a_plain_chain_is_checked_too():
    model = nnx_sequential(lambda z: abs(z) if isinstance(z, jax.core.Tracer) else nn.relu(z))
    for _ in range(2):
        with pytest.raises(InputError, match="traced operations give"):
            read(model)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16])
def test_a_model_in_half_precision_is_read_with_its_rounded_weights(dtype):
    state = train_state(MLP(dense=partial(nn.Dense, dtype=dtype)))
    rounded = jax.tree.map(lambda a: np.asarray(a).astype(dtype).astype(float), state.params["Dense_1"])
    for layer in read(state).layers[1], jax.jit(lambda s: read_layers(s)[1])(state):
        np.testing.assert_array_equal(np.asarray(layer.kernel, float), rounded["kernel"])
        np.testing.assert_array_equal(np.asarray(layer.bias, float), rounded["bias"])


def linen_in_training(layer, **options):
    model = Compact(lambda x: layer()(nn.Dense(3)(x)))
    variables = variables_of(model)
    return lambda: Network.from_function(
        lambda x: jax.tree.leaves(model.apply(variables, x, **options))[0], 2
    )


def equinox_in_training():
    eqx = pytest.importorskip("equinox")
    return lambda: read(eqx.nn.Sequential([eqx.nn.Linear(2, 3, key=KEY), eqx.nn.Dropout()]))


def nnx_in_training(layer):
    model = nnx_model(lambda rngs: nnx.Sequential(nnx.Linear(2, 3, rngs=rngs), layer(rngs=rngs)))
    return lambda: read(model)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "remedy"),
    [
        (lambda: linen_in_training(partial(nn.BatchNorm, False)), "use_running_average=True"),
        (lambda: linen_in_training(partial(nn.BatchNorm, False), mutable="batch_stats"), "running_average"),
        (lambda: linen_in_training(partial(nn.Dropout, 0.5, (), False)), "deterministic=True"),
        (
            lambda: linen_in_training(partial(nn.Dropout, 0.5, (), False), rngs={"dropout": KEY}),
            "deterministic=True",
        ),
        (lambda: nnx_in_training(partial(nnx.BatchNorm, 3)), r"model\.eval\(\)"),
        (lambda: nnx_in_training(partial(nnx.Dropout, 0.5)), r"model\.eval\(\)"),
        (equinox_in_training, "inference_mode"),
    ],
)
def test_training_mode_is_refused_in_the_terms_of_the_library(make, remedy):
    reading = make()
    with pytest.raises(InputError, match=remedy):
        reading()
