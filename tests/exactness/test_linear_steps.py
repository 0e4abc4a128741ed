"""Linear steps in a row are never rounded together, so they break no point where many planes meet."""

from fractions import Fraction

import jax
import jax.numpy as jnp
import networks
import numpy as np
import pytest
from exactness.compare import assert_exact, assert_same_cells, assert_same_set
from pieces import forced
from reference import Reference, to_fractions
from same import assert_identical

import jaxpoly
from jaxpoly import Box, Network, tropical
from jaxpoly._exact.rounding import without_steps
from jaxpoly._layers.layer import Layer

DEGENERATE = ["zero_bias", "integer", "twins", "low_rank", "plateau", "integer_classifier"]
WIDTHS = 2, 5, 4, 1
NONE = np.zeros(0)


def in_layers(pairs):
    *hidden, last = pairs
    return [*(Layer(kernel, bias, np.zeros(len(bias))) for kernel, bias in hidden), Layer(*last, NONE)]


def moves(d, seed):
    """A shift, a scaling and a mixing, none of whose products is a float."""
    rng = np.random.default_rng([seed, d])
    shift, scale, mixing = rng.normal(size=d), rng.uniform(0.5, 2, d), rng.normal(size=(d, d))
    return [
        Layer(kernel, bias, NONE)
        for kernel, bias in [(np.eye(d), shift), (np.diag(scale), 0 * shift), (mixing, 0 * shift)]
    ]


def read(layers):
    """Through the builder, as a function that applies these layers one by one."""

    def function(x):
        for kernel, bias, slopes in layers:
            x = x @ kernel + bias
            x = jax.nn.relu(x) if len(slopes) else x
        return x

    with jax.enable_x64(True):
        return Network.from_function(lambda x: function(x.astype(np.float64)), len(layers[0].kernel))


def facts(cx):
    boundary = cx.decision_boundary()
    return cx.f_vector, cx.num_regions, boundary.betti(), boundary.betti(compactified=True), cx.is_generic


@pytest.mark.parametrize("kind", DEGENERATE)
@pytest.mark.parametrize("d", [2, 3])
def test_a_change_of_coordinates_changes_no_count(kind, d, tmp_path):
    pairs = networks.MAKERS[kind]((d, 5, 4, 1), d)
    expected = facts(jaxpoly.complex_of(pairs))
    through = np.random.default_rng(d).normal(size=(d + 1, d))
    for network in read([*moves(d, 0), *in_layers(pairs)]), jaxpoly.slice_through(pairs, through):
        assert network.widths == Network.from_params(pairs).widths
        cx = jaxpoly.complex_of(network)
        cx.save(tmp_path / "complex.npz")
        assert facts(cx) == facts(jaxpoly.load(tmp_path / "complex.npz")) == expected


@pytest.mark.parametrize("kind", DEGENERATE)
@pytest.mark.parametrize("box", [None, (-2.0, 3.0)])
def test_steps_before_every_layer(kind, box):
    plain = in_layers(networks.MAKERS[kind](WIDTHS, 1))
    layers = [*moves(2, 1), plain[0], moves(5, 1)[1], plain[1], moves(4, 1)[2], plain[2]]
    cx = jaxpoly.complex_of(read(layers), domain=box and Box(*box))
    assert_exact(cx, Reference(layers, box), box)


def test_a_normalisation_in_float32_with_a_skip():
    """The two branches have the same planes, in other units."""
    (kernel, _), (weights, _) = networks.zero_bias((2, 4, 1))
    kernel, weights = np.float32(kernel), np.float32(weights)

    def model(x):
        z = x @ kernel
        return jax.nn.relu(z) @ weights + jax.nn.relu(z * 0.3 * 0.7) @ abs(weights) + (x * 0.1 * 0.3).sum()

    plain, moved = (Network.from_function(f, 2) for f in (model, lambda x: model((x - 0.1307) / 0.3081)))
    assert jaxpoly.complex_of(moved).num_regions == 8
    assert facts(jaxpoly.complex_of(moved)) == facts(jaxpoly.complex_of(plain))


def _mixed(x, w, relu, maximum):
    """Normalisations on both sides of an activation, a skip, a repeated value and a maximum."""
    z = ((x - w[0][0, :2]) * w[0][1, :2]) @ w[1][:2] + w[2][0]
    h = (relu((z - w[2][1]) * w[2][2] + w[2][3]) - w[3][0]) * w[3][1] + w[3][2]
    h = z + h + (relu(h @ w[4]) @ w[5] + w[3][3])[np.array([0, 0, 1, 2])] @ w[6]
    return maximum(h[:2] * w[7][0, :2], -h[2:]) @ w[7][2:] + x @ w[8][:2] @ w[9]


