from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jaxpoly import InputError, TooLargeError
from jaxpoly.tropical import Polynomial, Rational, RationalMap, variables

x, y = variables(2)
(t,) = variables(1)
# Sums and small multiples of eighths do not round.
POINTS = np.random.default_rng(0).integers(-40, 41, (50, 2)) / 8


def polynomial(seed, terms=4, d=2):
    rng = np.random.default_rng(seed)
    return Polynomial(rng.integers(-8, 9, terms) / 2, rng.integers(-6, 7, (terms, d)) / 2)


def test_the_square_of_a_binomial():
    square = (1 + 2 * t) ** 2
    assert square.terms() == {(0,): 2, (1,): 3, (2,): 4}
    assert square.essential() == 2 + 4 * t**2 == (1 + 2 * t).dilate(2)
    assert square != square.essential()
    assert square.equivalent(square.essential())


def test_an_unpruned_power_solves_an_integer_program():
    cube = Polynomial([5, 1, 2, 4], [[3, 0], [2, 1], [1, 2], [0, 3]]) ** 3
    assert cube.terms()[5, 4] == 10
    assert (5, 4) not in cube.essential().terms()


def test_like_terms_merge_and_absent_ones_go():
    f = Polynomial([1, 3, -np.inf, 2], [[1, 0], [1.0, -0.0], [5, 5], [0, 1]])
    assert_array_equal(f.coefficients, [3, 2])
    assert_array_equal(f.exponents, [[1, 0], [0, 1]])
    assert f + -np.inf == f


def test_arithmetic_never_rounds():
    assert 1e-20 + 1 == 1
    assert len((t + t**1e-20) * (0 + t)) == 4
    assert (0.1 * t * 0.2).terms() == {(1,): Fraction(0.1) + Fraction(0.2)}
    assert Polynomial([2**60 + 1, 0.5], [0, 1]).terms()[(0,)] == 2**60 + 1


@pytest.mark.parametrize("array", [np.float32, jnp.float32, jnp.bfloat16, jnp.int8, np.uint8])
def test_any_real_array_type(array):
    assert Polynomial(array([1, 2]), array([[0], [3]])) == 1 + 2 * t**3
    assert array(2) * t == 2 * t


@pytest.mark.parametrize("seed", range(6))
def test_operations_are_those_of_the_semiring(seed):
    f, g, h, k = (polynomial([seed, i]) for i in range(4))
    pairs = [(f, g), (f / g, h / k), (f / g, h / g), (f, h / k), (f / g, h), (f, 1.5), (1.5, f / g), (2, f)]
    for a, b in pairs:
        u, v = (each(POINTS) if callable(each) else each for each in (a, b))
        assert_array_equal((a + b)(POINTS), np.maximum(u, v))
        assert_array_equal((a * b)(POINTS), u + v)
        assert_array_equal((a / b)(POINTS), u - v)
    for a in (f, f / g, 3 * x * y):
        assert_array_equal(a.essential()(POINTS), a(POINTS))
        for power in (0, 1, 3, 0.5, -2, -1.5):
            assert_array_equal((a**power)(POINTS), power * a(POINTS))
    assert (f * h / (g * h)).equivalent(f / g)
    assert not (f * 2.0**-70).equivalent(f)


def test_maps_act_on_each_output():
    f, g = polynomial(1) / polynomial(2), polynomial(3)
    both, values = RationalMap([f, g]), np.stack([f(POINTS), g(POINTS)], axis=-1)
    assert (len(both), both[0], both.dimension) == (2, f, 2)
    assert_array_equal(both.essential()(POINTS), values)
    assert_array_equal((0 + both)(POINTS), np.maximum(values, 0))
    assert_array_equal((both * np.array([1, 2]) / both**2)(POINTS), [1, 2] - values)
    assert_array_equal((x / both)(POINTS), POINTS[:, :1] - values)


def test_evaluation_under_transformations():
    f, g = polynomial(0), polynomial(1)
    for function in (f, f / g, RationalMap([f / g, g])):
        assert_array_equal(jax.jit(function)(POINTS), function(POINTS))
        assert_array_equal(jax.vmap(function)(POINTS), function(POINTS))
        assert_array_equal(jax.jit(lambda h, p: h(p))(function, POINTS), function(POINTS))
    assert_array_equal(jax.grad(1 + x**2 * y)(jnp.array([3.0, 4.0])), [2, 1])
    assert f(jnp.zeros((4, 5, 2))).dtype == np.float64
    assert (f(np.zeros((4, 5, 2))).shape, f([0, 0]).shape, f(np.zeros((0, 2))).shape) == ((4, 5), (), (0,))


