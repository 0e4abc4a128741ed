"""What is compiled and how often, and that the user's settings neither matter nor change."""

import gc
import math
import re
import sys
import warnings
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import networks
import numpy as np
import pytest
import strategies
from exactness.compare import as_params
from processes import report, start
from same import assert_identical

import jaxpoly
from jaxpoly import _caches
from jaxpoly._extraction import choice, programs, runner
from jaxpoly._kernel import Layout, hash_terms
from jaxpoly._pieces import halving

BOX = jaxpoly.Box(-1, 1)


@pytest.fixture
def unforced(monkeypatch):
    """The library chooses, as in a new process."""
    monkeypatch.delenv("JAXPOLY_WAY")
    monkeypatch.setattr(_caches, "accounts", _caches.Shelf(room=64))
    monkeypatch.setattr(_caches, "bought", _caches.Shelf(room=64))


@pytest.mark.parametrize("kind", ["normal", "zero_bias", "ternary", "tenths", "leaky", "low_rank"])
def test_small_work_compiles_nothing(kind, unforced, compilations):
    members = [as_params(networks.MAKERS[kind]((3, 8, 8, 1), seed)) for seed in range(5)]
    lines = [
        jaxpoly.slice_through(networks.normal((30, 16, 16, 4)), ends)
        for ends in np.eye(30)[:6].reshape(3, 2, 30)
    ]
    with compilations() as names:
        for domain in (None, BOX):
            cx = jaxpoly.complex_of(members[0], domain=domain)
            assert jaxpoly.count_cells(members[0], domain=domain) == (cx.f_vector, cx.num_regions)
            assert jaxpoly.boundary_of(members[0], domain=domain).betti() == cx.decision_boundary().betti()
            batch = jaxpoly.complexes_of(members, domain=domain)
            assert batch.table()["num_regions"][0] == len(cx.linear_regions().weights)
            assert batch.persistence()[0][0].tolist() == cx.persistence()[0].tolist()
            assert jaxpoly.complexes_of(lines, domain=domain).num_regions.all()
    assert names == []
    assert cx.stats[:2] == (0, 0) and cx.stats.way == batch[0].stats.way == "numpy"


def test_medium_work_compiles_nothing(unforced, compilations):
    with compilations() as names:
        cx = jaxpoly.complex_of(networks.normal((3, 32, 32, 32, 1)))
        assert cx.f_vector[0] > 10**5
        assert sum(jaxpoly.boundary_of(networks.normal((3, 32, 32, 32, 1)), domain=BOX).betti()) >= 0
    assert names == []


def test_large_work_and_repeated_work_get_a_program(unforced):
    def columns(*widths):
        return jaxpoly.complex_of(networks.normal(widths), domain=jaxpoly.Box(0, 1e-9))._skeleton.columns

    small, large = columns(2, 15, 15, 1), columns(4, 50, 50, 50, 1)
    assert choice.strategy_for(large, 10**7).way == "compiled"
    assert choice.strategy_for(small, 500, members=20).way == "numpy"
    assert choice.strategy_for(small, 500, members=2000).way == "compiled"
    assert choice.strategy_for(small, 500, members=20).way == "compiled"
    ways = [choice.strategy_for(small, 500).way for _ in range(2000)]
    assert 20 < ways.index("compiled") == ways.count("numpy")


@pytest.mark.parametrize("kind", ["normal", "zero_bias", "ternary", "near_parallel", "low_rank"])
def test_the_result_does_not_show_the_way(kind, strategy):
    for domain in (None, BOX):
        layers = networks.MAKERS[kind]((3, 9, 8, 1), 1)
        cx = jaxpoly.complex_of(layers, domain=domain)
        assert cx.stats.way == ("numpy" if strategy == "numpy" else "compiled")
        with strategies.using("numpy", few_doubts=0):
            other = jaxpoly.complex_of(layers, domain=domain)
        assert_identical(cx, other)
        assert_identical(cx.decision_boundary(), other.decision_boundary())


