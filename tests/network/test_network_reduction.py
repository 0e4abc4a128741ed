"""Slices with a domain, which keep only the neurons that may bend there."""

import pickle
import re
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from readers.model_zoo import pairs

import jaxpoly
from jaxpoly import Box, InputError, Network, Polyhedron, TooLargeError, slice_around, slice_through
from jaxpoly._readers.builder import reader, reduction

RNG = np.random.default_rng(0)
IMAGES = RNG.normal(size=(4, 6, 6, 2))
LAYERS = pairs((72, 12, 12, 3))
FILTERS = [RNG.normal(size=(3, 3, m, 4)) / (9 * m) ** 0.5 for m in (2, 4, 2, 1)]
DENSE = RNG.normal(size=(36, 3)) / 6


@pytest.fixture
def as_if_large(monkeypatch):
    """Small models take the way of large ones. The check would compile, and the tests are stricter."""
    monkeypatch.setattr(reader, "_FEW_FEATURES", -1)
    monkeypatch.setattr(reader, "check_reading", lambda *_: None)


def conv(x, which, strides=(1, 1), padding="SAME", **options):
    numbers = "NHWC", "HWIO", "NHWC"
    return (
        lax.conv_general_dilated(x, FILTERS[which], strides, padding, dimension_numbers=numbers, **options)
        + 0.1
    )


def pool(x, combine=lax.max, start=-np.inf):
    return lax.reduce_window(x, start, combine, (1, 3, 3, 1), (1, 2, 2, 1), "SAME")


def relu(x):
    return jnp.maximum(x, 0)


def residual(h):
    return relu(h + 0.7 * conv(relu(conv(h, 1)), 1))


BODIES = {
    "residual": lambda z: pool(residual(relu(z)), lax.add, 0.0),
    "pool after relu": lambda z: pool(relu(z)),
    "pool before relu": lambda z: relu(pool(z)),
    "leaky and abs": lambda z: abs(conv(jax.nn.leaky_relu(z, 0.1), 1, (2, 2))),
    "clip and groups": lambda z: relu(conv(jnp.clip(z, -0.3, 0.3), 2, (2, 2), feature_group_count=2)),
    "depthwise": lambda z: relu(conv(relu(z), 3, (2, 2), feature_group_count=4)),
    "dilated": lambda z: relu(
        conv(relu(z), 1, (4, 4), [(2, 2)] * 2, lhs_dilation=(2, 2), rhs_dilation=(2, 2))
    ),
    "einsum": lambda z: relu(jnp.einsum("cwv,nhwc->nhvc", FILTERS[1].reshape(4, 6, 6), relu(z)))[:, ::2, ::2],
}


def cnn(body, x):
    return body(conv((x[None] - 0.1) / 0.9, 0)).ravel() @ DENSE


def assert_same_on_domain(near, whole):
    """Both the cells and the values."""
    cx, expected = jaxpoly.complex_of(near), jaxpoly.complex_of(whole, domain=near.domain)
    assert (cx.f_vector, cx.num_regions) == (expected.f_vector, expected.num_regions)
    np.testing.assert_allclose(near(expected.vertices), whole(expected.vertices), atol=1e-12)
    assert cx.num_regions > 1 and sum(near.widths) < sum(whole.widths)


@pytest.mark.parametrize("name", BODIES)
def test_a_reduced_model_has_the_complex_of_its_exact_reading(name, as_if_large):
    model = partial(cnn, BODIES[name])
    assert_same_on_domain(
        slice_through(model, IMAGES[:3], domain=Box(-0.5, 0.4)), slice_through(model, IMAGES[:3])
    )


def test_a_long_line_is_halved_until_few_idle_neurons_are_kept(as_if_large):
    line = slice_through(partial(cnn, BODIES["residual"]), IMAGES[:2], domain="hull")
    signs = jaxpoly.complex_of(line).signs[:, :-3]
    assert ((signs > 0).any(0) & (signs < 0).any(0)).mean() > 0.85


def test_too_large_a_domain_is_refused_with_a_radius_that_does(as_if_large, monkeypatch):
    for name, count in ("_FEW", 10), ("_MOST", 40), ("_EASY", 20):
        monkeypatch.setattr(reduction, name, count)
    around = partial(slice_around, partial(cnn, BODIES["residual"]), IMAGES[0], IMAGES[1:3])
    with pytest.raises(TooLargeError, match="would do") as refusal:
        around(5)
    assert 10 < sum(around(float(re.search(r"radius of (\S+)", str(refusal.value))[1])).widths[1:-1]) <= 40


