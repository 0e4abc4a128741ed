import numpy as np
import pytest
import shape_checks
from jaxtyping import TypeCheckError

from jaxpoly._bits import pack


@pytest.mark.skipif(not shape_checks.CAN_CHECK, reason="jaxtyping has no import hook for this Python")
def test_an_array_of_the_wrong_shape_is_caught():
    one_flag = np.ones((1, 1), bool)
    assert pack(one_flag, np.array([3]), 1).tolist() == [[8]]
    with pytest.raises(TypeCheckError):
        pack(one_flag, np.arange(2), 1)  # which NumPy would broadcast
