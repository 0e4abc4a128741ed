"""The longest bars as a function of the weights."""

import pickle

import jax
import jax.numpy as jnp
import networks
import numpy as np
import pytest
from morse.terrains import WIDTHS, egg_box, in_box, rugged

import jaxpoly
from jaxpoly import InputError


def finite(bars, n):
    kept = bars[np.isfinite(bars).all(1)][:n]
    return np.pad(kept, [(0, n - len(kept)), (0, 0)])


def as_float32(tree):
    return jax.tree.map(lambda a: jnp.asarray(a, jnp.float32), tree)


def total_length(params, bars):
    births, deaths = bars(params).T
    return (deaths - births).sum()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("d", "k", "domain"),
    [
        (1, 0, None),
        (2, 0, jaxpoly.Box(-2, 2)),
        (2, 1, None),
        (3, 1, jaxpoly.Box(-2, 2)),
    ],
)
def test_gradients_against_finite_differences(d, k, domain):
    def bars_at(params):
        return finite(jaxpoly.complex_of(params, domain=domain).persistence()[k], 3)

    params = next(p for seed in range(99) if bars_at(p := as_float32(rugged(WIDTHS[d], seed))).any())
    bars = jaxpoly.complex_of(params, domain=domain).persistence().longest(k, 3)
    np.testing.assert_allclose(jax.jit(lambda p, b: b(p))(params, bars), bars_at(params), rtol=2e-7)

    gradient = jax.jit(jax.grad(total_length))(params, bars)
    for seed in range(3):
        direction = networks.normal(WIDTHS[d], 100 + seed)
        before, after = (
            bars_at(jax.tree.map(lambda p, v, h=h: np.float64(p) + h * v, params, direction))
            for h in (-1e-8, 1e-8)
        )
        slope = sum(
            jax.tree.leaves(jax.tree.map(lambda g, v: (np.float64(g) * v).sum(), gradient, direction))
        )
        assert slope == pytest.approx(np.diff(after - before).sum() / 2e-8, rel=1e-4, abs=1e-5)


def test_new_weights_and_pairings_compile_nothing(compilations):
    step = jax.jit(jax.value_and_grad(total_length))
    cases = [as_float32(make(WIDTHS[2], seed)) for make in (rugged, networks.low_rank) for seed in range(3)]
    diagrams = [jaxpoly.complex_of(p, level=i).persistence(superlevel=i % 2) for i, p in enumerate(cases)]
    step(cases[0], diagrams[0].longest(0, 3))
    with compilations() as names:
        for params, diagram in zip(cases, diagrams, strict=True):
            for k in range(3):
                length, gradient = step(params, diagram.longest(k, 3))
                assert float(length) == pytest.approx(np.diff(finite(diagram[k], 3)).sum(), abs=1e-4)
                assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(gradient))
    assert names == []


@pytest.mark.parametrize(
    "options", [{"level": 0.3, "output": 1}, {"output": (2, 0), "negative_slope": -1.0}], ids=str
)
def test_the_keywords_of_the_complex_apply_again(options, tmp_path):
    params = networks.normal((2, 7, 6, 3), seed=1)
    in_box(params, **options).save(tmp_path / "cx.npz")
    for cx in (in_box(params, **options), jaxpoly.load(tmp_path / "cx.npz")):
        diagram = cx.persistence(superlevel=True)
        bars = pickle.loads(pickle.dumps(diagram.longest(0, 3)))
        assert finite(diagram[0], 3).any()
        np.testing.assert_allclose(bars(params), finite(diagram[0], 3), rtol=2e-7)


def test_degenerate_vertices_and_carried_units():
    carried = jaxpoly.Network([(*layer, np.zeros(n)) for layer, n in zip(egg_box(2), (7, 0), strict=True)])
    for params in (egg_box(2), networks.zero_bias(WIDTHS[2], seed=1), carried):
        diagram = in_box(params).persistence()
        assert finite(diagram[0], 3).any()
        np.testing.assert_allclose(diagram.longest(0, 3)(params), finite(diagram[0], 3), 2e-7, 1e-12)


@pytest.mark.slow
def test_a_slice_takes_the_whole_model():
    params = networks.normal((9, 7, 6, 1), seed=1)
    plane = jaxpoly.slice_through(params, np.random.default_rng(0).normal(size=(3, 9)))
    diagram = in_box(plane).persistence(superlevel=True)
    assert finite(diagram[0], 3).any()
    for given in (params, plane):
        np.testing.assert_allclose(diagram.longest(0, 3)(given), finite(diagram[0], 3), rtol=2e-7)


def test_a_slice_of_full_rank_is_told_from_its_model():
    params = egg_box(2)
    plane = jaxpoly.slice_through(params, [[0.5, 0.2], [1, 1], [-0.3, 0.9]])
    again = jaxpoly.slice_through(plane, [[0.1, 0], [0, 0.3], [-0.2, -0.1]])
    for given, taken in ((params, plane), (plane, plane), (plane, again)):
        diagram = jaxpoly.complex_of(taken, domain=jaxpoly.Box(-1, 1)).persistence()
        assert finite(diagram[0], 2).any()
        np.testing.assert_allclose(diagram.longest(0, 2)(given), finite(diagram[0], 2), atol=1e-6)
    pinned = jaxpoly.complex_of(plane, domain=jaxpoly.Box([-1, 0], [1, 0])).persistence()
    with pytest.raises(InputError, match="full rank"):
        pinned.longest(0, 2)(plane)


@pytest.mark.slow
def test_float64_and_vmap():
    cases = [rugged(WIDTHS[2], seed) for seed in range(2)]
    diagrams = [in_box(params).persistence() for params in cases]
    stacked = jax.tree.map(
        lambda *parts: np.stack(parts), *((p, d.longest(0, 3)) for p, d in zip(cases, diagrams, strict=True))
    )
    with jax.enable_x64(True):
        found = np.asarray(jax.jit(jax.vmap(lambda params, bars: bars(params)))(*stacked))
    np.testing.assert_allclose(found, [finite(diagram[0], 3) for diagram in diagrams], rtol=1e-11)


def test_errors_name_the_remedy():
    diagram = in_box(egg_box(2)).persistence()
    for n in (-1, 2.0, None):
        with pytest.raises(InputError, match="number of bars"):
            diagram.longest(0, n)
    with pytest.raises(jaxpoly.TooLargeError):
        diagram.longest(0, 10**15)
    for widths in ((2, 7, 1), (3, 8, 1), (2, 8, 2), (2, 8, 8, 1)):
        with pytest.raises(InputError, match="2-8-1 network"):
            diagram.longest(0, 1)(networks.normal(widths))
