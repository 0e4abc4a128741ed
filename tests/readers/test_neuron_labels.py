"""`Network.neurons`: each sign column must be the unit of the module that its row names."""

import pickle
from itertools import pairwise

import equinox as eqx
import flax.linen as nn
import haiku as hk
import jax
import numpy as np
import pytest
from flax import nnx

import jaxpoly
from jaxpoly import Box, Network
from jaxpoly._readers.builder import reader

BOX = Box(-1, 1)


def tree(widths=(2, 4, 3, 3), seed=0, prefix="fc"):
    rng = np.random.default_rng(seed)
    shapes = enumerate(pairwise(widths))
    return {f"{prefix}{i}": {"kernel": rng.normal(size=s), "bias": rng.normal(size=s[1])} for i, s in shapes}


def rows(network):
    return list(zip(*(network.neurons[key].tolist() for key in ("layer", "name", "unit")), strict=True))


def whole(*layers):
    """The rows of layers that each keep all the units of one module."""
    return [(i, name, unit) for i, (name, units) in enumerate(layers, 1) for unit in range(units)]


def before_activation(network, x):
    values = []
    for layer in network.layers:
        z = x @ layer.kernel + layer.bias
        values.append(z[: layer.neurons])
        x = layer.activate(z)
    return np.concatenate([*values, x])


HIDDEN = whole(("fc0", 4), ("fc1", 3))
ALL = whole(("fc0", 4), ("fc1", 3), ("fc2", 3))


def test_trees_and_files_of_weights_name_their_layers_keys(tmp_path):
    assert rows(Network.from_params(tree())) == rows(Network.from_params({"params": tree()})) == ALL
    np.savez(tmp_path / "w.npz", **{f"{k}/{n}": a for k, own in tree().items() for n, a in own.items()})
    assert rows(Network.from_file(tmp_path / "w.npz")) == ALL
    assert rows(Network(Network.from_params(tree()).layers)) == whole(("", 4), ("", 3), ("", 3))


@pytest.mark.parametrize(
    ("keywords", "outputs"),
    [
        ({}, ALL[-3:]),
        ({"output": 2, "level": 0.1}, [(3, "fc2", 2)]),
        ({"output": (2, 0)}, [(3, "", 0)]),
        ({"output": 1, "domain": Box([-1, 0.3], [1, 0.3])}, [(3, "fc2", 1)]),
    ],
)
def test_results_keep_a_row_for_each_column(keywords, outputs, tmp_path):
    keywords = {"domain": BOX} | keywords
    cx = jaxpoly.complex_of(tree(), **keywords)
    cx.save(tmp_path / "cx.npz")
    stack = jax.tree.map(lambda *leaves: np.stack(leaves), tree(), tree(seed=1))
    member = jaxpoly.complexes_of(stack, **keywords)[1]
    for result in cx, jaxpoly.load(tmp_path / "cx.npz"), pickle.loads(pickle.dumps(cx)), member:
        assert rows(result.network) == HIDDEN + outputs
        assert len(rows(result.network)) == result.signs.shape[1]


def test_a_preimage_has_rows_for_its_planes():
    preimage = jaxpoly.preimage_of(tree(), jaxpoly.Polyhedron([[1, -1, 0]], [0]), domain=BOX)
    assert rows(preimage.network)[: preimage.signs.shape[1]] == [*HIDDEN, (3, "", 0)]


def test_members_of_one_shape_keep_their_own_names():
    batch = jaxpoly.complexes_of([tree(), Network.from_params(tree(prefix="d"))], domain=BOX)
    assert [member.network.neurons["name"][0] for member in batch] == ["fc0", "d0"]
    assert rows(jaxpoly.complexes_of(tree(), domain=[BOX, Box(0, 1)])[1].network) == ALL


