import pickle
from fractions import Fraction

import flax.linen as nn
import jax
import networks
import numpy as np
import pytest
import tropical_oracles as oracle
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse.csgraph import connected_components

import jaxpoly
from jaxpoly import Box, InputError, Network
from jaxpoly._exact.digits import integer_matmul
from jaxpoly.tropical import Polynomial, RationalMap, rational_of, variables

x, y = variables(2)
(t,) = variables(1)
POINTS = np.random.default_rng(0).normal(size=(100, 2)) * 3
MAKERS = "normal integer ternary tenths zero_bias sparse twins dead plateau low_rank near_parallel rescaled"
makers = pytest.mark.parametrize("maker", [*MAKERS.split(), "leaky", "integer_leaky", "integer_skip"])


def mlp(*layers):
    """From (A, b) as the paper writes them, with a row per unit."""
    return [(np.array(a, dtype=float).T, np.array(b, dtype=float)) for a, b in layers]


def model(layers):
    return Network(layers) if len(layers[0]) == 3 else Network.from_params(layers)


DIAMOND = mlp(([[1, 0], [-1, 0], [0, 1], [0, -1]], [0] * 4), ([[-1] * 4], [1]))
THREE_LINES = ([[1, 0], [0, 1], [-1, -1]], [0, 0, 1])
TWO_LAYERS = mlp(THREE_LINES, ([[1, -1, 1], [-1, 2, 1]], [-1, -1]), ([[1, -1]], [0]))


def test_a_threshold_on_the_output():
    nu = rational_of(mlp(([[1]], [0]), ([[-2]], [3])), thresholds=[0, 1])
    assert nu == (3 + 1 * t**2) / (0 + t**2)
    assert nu.neuron(-1, 0).H.terms() == {(0,): 3}
    assert_array_equal(nu([[-1], [0.5], [4]]), [3, 2, 1])


def test_the_exact_terms_of_a_slice_give_its_values():
    points = np.random.default_rng(0).normal(size=(3, 40))
    plane = jaxpoly.slice_through(networks.normal((40, 4, 3, 1)), points, negative_slope=-0.1)
    assert not plane.layers[0].neurons
    nu = rational_of(plane)
    for point in POINTS[:5]:
        at = np.array([Fraction(value) for value in point])
        f, g = (max(at @ power + c for power, c in p.terms().items()) for p in (nu.numerator, nu.denominator))
        assert_allclose(float(f - g), plane(point), rtol=1e-12)


def test_the_diamond():
    nu = rational_of(DIAMOND)
    assert nu == 1 * x * y / (0 + x**2 + y**2 + x**2 * y**2)
    surface, corners = nu.level_hypersurface(), [[-1, 0], [0, -1], [0, 1], [1, 0]]
    assert sorted(surface.vertices.tolist()) == corners
    assert sorted(nu.decision_boundary().vertices.round(9).tolist()) == corners
    assert_array_equal(surface.rays, surface.vertices[surface.ray_origins])
    assert sorted((len(cell.rays), cell.weight) for cell in surface.cells(1)) == [(0, 1)] * 4 + [(1, 2)] * 4
    assert (np.abs(np.diff(surface.vertices[surface.edges], axis=1)) == 1).all()


def test_three_lines():
    nu = rational_of(mlp(THREE_LINES, ([[1, 1, 1]], [0])))
    assert nu.denominator == x * y
    assert nu.numerator == 1 + 1 * x + 1 * y + 1 * x * y + x**2 * y + x * y**2 + x**2 * y**2


def test_regions_pieces_and_maps_differ():
    nu = rational_of(TWO_LAYERS)
    assert nu.region_counts() == (13, 12, 11, 28)
    assert nu.layer_bounds() == [(7, 7), (13, 28)]
    assert nu.numerator.terms() == {(1, 1): 0, (2, 3): 0, (3, 1): 0, (3, 3): 0, (4, 2): -1}
    assert nu.denominator.terms() == {(1, 1): 0, (1, 4): 0, (2, 5): -1, (3, 2): 0, (3, 3): 0}


def test_a_zigzag_meets_one_component_bound():
    nu = rational_of(mlp(([[1]] * 3, [0, -1, -2]), ([[1, -2, 2]], [0])))
    assert nu.component_bounds(0.5) == ((2, 3), (2, 2))
    # The open sets are cut where the function only touches the level.
    assert nu.component_bounds(0) == ((2, 3), (0, 2))


