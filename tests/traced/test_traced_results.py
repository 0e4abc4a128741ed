"""Where `ok` is True the result is the eager call's, and where it is False the status says why.

Each kind of network is one compiled program, so the tests share few of them.
"""

from functools import partial
from operator import attrgetter

import jax
import jax.numpy as jnp
import networks
import numpy as np
import pytest
from traced_checks import (
    BATCH,
    BOX,
    SIZE,
    WIDTHS,
    assert_blank,
    assert_same,
    float32,
    hull_measure,
    in_box,
    in_space,
    member,
    stack,
)

import jaxpoly
from jaxpoly._float64 import carriers, sealed
from jaxpoly._traced import Status, launch

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::FutureWarning")  # of dtypes


def with_weight(layers, value):
    layers = jax.tree.map(np.array, layers)
    layers[1][0][2, 3] = value
    return layers


def nearly_twins(widths):
    """Two planes are 1e-30 apart."""
    layers = networks.normal(widths)
    kernel, bias = layers[0]
    kernel[:, 1], bias[:2] = kernel[:, 0], [0, 1e-30]
    return layers


@pytest.mark.parametrize("kind", ["normal", "rescaled", "leaky"])
def test_a_box_gives_the_eager_complex(kind):
    for seed in range(8):
        layers = networks.MAKERS[kind](WIDTHS, seed)
        params = jaxpoly.Network(layers) if kind == "leaky" else layers
        padded, cx = in_box(params), jaxpoly.complex_of(params, domain=BOX)
        assert_same(padded, cx)
        assert padded.vertices.shape == (SIZE, 2) and padded.signs.shape == (SIZE, 11)
        assert (padded.vertices.dtype, padded.signs.dtype) == (np.float32, np.int8)
        assert padded.boundary_measure() == pytest.approx(hull_measure(cx), rel=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", [{"level": 0.3}, {"negative_slope": -1}, {"output": 2}, {"output": [0, 2], "level": -0.1}]
)
def test_the_keywords_mean_what_they_mean_eagerly(options):
    layers = networks.normal((*WIDTHS[:-1], 3 if "output" in options else 1), 3)
    padded, cx = in_box(layers, **options), jaxpoly.complex_of(layers, domain=BOX, **options)
    assert_same(padded, cx)
    assert padded.boundary_measure() == pytest.approx(hull_measure(cx), rel=1e-6)


def test_float64_weights_are_not_rounded_in_a_float32_program():
    layers = networks.normal(WIDTHS, 1)
    (kernel, bias), _, _ = layers
    kernel[:, 1], bias[1] = kernel[:, 0], bias[0] + 1e-9  # twins, in float32
    assert_same(in_box(layers), jaxpoly.complex_of(layers, domain=BOX))
    assert_same(in_box(float32(layers)), twins := jaxpoly.complex_of(float32(layers), domain=BOX))
    assert in_box(layers).f_vector[0] > twins.f_vector[0]


def test_x64_gives_float64():
    layers = networks.normal(WIDTHS, 1)
    cx = jaxpoly.complex_of(layers, domain=BOX)
    with jax.enable_x64(True):
        padded = in_box(layers)
        assert_same(padded, cx, tolerance=1e-12)
        assert padded.boundary_measure() == pytest.approx(hull_measure(cx), rel=1e-12)


@pytest.mark.slow
def test_size_is_room_for_exactly_that_many_vertices():
    by_count, box = {}, jaxpoly.Box(-5, 5)
    for seed in range(2000):
        by_count[len(jaxpoly.complex_of(networks.normal(WIDTHS, seed), domain=box).vertices)] = seed
        if {SIZE, SIZE + 1} <= by_count.keys():
            break
    assert in_box(networks.normal(WIDTHS, by_count[SIZE]), domain=box).mask.all()
    padded = in_box(networks.normal(WIDTHS, by_count[SIZE + 1]), domain=box)
    assert_blank(padded)
    assert padded.status == Status.OVERFLOW and padded.status.needed == SIZE + 1
    assert f"size={SIZE + 1}" in str(padded.status) and "OVERFLOW" in repr(padded)
    assert np.isnan(padded.boundary_measure())