@pytest.mark.parametrize("seed", range(3))
def test_the_layers_are_the_function_to_the_last_bit(seed):
    rng = np.random.default_rng(seed)
    weights = rng.normal(size=(10, 4, 4))
    with jax.enable_x64(True):
        network = Network.from_function(
            lambda x: _mixed(x.astype(float), weights, jax.nn.relu, jnp.maximum), 2
        )
    assert network.widths == (2, 4, 4, 2, 4)
    for point in to_fractions(rng.normal(size=(5, 2))):
        x = point
        for kernel, bias, slopes in network.layers:
            x = x @ to_fractions(kernel) + to_fractions(bias)
            x[: len(slopes)] = np.maximum(x[: len(slopes)], 0)
        assert (x == _mixed(point, to_fractions(weights), lambda z: np.maximum(z, 0), np.maximum)).all()


def test_many_planes_through_a_moved_point_are_solved_once():
    pairs = networks.zero_bias((3, 12, 6, 1))
    cx = jaxpoly.complex_of(Network([*moves(3, 4), *in_layers(pairs)]), domain=Box(-9, 9))
    assert (cx.signs == 0).all(1).sum() == 1 and cx.num_regions == jaxpoly.complex_of(pairs).num_regions
    assert cx.exact_signs < cx.stats.host_vertices


def test_a_narrow_step_leaves_lines_idle():
    squeeze, spread = (Layer(kernel, bias, NONE) for kernel, bias in networks.normal((3, 2, 4)))
    layers = [squeeze, spread, *in_layers(networks.normal((4, 5, 1)))]
    cx = jaxpoly.complex_of(read(layers))
    assert cx.f_vector[0] == 0
    assert_exact(cx, Reference(layers))


def test_a_step_that_folds_exactly_is_no_layer():
    pairs = networks.integer(WIDTHS)
    network = read([Layer(np.array([[2.0, 1], [0, 0.5]]), np.array([3, -0.25]), NONE), *in_layers(pairs)])
    assert len(network.layers) == 3
    assert len(jaxpoly.complex_of(pairs, domain=Box([0, 0.5], [1, 0.5]), level=0.25).network.layers) == 3


@pytest.mark.parametrize("seed", range(4))
def test_folded_weights_are_within_their_bounds(seed):
    """The second bias all but cancels the first, and one column is truly zero."""
    first, second, third = (Layer(kernel, bias, NONE) for kernel, bias in networks.normal((2, 9, 7, 4), seed))
    second.bias[:] = -first.bias @ second.kernel
    third.kernel[:, 0] = third.bias[:2] = 0
    (folded,), (errors,) = without_steps([first, second, third])
    true = to_fractions(np.vstack([first.kernel, first.bias]))
    for layer in second, third:
        true = true @ to_fractions(layer.kernel)
        true[-1] += to_fractions(layer.bias)
    assert (abs(to_fractions(np.vstack(folded[:2])) - true) <= to_fractions(errors)).all()
    assert (errors <= 2.0**-36 * abs(np.vstack(folded[:2]))).all()


def test_a_product_beyond_float64_is_refused():
    huge = Layer(np.full((1, 1), 1e200), np.zeros(1), NONE)
    with pytest.raises(jaxpoly.InputError, match="overflows"):
        jaxpoly.complex_of(Network([huge, huge._replace(slopes=np.zeros(1)), huge]))


def test_a_level_and_a_difference_do_not_round():
    """F = |x| + 1 + 1e-20 never comes down to 1."""
    hidden = [(np.array([[1.0, -1, 0]]), np.array([0, 0, 1.0]))]
    assert jaxpoly.boundary_of([*hidden, (np.ones((3, 1)), np.array([1e-20]))], level=1).f_vector == (0, 0)
    logits = np.array([[1, 0], [1, 0], [1, -1e-20]]), np.array([0, 1.0])
    for found in (
        jaxpoly.complex_of([*hidden, logits], output=(0, 1)),
        *jaxpoly.complexes_of([[*hidden, logits]], output=(0, 1)),
    ):
        assert found.extrema().minimum == 1e-20 and found.network.widths == (1, 3, 1)


def pinned(seed):
    """A network with a box that pins inputs at tenths, and the layers that this makes."""
    pairs = networks.integer((5, 5, 4, 1), seed)
    values = np.array([0, 0, 0.1, 0.7, 0.3])
    is_free = values == 0
    return (
        pairs,
        Box(values - is_free, values + is_free),
        [Layer(np.eye(2, 5), values, NONE), *in_layers(pairs)],
    )


