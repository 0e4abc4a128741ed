"""What is compiled, how often, and for which devices."""

import re
import warnings
from functools import partial
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import networks
import numpy as np
import pytest
from same import assert_identical

import jaxpoly
from jaxpoly import _kernel
from jaxpoly._domain import Domain
from jaxpoly._extraction import device, limits
from jaxpoly._problem.problem import pose

BOX = jaxpoly.Box(-1, 1)


def arguments(plan, problem):
    cursor, given = _kernel.first_vertices(problem.domain.corners, problem.seeds, plan, np)
    store = jax.eval_shape(partial(_kernel.empty_store, plan, problem.batch))
    return problem.weights(), store, cursor, given, np.int32(2**20)


def posed(widths, batched):
    layers = jaxpoly.Network.from_params(networks.normal(widths)).layers
    return pose(
        jax.tree.map(lambda a: np.stack([a, a]), layers) if batched else layers,
        Domain.space(widths[0]),
        False,
    )


@pytest.mark.parametrize("batched", [False, True])
def test_every_program_lowers_for_cuda_with_no_callback(batched, monkeypatch):
    monkeypatch.setattr(device, "on_cpu", lambda: False)
    problem = posed((3, 40, 40, 40, 5), batched)
    plan, words = limits.plan_for(problem.columns.layout, 2**20, batched), np.zeros((64, 3), np.uint32)
    with device.settings():
        programs = (
            (partial(_kernel.advance, plan), arguments(plan, problem)),
            (partial(_kernel.empty_store, plan, problem.batch), ()),
            (partial(_kernel.sign_matrix, spans=(range(32, 40), range(64, 65))), (words, words)),
        )
        for program, inputs in programs:
            exported = jax.export.export(jax.jit(program), platforms=["cuda"])(*inputs)
            assert exported.platforms == ("cuda",) and "custom_call" not in exported.mlir_module()


def test_three_programs_whatever_the_depth_and_none_for_new_weights(compilations):
    for depth in (5, 11):
        widths = (1, *[7] * depth, 1)
        with compilations() as first:
            cx = jaxpoly.complex_of(networks.normal(widths))
            assert len(cx.signs) == len(cx.vertices)
        assert len(first) == 2
        with compilations() as later:
            for make in (networks.normal, networks.zero_bias, networks.integer):
                for domain in (None, BOX):
                    cx = jaxpoly.complex_of(make(widths, seed=5), domain=domain)
                    assert len(cx.cells(1)) >= sum(cx.decision_boundary().components())
        assert later == []


def test_launches_do_not_grow_with_the_neurons():
    stats = [jaxpoly.complex_of(networks.normal((2, n, n, 1)), domain=BOX).stats for n in (2, 2, 8)]
    assert stats[1] == stats[2] == (1, 2)


def test_no_loop_copies_a_whole_buffer():
    problem = posed((3, 8, 8, 8, 1), False)
    plan = limits.plan_for(problem.columns.layout, 2**16)
    with device.settings():
        program = jax.jit(partial(_kernel.advance, plan), donate_argnums=1).lower(*arguments(plan, problem))
    sizes = re.findall(r"= \w+\[(\d+)[\d,]*\]\S* copy\(", program.compile().as_text())
    assert sizes and max(map(int, sizes)) < plan.capacity


def test_the_tiles_of_a_gpu_give_the_same_complex(monkeypatch):
    layers = networks.some_zero_biases((2, 8, 8, 1))
    expected = jaxpoly.complex_of(layers)
    monkeypatch.setattr(device, "on_cpu", lambda: False)
    assert_identical(jaxpoly.complex_of(layers), expected)


@pytest.mark.parametrize(
    "setting",
    [
        partial(jax.enable_x64, True),
        partial(jax.debug_nans, True),
        partial(jax.disable_jit, True),
        partial(jax.transfer_guard, "disallow"),
        partial(jax.numpy_rank_promotion, "raise"),
        partial(jax.numpy_dtype_promotion, "strict"),
        partial(jax.default_matmul_precision, "F32_F32_F32"),
    ],
)
def test_the_users_settings_change_nothing(setting):
    layers = networks.normal((1, 8, 1))
    expected = jaxpoly.complex_of(layers)
    with setting():
        assert_identical(jaxpoly.complex_of(layers), expected)


def test_a_float32_program_stays_one_and_hears_nothing(capfd):
    layers, before = networks.normal((2, 8, 8, 1)), dict(jax.config.values)

    @jax.jit
    def scaled(x):
        return x * len(jaxpoly.complex_of(layers).vertices)

    with warnings.catch_warnings(action="error"):
        assert jaxpoly.complex_of(layers).vertices.dtype == np.float64
        assert scaled(jnp.ones(1)).dtype == np.float32
    assert dict(jax.config.values) == before and capfd.readouterr() == ("", "")


def test_a_device_without_float64_is_not_used(monkeypatch):
    layers = networks.normal((1, 8, 1))
    expected = jaxpoly.complex_of(layers)
    monkeypatch.setattr(device, "_chosen", lambda: (SimpleNamespace(platform="tpu"),))
    assert_identical(jaxpoly.complex_of(layers), expected)
    with pytest.raises(jaxpoly.JaxpolyError, match="float64"):
        jaxpoly.complex_of(layers, size=77)
