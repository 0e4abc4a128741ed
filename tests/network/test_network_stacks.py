"""A stack or a list of networks is read as its members are, one by one."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from readers.model_zoo import (
    KEY,
    MLP,
    Compact,
    NnxMLP,
    equinox_mlp,
    nnx_sequential,
    pairs,
    randomized,
    torch_mlp,
    train_state,
    variables_of,
)

from jaxpoly import InputError, Network
from jaxpoly._network import read_layers, read_stacks


def stacked(members):
    return jax.tree.map(lambda *a: jnp.stack(a) if hasattr(a[0], "shape") else a[0], *members)


def assert_members(stacks, members):
    assert sorted(i for indices, *_ in stacks for i in indices) == list(range(len(members)))
    for indices, layers, _ in stacks:
        for row, index in enumerate(indices):
            for layer, alone in zip(layers, read_layers(members[index]), strict=True):
                for array, expected in zip(layer, alone, strict=True):
                    np.testing.assert_array_equal(array[row], expected)


def states(model):
    state = train_state(model)
    return [state.replace(params=randomized(state.params, seed), step=jnp.array(seed)) for seed in range(3)]


MEMBERS = {
    "variables": lambda: [variables_of(MLP(), seed=seed) for seed in range(3)],
    "pairs": lambda: [randomized(jax.tree.map(np.float32, pairs()), seed) for seed in range(2)],
    "one layer": lambda: [randomized(jax.tree.map(np.float32, pairs((2, 1))), seed) for seed in range(2)],
    "leaky states": lambda: states(MLP(activation=nn.leaky_relu)),
    "residual states": lambda: states(Compact(lambda x: MLP()(x) + x[..., :1])),
    "nnx": lambda: [randomized(NnxMLP(nnx.Rngs(0), jnp.abs), seed) for seed in range(3)],
    "equinox": lambda: [randomized(equinox_mlp(activation=jnp.abs), seed) for seed in range(3)],
}


@pytest.mark.parametrize("name", MEMBERS)
def test_stacks_lists_and_iterators(name):
    members = MEMBERS[name]()
    for given in stacked(members), members, tuple(members), iter(members):
        assert_members(read_stacks(given), members)


def test_a_vmapped_init():
    stack = jax.jit(jax.vmap(MLP().init, (0, None)))(jax.random.split(KEY, 3), jnp.zeros(2))
    assert_members(
        read_stacks(stack), [jax.tree.map(lambda a, i=i: np.asarray(a)[i], stack) for i in range(3)]
    )


def test_mixed_architectures_and_libraries():
    members = [pairs(), pairs((3, 2, 1)), Network.from_params(pairs(), negative_slope=0.5), nnx_sequential()]
    stacks = read_stacks(members)
    assert [indices.tolist() for indices, *_ in stacks] == [[0, 2, 3], [1]]
    assert_members(stacks, members)
    assert read_stacks([]) == []


def test_a_bad_member_is_named():
    members = [pairs(seed=seed) for seed in range(3)]
    members[2][1][0][0, 0] = np.nan
    for given in members, stacked(members):
        with pytest.raises(InputError, match=r"Network 2: .*layer '1'"):
            read_stacks(given)


@pytest.mark.parametrize(
    "make",
    [
        pairs,
        lambda: variables_of(MLP()),
        lambda: train_state(MLP()),
        lambda: Network.from_params(pairs()),
        pytest.param(torch_mlp, marks=pytest.mark.slow),
    ],
)
def test_one_network_is_no_stack(make):
    with pytest.raises(InputError, match="complex_of"):
        read_stacks(make())
