"""`preimage_of`, `find_input` and `extrema_of` agree with the exact reference and with the whole complex."""

import pickle
from fractions import Fraction

import networks
import numpy as np
import pytest
from exactness.compare import as_params, assert_same_set, draw_box
from pieces import forced
from reference import ClosedSet, Reference, exact_layers, to_fractions
from same import assert_identical

import jaxpoly
from jaxpoly import Box, InputError, Network, Polyhedron, TooLargeError
from jaxpoly._pieces import searching

KINDS = [kind for kind in networks.MAKERS if "classifier" not in kind]
SQUARE = Box(-1, 1)
TRIANGLE = Polyhedron([[-1, 0], [0, -1], [1, 1]], [1, 1, 0.5])
# The outputs are (|x|, |y|).
FOLD = [(np.hstack([np.eye(2), -np.eye(2)]), np.zeros(4)), (np.vstack([np.eye(2)] * 2), np.zeros(2))]


@pytest.fixture(autouse=True)
def in_small_boxes(monkeypatch):
    """Makes small networks worth halving."""
    forced.cutting(monkeypatch.setattr)
    monkeypatch.setattr(searching, "_SMALL", 12)
    monkeypatch.setattr(searching, "_PER_CORNER", 0)
    monkeypatch.setattr(searching, "_RUN", 16)


def exact_outputs(layers, point):
    values = np.array([Fraction(x) for x in point], object)
    for kernel, bias, slopes in exact_layers(layers):
        values = values @ kernel + bias
        values[: len(slopes)] *= np.where(values[: len(slopes)] > 0, 1, slopes)
    return values


def exact_preimage(layers, parts, **domain):
    """Takes parts as (normals, offsets). Each row becomes a neuron of a last hidden layer."""
    normals, offsets = (np.concatenate(own) for own in zip(*parts, strict=True))
    count, ends = len(offsets), np.cumsum([len(own) for _, own in parts])
    head = [(normals.T, -offsets, np.zeros(count)), (np.zeros((count, 1)), np.ones(1), np.zeros(0))]
    whole = Reference([*exact_layers(layers), *head], **domain)
    return ClosedSet(
        whole, lambda signs: any((own <= 0).all() for own in np.split(signs[-1 - count : -1], ends[:-1]))
    )


def targets(layers, seed):
    """In turn: a half-plane, a square, a line, a point and a union, all near an output that is reached."""
    y = np.round(exact_outputs(layers, [0.25, 0.25]).astype(float) * 2) / 2
    eye = np.eye(2)
    square = np.vstack([eye, -eye]), np.r_[y + 0.5, 0.5 - y]
    line = np.array([[1.0, -1], [-1, 1]]), np.array([y[0] - y[1], y[1] - y[0]])
    half = np.array([[0.3, 0.7]]), np.array([y @ [0.3, 0.7] - 0.5])
    return [[half], [square], [line], [(square[0], np.r_[y, -y])], [square, line, half]][seed % 5]


def assert_answers(layers, parts, domain, exact):
    target = [Polyhedron(*part) for part in parts]
    found = jaxpoly.preimage_of(as_params(layers), target, domain=domain)
    assert_same_set(found, exact, "preimage")
    point = jaxpoly.find_input(as_params(layers), target, domain=domain)
    assert (point is None) == (not any(exact.f_vector))
    if point is not None:
        assert found.distance(point).distances <= 2e-9 * max(1, np.linalg.norm(point))
        return any((to_fractions(a) @ exact_outputs(layers, point) <= b).all() for a, b in parts)
    return False


@pytest.mark.parametrize("kind", KINDS)
def test_preimages_and_inputs_in_a_box_are_the_references(kind):
    for seed in np.arange(2) + 2 * KINDS.index(kind):
        layers, box = networks.MAKERS[kind]((2, 4, 3, 2), seed), draw_box(2, seed)
        parts = targets(layers, seed)
        exact = exact_preimage(layers, parts, box=box)
        is_solution = assert_answers(layers, parts, Box(*box), exact)
        assert is_solution or not exact.f_vector[2] or seed % 5 > 1