def test_pinned_inputs_alone_and_in_a_batch():
    members, (box, *_), true = zip(*map(pinned, range(6)), strict=True)
    for pairs, layers, member in zip(members, true, jaxpoly.complexes_of(members, domain=box), strict=True):
        cx = jaxpoly.complex_of(pairs, domain=box)
        assert_exact(cx, Reference(layers, (-1, 1)), (-1, 1))
        assert_identical(member, cx)


@pytest.mark.parametrize("force", [forced.reduced, forced.boxes, forced.pruned])
def test_pieces_read_the_true_layers(force, monkeypatch):
    force(monkeypatch.setattr)
    for kind in "zero_bias", "integer":
        layers = [*moves(2, 2), *in_layers(networks.MAKERS[kind](WIDTHS, 2))]
        exact = Reference(layers, (-2, 2))
        assert_same_cells(jaxpoly.complex_of(Network(layers), domain=Box(-2, 2)), exact)
        assert_same_set(
            jaxpoly.boundary_of(Network(layers), domain=Box(-2, 2)), exact.decision_boundary(), kind
        )


def test_values_and_terms_are_those_of_the_unmoved_network():
    pairs = networks.integer(WIDTHS, 3)
    moved = Network([*moves(2, 3), *in_layers(pairs)])
    ours, theirs = (jaxpoly.complex_of(params).persistence() for params in (moved, pairs))
    assert all(np.array_equal(ours[k], theirs[k]) for k in range(2))
    ours, theirs = (tropical.rational_of(params, thresholds=[0, 1]) for params in (moved, pairs))
    assert ours.region_counts() == theirs.region_counts()
    assert ours.neuron(0, 4) and ours.neuron(2, 0)
    with pytest.raises(jaxpoly.InputError, match="layer"):
        ours.neuron(3, 0)


def test_a_slice_of_a_wide_input_is_small_and_exact():
    rng = np.random.default_rng(0)
    kernel = np.float32(rng.normal(size=(3000, 2)))
    mean, scale = np.float32(0.1307), np.float32(0.3081)
    line = jaxpoly.slice_through(
        lambda x: jax.nn.relu(((x - mean) * scale * scale) @ kernel).sum(), rng.random((2, 3000))
    )
    assert sum(layer.kernel.size for layer in line.layers) < 40 * 3000
    origin, (axis,), _ = map(to_fractions, line.frame)
    kinks = (Fraction(float(mean)) - origin) @ to_fractions(kernel) / (axis @ to_fractions(kernel))
    exact = Reference([tuple(layer) for layer in line.layers])
    assert set(kinks) <= {point for (point,) in exact.vertices.values()}


@pytest.mark.slow
def test_the_traced_call_is_right_or_flagged():
    box = pinned(0)[1]
    call = jax.jit(lambda params: jaxpoly.complex_of(params, domain=box, level=0.1, size=256))
    for seed in range(12):
        pairs = pinned(seed)[0] if seed % 2 else networks.normal((5, 5, 4, 1), seed)
        pairs = jax.tree.map(np.float32, pairs)
        traced = call(pairs)
        assert traced.ok or seed % 2
        expected = jaxpoly.complex_of(pairs, domain=box, level=0.1).f_vector
        assert not traced.ok or tuple(traced.f_vector.tolist()) == expected


@pytest.mark.slow
def test_traced_pins_that_round_nothing_keep_the_proofs_of_zeros():
    box = Box([-1, -1, 0.5, 0, 1], [1, 1, 0.5, 0, 1])
    call = jax.jit(lambda params: jaxpoly.complex_of(params, domain=box, size=256).f_vector)
    for seed in range(4):
        pairs = pinned(seed)[0]
        assert (
            tuple(call(jax.tree.map(jnp.asarray, pairs)).tolist())
            == jaxpoly.complex_of(pairs, domain=box).f_vector
        )


@pytest.mark.slow
def test_a_traced_slice_on_its_own_domain():
    plane = jaxpoly.slice_through(
        networks.normal((40, 5, 4, 1)), np.random.default_rng(0).normal(size=(3, 40))
    )
    plane = Network(plane.layers, domain=Box([-np.inf, -3], np.inf))
    traced = jaxpoly.complex_of(plane, size=256)
    assert traced.ok and tuple(traced.f_vector.tolist()) == jaxpoly.complex_of(plane).f_vector
