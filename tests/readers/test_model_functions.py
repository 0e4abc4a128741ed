"""`Network.from_function`: each spelling of each operation, and what it refuses."""

from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from readers.model_zoo import KEY, MLP, Compact, assert_close, forward, pairs, points, variables_of

from jaxpoly import InputError, Network, TooLargeError

LAYERS = pairs((2, 4, 4, 1))


def with_activation(activation):
    return partial(forward, LAYERS, activation=activation)


def assert_read(f, shape=(2,)):
    network = Network.from_function(f, shape)
    x = points(int(np.prod(shape)), 50)
    assert_close(network(x), jax.jit(jax.vmap(f))(x.reshape(-1, *shape)))
    return network


KINKS = {
    "maximum": (lambda z: jnp.maximum(0, z), 1),
    "where": (lambda z: jnp.where(z > 0, z, 0), 1),
    "mask": (lambda z: z * (z >= 0), 1),
    "mean of abs": (lambda z: (z + abs(z)) / 2, 1),
    "sign": (lambda z: z * jnp.sign(z), 1),
    "leaky maximum": (lambda z: jnp.maximum(z, 0.1 * z), 1),
    "minimum": (lambda z: jnp.minimum(z, 0.7), 1),
    "clip below": (lambda z: jnp.clip(z, 0, jnp.inf), 1),
    "slopes": (lambda z: jnp.where(z < 0, np.array([0, 1, -1, 2.5]) * z, z), 1),
    "checkpoint": (jax.checkpoint(nn.relu), 1),
    "relu6": (lambda z: nn.relu6(2 * z), 2),
    "hard_tanh": (nn.hard_tanh, 2),
    "hard_sigmoid": (nn.hard_sigmoid, 2),
    "clip": (lambda z: jnp.clip(z, -0.3, 2.1), 2),
    "clamp": (lambda z: lax.clamp(-1.0, z, 1.0), 2),
    "soft threshold": (lambda z: jnp.sign(z) * nn.relu(abs(z) - 0.1), 2),
    "interval": (lambda z: jnp.where((z > -0.5) & (z < 0.5), z, 0.5 * jnp.sign(z)), 2),
    "hat": (lambda z: nn.relu(1 - abs(z)), 3),
}


@pytest.mark.parametrize("name", KINKS)
def test_each_kink_is_one_neuron_however_it_is_spelled(name):
    activation, kinks = KINKS[name]
    assert assert_read(with_activation(activation)).widths == (2, 4 * kinks, 4 * kinks, 1)