@pytest.mark.slow
def test_random_networks_on_all_of_space_are_ok():
    """Most of these have collapsed regions, whose parallel planes meet at infinity."""
    for start in range(0, 3 * BATCH, BATCH):
        members = [float32(networks.normal((3, 5, 5, 1), start + i)) for i in range(BATCH)]
        padded = in_space(members)
        for i, layers in enumerate(members):
            assert_same(member(padded, i), jaxpoly.complex_of(layers))


@pytest.mark.slow
@pytest.mark.parametrize(
    "kind", ["integer", "ternary", "twins", "sparse", "dead", "some_zero_biases", "far_away", "tenths"]
)
def test_the_device_settles_delicate_networks(kind):
    """Rounded tenths nearly cancel, which only exact arithmetic may be able to tell."""
    members = [float32(networks.MAKERS[kind]((3, 5, 5, 1), seed)) for seed in range(BATCH)]
    padded = in_space(members)
    for i, layers in enumerate(members):
        if np.linalg.matrix_rank(layers[0][0]) < 3:
            assert member(padded, i).status == Status.LOW_RANK
        elif kind == "tenths" and not padded.ok[i]:
            assert_blank(member(padded, i))
            assert member(padded, i).status == Status.UNCERTAIN
        else:
            assert_same(member(padded, i), jaxpoly.complex_of(layers))
    assert padded.ok.sum() >= BATCH // 2


@pytest.mark.slow
@pytest.mark.parametrize("widths", [(2, 20, 18, 1), (2, *[12] * 30, 1)], ids=["padded", "deep"])
def test_the_slower_tiers_serve_wider_and_deeper_networks(widths):
    found = jax.jit(lambda layers: attrgetter("status", "signs", "mask")(in_box(layers, size=8192)))
    scaled = [(k * np.sqrt(2 / len(k)), 0.3 * b) for k, b in networks.normal(widths)]
    delicate = [networks.MAKERS[kind](widths) for kind in ("twins", "ternary") if len(widths) < 10]
    for layers in map(float32, [scaled, *delicate]):
        status, signs, mask = found(layers)
        assert status == Status.OK, status
        expected = jaxpoly.complex_of(layers, domain=BOX).signs
        assert sorted(np.asarray(signs)[mask].tolist()) == sorted(expected.tolist())


@pytest.mark.slow
def test_each_failure_has_its_status_and_spoils_no_other_member():
    widths = (3, 5, 5, 1)
    members = [float32(networks.normal(widths, seed)) for seed in range(BATCH)]
    failures = {
        0: (nearly_twins(widths), Status.UNCERTAIN, "exact arithmetic"),
        3: (networks.low_rank(widths), Status.LOW_RANK, "Box"),
        5: (with_weight(members[5], np.nan), Status.NOT_FINITE, "NaN"),
        6: (with_weight(members[6], -np.inf), Status.NOT_FINITE, "infinite"),
        8: (with_weight(members[8], -1e-42), Status.DENORMAL, "denormal"),
    }
    for i, (layers, _, _) in failures.items():
        members[i] = float32(layers)
    members[9] = with_weight(members[9], -0.0)
    padded = in_space(members)
    for i, layers in enumerate(members):
        if i in failures:
            assert_blank(member(padded, i))
            assert padded.status[i] == failures[i][1] and failures[i][2] in str(padded.status[i])
        else:
            assert_same(member(padded, i), jaxpoly.complex_of(layers))
    assert "NOT_FINITE (2 of 12)" in str(padded.status) and "ok=7 of 12" in repr(padded)


@pytest.mark.parametrize(
    ("dtype", "small", "is_exact"),
    [
        ("float32", 1e-42, False),
        ("bfloat16", 1e-39, False),
        ("float64", 1e-310, False),
        ("float16", 1e-6, True),
    ],
)
def test_a_denormal_is_flagged_unless_the_device_keeps_it(dtype, small, is_exact):
    numbers = np.array([small, -small, 0, -0.0, 1, jnp.finfo(dtype).max]).astype(dtype)
    with jax.enable_x64(True):
        assert jax.jit(jax.vmap(carriers.all_held))(numbers).tolist() == [is_exact] * 2 + [True] * 4
        assert not is_exact or jax.jit(carriers.widened)(numbers)[0] == float(numbers[0]) != 0