def test_a_way_that_does_not_exist_is_refused(monkeypatch):
    monkeypatch.setenv("JAXPOLY_WAY", "fast")
    with pytest.raises(jaxpoly.InputError, match="JAXPOLY_WAY is 'fast'"):
        jaxpoly.complex_of(networks.normal((2, 4, 1)))


def test_larger_networks_fall_into_a_few_classes():
    assert len({Layout.fitting(3, (width, width, width, 1), 6) for width in range(1, 129)}) == 7


@pytest.mark.slow
def test_new_weights_and_later_launches_compile_nothing(compilations, monkeypatch):
    """Later launches find the weights and the doubts on the device, where the first had them on the host."""
    with strategies.using("cpu"):
        jaxpoly.complex_of(networks.normal((2, 7, 7, 1)))
        with compilations() as names:
            for make in (networks.normal, networks.zero_bias, networks.leaky):
                assert jaxpoly.complex_of(as_params(make((2, 5, 9, 1), seed=5)), domain=BOX).stats[:2] == (
                    1,
                    2,
                )
            monkeypatch.setattr(strategies.OnCpu, "budget", lambda *_: 1)
            cx = jaxpoly.complex_of(networks.normal((2, 16, 16, 1)))
    assert names == [] and cx.stats.launches > 3
    assert_identical(cx, jaxpoly.complex_of(networks.normal((2, 16, 16, 1))))


@pytest.mark.parametrize("find", [jaxpoly.complex_of, lambda layers: jaxpoly.complexes_of([layers] * 2)])
def test_a_hopeless_network_is_refused_before_any_compiling(find, unforced, compilations):
    with compilations() as names, pytest.raises(jaxpoly.TooLargeError, match="on course for"):
        find(networks.normal((10, 200, 200, 1)))
    assert names == []


@pytest.mark.parametrize("find", [jaxpoly.complex_of, jaxpoly.boundary_of])
@pytest.mark.parametrize("widths", [(5, 256, 256, 1), (7, 100, 100, 1), (10, 80, 80, 3)])
def test_a_hopeless_network_in_a_box_is_refused_before_any_cutting(widths, find, monkeypatch):
    monkeypatch.setattr(halving, "halve", None)
    layers = networks.normal(widths)
    layers[-1] = layers[-1][0], layers[-1][1] - jaxpoly.Network.from_params(layers)(np.zeros(widths[0]))
    with pytest.raises(jaxpoly.TooLargeError, match="on course for"):
        find(layers, domain=BOX)


def test_a_hash_collision_is_seen_and_mended(strategy, monkeypatch):
    """The terms are arguments, so no program is left with the weak ones."""
    salts = []

    def weak_at_first(layout, salt):
        salts.append(salt)
        terms = hash_terms(layout, salt)
        if salt:
            return terms
        # Every zero adds the same, so cells with the same + signs have one key.
        zeros = np.ones_like(terms.zeros)
        releases = np.where(terms.releases == 0, 0, terms.releases + np.repeat(terms.zeros - zeros, 2))
        return terms._replace(zeros=zeros, releases=releases)

    layers = networks.normal((2, 12, 1))
    monkeypatch.setattr(runner, "hash_terms", weak_at_first)
    cx = jaxpoly.complex_of(layers, level=2**30, domain=jaxpoly.Box(-1e5, 1e5))
    assert salts == [0, 1]
    batch = jaxpoly.complexes_of([layers] * 2, level=2**30, domain=jaxpoly.Box(-1e5, 1e5))
    assert cx.f_vector[2] == batch.f_vectors[1, 2] == 1 + 12 + math.comb(12, 2)


