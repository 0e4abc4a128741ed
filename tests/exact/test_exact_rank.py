import numpy as np
import pytest

from jaxpoly._exact.integers import as_integers, rank


@pytest.mark.parametrize("true_rank", range(6))
def test_the_rank_of_a_product(true_rank):
    rng = np.random.default_rng(true_rank)
    matrix = rng.integers(-99, 100, (7, true_rank)) @ rng.integers(-99, 100, (true_rank, 6)) / 64
    assert rank(as_integers(matrix)) == true_rank
    matrix[0, 0] += 2.0**-40
    assert rank(as_integers(matrix)) == true_rank + 1