MIXERS = {
    "maxout": lambda z: jnp.tile(z.reshape(2, 2).max(-1), 2),
    "minimum of all": lambda z: z - z.min(),
    "group sort": lambda z: jnp.concatenate([jnp.maximum(z[:2], z[2:]), jnp.minimum(z[:2], z[2:])]),
    "two relus": lambda z: nn.relu(z) - 0.3 * nn.relu(-z),
    "where of two": lambda z: jnp.where(z > z[::-1], z, z[::-1]),
    "some units": lambda z: z.at[:2].set(nn.relu(z[:2])),
    "scatter add": lambda z: z.at[np.array([0, 0, 3])].add(nn.relu(z[:3])),
    "gather": lambda z: nn.relu(z)[np.array([3, 0, 0, 1])] + jnp.roll(z, 1),
    "constant mask": lambda z: jnp.where(np.array([True, False, True, True]), abs(z), 2.0),
    "cumsum": lambda z: jnp.cumsum(nn.relu(z)),
    "centred": lambda z: nn.relu(z - z.mean()),
    "padded": lambda z: jnp.pad(nn.relu(z[:2]), 1, constant_values=0.5),
    "einsum": lambda z: jnp.einsum("ij,jk->ki", LAYERS[0][0][:, :2], abs(z).reshape(2, 2)).ravel(),
    "l1 norm": lambda z: z - jnp.linalg.norm(z, 1),
    "loop": lambda z: lax.fori_loop(0, 2, lambda _, h: nn.relu(h) - 0.5 * h[::-1], z),
    "relu after a skip": lambda z: nn.relu(z + nn.relu(z @ LAYERS[1][0])),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", MIXERS)
def test_operations_that_mix_units(name):
    assert_read(with_activation(MIXERS[name]))


IMAGE_LAYERS = {
    "same": lambda x: nn.Conv(2, (3, 3))(x),
    "strided": lambda x: nn.Conv(3, (2, 3), strides=(2, 1), padding="VALID")(x),
    "dilated": lambda x: nn.Conv(2, (2, 2), kernel_dilation=2)(x),
    "grouped": lambda x: nn.Conv(4, (3, 3), feature_group_count=2)(x),
    "circular": lambda x: nn.Conv(2, (3, 3), padding="CIRCULAR")(x),
    "causal": lambda x: nn.Conv(2, (3,), padding="CAUSAL")(x),
    "transposed": lambda x: nn.ConvTranspose(1, (3, 3), strides=(2, 2))(x),
    "average": lambda x: nn.avg_pool(x, (2, 2), (2, 2), "SAME", count_include_pad=False),
    "maximum": lambda x: nn.max_pool(x, (2, 2), (2, 2)),
    "overlapping maximum": lambda x: nn.max_pool(nn.relu(x), (3, 3), (2, 2), "SAME"),
    "global": lambda x: x.mean((0, 1)) + x.max((0, 1)),
    "resized": lambda x: jax.image.resize(x, (3, 3, 2), "linear"),
    "batch norm": lambda x: nn.BatchNorm(True)(x),
}


@pytest.mark.parametrize("name", IMAGE_LAYERS)
def test_layers_on_images(name):
    model = Compact(lambda x: nn.Dense(2)(nn.relu(IMAGE_LAYERS[name](x)).ravel()))
    assert_read(partial(model.apply, variables_of(model, (4, 5, 2))), (4, 5, 2))


def test_channels_first_with_equinox():
    eqx = pytest.importorskip("equinox")
    conv, pools = eqx.nn.Conv2d(2, 2, 2, padding=1, key=KEY), (eqx.nn.MaxPool2d(2), eqx.nn.AvgPool2d(2, 2))
    assert_read(lambda x: pools[1](pools[0](nn.leaky_relu(conv(x)))), (2, 3, 4))


def test_pooling_and_batch_norm_with_haiku():
    hk = pytest.importorskip("haiku")

    @hk.transform_with_state
    def model(x, training):
        x = hk.BatchNorm(True, True, 0.5)(hk.Conv2D(2, 2)(x), training)
        return hk.avg_pool(hk.max_pool(x, (2, 2, 1), 1, "SAME"), (2, 2, 1), (2, 2, 1), "SAME")

    images = points(16).reshape(-1, 4, 4, 1)
    params, state = jax.jit(lambda: model.init(KEY, images, True))()
    state = jax.jit(lambda: model.apply(params, state, None, images, True)[1])()
    assert_read(lambda x: model.apply(params, state, None, x[None], False)[0], (4, 4, 1))


def test_scanned_layers():
    kernels, biases = map(np.stack, zip(*pairs((2, 2, 2, 2)), strict=True))

    def f(x):
        last, all_ = lax.scan(lambda h, p: (abs(h @ p[0] + p[1]),) * 2, x, (kernels, biases), reverse=True)
        return last + all_[1]

    assert assert_read(f).widths == (2, 2, 2, 2, 2)


def test_a_plain_function_gives_its_very_weights():
    variables = variables_of(MLP())
    traced = Network.from_function(partial(MLP().apply, variables), 2)
    for one, other in zip(traced.layers, Network.from_params(variables).layers, strict=True):
        for a, b in zip(one, other, strict=True):
            np.testing.assert_array_equal(a, b)


@pytest.mark.slow
@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit, jax.checkpoint])
def test_float64_weights_are_kept_and_the_float32_program_is_undisturbed(wrap):
    layers = pairs()
    f = wrap(partial(forward, layers, activation=nn.relu))
    network = Network.from_function(f, (2,))
    np.testing.assert_array_equal(network.layers[1].kernel, layers[1][0])
    assert jnp.asarray(layers[1][0]).dtype == np.float32
    assert_close(network(points()), jax.jit(f)(points()))
    assert_close(Network.from_function(f, (2,))(points()), network(points()))


