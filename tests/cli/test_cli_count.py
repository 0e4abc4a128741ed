"""`jaxpoly analyze --count`."""

import json

import numpy as np
import pytest


@pytest.fixture(autouse=True)
def cross(run):
    """relu(x) + relu(y) + 1, which bends on the two axes."""
    np.savez("cross.npz", W1=np.eye(2), b1=np.zeros(2), W2=np.ones((2, 1)), b2=np.ones(1))


def test_the_table(run):
    assert run("analyze cross.npz --count --box -1 1").out.splitlines()[-2:] == [
        "f-vector           (9, 12, 4)",
        "linear regions     4",
    ]


def test_json_counts_the_cells_that_a_level_adds(run):
    result = json.loads(run("analyze cross.npz --count --level 2 --json").out)
    assert (result["f_vector"], result["num_regions"]) == ([3, 9, 7], 4)


@pytest.mark.parametrize("flag", ["--save cx.npz", "--mesh cx.ply", "--persistence"])
def test_what_needs_the_complex_is_refused(refusal, flag):
    assert flag.split()[0] in refusal(f"analyze cross.npz --count {flag}")