@pytest.mark.slow
def test_classifiers_under_nested_vmaps():
    """Four logits can tie at one vertex, and matches between the losers make vertices that do not count."""
    box, size = jaxpoly.Box([-3, -2, -3], 3), 400
    members = [float32(networks.normal((3, 4, 4), seed)) for seed in range(6)]
    (_, hidden), (kernel, bias) = members[0]
    hidden[:] = 1
    bias[:] = -hidden @ kernel + [0.01, 0.02, 0.04, 0.08]  # all four tie near the origin
    grid = jax.tree.map(lambda part: part.reshape(2, 3, *part.shape[1:]), stack(members))
    padded = jax.vmap(jax.vmap(partial(jaxpoly.complex_of, domain=box, size=size)))(grid)
    measures, most_ties = padded.boundary_measure(), 0
    for layers, index in zip(members, np.ndindex(2, 3), strict=True):
        cx = jaxpoly.complex_of(layers, domain=box)
        assert_same(member(padded, index), cx)
        assert measures[index] == pytest.approx(hull_measure(cx), rel=1e-6)
        most_ties = max(most_ties, (cx.signs[:, -4:] == 0).sum(1).max())
    assert most_ties == 4


@pytest.mark.parametrize("failure", ["needed", "collided"])
def test_the_kernels_own_failures_are_reported(monkeypatch, failure):
    """No seed is known to collide, so a kernel that fails at once stands in, and compiles quickly."""

    def fail(plan, tables, budget, weights, store, cursor, given):
        return store, cursor.at[launch.Cursor._fields.index(failure)].set(plan.rows), given

    monkeypatch.setattr(launch, "advance", fail)
    monkeypatch.setattr(launch, "_batchable", launch._batchable.__wrapped__)
    monkeypatch.setattr(sealed, "_flattened", sealed._flattened.__wrapped__)  # so no cache keeps the stand-in
    status, mask = jax.jit(lambda: attrgetter("status", "mask")(in_box(networks.normal(WIDTHS))))()
    assert not status.counted and not mask.any()
    if failure == "needed":
        assert status == Status.OVERFLOW and f"Try size={4 * SIZE}" in str(status)
    else:
        assert status == Status.COLLISION
    monkeypatch.undo()
    assert in_box(networks.normal(WIDTHS)).ok


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": 0}, "1 or more"),
        ({"size": 2.5}, "whole number"),
        ({"size": True}, "whole number"),
        ({"size": 8, "output": 3}, "output must be"),
        ({"size": 8, "level": np.nan}, "level must be"),
        ({"size": 8, "domain": (-1, 1)}, "jaxpoly.Box"),
        ({"size": 10**9}, "smaller size"),
        ({"size": 8, "max_vertices": 4}, "max_vertices"),
        ({}, "Pass size="),
    ],
)
def test_bad_keywords_are_refused_while_tracing(options, message):
    with pytest.raises(jaxpoly.JaxpolyError, match=message):
        jax.jit(lambda params: jaxpoly.complex_of(params, **options))(networks.normal(WIDTHS))


@pytest.mark.parametrize(
    ("keyword", "value", "message"),
    [("size", 8, "static"), ("output", 0, "static"), ("level", np.ones(2), "one real number")],
)
def test_what_must_be_static_says_so(keyword, value, message):
    with pytest.raises(jaxpoly.InputError, match=message):
        jax.jit(lambda traced: in_box(networks.normal(WIDTHS), **{keyword: traced}))(value)


@pytest.mark.slow
def test_the_measure_needs_a_box():
    with pytest.raises(jaxpoly.InputError, match="needs a box"):
        in_space([float32(networks.normal((3, 5, 5, 1)))] * BATCH).boundary_measure()
