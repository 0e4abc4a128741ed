"""Results under threads, in pickles and copies, and from other processes."""

import copy
import pickle
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context
from threading import Barrier

import networks
import numpy as np
import pytest
from same import assert_identical

import jaxpoly
from jaxpoly._topology import lattice

BOX = jaxpoly.Box(-1, 1)
LAYERS = networks.normal((2, 8, 8, 1))
CLASSIFIER = networks.integer_classifier((2, 8, 8, 1), 0)


def read_cells(cells):
    return [cells.f_vector, cells.vertices, cells.cells(1), cells.volumes(1), cells.interior_points(2)]


def read_regions(regions):
    return [regions.signs, regions.weights, regions.volumes(), regions.halfspaces().normals]


def read_batch(batch):
    return [batch.f_vectors, batch.boundary_betti(), batch[1].vertices]


# How to make each kind of result, and what to read from it.
RESULTS = {
    "complex": (lambda: jaxpoly.complex_of(LAYERS, domain=BOX), read_cells),
    "classifier": (lambda: jaxpoly.complex_of(CLASSIFIER), read_cells),
    "sublevel set": (lambda: jaxpoly.complex_of(LAYERS).sublevel_set(), read_cells),
    "class region": (lambda: jaxpoly.complex_of(CLASSIFIER).class_region(1), read_cells),
    "boundary": (lambda: jaxpoly.boundary_of(CLASSIFIER), read_cells),
    "regions": (lambda: jaxpoly.complex_of(LAYERS, domain=BOX).linear_regions(), read_regions),
    "dual": (lambda: jaxpoly.complex_of(LAYERS).sign_complex(), lambda dual: [dual.f_vector, dual.cubes(1)]),
    "batch": (lambda: jaxpoly.complexes_of([LAYERS, networks.normal((2, 8, 8, 1), 1)]), read_batch),
    "network": (lambda: jaxpoly.Network.from_params(LAYERS), lambda network: list(network.layers[0])),
}


def pickled(result):
    return pickle.loads(pickle.dumps(result))


def writeable(parts):
    return [part.flags.writeable for part in parts if isinstance(part, np.ndarray)]


@pytest.mark.parametrize("kind", RESULTS)
def test_threads_read_and_copy_one_result_at_once(kind):
    make, read = RESULTS[kind]
    expected = read(make())
    barrier = Barrier(4)

    def work(result, thread):
        barrier.wait()
        return read(copy.deepcopy(result) if thread == 0 else result)

    with ThreadPoolExecutor(4) as pool:
        for _ in range(3):
            for found in pool.map(work, [make()] * 4, range(4)):
                np.testing.assert_equal(found, expected)


@pytest.mark.parametrize("kind", RESULTS)
@pytest.mark.parametrize("duplicate", [pickled, copy.deepcopy])
def test_copies_before_and_after_use_are_equal_and_read_only(kind, duplicate):
    make, read = RESULTS[kind]
    result = make()
    before = duplicate(result)
    expected = read(result)
    for twin in (before, duplicate(result)):
        np.testing.assert_equal(read(twin), expected)
        assert writeable(read(twin)) == writeable(expected)


def test_an_interrupted_step_is_taken_again(monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    cx = jaxpoly.complex_of(LAYERS, domain=BOX)
    cx.cells(1)
    with monkeypatch.context() as patch:
        patch.setattr(lattice, "Cells", interrupt)
        with pytest.raises(KeyboardInterrupt):
            cx.cells(2)
    assert_identical(cx, jaxpoly.complex_of(LAYERS, domain=BOX))


@pytest.mark.slow
def test_a_padded_complex_pickles():
    padded = jaxpoly.complex_of(LAYERS, domain=BOX, size=256)
    for twin in (pickled(padded), copy.deepcopy(padded)):
        assert twin.status == jaxpoly.Status.OK
        assert twin.boundary_measure() == padded.boundary_measure()


@pytest.mark.slow
def test_results_return_from_a_worker_process():
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        for function in (jaxpoly.complex_of, jaxpoly.boundary_of):
            assert_identical(pool.submit(function, LAYERS).result(), function(LAYERS))
