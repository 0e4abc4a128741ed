"""Each thing that works in a bounded box works in the other domains."""

import pickle
from itertools import product

import jax
import networks
import numpy as np
import pytest
from same import assert_identical, assert_same_in_any_order
from scipy.spatial import ConvexHull

import jaxpoly
from jaxpoly import Box, InputError, Polyhedron, tropical

INF = np.inf
DIAMOND = [(np.hstack([np.eye(2), -np.eye(2)]), np.zeros(4)), (np.ones((4, 1)), -np.ones(1))]
PLANAR = networks.normal((2, 8, 8, 1), 5)
TRIANGLE = Polyhedron([[-1, 0], [0, -1], [1, 1]], [2, 2, 3])
DOMAINS = {
    "triangle": TRIANGLE,
    "wedge": Polyhedron([[1, 2], [1, -3]], [4, 3]),
    "slanted strip": Polyhedron([[1, 2], [-1, -2]], 3),
    "half plane": Box([-1, -INF], INF),
    "pinned": Box([-2, 0.3, -INF], [2, 0.3, 2]),
}


def network_for(name):
    return networks.normal((3, 8, 8, 1), 3) if name == "pinned" else PLANAR


def tangent_polytope(count, d):
    normals = np.random.default_rng(count).normal(size=(count, d))
    return Polyhedron(normals, 2 * np.linalg.norm(normals, axis=1))


def enclosed(mesh):
    return np.linalg.det(mesh.vertices[mesh.faces]).sum() / (2 if mesh.faces.shape[1] == 2 else 6)


@pytest.mark.parametrize("d", [2, 3])
def test_volumes_add_up_to_the_hull_and_meshes_enclose_them(d):
    points = np.random.default_rng(d).normal(size=(12, d)) * 2
    layers = networks.normal((d, 8, 8, 1), 1)
    level = jaxpoly.Network.from_params(layers)(points.mean(0))[0]
    cx = jaxpoly.complex_of(layers, domain=Polyhedron.hull(points), level=level)
    volume = ConvexHull(points).volume
    assert cx.volumes(d).sum() == pytest.approx(volume, rel=1e-9)
    assert cx.linear_regions().volumes().sum() == pytest.approx(volume, rel=1e-9)
    for solid in (cx.sublevel_set(), cx.superlevel_set()):
        assert 0 < solid.measure() < volume
        assert enclosed(solid.mesh()) == pytest.approx(solid.measure(), rel=1e-9)
    assert (cx.locate(points) >= 0).all()


@pytest.mark.slow
def test_a_polytope_with_hundreds_of_facets_and_corners():
    domain = tangent_polytope(200, 3)
    cx = jaxpoly.complex_of(networks.normal((3, 8, 8, 1), 1), domain=domain)
    assert cx.is_generic and (cx.wall_signs(2) == 0).any(0).all()
    assert np.dot(cx.f_vector, [1, -1, 1, -1]) == 1
    assert cx.volumes(3).sum() == pytest.approx(ConvexHull(cx.vertices).volume, rel=1e-9)
    slack = domain.offsets - cx.vertices @ domain.normals.T
    assert np.array_equal(np.abs(slack) < 1e-9, cx.wall_signs(0) == 0) and slack.min() > -1e-9


@pytest.mark.slow
def test_a_mesh_in_an_octahedron_points_up_the_output():
    layers = [(np.hstack([np.eye(3), -np.eye(3)]), np.zeros(6)), (np.c_[[2.0, 0, 1, 2, 0, 1]], -np.ones(1))]
    cx = jaxpoly.complex_of(layers, domain=Polyhedron(list(product((1, -1), repeat=3)) * 3, 1))
    mesh = cx.decision_boundary().mesh()
    assert (cx.network(mesh.vertices[mesh.faces].mean(1) + 1e-6 * mesh.normals) > 0).all()
    assert enclosed(cx.sublevel_set().mesh()) == pytest.approx(cx.sublevel_set().measure())


