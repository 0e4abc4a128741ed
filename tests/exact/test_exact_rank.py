import numpy as np
import pytest

from jaxpoly._exact.integers import as_integers, eliminated


@pytest.mark.parametrize("true_rank", range(6))
def test_the_rank_of_a_product(true_rank):
    rng = np.random.default_rng(true_rank)
    matrix = rng.integers(-99, 100, (7, true_rank)) @ rng.integers(-99, 100, (true_rank, 6)) / 64
    rows = as_integers(matrix)
    chosen, duals, lines = eliminated(rows)
    assert (chosen, len(lines)) == (list(range(true_rank)), 6 - true_rank)
    assert (np.sign(rows[chosen] @ duals.T) == np.eye(true_rank)).all() and not (rows @ lines.T).any()
    matrix[0, 0] += 2.0**-40
    assert len(eliminated(as_integers(matrix)).chosen) == true_rank + 1
