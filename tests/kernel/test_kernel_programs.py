"""What is compiled and how often, and that the user's settings neither matter nor change."""

import gc
import itertools
import math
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
from jaxpoly import _caches
from jaxpoly._extraction import devices, plans, programs
from jaxpoly._kernel import Layout, Store, tables

BOX = jaxpoly.Box(-1, 1)
HIDDEN = [(1,), (16,), (3, 7), (16, 16), (9, 2, 5), (16, 16, 16), (4, 4, 4, 4), (16, 16, 16, 16)]


@pytest.fixture
def kernels(monkeypatch):
    """The kernel's programs that are asked for, whether or not an earlier test has compiled them."""
    asked = set()
    call = programs.Program.__call__

    def listed(self, *arguments):
        if any(isinstance(argument, Store) for argument in arguments):
            asked.add(self)
        return call(self, *arguments)

    monkeypatch.setattr(programs.Program, "__call__", listed)
    return asked


@pytest.mark.parametrize("d", [2, 3])
def test_all_small_architectures_have_one_shape(d):
    hidden = itertools.chain(*(itertools.product((1, 5, 16), repeat=depth) for depth in range(5)))
    shapes = {
        Layout.fitting(d, (*widths, 1), walls).shared_shape for widths in hidden for walls in (0, 2 * d)
    }
    assert len(shapes) == 1


@pytest.mark.parametrize("d", [2, pytest.param(3, marks=pytest.mark.slow)])
def test_small_architectures_share_two_programs_alone_and_two_in_batches(d, kernels, compilations):
    every = [((d, *hidden, 1), domain) for hidden in HIDDEN for domain in (None, BOX)]
    every += [((d, 8, 8, classes), BOX) for classes in (2, 5)]
    with compilations() as names:
        for widths, domain in every:
            cx = jaxpoly.complex_of(networks.normal(widths), domain=domain)
            assert len(cx.signs) == len(cx.vertices)
    alone = set(kernels)
    assert 1 <= len(alone) <= 2 and names.count("jit(advance)") <= 2

    with compilations() as names:
        for count, (widths, domain) in zip(itertools.cycle([1, 3, 5]), every):
            members = [networks.normal(widths, seed) for seed in range(count)]
            assert len(jaxpoly.complexes_of(members, domain=domain).boundary_betti()) == count
    assert 1 <= len(kernels - alone) <= 2 and names.count("jit(advance)") <= 2


def test_larger_networks_fall_into_a_few_classes():
    widths = [(*[width] * depth, 1) for width in range(17, 129) for depth in range(1, 10)]
    assert len({Layout.fitting(3, units, 6).shared_shape for units in widths}) <= 24


def test_new_weights_compile_nothing(compilations):
    widths = (2, 7, 7, 1)
    jaxpoly.complex_of(networks.normal(widths))
    with compilations() as names:
        for make in (networks.normal, networks.zero_bias, networks.leaky):
            for domain in (None, BOX):
                layers = make(widths, seed=5)
                cx = jaxpoly.complex_of(
                    jaxpoly.Network(layers) if make is networks.leaky else layers, domain=domain
                )
                assert len(cx.cells(1)) >= sum(cx.decision_boundary().components())
    assert names == []


def test_later_launches_of_a_run_compile_nothing(compilations, monkeypatch):
    """They find the weights and the doubts on the device, where the first launch had them on the host."""
    layers = networks.normal((2, 16, 16, 1))
    expected = jaxpoly.complex_of(layers)
    monkeypatch.setattr(plans, "budget", lambda plan: 1)
    with compilations() as names:
        cx = jaxpoly.complex_of(layers)
    assert names == [] and cx.stats.launches > 3
    assert_identical(cx, expected)


def test_launches_do_not_grow_with_the_neurons():
    stats = [jaxpoly.complex_of(networks.normal((2, n, n, 1)), domain=BOX).stats for n in (2, 2, 8)]
    assert stats[1] == stats[2] == (1, 2)


@pytest.mark.parametrize("find", [jaxpoly.complex_of, lambda layers: jaxpoly.complexes_of([layers] * 2)])
def test_a_hopeless_network_is_refused_before_any_compiling(find, kernels, compilations):
    with compilations() as names, pytest.raises(jaxpoly.TooLargeError, match="on course for"):
        find(networks.normal((10, 200, 200, 1)))
    assert names == [] and not kernels


def test_a_hash_collision_is_seen_and_mended(monkeypatch):
    """The terms are arguments, so no program is left with the weak ones."""
    strong = tables.hash_terms
    salts = []

    def weak_at_first(words, wall_words, salt):
        salts.append(salt)
        terms = strong(words, wall_words, salt)
        if salt:
            return terms
        # Every zero adds the same, so cells with the same + signs have one key.
        zeros = np.ones_like(terms.zeros)
        releases = np.where(terms.releases == 0, 0, terms.releases + np.repeat(terms.zeros - zeros, 2))
        return terms._replace(zeros=zeros, releases=releases)

    layers = networks.normal((2, 12, 1))
    monkeypatch.setattr(tables, "hash_terms", weak_at_first)
    tables.tables_for.cache_clear()
    try:
        cx = jaxpoly.complex_of(layers, level=1e9, domain=jaxpoly.Box(-1e5, 1e5))
        batch = jaxpoly.complexes_of([layers] * 2, level=1e9, domain=jaxpoly.Box(-1e5, 1e5))
    finally:
        tables.tables_for.cache_clear()
    assert salts == [0, 1]
    assert cx.f_vector[2] == batch.f_vectors[1, 2] == 1 + 12 + math.comb(12, 2)


def test_programs_that_were_not_used_lately_are_freed(monkeypatch):
    def doubled(_, array):
        return 2 * array

    monkeypatch.setattr(_caches, "programs", _caches.Shelf(room=2))
    plan = plans.plan_for(Layout.fitting(2, (4, 1), 0).shared_shape, plans.SMALL)
    backend = devices.local()[0].client
    gc.collect()
    before = len(backend.live_executables())
    for size in range(1, 7):
        programs.program(doubled, plan, devices.local()[:1], variant=size)(np.ones(size))
    gc.collect()
    assert len(backend.live_executables()) - before == 2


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
    monkeypatch.setattr(devices, "_chosen", lambda: (SimpleNamespace(platform="tpu"),))
    assert_identical(jaxpoly.complex_of(layers), expected)
    with pytest.raises(jaxpoly.JaxpolyError, match="float64"):
        jaxpoly.complex_of(layers, size=77)