@pytest.mark.parametrize("finish", [lambda y: (y, y), jnp.tanh, float])
def test_a_refusal_leaves_the_float32_program_undisturbed(finish):
    kernel = pairs()[0][0]
    with pytest.raises(InputError) as kept:
        Network.from_function(lambda x: finish(x @ kernel), (2,))
    assert jnp.asarray(kernel).dtype == np.float32, kept


def test_a_pruned_neuron_keeps_its_place():
    layers = pairs()
    layers[0][0][:, 1] = layers[1][0][2] = layers[1][0][:, 0] = 0
    assert assert_read(partial(forward, layers, activation=nn.relu)).widths == (2, 5, 4, 1)


def test_functions_with_no_neuron_or_no_input_axis():
    assert assert_read(lambda x: 2 * x[0] - x[1]).widths == (2, 1)
    assert assert_read(lambda x: abs(x - 1), ()).widths == (1, 1, 1)
    np.testing.assert_array_equal(Network.from_function(lambda x: 3.0, 2)(points()), 3)


def test_a_function_that_needs_a_batch_axis():
    network = Network.from_function(lambda x: jnp.abs(x[:, 0] - x[:, 1]), (2,))
    assert_close(network(points()), np.abs(np.diff(points())))


def test_a_bfloat16_model_is_read_with_its_rounded_weights():
    model = MLP(dense=partial(nn.Dense, dtype=jnp.bfloat16))
    variables = variables_of(model)
    kernel = variables["params"]["Dense_1"]["kernel"].astype(jnp.bfloat16).astype(np.float32)
    np.testing.assert_array_equal(
        Network.from_function(partial(model.apply, variables), 2).layers[1].kernel, kernel
    )


REFUSED = {
    "gelu": nn.gelu,
    "tanh": jnp.tanh,
    "sigmoid": nn.sigmoid,
    "softmax": nn.softmax,
    "elu": nn.elu,
    "hard_silu": nn.hard_swish,
    "LayerNorm": partial(nn.LayerNorm(use_bias=False, use_scale=False).apply, {}),
    "step made by 'gt'": lambda z: (z > 0) * 1.0,
    "step made by 'sign'": jnp.sign,
    "step made by 'ge'": lambda z: jnp.where(z >= 1e-9, z, 0),
    "step made by 'lt'": lambda z: jnp.where(z < 1e6, z, 0),
    "step made by 'le'": lambda z: jnp.where(z[::-1] <= 0, z, 0),
    "'sort'": jnp.sort,
    "'mul'": lambda z: z * nn.relu(z),
    "'dot_general'": lambda z: z * 0 + z @ z,
    "'div'": lambda z: 1 / z,
    "'round'": lambda z: z + lax.stop_gradient(jnp.round(z) - z),
    "rounds to int": lambda z: z.astype(int),
    "'argmax'": lambda z: z + z[z.argmax()],
    "'integer_pow'": lambda z: z**3,
    "'cond'": lambda z: lax.cond(z[0] > 0, nn.relu, jnp.abs, z),
    "random numbers": lambda z: z * jax.random.bernoulli(KEY, 0.5, z.shape),
    "NaN": lambda z: z * np.nan,
    "infinite": lambda z: z / 0,
    "could not trace.*Python branch": lambda z: z if z[0] > 0 else -z,
    "could not trace.*jax.numpy": lambda z: np.maximum(z, 0),
}


@pytest.mark.parametrize("name", REFUSED)
def test_anything_else_is_refused_by_name(name):
    with pytest.raises(InputError, match=name):
        Network.from_function(with_activation(REFUSED[name]), (2,))


def test_the_reading_is_checked_against_the_function():
    def two_faced(x):
        return abs(x) if isinstance(x, jax.core.Tracer) else nn.relu(x)

    with pytest.raises(InputError, match="traced operations give"):
        Network.from_function(two_faced, (2,))


@pytest.mark.parametrize(
    ("f", "shape", "message"),
    [
        (with_activation(nn.relu), (3,), r"shape \(3,\)"),
        (jnp.abs, (0,), "input_shape"),
        (jnp.abs, (None, 2), "input_shape"),
        (lambda x: (x, x), (2,), "one array"),
        (LAYERS, (2,), "from_params"),
    ],
)
def test_bad_arguments_are_refused(f, shape, message):
    with pytest.raises(InputError, match=message):
        Network.from_function(f, shape)