@pytest.mark.parametrize(("depth", "pieces"), [(1, 3), (2, 6), (3, 10), (4, 18), (5, 34)])
def test_depth_doubles_the_pieces(depth, pieces):
    fold = ([[2, -4], [2, -4]], [0, -1])
    nu = rational_of(mlp(([[2], [2]], [0, -1]), *[fold] * (depth - 1), ([[1, -2]], [0])))
    assert nu.region_counts().pieces == pieces


def check_against_recursion(nu, layers, thresholds=None):
    expected = oracle.minkowski_recursion(layers, thresholds)
    for depth, units in enumerate(expected):
        for index, unit in enumerate(units):
            for polynomial, terms in zip(nu.neuron(depth, index), unit, strict=True):
                assert polynomial.terms() == terms
                assert len(polynomial) == len(terms)
                exact = np.array(oracle.rows_of(polynomial.terms()), dtype=float)
                assert_allclose(polynomial.exponents, exact[:, :-1], rtol=1e-14)
                assert_allclose(polynomial.coefficients, exact[:, -1], atol=1e-13 * np.abs(exact).max())
    for output, (f, g, _) in zip(nu if isinstance(nu, RationalMap) else [nu], expected[-1], strict=True):
        assert (output.numerator.terms(), output.denominator.terms()) == (f, g)


@pytest.mark.slow
@makers
def test_terms_against_the_minkowski_recursion(maker):
    for seed, widths in enumerate([(2, 3, 2, 1), (1, 3, 2, 2, 2), (3, 2, 2, 1)]):
        layers = getattr(networks, maker)(widths, seed)
        check_against_recursion(rational_of(model(layers)), layers)


@pytest.mark.parametrize("maker", ["normal", "integer", "leaky"])
def test_thresholds_against_the_minkowski_recursion(maker):
    layers = getattr(networks, maker)((2, 3, 2, 2), 5)
    thresholds = [[0.1, -np.inf, -1], 1e-30, [-np.inf, 0.3]]
    nu = rational_of(model(layers), thresholds=thresholds)
    check_against_recursion(nu, layers, thresholds)
    assert_allclose(nu.network(POINTS), nu(POINTS), atol=1e-12)
    assert_allclose(nu.essential()(POINTS), nu(POINTS), atol=1e-11)
    assert_allclose(jax.jit(nu)(POINTS), nu(POINTS), atol=1e-4)


def test_a_threshold_that_would_round_into_the_bias():
    # max(x + 1, 1e-30) and max(x + 1, 0) bend at different places.
    nu = rational_of(mlp(([[1], [1]], [1, 1]), ([[1, 1]], [0])), thresholds=[[1e-30, 0]])
    assert len(nu.numerator) == nu.region_counts().regions == 3


def test_weights_whose_products_underflow():
    layers = [(kernel * 2.0**-400, bias * 0) for kernel, bias in networks.normal((2, 3, 2, 1))]
    f, g, _ = oracle.minkowski_recursion(layers)[-1][0]
    nu = rational_of(layers)
    assert (len(nu.numerator), nu.numerator.terms(), nu.denominator.terms()) == (len(f), f, g)


@pytest.mark.slow
def test_wide_layers_give_distinct_terms_that_are_all_essential():
    layers = networks.normal((1, 40, 36, 17, 1))
    nu = rational_of(layers)
    for f in (nu.numerator, nu.denominator):
        terms = f.terms()
        assert Polynomial(list(terms.values()), list(terms)).num_linear_regions() == len(f)
        assert_allclose(np.array(list(terms), dtype=float), f.exponents, rtol=1e-13)
    line = np.linspace(-30, 30, 1000)[:, None]
    assert_allclose(nu.essential()(line), model(layers)(line)[:, 0], atol=1e-8)


def test_products_of_large_integers():
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-9, 10, shape).astype(object) ** 41 for shape in [(1030, 16), (16, 17)])
    a[0], b[:, 0], b[:, 1] = 2**143 - 1, 2**143 - 1, -(2**143)
    assert_array_equal(integer_matmul(a, b), a @ b)


@makers
def test_bounds(maker):
    nu = rational_of(model(getattr(networks, maker)((2, 4, 3, 1), 7)))
    counts = nu.region_counts()
    assert 1 <= counts.maps <= counts.pieces <= counts.regions <= counts.bound == 11 * 7
    assert max(len(nu.numerator), len(nu.denominator)) <= counts.regions == nu.layer_bounds()[-1].actual
    assert all(actual <= bound for actual, bound in [*nu.layer_bounds(), *nu.component_bounds(0.25)])