@pytest.mark.parametrize("seed", range(5))
def test_they_are_the_references_on_polyhedra_and_unbounded_domains(seed):
    layers = (networks.normal, networks.integer, networks.low_rank)[seed % 3]((2, 4, 3, 2), seed)
    parts = targets(layers, seed)
    assert_answers(layers, parts, None, exact_preimage(layers, parts))
    for domain in TRIANGLE, Polyhedron([[1, -1]], [0]):
        exact = exact_preimage(layers, parts, halfspaces=(domain.normals, domain.offsets))
        assert_answers(layers, parts, domain, exact)


@pytest.mark.parametrize("kind", KINDS)
def test_extrema_are_the_whole_complexs(kind):
    seed = KINDS.index(kind)
    params = as_params(networks.MAKERS[kind]((2, 6, 5, 1), seed))
    for domain in Box(*draw_box(2, seed)), (TRIANGLE, None, Box(-1e6, 1e6))[seed % 3]:
        cx = jaxpoly.complex_of(params, domain=domain)
        found, whole = jaxpoly.extrema_of(params, domain=domain), cx.extrema()
        assert found[:2] == whole[:2]
        for value, point in zip(found[:2], found[2:], strict=True):
            assert point is None if np.isinf(value) else np.isclose(cx.network(point), value, atol=1e-6)


def test_a_target_that_is_only_just_reached_or_missed():
    params = networks.normal((2, 8, 8, 1), 1)
    top = jaxpoly.complex_of(params, domain=SQUARE).extrema()
    below, above = (Box(np.nextafter(top.maximum, side), np.inf) for side in (-np.inf, np.inf))
    assert np.allclose(jaxpoly.find_input(params, below, domain=SQUARE), top.argmax, rtol=0, atol=1e-9)
    assert jaxpoly.find_input(params, above, domain=SQUARE) is None
    assert jaxpoly.preimage_of(params, above, domain=SQUARE).f_vector == (0, 0, 0)


def test_a_speck_gives_a_point_that_is_itself_a_solution():
    target = Box([0.3, 0.7], [0.3 + 1e-12, 0.7 + 1e-12])
    for domain in SQUARE, None:
        outputs = np.abs(jaxpoly.find_input(FOLD, target, domain=domain))
        assert (target.lower <= outputs).all() and (outputs <= target.upper).all()


def test_an_easy_target_needs_no_cells_even_on_all_of_space():
    network = Network.from_params(networks.normal((8, 200, 200, 2)))
    first, second = network(jaxpoly.find_input(network, Polyhedron([[1, -1]], 0)))
    assert first <= second


def test_a_part_with_room_goes_before_a_flat_one():
    params = [(np.array([[3.0]]), np.zeros(1))]
    assert jaxpoly.find_input(params, Box(1, 1), domain=SQUARE).tolist() == [1 / 3]
    assert 3 * jaxpoly.find_input(params, [Box(1, 1), Box(2, 2.001)], domain=SQUARE) >= 2


@pytest.mark.slow
def test_the_winner_is_exact_where_all_values_round_alike():
    *hidden, (kernel, _) = networks.normal((2, 6, 5, 1), 2)
    plain, lifted = (jaxpoly.extrema_of([*hidden, (kernel, np.array([b]))], domain=SQUARE) for b in (0, 1e30))
    assert lifted[:2] == (1e30, 1e30) and np.array_equal(lifted[2:], plain[2:])


def test_a_set_is_measured_in_the_dimension_that_its_target_leaves():
    measures = {Box(1, 2): 4, Box([1, 0], [1, 2]): 8, Box(1, 1): 4, Box(-1, 0): 0, Box(1, np.inf): np.inf}
    for target, measure in measures.items():
        assert jaxpoly.preimage_of(FOLD, target).measure() == pytest.approx(measure)


