"""Counts and topology on the device, against the exact reference, on degenerate networks too."""

from itertools import product

import jax
import networks
import numpy as np
import pytest
from exactness.compare import as_params
from reference import Reference
from traced_checks import BATCH, BOX, WIDTHS, assert_same, float32, in_box, in_space, member

import jaxpoly
from jaxpoly._traced import groups

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::FutureWarning")  # of dtypes

KINDS = ["normal", "zero_bias", "some_zero_biases", "dead", "plateau", "sparse", "twins", "ternary"]


def summary(padded):
    """With any leading axes."""
    found = {"regions": padded.num_regions, "components": padded.boundary_components()}
    if padded.vertices.shape[-1] <= 3:
        found["betti"] = padded.boundary_betti()
        found["compactified"] = padded.boundary_betti(compactified=True)
    return found


def assert_exact(padded, found, layers, box=None):
    """A network that is not `ok` must have -1 for everything."""
    if not padded.ok:
        assert all((np.asarray(part) == -1).all() for part in found.values())
        return
    exact = Reference(layers, box and (box.lower, box.upper))
    boundary = exact.decision_boundary()
    expected = {
        "regions": len({signs[: exact.cuts.neurons] for signs, _ in exact.cells[-1]}),
        "components": list(boundary.components()),
        "betti": list(boundary.betti()),
        "compactified": list(boundary.betti(compactified=True)),
    }
    assert {name: part.tolist() for name, part in found.items()} == {name: expected[name] for name in found}
    assert tuple(padded.f_vector.tolist()) == exact.f_vector
    signs = np.asarray(padded.signs)[np.asarray(padded.mask)]
    assert sorted(map(tuple, signs.tolist())) == sorted(signs for signs, _ in exact.vertices)


def check(layers, box, size):
    padded = jaxpoly.complex_of(as_params(layers), domain=box, size=size)
    assert_exact(padded, summary(padded), layers, box)
    if padded.ok and box:
        cx = jaxpoly.complex_of(as_params(layers), domain=box)
        assert_same(padded, cx)
        assert padded.boundary_measure() == pytest.approx(
            cx.decision_boundary().measure(), rel=1e-6, abs=1e-9
        )
    return padded


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_in_a_box(kind):
    for seed in range(8):
        box = jaxpoly.Box(0, 2) if seed % 4 == 3 else BOX  # with zero biases, all meet in its corner
        padded = check(networks.MAKERS[kind](WIDTHS, seed), box, size=80)
        assert padded.ok, padded.status


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_on_all_of_space_under_vmap(kind):
    members = [float32(networks.MAKERS[kind]((3, 5, 5, 1), seed)) for seed in range(BATCH)]
    padded = in_space(members)
    found = summary(padded)
    assert padded.ok.tolist() == [np.linalg.matrix_rank(layers[0][0]) == 3 for layers in members]
    for i, layers in enumerate(members[:4]):
        assert_exact(member(padded, i), member(found, i), layers)


@pytest.mark.slow
@pytest.mark.parametrize("side", [1, -1])
def test_a_boundary_that_the_output_only_touches_is_measured_once(side):
    """F = ±|x - 0.25|, which a small change makes into two lines or none."""
    layers = [(0 * kernel, 0 * bias) for kernel, bias in networks.normal(WIDTHS)]
    layers[0][0][0, :2] = 1, -1
    layers[0][1][:2] = -0.25, 0.25
    layers[1][0][:2, 0] = 1
    layers[2][0][0] = side
    padded = check(layers, BOX, size=80)
    assert padded.boundary_measure() == pytest.approx(2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("widths", "box"),
    [
        ((1, 4, 3, 1), None),
        ((3, 2, 3, 1), None),
        ((2, 4, 3, 4), None),
        ((4, 4, 2, 1), BOX),
    ],
)
def test_other_dimensions_classifiers_and_narrow_first_layers(widths, box):
    for kind, seed in product(KINDS, range(4)):
        layers = networks.MAKERS[kind](widths, seed)
        padded = check(layers, box, 400)
        is_low_rank = box is None and np.linalg.matrix_rank(layers[0][0]) < min(widths[:2])
        assert padded.status == (padded.status.LOW_RANK if is_low_rank else padded.status.OK), padded.status


def test_names_are_told_apart_even_if_all_their_hashes_are_equal(monkeypatch):
    monkeypatch.setattr(groups, "_hash", lambda names: np.full(6, 2**32 - 1, np.uint64))
    names = np.uint32([[1, 2], [2, 1], [3, 3], [1, 2], [3, 3], [2, 1]])
    span = groups.Span(np.int32(6), 6)
    entries = np.int32([0, 1, 2, 3, groups.NOWHERE, 5])
    with jax.enable_x64(True):
        _, holders = span.look_up(span.empty_table(), lambda some: (groups.take(names, some),), entries)
    assert holders.tolist() == [0, 1, 2, 0, groups.NOWHERE, 1]


def test_what_is_not_asked_for_is_not_in_the_program():
    def loops(read):
        program = jax.jit(lambda layers: read(in_box(layers))).lower(float32(networks.normal(WIDTHS)))
        return program.as_text().count("stablehlo.while")

    assert loops(lambda p: p.vertices) == loops(lambda p: p.ok) < loops(lambda p: p.f_vector)


def test_an_eager_attribute_names_its_alternative():
    padded = in_box(networks.normal(WIDTHS))
    for name, alternative in [
        ("decision_boundary", "boundary_betti"),
        ("linear_regions", "num_regions"),
        ("volumes", "without size"),
    ]:
        with pytest.raises(AttributeError, match=f"{name}.*{alternative}"):
            getattr(padded, name)


def test_betti_numbers_in_four_dimensions_are_refused():
    with pytest.raises(jaxpoly.InputError, match="boundary_components"):
        jax.eval_shape(lambda layers: in_box(layers).boundary_betti(), networks.normal((4, 2, 1)))