def test_a_reduced_slice_of_a_chain_names_the_units_that_it_keeps():
    params, rng = tree((6, 30, 30, 30, 2)), np.random.default_rng(1)
    full = Network.from_params(params)
    for near in jaxpoly.slice_around(full, rng.normal(size=(3, 6)), rng.normal(size=(2, 6)), 0.1):
        t = rng.uniform(-0.1, 0.1, 2)
        columns = [30 * int(name[2:]) + unit for _, name, unit in rows(near)]
        assert 2 < len(columns) < 60
        assert np.allclose(before_activation(near, t), before_activation(full, near.lift(t))[columns])
        assert np.bincount(near.neurons["layer"]).tolist() == [0, *near.widths[1:]]


def test_slices_that_keep_other_neurons_are_not_compared():
    params = [(np.ones((1, 2)), np.array([0.0, -5])), (np.ones((2, 1)), np.ones(1))]
    near = (jaxpoly.slice_around(params, [x], [[1.0]], 1) for x in (0.0, 0.5, 5.0))
    first, same, other = (jaxpoly.complex_of(network).linear_regions() for network in near)
    assert sorted(same.match(first)) == [0, 1]
    with pytest.raises(jaxpoly.InputError, match="different neurons"):
        other.match(first)
    with pytest.raises(jaxpoly.InputError, match="different neurons"):
        other.complex.vertex_changes(first.complex)


class Images(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = nn.relu(nn.Conv(3, (3, 3), name="first")(x))
        x = nn.leaky_relu(nn.BatchNorm(True, name="norm")(nn.Conv(2, (2, 2), name="second")(x)))
        return nn.Dense(2, name="head")(x.ravel())


@pytest.mark.slow
@pytest.mark.parametrize("radius", [None, 0.5])
@pytest.mark.parametrize("few_features", [0, 10**6])
def test_convolutions_name_flat_indices_in_their_modules(radius, few_features, monkeypatch):
    monkeypatch.setattr(reader, "_FEW_FEATURES", few_features)
    rng = np.random.default_rng(0)
    points = rng.normal(size=(3, 4, 4, 1))
    variables = Images().init(jax.random.key(0), points[0])
    model = Images().bind(variables)
    if radius:
        network = jaxpoly.slice_around(model, points[0], points[1:], radius)
    else:
        network = jaxpoly.slice_through(model, points)
    t = np.array([0.2, -0.4])
    seen = Images().apply(variables, network.lift(t), capture_intermediates=True)[1]["intermediates"]
    expected = [np.ravel(seen[name]["__call__"])[unit] for _, name, unit in rows(network)]
    assert set(network.neurons["name"]) == {"first", "norm", "head"}
    assert (len(expected) < 82) == bool(radius)
    assert np.allclose(before_activation(network, t), expected, atol=1e-5)


def test_a_unit_with_two_kinks_has_two_rows_and_a_match_names_its_window():
    def f(x):
        with jax.named_scope("stem"):
            x = x @ np.arange(8.0).reshape(2, 4)
        with jax.named_scope("pool"):
            return jax.nn.relu6(x).reshape(2, 2).max(1)

    assert rows(Network.from_function(f, 2)) == 2 * whole(("stem", 4)) + whole(("", 0), *[("pool", 2)] * 2)


@pytest.mark.slow
def test_jax_libraries_name_their_modules():
    key, rngs = jax.random.key(0), nnx.Rngs(0)
    mlp = eqx.nn.MLP(2, 1, 3, 1, key=key)
    assert rows(Network.from_params(mlp)) == whole(("layers/0", 3), ("layers/1", 1))
    norm = nnx.BatchNorm(3, use_running_average=True, rngs=rngs)
    model = nnx.Sequential(nnx.Linear(2, 3, rngs=rngs), norm, nnx.relu, nnx.Linear(3, 1, rngs=rngs))
    assert rows(Network.from_params(model)) == whole(("layers/1", 3), ("layers/3", 1))
    pure = hk.without_apply_rng(hk.transform(lambda x: hk.nets.MLP([3, 1])(x)))
    params = pure.init(key, np.zeros(2))
    network = Network.from_function(lambda x: pure.apply(params, x), 2)
    assert rows(network) == whole(("mlp/linear_0", 3), ("mlp/linear_1", 1))