@pytest.mark.parametrize("name", DOMAINS)
def test_regions_keep_to_the_domain(name):
    regions = jaxpoly.complex_of(network_for(name), domain=DOMAINS[name]).linear_regions()
    normals, offsets, owners = regions.halfspaces()
    np.testing.assert_allclose(np.linalg.norm(normals, axis=1), 1)
    points = np.random.default_rng(0).normal(size=(300, 2)) * 3
    broken = (points @ normals.T > offsets) @ (owners[:, None] == np.arange(len(regions)))
    assert np.array_equal(regions.locate(points), np.where(broken.all(1), -1, broken.argmin(1)))
    assert broken.all(1).any()


@pytest.mark.parametrize("name", DOMAINS)
def test_files_and_pickles(name, tmp_path):
    cx = jaxpoly.complex_of(network_for(name), domain=DOMAINS[name])
    for result in (cx, cx.decision_boundary()):
        result.save(tmp_path / "saved.npz")
        for copy in (jaxpoly.load(tmp_path / "saved.npz"), pickle.loads(pickle.dumps(result))):
            assert_identical(copy, result)
            assert copy.domain == cx.domain and repr(copy) == repr(result)


def test_a_file_keeps_the_planes_that_were_added_along_lines(tmp_path):
    normals = [[1, 2, 3], [-1, -2, -3]]
    cx = jaxpoly.complex_of(networks.normal((3, 1, 4, 1), 2), domain=Polyhedron(normals, 1))
    cx.save(tmp_path / "slab.npz")
    loaded = jaxpoly.load(tmp_path / "slab.npz")
    assert_identical(loaded, cx)
    assert np.array_equal(loaded.interior_points(3), cx.interior_points(3))


@pytest.mark.parametrize("name", DOMAINS)
def test_bars_are_the_betti_numbers_of_each_level(name):
    options = {"params": network_for(name), "domain": DOMAINS[name]}
    cx = jaxpoly.complex_of(**options)
    diagram = cx.persistence()
    for level in np.quantile(cx.network(cx.vertices), [0.1, 0.5, 0.9]) + 1e-4:
        alive = [np.sum((diagram[k][:, 0] <= level) & (level < diagram[k][:, 1])) for k in range(3)]
        assert tuple(alive) == jaxpoly.complex_of(**options, level=level).sublevel_set().betti()


def test_a_bar_that_ends_on_a_slanted_wall_is_differentiable():
    ridge = [DIAMOND[0], (np.c_[[-1.0, 0.25, -1, 0.5]], np.zeros(1))]
    diagram = jaxpoly.complex_of(ridge, domain=TRIANGLE).persistence()
    np.testing.assert_allclose(diagram.longest(0, 1)(ridge), diagram[0][1:2], atol=1e-6)


def test_pinned_inputs_make_a_slice():
    layers = networks.normal((784, 8, 8, 1), 0)
    image = np.random.default_rng(0).random(784)
    free = np.isin(np.arange(784), [5, 400])
    box = Box(np.where(free, -20, image), np.where(free, 30, image))
    cx = jaxpoly.complex_of(layers, domain=box)
    assert cx.dimension == 2 and cx.domain == Box([-20, -20], [30, 30])
    inputs = cx.network.lift(cx.vertices)
    assert np.array_equal(inputs[:, free], cx.vertices) and (inputs[:, ~free] == image[~free]).all()
    np.testing.assert_allclose(
        cx.network(cx.vertices), jaxpoly.Network.from_params(layers)(inputs), atol=1e-9
    )
    step, first, *_ = cx.network.layers
    assert np.array_equal(step.bias[~free], image[~free]) and np.array_equal(first.kernel, layers[0][0])
    assert_same_in_any_order(jaxpoly.boundary_of(layers, domain=box), cx.decision_boundary())


def test_pinning_a_coordinate_of_a_slice():
    layers = networks.normal((6, 8, 8, 1), 0)
    space = jaxpoly.slice_through(layers, np.random.default_rng(0).normal(size=(4, 6)))
    cx = jaxpoly.complex_of(space, domain=Box([-1, 0.5, -1], [1, 0.5, 1]))
    np.testing.assert_allclose(cx.network.lift(cx.vertices), space.lift(np.insert(cx.vertices, 1, 0.5, 1)))


