"""With traced weights, the reader gives a network with the same function and cells as with concrete ones."""

import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from jax.nn import relu

import jaxpoly
from jaxpoly import Box, InputError, Network

BOX = Box(-2, 2)
POINTS = np.random.default_rng(1).uniform(-2, 2, (20, 2))

# Each takes the first layer's values z, two vectors of their shape, and a matrix.
MIDDLES = {
    "skip": lambda z, a, b, m: z + relu(z @ m + a),
    "skip_of_the_same_values": lambda z, a, b, m: z + a * relu(z),
    "normalised": lambda z, a, b, m: relu((z - a) / jnp.sqrt(b**2 + 1e-3) * 0.3 + 0.1),
    "prelu": lambda z, a, b, m: jnp.where(z >= 0, z, a * z),
    "prelu_by_maximum": lambda z, a, b, m: jnp.maximum(z, a * z),
    "prelu_by_mask": lambda z, a, b, m: z * jnp.where(z > 0, b, a),
    "threshold": lambda z, a, b, m: jnp.where(z > a[0], z, a[0]),
    "cap": lambda z, a, b, m: jnp.minimum(z, a),
    "clip": lambda z, a, b, m: jnp.clip(z, a, b),
    "shrink": lambda z, a, b, m: jnp.sign(z) * relu(abs(z) - abs(a)),
    "two_kinks_in_a_row": lambda z, a, b, m: relu(a * relu(z) + b),
    "relu6": lambda z, a, b, m: jax.nn.relu6(4 * z + a),
    "maxout": lambda z, a, b, m: jnp.where(z > (y := z @ m + a), z, y),
    "pooled": lambda z, a, b, m: jnp.repeat(relu(z + a).reshape(2, 2).max(1), 2) + b,
    "joined": lambda z, a, b, m: jnp.concatenate([relu(z[:2]), a[:1], z[3:]]),
    "weight_norm": lambda z, a, b, m: relu(z @ (m / jnp.linalg.norm(m, axis=0))),
    "half_precision": lambda z, a, b, m: relu(z @ m.astype(jnp.bfloat16).astype(z.dtype)),
    "masked": lambda z, a, b, m: jnp.where(a > 0, relu(z), b),
    "permuted": lambda z, a, b, m: relu(z)[jnp.argsort(a)] + z.cumsum(),
    "convolved": lambda z, a, b, m: abs(jnp.convolve(relu(z), a[:3], "same")),
}


def weights(seed):
    rng = np.random.default_rng(seed)
    return [rng.normal(size=shape).astype(np.float32) for shape in [(2, 4), 4, 4, 4, (4, 4), (4, 1)]]


def model(middle, kernel, bias, a, b, m, last):
    return lambda x: MIDDLES[middle](x @ kernel + bias, a, b, m) @ last + 0.1


def counts(network):
    cx = jaxpoly.complex_of(network, domain=BOX)
    return cx.f_vector, cx.num_regions, cx.decision_boundary().betti()


def read_while_traced(read, *arguments):
    with jax.enable_x64(True), jax.checking_leaks():
        return Network(jax.device_get(jax.jit(lambda *own: read(*own).layers)(*arguments)))


@pytest.mark.parametrize("middle", MIDDLES)
def test_a_traced_function_has_the_eager_cells(middle):
    def read(*arrays):
        return Network.from_function(model(middle, *arrays), 2)

    for seed in range(2):
        arrays = jax.device_put(weights(seed))
        traced, eager = read_while_traced(read, *arrays), read(*arrays)
        assert np.allclose(traced(POINTS), eager(POINTS), atol=1e-5)
        assert counts(traced) == counts(eager)


@pytest.mark.slow
@pytest.mark.parametrize("middle", MIDDLES)
def test_a_traced_network_has_the_functions_gradient(middle):
    arrays = jax.device_put(weights(0))
    got = jax.jit(jax.grad(lambda w: Network.from_function(model(middle, *w), 2)(POINTS).sum()))(arrays)
    expected = jax.jit(jax.grad(lambda w: jax.vmap(model(middle, *w))(POINTS).sum()))(arrays)
    for own, true in zip(got, expected, strict=True):
        assert np.allclose(own, true, rtol=1e-2 if middle == "half_precision" else 1e-4, atol=1e-4)


class Block(nnx.Module):
    def __init__(self, rngs):
        self.first, self.last = nnx.Linear(2, 4, rngs=rngs), nnx.Linear(4, 1, rngs=rngs)
        self.norm, self.drop = nnx.BatchNorm(4, rngs=rngs), nnx.Dropout(0.5, rngs=rngs)

    def __call__(self, x):
        h = self.first(x)
        return self.last(h + self.drop(relu(self.norm(h))))


