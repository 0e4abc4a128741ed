"""A GPU's plans, run on the CPU: their answers, the host's waits, what crosses, and a full device."""

import pickle

import jax
import networks
import numpy as np
import pytest
import strategies
from exactness.test_known_answers import CASES, assert_answers, load
from same import assert_identical
from strategies import WIDTH

import jaxpoly
from benchmarks.gpu_plans import watching
from jaxpoly._extraction import programs

pytestmark = pytest.mark.slow

BOX = jaxpoly.Box(-1, 1)
PLANAR = [name for name in CASES if load(name)[0][0].shape[0] == 2]


@pytest.fixture
def as_gpu():
    with strategies.using("gpu"):
        yield


@pytest.fixture
def seen(as_gpu):
    with watching() as seen:
        yield seen


def he_network(widths):
    """As the benchmarks draw it."""
    return [(np.float32(w * (2 / len(w)) ** 0.5), np.float32(0.3 * b)) for w, b in networks.normal(widths)]


def assert_known(name, cx):
    dimensions = range(len(cx.f_vector))
    incidences = [cx.boundary_matrix(k).count_nonzero() for k in dimensions[1:]]
    assert_answers(CASES[name], cx, [cx.cells(k) for k in dimensions], incidences)


def test_known_answers_in_a_batch(as_gpu):
    names = [
        name for name in PLANAR if not {"box", "negative_slope"} & {k for k, v in CASES[name].items() if v}
    ]
    names = [name for name in names if len(load(name)) == 3]  # each depth is one more program
    batch = jaxpoly.complexes_of([load(name) for name in names])
    tables = {
        "f_vector": batch.f_vectors,
        "betti": batch.boundary_betti(),
        "betti_compactified": batch.boundary_betti(compactified=True),
        "components": batch.boundary_components(),
    }
    regions = batch.num_regions
    for index, (name, cx) in enumerate(zip(names, batch, strict=True)):
        for key in tables.keys() & CASES[name].keys():
            assert tables[key][index].tolist() == CASES[name][key], (name, key)
        assert regions[index] == len(cx.linear_regions())
        assert_known(name, cx)


def test_known_answers_in_the_traced_call(as_gpu):
    names = [f"{kind}_2-7-7-1" for kind in ("parallel", "twins", "some_zero_biases", "dead")]
    stack = jax.tree.map(lambda *arrays: np.float32(arrays), *map(load, names))

    def summary(params):
        found = jaxpoly.complex_of(params, size=141)  # a size of its own, and so a program of its own
        return found.ok, found.f_vector, found.boundary_betti()

    ok, f_vectors, betti = jax.jit(jax.vmap(summary))(stack)
    assert ok.all()
    assert f_vectors.tolist() == [CASES[name]["f_vector"] for name in names]
    assert betti.tolist() == [CASES[name]["betti"] for name in names]


@pytest.mark.parametrize(
    ("widths", "vertices", "most"), [((2, 15, 15, 1), 414, 42), ((4, 24, 24, 24, 1), 518_292, 163)]
)
def test_the_host_waits_seldom_and_gets_only_used_rows(seen, widths, vertices, most):
    with strategies.using("gpu", most_lanes=2**21):
        cx = jaxpoly.complex_of(he_network(widths), domain=BOX)
    assert cx.stats.synchronisations == seen.reads and seen.waits <= most
    assert len(cx.signs) == vertices
    assert seen.fetched < 1.25 * cx._skeleton.bytes + 2**16


def test_a_batch_leaves_all_but_its_boundaries_on_the_device(seen):
    members = [networks.normal((2, 16, 16, 16, 16, 1), seed) for seed in range(WIDTH - 1)]
    members[2][-1][1][0] = 1e9  # it has hardly any boundary
    batch = jaxpoly.complexes_of(members)
    f_vectors, betti = batch.f_vectors, batch.boundary_betti()
    fetched = seen.fetched
    copied = pickle.loads(pickle.dumps(batch))
    assert batch[0].stats.synchronisations == seen.reads
    assert fetched < 0.2 * sum(cx._skeleton.bytes for cx in batch)
    for index, layers in enumerate(members):
        with strategies.using("numpy"):
            alone = jaxpoly.complex_of(layers)
            assert_identical(copied[index], alone)
        assert tuple(f_vectors[index]) == alone.f_vector
        assert tuple(betti[index]) == alone.decision_boundary().betti()


def fill_device(monkeypatch, is_too_large, error=jax.errors.JaxRuntimeError):
    """Fails each launch of a program with an argument that is too large, and lists those."""
    launch = programs._Program.__call__
    refused = []

    def limited(self, *arguments):
        shapes = [np.shape(part) for part in jax.tree.leaves(arguments)]
        if any(is_too_large(shape) for shape in shapes if shape):
            refused.append(self)
            raise error("RESOURCE_EXHAUSTED: Out of memory while trying to allocate 1234 bytes.")
        return launch(self, *arguments)

    monkeypatch.setattr(programs._Program, "__call__", limited)
    return refused


@pytest.mark.parametrize("error", [jax.errors.JaxRuntimeError, ValueError])
def test_a_full_device_gets_a_smaller_buffer_or_a_refusal(as_gpu, monkeypatch, error):
    layers = networks.normal((2, 8, 8, 1))
    expected = jaxpoly.complex_of(layers)
    monkeypatch.setattr("jaxpoly._extraction.estimates.likely_rows", lambda _: 10**5)
    refused = fill_device(monkeypatch, lambda shape: shape[0] > 2**17, error)
    assert_identical(jaxpoly.complex_of(layers), expected)
    assert refused

    fill_device(monkeypatch, lambda shape: True, error)
    for find, params in ((jaxpoly.complex_of, layers), (jaxpoly.complexes_of, [layers] * 3)):
        with pytest.raises(jaxpoly.TooLargeError, match="out of memory"):
            find(params)


def test_a_full_device_gets_a_narrower_batch(as_gpu, monkeypatch):
    members = [networks.normal((2, 8, 8, 1), seed) for seed in range(11)]
    expected = [list(jaxpoly.complex_of(layers).f_vector) for layers in members]
    refused = fill_device(monkeypatch, lambda shape: shape[0] == 2 * WIDTH)
    with strategies.using("gpu", most_networks=2 * WIDTH):
        batch = jaxpoly.complexes_of(members)
    assert refused and [len(chunk.members) for chunk in batch._chunks] == [8, 3]
    assert batch.f_vectors.tolist() == expected


def test_a_full_device_leaves_the_counting_to_the_host(as_gpu, monkeypatch):
    layers = load("parallel_2-7-7-1")
    cx = jaxpoly.complex_of(layers)
    batch = jaxpoly.complexes_of([layers] * 2)
    refused = fill_device(monkeypatch, lambda shape: shape[1:] == (2, 3))  # the terms of the height
    assert [list(cx.f_vector), *batch.f_vectors.tolist()] == [CASES["parallel_2-7-7-1"]["f_vector"]] * 3
    assert len(refused) == 2


def test_another_error_of_the_device_is_not_taken_for_a_lack_of_memory(as_gpu, monkeypatch):
    def broken(*_):
        raise jax.errors.JaxRuntimeError("INTERNAL: the kernel could not be launched")

    monkeypatch.setattr(programs._Program, "__call__", broken)
    with pytest.raises(jax.errors.JaxRuntimeError, match="INTERNAL"):
        jaxpoly.complexes_of([networks.normal((2, 8, 8, 1))] * 2)
