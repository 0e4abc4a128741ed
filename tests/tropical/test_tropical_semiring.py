from itertools import permutations

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from jaxpoly import InputError
from jaxpoly.tropical import max_plus, min_plus

INF = np.inf
both = pytest.mark.parametrize("ring", [max_plus, min_plus], ids=repr)


def elements(ring, shape, seed, absent=0.3):
    rng = np.random.default_rng(seed)
    return np.where(rng.random(shape) < absent, ring.zero, rng.integers(-9, 10, shape))


@pytest.mark.parametrize("array", [np.array, jnp.array])
def test_worked_values(array):
    lengths = array([[0, 4, 1, INF], [INF, 0, INF, 1], [INF, 2, 0, 6], [3, INF, INF, 0]])
    shortest = [[0, 3, 1, 4], [4, 0, 5, 1], [6, 2, 0, 3], [3, 6, 4, 0]]
    assert_array_equal(min_plus.matrix_power(lengths, 3), shortest)
    assert_array_equal(jax.jit(min_plus.matrix_power, static_argnums=1)(lengths, 3), shortest)
    matrix = array([[4, 1, 3], [2, 0, 5], [3, 2, 2]])
    assert (max_plus.determinant(matrix), min_plus.determinant(matrix)) == (11, 5)


@both
def test_laws(ring):
    a, b, c = elements(ring, (3, 4, 4), 0)
    assert_array_equal(ring.multiply(a, ring.add(b, c)), ring.add(ring.multiply(a, b), ring.multiply(a, c)))
    assert_array_equal(ring.add(a, ring.zero), a)
    assert_array_equal(ring.multiply(a, ring.one), a)
    assert_array_equal(ring.divide(ring.multiply(a, 3), 3), a)
    assert_array_equal(ring.power(a, 3), ring.product([a, a, a], axis=0))
    assert_array_equal(ring.power(a, 0), np.zeros_like(a))
    assert_array_equal(ring.sum([a, b], axis=0), ring.add(a, b))
    assert ring.sum([]) == ring.zero
    assert_array_equal(ring.matmul(ring.matmul(a, b), c), ring.matmul(a, ring.matmul(b, c)))
    power = ring.eye(4)
    for k in range(7):
        assert_array_equal(ring.matrix_power(a, k), power)
        power = ring.matmul(power, a)


@pytest.mark.parametrize(
    "shapes", [((3,), (3,)), ((2, 3), (3,)), ((3,), (5, 3, 2)), ((5, 1, 2, 3), (4, 3, 1))]
)
def test_matmul_has_the_shapes_of_the_ordinary_product(shapes):
    a, b = (elements(max_plus, shape, seed) for seed, shape in enumerate(shapes))
    # As the base grows, the logarithm of a sum of powers tends to their maximum.
    with np.errstate(divide="ignore"):
        expected = np.round(np.log10(1e6**a @ 1e6**b) / 6)
    assert_array_equal(max_plus.matmul(a, b), expected, strict=True)
    assert_array_equal(jax.jit(max_plus.matmul)(a, b), expected)


@both
def test_determinant_is_the_best_permutation(ring):
    stack = np.concatenate([elements(ring, (30, 4, 4), 1, absent) for absent in (0, 0.5, 0.9)])
    products = [stack[:, range(4), order].sum(axis=1) for order in permutations(range(4))]
    expected = ring.sum(products, axis=0)
    assert np.isinf(expected).any()
    assert_array_equal(ring.determinant(stack), expected)
    assert_array_equal(jax.jit(jax.vmap(ring.determinant))(stack), expected)
    assert ring.determinant(np.zeros((0, 0))) == ring.one


def test_the_determinants_gradient_is_the_assignment():
    gradient = jax.grad(max_plus.determinant)(jnp.array([[4.0, 1, 3], [2, 0, 5], [3, 2, 2]]))
    assert_array_equal(gradient, [[1, 0, 0], [0, 0, 1], [0, 1, 0]])


def test_result_types():
    assert max_plus.multiply([0.1], 0.2)[0] == 0.1 + 0.2
    assert isinstance(max_plus.add(jnp.arange(2), 1), jax.Array)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: max_plus.matmul([[INF]], [[0]]), "use min_plus"),
        (lambda: min_plus.add(np.nan, 0), "NaN"),
        (lambda: max_plus.divide(1, -INF), "divide"),
        (lambda: max_plus.power(-INF, -1), "negative power"),
        (lambda: max_plus.add([1, 2], [1, 2, 3]), "broadcast"),
        (lambda: max_plus.matmul(np.ones((2, 3)), np.ones((2, 3))), "shapes"),
        (lambda: max_plus.determinant(np.ones((2, 3))), "square"),
        (lambda: max_plus.matrix_power(np.ones((2, 2)), -1), "k >= 0"),
        (lambda: max_plus.sum([1, 2], axis=1), "axis"),
        (lambda: max_plus.product(jnp.ones(2), axis=(0, 0)), "axis"),
        (lambda: max_plus.eye(2.5), "n >= 0"),
        (lambda: max_plus.add("1", 2), "real numbers"),
        (lambda: max_plus.add(jnp.array(1j), 2), "real numbers"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_bad_values_become_nan_when_traced():
    assert np.isnan(jax.jit(max_plus.divide)(1.0, -INF))
    assert np.isnan(jax.jit(max_plus.determinant)(np.array([[5, INF], [0, 5]])))