@pytest.mark.slow
def test_modules_are_read_with_traced_statistics():
    block = Block(nnx.Rngs(0))
    block(POINTS + 1)
    block.eval()
    mlp = eqx.nn.MLP(2, 1, 4, 1, activation=eqx.nn.PReLU(), key=jax.random.key(0))
    arrays, rest = eqx.partition(mlp, eqx.is_array)
    graph, state = nnx.split(block)
    for build, tree in (
        (lambda own: nnx.merge(graph, own), state),
        (lambda own: eqx.combine(own, rest), arrays),
    ):
        traced = read_while_traced(lambda own, build=build: Network.from_params(build(own)), tree)
        assert counts(traced) == counts(build(tree))


def test_training_mode_names_its_remedy_when_traced():
    with pytest.raises(InputError, match=r"model\.eval\(\)"):
        nnx.jit(lambda own: Network.from_params(own).layers)(Block(nnx.Rngs(0)))
    linen = nn.Sequential([nn.Dense(3), nn.BatchNorm(use_running_average=False), nn.relu, nn.Dense(1)])
    variables = linen.init(jax.random.key(0), POINTS)
    with pytest.raises(InputError, match="use_running_average=True"):
        jax.jit(lambda own: Network.from_function(lambda x: linen.apply(own, x), 2).layers)(variables)


def test_a_jump_at_a_traced_threshold_is_refused():
    with pytest.raises(InputError, match="discontinuous"):
        jax.jit(lambda t: Network.from_function(lambda x: jnp.where(x > t, x, 0), 2).layers)(0.0)


def test_a_jump_that_only_the_weights_show_gives_nan():
    def outputs(t):
        return Network.from_function(lambda x: jnp.where(x > t, x, abs(t)), 2)(POINTS)

    assert np.isfinite(jax.jit(outputs)(0.5)).all() and np.isnan(jax.jit(outputs)(-0.5)).all()


@pytest.mark.slow
def test_a_second_reading_compiles_nothing(compilations):
    def loss(w):
        return Network.from_function(model("prelu", *w), 2)(POINTS).sum()

    jax.grad(loss)(weights(0))
    with compilations() as names:
        jax.grad(loss)(weights(1))
    assert not names


@pytest.mark.slow
def test_a_traced_slice_is_the_eager_one():
    rng = np.random.default_rng(0)
    layers = [(rng.normal(size=(5, 4)), rng.normal(size=4)), (rng.normal(size=(4, 1)), np.zeros(1))]
    points = rng.normal(size=(3, 5))
    for read in (
        lambda own: jaxpoly.slice_through(layers, own),
        lambda own: jaxpoly.slice_around(layers, own[0], [own[1], points[2]], 1.0),
        lambda own: jaxpoly.slice_around(layers, own, points[1:], 1.0)[2],
    ):

        def parts(own, read=read):
            net = read(own)
            return net(POINTS / 2), net.lift(POINTS), net.project(points), net.anchors

        for traced, eager in zip(jax.jit(parts)(points), parts(points), strict=True):
            assert np.allclose(traced, eager, atol=1e-5)


@pytest.mark.parametrize("call", [jaxpoly.complex_of, jaxpoly.boundary_of, jaxpoly.extrema_of])
def test_eager_calls_refuse_what_is_traced(call):
    layers = [tuple(weights(0)[:2]), (weights(0)[-1], np.zeros(1))]
    with pytest.raises(InputError, match="size="):
        jax.jit(lambda t: call(layers, domain=Box(-t, t)))(1.0)
    with pytest.raises(InputError, match="size="):
        jax.jit(lambda x: call(jaxpoly.slice_around(layers, x, np.eye(2), 1)))(np.zeros(2))


def curved(t):
    """It is linear unless t > 2."""
    return lambda x: (relu(t - 2) * x + 1) * x


def curved_and_clipped(t):
    return lambda x: jnp.maximum(jnp.minimum(curved(t)(x), 1), -1)


def filled(index):
    return lambda x: relu(x).at[index].get(mode="fill", fill_value=5.0)


@pytest.mark.parametrize(
    ("make", "good", "bad"),
    [(curved, 1.0, 3.0), (curved_and_clipped, 1.0, 3.0), (filled, np.array([1, 0]), np.array([1, 2]))],
)
def test_weights_that_make_a_function_unreadable_give_no_finite_network(make, good, bad):
    def read(weight):
        return Network.from_function(make(weight), 2)

    assert np.allclose(read_while_traced(read, good)(POINTS), jax.vmap(make(good))(POINTS))
    with pytest.raises(InputError, match="finite"):
        read_while_traced(read, bad)