def test_one_network_on_many_domains():
    centres = np.random.default_rng(0).normal(size=(5, 2))
    domains = [*(Box(centre - 0.5, centre + 0.5) for centre in centres), None, *list(DOMAINS.values())[:4]]
    domains += [Polyhedron(TRIANGLE.normals, [1, 1, 1])]
    batch = jaxpoly.complexes_of(PLANAR, domain=domains)
    assert len(batch) == len(domains)
    for member, domain in enumerate(domains):
        alone = jaxpoly.complex_of(PLANAR, domain=domain)
        assert_same_in_any_order(batch[member], alone)
        assert batch[member].domain == domain and tuple(batch.f_vectors[member]) == alone.f_vector
        assert batch.num_regions[member] == len(alone.linear_regions())
        assert batch.boundary_measures()[member] == pytest.approx(alone.decision_boundary().measure())
        assert tuple(batch.boundary_betti()[member]) == alone.decision_boundary().betti()


def test_a_domain_for_each_network():
    members = [networks.normal((3, 8, 8, 1), seed) for seed in range(3)] + [PLANAR]
    domains = [
        Box([-1, -1, 0], [1, 1, 0]),
        Box([2, -1, -1], [2, 1, 1]),
        Box([-1, -1, 3], [1, 1, 3]),
        TRIANGLE,
    ]
    stack = jax.tree.map(lambda *parts: np.stack(parts), *members[:3])
    for batch in (
        jaxpoly.complexes_of(members, domain=domains),
        jaxpoly.complexes_of(stack, domain=domains[:3]),
    ):
        for cx, layers, domain in zip(batch, members, domains, strict=False):
            alone = jaxpoly.complex_of(layers, domain=domain)
            assert_same_in_any_order(cx, alone)
            assert layers is PLANAR or np.array_equal(cx.network.lift([4, 5]), alone.network.lift([4, 5]))


@pytest.mark.parametrize("name", DOMAINS)
def test_one_domain_for_all_networks(name):
    members = [networks.normal((len(network_for(name)[0][0]), 8, 8, 1), seed) for seed in range(2)]
    expected = [jaxpoly.complex_of(layers, domain=DOMAINS[name]).f_vector for layers in members]
    assert np.array_equal(jaxpoly.complexes_of(members, domain=DOMAINS[name]).f_vectors, expected)


def test_a_list_of_named_layers_is_one_network():
    named = [{"kernel": kernel, "bias": bias} for kernel, bias in PLANAR]
    batch = jaxpoly.complexes_of(named, domain=[TRIANGLE] * len(named))
    assert [cx.network.widths for cx in batch] == [(2, 8, 8, 1)] * 3


@pytest.mark.parametrize(
    ("params", "domain", "cause"),
    [
        ([PLANAR] * 2, [TRIANGLE] * 3, "2 networks and 3 domains"),
        (PLANAR, [], "0 domains"),
        (PLANAR, [TRIANGLE, Box([0] * 3, 1)], "Network 1: .*3 axes"),
        (PLANAR, [TRIANGLE, (0, 1)], "Network 1: domain must be"),
        ([PLANAR] * 2, (-1, 1), "domain must be"),
        ([PLANAR] * 2, np.array(1.0), "domain must be"),
        (networks.normal((11, 2, 1)), [Box(0, 1)], "at most 10"),
        ({"a": np.ones(3)}, [None], "neither one network nor a stack"),
    ],
)
def test_bad_lists_are_refused(params, domain, cause):
    with pytest.raises(InputError, match=cause):
        jaxpoly.complexes_of(params, domain=domain)


def test_only_a_batch_takes_a_list():
    with pytest.raises(InputError, match="Only complexes_of"):
        jaxpoly.complex_of(PLANAR, domain=[TRIANGLE])


@pytest.mark.slow
@pytest.mark.parametrize("name", DOMAINS)
def test_tropical_terms_hold_in_the_domain(name):
    cx = jaxpoly.complex_of(network_for(name), domain=DOMAINS[name])
    nu = tropical.rational_of(network_for(name), domain=DOMAINS[name])
    points = cx.interior_points(2)
    np.testing.assert_allclose(nu(points), cx.network(points)[:, 0], atol=1e-8)
    assert nu.domain == cx.domain and nu.equivalent(tropical.rational_of(cx.network, domain=cx.domain))