def test_a_preimage_is_a_subcomplex_like_any_other(tmp_path):
    ring = jaxpoly.preimage_of(FOLD, Polyhedron([[1, 1], [-1, -1]], [2, -1]), domain=Box(-3, 3))
    assert ring.name == "preimage" and ring.betti() == (1, 1, 0) and len(ring.mesh().faces) == 8
    assert np.array_equal(ring.network(ring.vertices), np.abs(ring.vertices))
    assert np.array_equal(ring.signs[:, 4:], np.sign(np.abs(ring.vertices.round()).sum(1)[:, None] - [1, 2]))
    curve = jaxpoly.preimage_of(FOLD, Polyhedron([[1, 1], [-1, -1]], [1, -1]), domain=Box(-3, 3))
    assert len(curve.mesh().faces) == 4
    for own in ring, curve, ring.subcomplex([0]), jaxpoly.preimage_of(FOLD, Box(-2, -1)):
        own.save(tmp_path / "set.npz")
        for copy in jaxpoly.load(tmp_path / "set.npz"), pickle.loads(pickle.dumps(own)):
            assert_identical(copy, own)
            assert copy.measure() == own.measure()


def test_pinned_inputs_and_a_networks_own_domain():
    params = networks.normal((3, 6, 5, 3), 3)
    pinned = Box([-1, 0.3, -1], [1, 0.3, 1])
    whole = jaxpoly.complex_of(params, domain=pinned, output=(0, 2), level=0.1).extrema()
    network = Network(Network.from_params(params).layers, domain=pinned)
    for model, domain in (params, pinned), (network, None):
        found = jaxpoly.extrema_of(model, domain=domain, output=(0, 2), level=0.1)
        assert found[:2] == whole[:2] and np.array_equal(found[2:], whole[2:])
        target = Polyhedron([[1, 0, -1]], whole.minimum + 0.2)
        point = jaxpoly.find_input(model, target, domain=domain)
        assert point[1] == 0.3 and network(point) @ [1, 0, -1] <= whole.minimum + 0.2
        assert jaxpoly.preimage_of(model, target, domain=domain).dimension == 2
    with pytest.raises(InputError, match="reaches beyond"):
        jaxpoly.find_input(network, Box(0, 1), domain=SQUARE)


def test_a_class_region_of_many_classes_is_a_preimage():
    params = networks.normal((2, 6, 12), 0)
    top = int(Network.from_params(params)(np.zeros(2)).argmax())
    region = jaxpoly.preimage_of(params, Polyhedron(np.eye(12) - np.eye(12)[top], 0), domain=SQUARE)
    whole = jaxpoly.complex_of(params, domain=SQUARE).class_region(top)
    assert region.f_vector == whole.f_vector and region.measure() == pytest.approx(whole.measure())


def test_a_full_agenda_goes_depth_first_to_the_same_answer(monkeypatch):
    params = networks.normal((2, 8, 8, 1), 0)
    monkeypatch.setattr(searching, "_FLOATS", 1)
    monkeypatch.setattr(searching, "_MOST_CHUNKS", 2)
    whole = jaxpoly.complex_of(params, domain=SQUARE).extrema()
    assert jaxpoly.extrema_of(params, domain=SQUARE)[:2] == whole[:2]


def test_the_bar_shows_a_share(capsys):
    jaxpoly.find_input(FOLD, Box(2, 3), domain=SQUARE, progress=True)
    assert "/100" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: jaxpoly.preimage_of(FOLD, (0, 1)), "target must be"),
        (lambda: jaxpoly.find_input(FOLD, []), "one or more"),
        (lambda: jaxpoly.find_input(FOLD, Box([0, 0, 0], 1)), r"R\^3.*2 outputs"),
        (lambda: jaxpoly.preimage_of(FOLD, Polyhedron([[1]], 0)), r"R\^1.*2 outputs"),
        (lambda: jaxpoly.find_input(FOLD, Box(0, 1), domain=Box(0, 0)), "single point"),
        (lambda: jaxpoly.extrema_of(FOLD), "output=j"),
    ],
)
def test_bad_questions_are_refused(call, cause):
    with pytest.raises(InputError, match=cause):
        call()


def test_large_sets_are_refused():
    with pytest.raises(TooLargeError, match="max_vertices is 3"):
        jaxpoly.preimage_of(FOLD, Box(1, 2), max_vertices=3)
    with pytest.raises(TooLargeError, match="extrema_of and find_input"):
        jaxpoly.preimage_of(networks.normal((8, 200, 200, 1)), Box(-1e9, 1e9), domain=SQUARE)