def test_keys_that_share_their_high_bits_are_told_apart(monkeypatch):
    """Only 34 bits of each key are left, and the halves' numbers take a dozen of those."""

    def short(layout, salt):
        assert salt == 0
        terms = hash_terms(layout, salt)
        factors, zeros = terms.factors >> np.uint64(62), terms.zeros >> np.uint64(44)
        pluses = (factors[:, None] + np.uint64(1) << np.arange(32, dtype=np.uint64)).ravel()
        releases = np.stack([-zeros, pluses - zeros], -1).ravel()
        return type(terms)(factors + np.uint64(1), zeros, np.where(terms.releases == 0, 0, releases))

    layers = networks.normal((2, 9, 1))
    expected = jaxpoly.complex_of(layers)
    monkeypatch.setattr(runner, "hash_terms", short)
    assert_identical(jaxpoly.complex_of(layers), expected)


def test_programs_that_were_not_used_lately_are_freed(monkeypatch):
    def doubled(_, array):
        return 2 * array

    monkeypatch.setattr(_caches, "programs", _caches.Shelf(room=2))
    device = jax.local_devices()[0]
    gc.collect()
    before = len(device.client.live_executables())
    for size in range(1, 7):
        programs.call(doubled, size, (np.ones(size),), device)
    gc.collect()
    assert len(device.client.live_executables()) - before == 2


def test_the_import_needs_nothing_private_of_jax():
    sources = [path.read_text() for path in Path(jaxpoly.__file__).parent.rglob("*.py")]
    assert sources and not re.findall(r"^(?:from|import) jax\._src.*", "".join(sources), re.MULTILINE)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_a_forked_worker_answers_or_names_spawn():
    script = """
import json, multiprocessing, os, jax, jaxpoly, networks
del os.environ["JAXPOLY_WAY"]
many = [networks.normal((2, 4, 4, 1), seed) for seed in range(400)]  # enough for a program
def attempt(name):
    try:
        return {
            "batch": lambda: int(jaxpoly.complexes_of(many).num_regions.sum()),
            "traced": lambda: int(jaxpoly.complex_of(many[0], size=99).num_regions),
            "function": lambda: repr(jaxpoly.Network.from_function(jax.nn.relu, (2,))),
        }[name]()
    except jaxpoly.JaxpolyError as error:
        return "spawn" in str(error)
jax.numpy.ones(3).sum().block_until_ready()
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(json.dumps(pool.map_async(attempt, ["batch", "traced", "function"]).get(200)))
"""
    regions = jaxpoly.complexes_of([networks.normal((2, 4, 4, 1), seed) for seed in range(400)]).num_regions
    assert report(start(script)) == [regions.sum(), True, True]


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
def test_the_users_settings_change_nothing(setting, strategy):
    layers = networks.normal((1, 8, 1))
    expected = jaxpoly.complex_of(layers)
    with setting():
        assert_identical(jaxpoly.complex_of(layers), expected)


def test_a_float32_program_stays_one_and_hears_nothing(strategy, capfd):
    layers, before = networks.normal((2, 8, 8, 1)), dict(jax.config.values)

    @jax.jit
    def scaled(x):
        return x * len(jaxpoly.complex_of(layers).vertices)

    with warnings.catch_warnings(action="error"):
        assert jaxpoly.complex_of(layers).vertices.dtype == np.float64
        assert scaled(jnp.ones(1)).dtype == np.float32
    assert dict(jax.config.values) == before and capfd.readouterr() == ("", "")


@pytest.mark.slow
def test_a_device_without_float64_is_not_used(monkeypatch):
    layers = networks.normal((1, 8, 1))
    expected = jaxpoly.complex_of(layers)
    monkeypatch.setenv("JAXPOLY_WAY", "compiled")
    monkeypatch.setattr(choice, "_chosen_devices", lambda: (SimpleNamespace(platform="tpu"),))
    assert_identical(jaxpoly.complex_of(layers), expected)
    with pytest.raises(jaxpoly.JaxpolyError, match="float64"):
        jaxpoly.complex_of(layers, size=77)