@makers
@pytest.mark.parametrize("domain", [None, Box(-1, 1)], ids=["everywhere", "box"])
def test_counts_and_terms_against_the_cells_of_the_complex(maker, domain):
    for widths in [(2, 6, 5, 1), (3, 5, 4, 1), (3, 2, 3, 1)]:
        network = model(getattr(networks, maker)(widths, 11))
        nu, cx = rational_of(network, domain=domain), jaxpoly.complex_of(network, domain=domain)
        cells, region = np.unique(cx.cells(widths[0])[:, :-1], axis=0, return_inverse=True)
        maps = [oracle.affine_map(network.layers, signs) for signs in cells]
        labels = np.array([maps.index(each) for each in maps])[region]
        joined = cx.dual_graph().toarray() * (labels[:, None] == labels)
        assert nu.region_counts()[:3] == (len(cells), connected_components(joined)[0], len(set(maps)))
        points = np.random.default_rng(0).uniform(-1, 1, (50, widths[0]))
        f, g = nu.numerator(points), nu.denominator(points)
        assert_allclose(f - g, network(points)[:, 0], atol=1e-13 * max(1, np.abs(g).max()))


def test_a_default_flax_initialization():
    module = nn.Sequential([nn.Dense(8), nn.relu, nn.Dense(8), nn.relu, nn.Dense(1)])
    params = module.init(jax.random.key(0), POINTS)
    nu = rational_of(params)
    assert_allclose(
        nu.numerator(POINTS) - nu.denominator(POINTS), module.apply(params, POINTS)[:, 0], atol=1e-5
    )
    assert not nu.numerator.coefficients.any()
    assert len(nu.numerator) == len(nu.numerator.newton_polytope().vertices)
    assert pickle.loads(pickle.dumps(nu)) == nu


def test_the_level_is_taken_off_exactly():
    # The plateau is at 1 + 1e-30, but 1e-30 - 1 rounds to -1.
    nu = rational_of(mlp(([[1], [1]], [0, -1]), ([[1, -1]], [1e-30])))
    assert nu.decision_boundary(1).f_vector == (1, 0)
    assert nu.component_bounds(1).above.actual == 1


@pytest.mark.parametrize("seed", range(3))
def test_components_are_those_of_the_level_sets(seed):
    layers = networks.normal((2, 4, 3, 1), seed)
    level = float(np.median(model(layers)(POINTS))) + 0.01
    above, below = rational_of(layers).component_bounds(level)
    cx = jaxpoly.complex_of(layers, level=level)
    assert (above.actual, below.actual) == (cx.superlevel_set().betti()[0], cx.sublevel_set().betti()[0])


@pytest.mark.parametrize("maker", ["normal", "integer", "zero_bias"])
def test_the_decision_boundary_lies_in_the_hypersurface(maker):
    layers = getattr(networks, maker)((2, 4, 3, 1), 1)
    level = float(np.quantile(model(layers)(POINTS), 0.6)) + 0.01
    cx = jaxpoly.complex_of(layers, level=level, domain=Box(-9, 9))
    middles = (cx.boundary_matrix(1).T @ cx.vertices / 2)[cx.cells(1)[:, -1] == 0]
    assert len(middles)
    cells = rational_of(layers).level_hypersurface(level).cells(1)

    def distance(point, cell):
        start, (step,) = cell.points[0], np.concatenate([np.diff(cell.points, axis=0), cell.rays, cell.lines])
        along = np.clip((point - start) @ step / (step @ step), 0, 1 if len(cell.points) == 2 else np.inf)
        return np.linalg.norm(start + along * step - point)

    assert max(min(distance(point, cell) for cell in cells) for point in middles) < 1e-9


def test_a_plateau_leaves_only_its_edge_in_the_hypersurface():
    nu = rational_of(mlp(([[1]], [-2]), ([[1]], [0])))
    assert_array_equal(nu.level_hypersurface().vertices, [[2]])


@pytest.mark.slow
@pytest.mark.parametrize("maker", ["integer", "ternary", "normal"])
def test_round_trip(maker):
    layers = getattr(networks, maker)((2, 2, 2, 1), 3)
    nu = rational_of(layers)
    assert_allclose(nu.to_network()(POINTS), model(layers)(POINTS), atol=1e-11)
    rounded = [Polynomial(f.coefficients, f.exponents) for f in (nu.numerator, nu.denominator)]
    assert rational_of(nu.to_network()).equivalent(rounded[0] / rounded[1])
    assert maker == "normal" or nu.equivalent(rounded[0] / rounded[1])