@pytest.mark.slow
def test_concrete_weights_can_be_read_under_jit():
    f, networks = partial(MLP().apply, variables_of(MLP())), []
    jax.jit(lambda: networks.append(Network.from_function(f, 2)))()
    assert_close(networks[0](points()), f(points()))


def test_a_model_too_large_for_dense_layers_is_refused():
    model = Compact(lambda x: nn.relu(nn.Conv(16, (3, 3))(x)).sum())
    with pytest.raises(TooLargeError, match="slice_through"):
        Network.from_function(partial(model.apply, variables_of(model, (64, 64, 3))), (64, 64, 3))


HIDDEN = np.array([False, True, False, False])
MASKED = {
    "maximum": lambda z: z - jnp.max(z, where=~HIDDEN, initial=-jnp.inf),
    "minimum": lambda z: z - jnp.min(z, where=~HIDDEN, initial=jnp.inf),
    "empty group": lambda z: (
        z - jnp.tile(jnp.max(z.reshape(2, 2), 1, where=np.c_[[0, 1]] > 0, initial=0.5), 2)
    ),
    "elementwise": lambda z: jnp.maximum(z[::-1], jnp.where(HIDDEN, -jnp.inf, z)),
    "elementwise minimum": lambda z: jnp.minimum(jnp.where(HIDDEN, jnp.inf, z), z[::-1]),
}


@pytest.mark.parametrize("name", MASKED)
def test_elements_that_an_infinity_masks(name):
    assert_read(with_activation(MASKED[name]))


def test_a_network_can_be_called_inside_a_function():
    inner = Network.from_function(with_activation(lambda z: z[::-1] + nn.leaky_relu(z)), 2)
    outer = Network.from_function(lambda x: inner(2 * x) - inner([x[1], x[0]]), 2)
    x = points()
    np.testing.assert_allclose(outer(x), inner(2 * x) - inner(x[:, ::-1]), atol=1e-12)
    assert Network.from_function(inner, 2).widths == inner.widths
    assert_close(jax.jit(inner)(x), inner(x))
    with pytest.raises(InputError, match="one point a row"):
        Network.from_function(inner, 3)


CLASSIFIER = partial(forward, pairs((2, 4, 3)), activation=nn.relu)
HEADS = {
    "sigmoid": nn.sigmoid,
    "tanh": lambda z: jnp.tanh(z)[None],
    "softmax": nn.softmax,
    "softmax by hand": lambda z: jnp.exp(z) / jnp.exp(z).sum(),
    "log_softmax": nn.log_softmax,
    "log_softmax of two steps": lambda z: jnp.log(nn.softmax(z[None]))[0],
}


@pytest.mark.slow
@pytest.mark.parametrize("name", HEADS)
def test_logits_are_what_goes_into_the_head(name):
    def f(x):
        return HEADS[name](CLASSIFIER(x))

    with pytest.raises(InputError, match=f"ends in a {name.split()[0]}.*logits=True"):
        Network.from_function(f, 2)
    network = Network.from_function(f, 2, logits=True)
    assert network.widths == (2, 4, 3)
    assert_close(network(points()), CLASSIFIER(points()))


@pytest.mark.parametrize(
    "finish", [lambda z: nn.softmax(z)[1], lambda z: 2 * jnp.tanh(z), lambda z: nn.sigmoid(nn.gelu(z))]
)
def test_logits_are_not_offered_where_they_would_not_help(finish):
    for logits in False, True:
        with pytest.raises(InputError, match="it applies") as refusal:
            Network.from_function(lambda x: finish(CLASSIFIER(x)), 2, logits=logits)
        assert "logits" not in str(refusal.value)


def test_a_buffer_that_starts_uninitialized():
    def filled_by_halves(z):
        return lax.empty(z.shape, z.dtype).at[:2].set(nn.relu(z[:2])).at[2:].set(abs(z[2:]))

    assert_read(with_activation(filled_by_halves))
