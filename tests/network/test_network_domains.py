"""A network that is the model on its own domain only."""

import pickle

import networks
import numpy as np
import pytest
from same import assert_identical

import jaxpoly
from jaxpoly import Box, InputError, Network, Polyhedron, tropical

PAIRS = networks.normal((2, 5, 4, 1))
BOX = Box([-1, 0], [2, np.inf])
TRIANGLE = Polyhedron([[-1, 0], [0, -1], [1, 3]], [1, 0, 2])
PARTS = [Box([-1, 0], [0.5, 0.5]), Polyhedron([[-1, 0], [0, -1], [1, 4]], [1, 0, 2]), Box([-1, 0], [2, 0])]
BEYOND = [
    Box([-1, -1e-300], 0.5),
    Polyhedron([[-1, 0], [0, -1]], [1, 0]),
    Box([0, -1], [1, -1]),
    Box(-np.inf, np.inf),
]
ENTRIES = {
    "complex_of": lambda network, **given: jaxpoly.complex_of(network, **given).f_vector,
    "boundary_of": lambda network, **given: jaxpoly.boundary_of(network, **given).f_vector,
    "count_cells": jaxpoly.count_cells,
    "complexes_of": lambda network, **given: jaxpoly.complexes_of(
        {0: network}.values(), **given
    ).f_vectors.tolist(),
    "rational_of": lambda network, **given: tropical.rational_of(network, **given).region_counts(),
}


def on(domain):
    return Network(Network.from_params(PAIRS).layers, domain=domain)


@pytest.mark.parametrize("entry", ENTRIES)
@pytest.mark.parametrize("own", [BOX, TRIANGLE], ids=repr)
def test_an_entry_point_takes_the_domain_or_any_part(entry, own):
    call = ENTRIES[entry]
    assert call(on(own)) == call(on(own), domain=own) == call(PAIRS, domain=own)
    for part in PARTS:
        assert call(on(own), domain=part) == call(PAIRS, domain=part)
    for beyond in BEYOND:
        with pytest.raises(InputError, match="reaches beyond"):
            call(on(own), domain=beyond)


def test_each_member_of_a_batch_has_its_own():
    domains = [BOX, None, TRIANGLE]
    batch = jaxpoly.complexes_of([on(domain) for domain in domains])
    assert [cx.domain for cx in batch] == [cx.network.domain for cx in batch] == domains
    with pytest.raises(InputError, match=r"Network 1: .*reaches beyond"):
        jaxpoly.complexes_of(on(BOX), domain=[PARTS[0], BEYOND[0]])


@pytest.mark.parametrize("own", [None, BOX, TRIANGLE], ids=repr)
def test_the_domain_is_kept(own, tmp_path):
    cx = jaxpoly.complex_of(on(own), domain=PARTS[0], level=0.1)
    cx.save(tmp_path / "complex.npz")
    loaded = jaxpoly.load(tmp_path / "complex.npz")
    assert_identical(loaded, cx)
    assert loaded.domain == PARTS[0]
    for network in (
        loaded.network,
        pickle.loads(pickle.dumps(cx.network)),
        cx.network.with_layers(cx.network.layers),
    ):
        assert network.domain == own


def test_a_slice_has_the_part_of_the_domain_on_it():
    line = jaxpoly.slice_through(on(BOX), [[0, 0], [1, 0]])
    np.testing.assert_allclose(line.lift(line.domain.bounds(1)), [[-1, 0], [2, 0]], atol=1e-9)
    plane = jaxpoly.slice_through(on(TRIANGLE), [[-1, 0], [2, 0], [-1, 1]])
    assert jaxpoly.complex_of(plane).volumes(2).sum() == pytest.approx(1.5)
    assert jaxpoly.complex_of(plane, domain=Polyhedron.hull(plane.anchors)).num_regions > 0
    with pytest.raises(InputError, match="misses"):
        jaxpoly.slice_through(on(BOX), [[0, -1], [1, -1]])


def test_a_domain_must_fit():
    with pytest.raises(InputError, match="3 axes"):
        on(Box([0, 0, 0], 1))
    with pytest.raises(InputError, match="domain must be"):
        on((0, 1))


def test_the_traced_call_refuses_what_reaches_beyond():
    with pytest.raises(InputError, match="reaches beyond"):
        jaxpoly.complex_of(on(BOX), domain=BEYOND[0], size=256)
