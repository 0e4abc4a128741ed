"""Twins, copies, zeros by structure, residues and counts from the vertices save work, and change nothing."""

from dataclasses import replace

import networks
import numpy as np
import pytest
import strategies
from exactness.compare import as_params, assert_same_cells, assert_same_vertices, complex_of
from reference import Reference
from same import assert_identical
from test_kernel_doubts import max_of_mins

import jaxpoly
from jaxpoly import Box, Polyhedron
from jaxpoly._extraction import counts

SQUARE = (-2.0, 2.0)
DOMAINS = {
    "space": None,
    "box": Box(-1, 2),
    "quadrant": Box(0, np.inf),
    "triangle": Polyhedron([[-1, 0], [0, -1], [1, 1]], [1, 1, 1.5]),
    "half-plane": Polyhedron([[1, 2]], [0.5]),
    "strip": Polyhedron([[1, 1], [-1, -1]], [1, 1]),
}


def slower_tiers(wanted):
    """Without them, every doubt of the float filter shows in `host_vertices`."""
    return strategies.using("numpy", few_doubts=0 if wanted else np.inf)


def exact_complex(layers, box):
    with slower_tiers(False):
        cx = complex_of(layers, box)
    exact = Reference(layers, box)
    assert_same_cells(cx, exact)
    assert_same_vertices(cx, exact)
    return cx


@pytest.mark.parametrize("box", [SQUARE, None])
@pytest.mark.parametrize("kind", ["twins", "zero_bias", "plateau", "dead"])
def test_twins_and_zeros_by_structure_spare_the_host(kind, box):
    found = [exact_complex(networks.MAKERS[kind]((2, 5, 3, 1), seed), box) for seed in range(4)]
    assert not all(cx.is_generic for cx in found)
    # The first vertex of R^d lies on d neurons, and only the last one's twins are known there.
    assert max(cx.stats.host_vertices for cx in found) <= (kind == "twins" and box is None)


@pytest.mark.parametrize("factor", [3, 1 + 2.0**-52])
def test_only_a_power_of_two_makes_a_twin(factor):
    """The third line is the first one, or all but."""
    hidden = np.array([[1, 1, factor], [0.75, -1, 0.75 * factor]]), np.array([0.25, 0.125, 0.25 * factor])
    assert exact_complex([hidden, (np.ones((3, 1)), np.ones(1))], SQUARE).stats.host_vertices > 0


def test_a_copy_takes_the_point_of_the_vertex_that_it_repeats():
    """The output is -relu of one neuron, so it leaves zero only where there are vertices already."""
    [hidden] = networks.normal((2, 6))
    skeleton = exact_complex([hidden, (-np.eye(6, 1), np.zeros(1))], SQUARE)._skeleton
    rows = np.c_[skeleton.vertices.point, skeleton.vertices.error]
    is_copy = skeleton.vertices.basis[:, -1] == skeleton.columns.bits[-1]
    assert is_copy.sum() > 2
    assert (rows[is_copy, None] == rows[~is_copy]).all(2).any(1).all()


@pytest.mark.parametrize("box", [SQUARE, None])
@pytest.mark.parametrize("make", [lambda seed: networks.ternary((2, 12, 12, 8, 1), seed), max_of_mins])
def test_residues_prove_the_zeros_that_the_host_finds(make, box):
    doubted = 0
    for seed in range(3):
        with slower_tiers(False):
            by_host = complex_of(make(seed), box)
        with slower_tiers(True):
            by_residues = complex_of(make(seed), box)
        assert_identical(by_residues, by_host)
        assert by_residues.stats.host_vertices == 0
        doubted += by_host.stats.host_vertices
    assert doubted > 0


def from_vertices(skeleton, hidden=False):
    """The f-vector of a single network, or None if its cells would have to be listed."""
    table, is_known = counts._from_vertices(skeleton, hidden, None)
    return table[0].tolist() if is_known[0] else None


def listed(skeleton):
    """The f-vector of a single network, from the lattice."""
    cells = skeleton.cells()
    return [len(cells[k]) for k in range(skeleton.columns.dimension + 1)]


def assert_counts_agree(cx):
    skeleton = cx._skeleton
    whole, hidden = listed(skeleton), listed(skeleton.without_output())
    assert from_vertices(skeleton) == whole
    assert from_vertices(skeleton, hidden=True) == hidden
    assert list(cx.f_vector) == whole
    assert cx.num_regions == hidden[-1]


@pytest.mark.parametrize("domain", DOMAINS)
@pytest.mark.parametrize("kind", ["normal", "leaky", "skip", "rescaled"])
def test_counts_of_generic_networks(kind, domain):
    for seed in range(2):
        layers = networks.MAKERS[kind]((2, 7, 6, 1), seed)
        assert_counts_agree(jaxpoly.complex_of(as_params(layers), domain=DOMAINS[domain]))


@pytest.mark.parametrize("domain", ["space", "box", "half-plane"])
def test_counts_of_classifiers(domain):
    for seed in range(4):
        assert_counts_agree(jaxpoly.complex_of(networks.normal((2, 7, 6, 5), seed), domain=DOMAINS[domain]))


@pytest.mark.parametrize("widths", [(1, 9, 5, 1), (4, 6, 5, 1), (2, 40, 20, 1)])
def test_counts_in_other_shapes(widths):
    for domain in (None, Box(-1, 1)):
        assert_counts_agree(jaxpoly.complex_of(networks.normal(widths), domain=domain))


@pytest.mark.parametrize("domain", ["space", "triangle"])
def test_counts_of_a_batch_with_degenerate_members(domain):
    makers = networks.normal, networks.zero_bias, networks.normal, networks.twins, networks.normal
    members = [make((2, 7, 6, 1), seed) for seed, make in enumerate(makers)]
    batch = jaxpoly.complexes_of(members, domain=DOMAINS[domain])
    skeletons = [jaxpoly.complex_of(layers, domain=DOMAINS[domain])._skeleton for layers in members]
    assert batch.f_vectors.tolist() == [listed(skeleton) for skeleton in skeletons]
    assert batch.num_regions.tolist() == [listed(skeleton.without_output())[-1] for skeleton in skeletons]


@pytest.mark.parametrize("kind", ["ternary", "zero_bias", "twins", "integer_classifier"])
def test_a_degenerate_network_is_left_to_the_lattice(kind):
    layers = networks.MAKERS[kind]((2, 6, 5, 1), 1)
    cx = complex_of(layers, SQUARE)
    assert from_vertices(cx._skeleton) is None
    assert list(cx.f_vector) == list(Reference(layers, SQUARE).f_vector)


def test_rough_vertices_do_not_upset_a_count():
    """Each is moved as far as its stated error allows, which turns many edges round."""
    skeleton = complex_of(networks.normal((2, 7, 6, 1)), SQUARE)._skeleton
    point, error = skeleton.vertices.point, skeleton.vertices.error
    moved = point + np.random.default_rng(0).uniform(-0.3, 0.3, point.shape)
    rough = replace(skeleton, vertices=skeleton.vertices._replace(point=moved, error=error + 0.5))
    assert from_vertices(rough) == listed(skeleton)