@pytest.mark.parametrize("slope", [0, 0.1, -1])
@pytest.mark.parametrize("domain", ["hull", Box(-0.5, 1), Polyhedron.hull([[0, 0], [2, 0], [0, 3]])])
def test_a_small_model_loses_only_columns(slope, domain):
    through = partial(slice_through, LAYERS, IMAGES[:3] / 3, negative_slope=slope)
    assert_same_on_domain(through(domain=domain), through())


def test_a_small_model_keeps_the_point_where_its_planes_meet():
    """Each neuron without a bias passes through one point, which rounding would break up."""
    first = RNG.normal(size=(2, 8)), np.append(np.zeros(6), [50, -50])
    steps = [
        (0.3 * np.eye(2), np.full(2, -0.13), []),
        (*first, np.zeros(8)),
        (np.ones((8, 1)), np.ones(1), []),
    ]
    near = slice_around(
        Network([tuple(map(np.array, step)) for step in steps]), [0.1, 0.2], [[3, 1], [0, 1]], 2
    )
    assert near.widths == (2, 6, 1) and jaxpoly.complex_of(near).num_regions == 12


def test_a_domain_on_which_nothing_bends():
    near = slice_around(LAYERS, IMAGES[0], IMAGES[1:3], 1e-6)
    assert near.widths == (2, 3) and jaxpoly.complex_of(near).num_regions == 1


def test_the_frame_and_the_domain(tmp_path):
    near = slice_around(LAYERS, IMAGES[0], IMAGES[1:3] * [[[[1e-9]]], [[[1e9]]]], 2)
    np.testing.assert_allclose(near.lift([1, 0]), IMAGES[0] + IMAGES[1] / np.linalg.norm(IMAGES[1]))
    assert abs(np.vdot(*near.frame.axes)) < 1e-15 < np.vdot(near.frame.axes[1], IMAGES[2])
    jaxpoly.complex_of(near).save(tmp_path / "near.npz")
    for copy in near, pickle.loads(pickle.dumps(near)), jaxpoly.load(tmp_path / "near.npz").network:
        assert copy.domain == Box(-2, 2)
        with pytest.raises(InputError, match="reaches beyond"):
            jaxpoly.complex_of(copy, domain=Box(-2, 2.1))
    with pytest.raises(InputError, match="reaches beyond"):
        slice_around(near, [1, 1], [[1, 0]], 1.5)
    line = slice_through(LAYERS, IMAGES[:2], domain="hull")
    assert line.domain == Box(*line.anchors[:, 0])
    assert slice_through(LAYERS, IMAGES[:2], domain=Box(0, np.inf)).widths == (1, 12, 12, 3)


def test_many_points_share_one_trace(as_if_large):
    calls = []

    def model(x):
        calls.append(x)
        return cnn(BODIES["pool before relu"], x)

    slices = slice_around(model, IMAGES, IMAGES[:2], 0.4)
    assert len(calls) == 1
    alone = [jaxpoly.complex_of(slice_around(model, image, IMAGES[:2], 0.4)) for image in IMAGES]
    table = jaxpoly.complexes_of(slices).table()
    assert table["num_regions"].tolist() == [cx.num_regions for cx in alone] and len(set(table["widths"])) > 1


@pytest.mark.parametrize(
    ("point", "directions", "radius", "message"),
    [
        (IMAGES[0], IMAGES[1:, :5], 1, "directions of shape"),
        (IMAGES[0] * np.nan, IMAGES[1:], 1, "finite"),
        (IMAGES[0], IMAGES[[1, 1]], 1, "fewer than 2"),
        (IMAGES[0], 0 * IMAGES[:1], 1, "fewer than 1"),
        (IMAGES[0], IMAGES[:0], 1, "1 to 10 directions"),
        *((IMAGES[0], IMAGES[1:], radius, "radius") for radius in (0, np.inf, [1, 2], "1")),
    ],
)
def test_bad_arguments(point, directions, radius, message):
    with pytest.raises(InputError, match=message):
        slice_around(LAYERS, point, directions, radius)


def test_a_bad_domain():
    for domain, message in ("Hull", '"hull"'), (Box([0, 0, 0], 1), "3 axes"):
        with pytest.raises(InputError, match=message):
            slice_through(LAYERS, IMAGES[:3], domain=domain)