def test_traced_coefficients_can_be_evaluated_only():
    gradient = jax.grad(lambda c: Polynomial(c, [[0], [1]])(np.array([2.0])))(jnp.array([1.0, 0.0]))
    assert_array_equal(gradient, [0, 1])
    with pytest.raises(InputError, match="only be evaluated"):
        jax.jit(lambda c: Polynomial(c, [[0], [1]]).num_linear_regions())(jnp.zeros(2))


def test_printing():
    f = 1 + 2 * x**3 + y + -1.5 * x * y**0.5 + Fraction(5, 3) * x**-2
    assert str(f) == "(5/3)x⁻² ⊕ 1 ⊕ y ⊕ (-1.5)x y^0.5 ⊕ 2x³"
    assert str((3 + 1 * t**2) / (0 + t**2)) == "(3 ⊕ 1x²) ⊘ (0 ⊕ x²)"
    assert (1 + 2 * x**3 * y)._repr_latex_() == r"$1 \oplus 2x^{3} y$"
    assert (t / 1e-9)._repr_latex_() == r"$\left(x\right) \oslash \left(1 \cdot 10^{-9}\right)$"
    assert str(RationalMap([x / y, y])) == "[(x) ⊘ (y),\n (y) ⊘ (0)]"
    assert str(variables(11)[10] ** 2) == "x₁₁²"
    assert str((0 + t) ** 30).endswith("… (31 terms)")


@pytest.mark.parametrize("counts", [(1, 1), (2, 1), (5, 3), (3, 17), (1100, 40)])
def test_to_network_is_a_plain_relu_network_of_the_same_function(counts):
    rng = np.random.default_rng(0)
    slopes = [rng.normal(size=(count, 2)) for count in counts]
    f, g = (Polynomial(-(each**2).sum(axis=1), each) for each in slopes)
    network = (f / g).to_network()
    assert_allclose(network(POINTS)[:, 0], (f / g)(POINTS), atol=1e-11)
    assert all(layer.neurons == layer.units and not layer.slopes.any() for layer in network.layers[:-1])
    if sum(counts) < 1000:  # the paper's bound on depth
        assert len(network.layers) <= np.ceil(np.log2(max(counts))) + 2
    assert_allclose(RationalMap([g, f / g]).to_network()(POINTS), RationalMap([g, f / g])(POINTS), atol=1e-11)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Polynomial([1, 2], [[1, 2]]), "shape"),
        (lambda: Polynomial([], []), "shape"),
        (lambda: Polynomial([1, 2], [[1, 2], [1]]), "rectangular"),
        (lambda: Polynomial([np.nan], [[1]]), "finite"),
        (lambda: Polynomial([np.inf], [[1]]), "finite"),
        (lambda: Polynomial([0], [[-np.inf]]), "finite"),
        (lambda: Polynomial([-np.inf], [[1]]), "no term"),
        (lambda: Polynomial([1j], [[1]]), "1j"),
        (lambda: Polynomial(["1"], [[1]]), "'1'"),
        (lambda: x + t, "2 and of 1"),
        (lambda: x / y * t, "variables"),
        (lambda: t([1, 2, 3]), "Add an axis"),
        (lambda: (x + y).dilate(-1), ">= 0"),
        (lambda: x**np.inf, "finite"),
        (lambda: Rational(1, 2), "Polynomials"),
        (lambda: RationalMap([x, t]), "share"),
        (lambda: RationalMap([]), "list"),
        (lambda: RationalMap([x, y]) + RationalMap([x]), "outputs"),
        (lambda: variables(0), ">= 1"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(InputError, match=message):
        call()


@pytest.mark.slow
def test_limits():
    wide = Polynomial(np.zeros(2000), np.arange(2000))
    with pytest.raises(TooLargeError, match="essential"):
        wide * wide
    with pytest.raises(TooLargeError, match="dilate"):
        (0 + t) ** 10**9
    with pytest.raises(TooLargeError, match="weights"):
        RationalMap([wide] * 50).to_network()
    huge = t ** (10**400)
    assert huge.terms() == {(10**400,): 0}
    with pytest.raises(TooLargeError, match="float64"):
        huge([1.0])
