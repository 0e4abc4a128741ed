import numpy as np
import pytest

from jaxpoly._exact.residues import Residues


@pytest.mark.parametrize("most", [0, 30, 2100, 9000])
def test_integers_come_back_from_their_residues(most):
    rng = np.random.default_rng(most)
    odd = rng.integers(1 - 2**53, 2**53, (4, 25)) >> rng.integers(0, 54, (4, 25))
    shifts = rng.integers(0, most + 1, odd.shape)
    residues = Residues(most + 54, 8)
    assert (residues.integers(residues.of(odd, shifts)) == odd.astype(object) << shifts.astype(object)).all()
