"""The counts that the kernel makes from the vertices are those of the listed cells."""

import networks
import numpy as np
import pytest
import strategies
from exactness.compare import as_params
from reference import Reference

import jaxpoly
from jaxpoly._problem import Skeleton

DOMAINS = {"whole": None, "box": jaxpoly.Box(-2, 2)}


@pytest.fixture
def no_lattice(monkeypatch):
    """Call it to make any later listing of cells fail."""
    return lambda: monkeypatch.setattr(Skeleton, "lattice", None)


def listed(params, domain):
    """The f-vector and the number of regions, from the cells themselves."""
    with strategies.using("numpy"):
        cx = jaxpoly.complex_of(params, domain=domain)
    return tuple(len(cx.cells(k)) for k in range(cx.dimension + 1)), len(cx.linear_regions().signs)


@pytest.mark.parametrize("domain", DOMAINS.values(), ids=DOMAINS)
@pytest.mark.parametrize("widths", [(3, 12, 11, 1), (3, 7, 5, 4, 1), (3, 6, 6, 4), (3, 4, 1)], ids=str)
def test_a_generic_network_is_counted_without_its_cells(no_lattice, widths, domain):
    params = networks.normal(widths, seed=2)
    expected = listed(params, domain)
    no_lattice()
    cx = jaxpoly.complex_of(params, domain=domain)
    assert (cx.f_vector, cx.num_regions) == expected
    assert len(cx.linear_regions()) == cx.num_regions


@pytest.mark.parametrize("kind", networks.MAKERS)
def test_every_kind_of_network_is_counted_exactly(kind):
    for seed, box in enumerate([None, (-2.0, 2.0)] * 2):
        layers = networks.MAKERS[kind]((3, 4, 3, 1), 3 * seed + 2)
        cx = jaxpoly.complex_of(as_params(layers), domain=box and jaxpoly.Box(*box))
        assert cx.f_vector == Reference(layers, box).f_vector
        assert cx.num_regions == len(cx.linear_regions().signs)


@pytest.mark.parametrize("domain", DOMAINS.values(), ids=DOMAINS)
def test_a_batch_is_counted_together_and_its_degenerate_members_apart(strategy, domain):
    members = [(networks.normal if seed % 4 else networks.integer)((3, 6, 5, 1), seed) for seed in range(14)]
    batch = jaxpoly.complexes_of(members, domain=domain)
    f_vectors, regions = zip(*(listed(layers, domain) for layers in members), strict=True)
    np.testing.assert_array_equal(batch.f_vectors, f_vectors)
    np.testing.assert_array_equal(batch.num_regions, regions)


def test_a_generic_batch_lists_no_cells(strategy, no_lattice):
    members = [networks.normal((3, 6, 5, 1), seed) for seed in range(14)]
    f_vectors, regions = zip(*(listed(layers, None) for layers in members), strict=True)
    no_lattice()
    batch = jaxpoly.complexes_of(members)
    np.testing.assert_array_equal(batch.f_vectors, f_vectors)
    np.testing.assert_array_equal(batch.num_regions, regions)