def test_one_hidden_layer_gives_a_zonotope():
    (kernel, bias), _ = networks.normal((2, 5, 1))
    nu = rational_of([(np.abs(kernel), bias), (np.ones((5, 1)), np.zeros(1))])
    zonotope = jaxpoly.tropical.zonotope(np.column_stack([np.abs(kernel).T, bias]))
    assert sorted(nu.numerator.lifted_polytope().vertices.tolist()) == sorted(
        zonotope.upper_vertices.tolist()
    )


def test_a_box_keeps_the_terms_that_are_active_in_it():
    layers = networks.normal((2, 4, 3, 1))
    whole, part = rational_of(layers), rational_of(layers, domain=Box(-0.5, 0.5))
    assert part.numerator.terms().items() < whole.numerator.terms().items()
    assert_allclose(part.essential()(POINTS / 30), whole(POINTS / 30), atol=1e-12)


def test_several_outputs():
    layers = networks.normal((2, 4, 3, 3))
    nu, values = (
        rational_of(layers, negative_slope=0.1),
        Network.from_params(layers, negative_slope=0.1)(POINTS),
    )
    assert_allclose(nu(POINTS), values)
    assert_allclose(nu.to_network()(POINTS), values, atol=1e-10)
    assert rational_of(layers, negative_slope=0.1, output=2) == nu[2]
    assert nu[2].neuron(-1, 0) == nu.neuron(-1, 2)
    difference = rational_of(layers, negative_slope=0.1, output=(2, 0))
    assert difference == (nu[2] / nu[0]).essential()
    assert nu.region_counts().regions == difference.region_counts().regions


def test_no_hidden_layer():
    nu = rational_of(mlp(([[2, -3]], [1])))
    assert nu == 1 * x**2 / y**3
    assert (nu.region_counts(), nu.layer_bounds()) == ((1, 1, 1, 1), [])


def test_values_do_not_come_from_the_difference_of_huge_numbers():
    layers = mlp(([[1], [1]], [0, 0]), ([[2.0**70, -(2.0**70)], [1, 0]], [0, 0]), ([[1, 1]], [0]))
    nu = rational_of(layers)
    assert nu([3.0]) == jax.jit(nu)(np.array([3.0])) == 3
    assert nu.equivalent(0 + t)


@pytest.mark.parametrize("slope", [0, 0.1])
def test_scaling_to_integers(slope):
    layers = networks.normal((2, 3, 2, 1))
    nu = rational_of(layers, thresholds=0.25, negative_slope=slope)
    scaled = nu.scale_to_integers()
    f, g = scaled.function.numerator.terms(), scaled.function.denominator.terms()
    assert all(type(power) is int for exponents in [*f, *g] for power in exponents)
    assert all(type(weight) is int for kernel in scaled.kernels for weight in kernel.ravel())
    assert scaled.scale == np.prod(np.array(scaled.layer_scales, dtype=object))
    assert_allclose(scaled.function(POINTS) / float(scaled.scale), nu(POINTS), atol=1e-11)
    point = value = np.array([Fraction(1, 3), Fraction(-7, 5)])
    for kernel, bias, limits in zip(scaled.kernels, scaled.biases, scaled.thresholds, strict=True):
        z = value @ kernel + bias
        value = Fraction(slope) * z + (1 - Fraction(slope)) * np.maximum(z, limits)
    above, below = (max(c + point @ exponents for exponents, c in h.items()) for h in (f, g))
    assert value[0] == above - below


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: rational_of(TWO_LAYERS, thresholds=[0]), "2 hidden"),
        (lambda: rational_of(TWO_LAYERS, thresholds=[[0, 0], 0]), "one number or 3"),
        (lambda: rational_of(TWO_LAYERS, thresholds=np.nan), "finite or -inf"),
        (lambda: rational_of(TWO_LAYERS, thresholds=Fraction(1, 3)), "float64"),
        (lambda: rational_of(TWO_LAYERS, output=1), "from 0 to 0"),
        (lambda: rational_of(TWO_LAYERS, output=(0, 0)), "different"),
        (lambda: rational_of(TWO_LAYERS, domain=(0, 1)), "Box"),
        (lambda: rational_of(TWO_LAYERS).neuron(3, 0), "layer"),
        (lambda: rational_of(TWO_LAYERS).neuron(1, 2), "index"),
        (lambda: rational_of(TWO_LAYERS).component_bounds(np.inf), "finite"),
        (lambda: jax.jit(rational_of)(TWO_LAYERS), "outside jit"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(InputError, match=message):
        call()
