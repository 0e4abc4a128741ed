"""`jaxpoly analyze --extrema`."""

import json

import numpy as np
import pytest


@pytest.fixture(autouse=True)
def diamond(run):
    """|x| + |y| - 1."""
    np.savez("diamond.npz", W1=[[1, 0, -1, 0], [0, 1, 0, -1]], W2=np.ones((4, 1)), b2=[-1])


def test_the_table(run):
    assert run("analyze diamond.npz --extrema --box -1 2").out.splitlines()[-2:] == [
        "minimum            -1.0 at (0.0, 0.0)",
        "maximum            3.0 at (2.0, 2.0)",
    ]
    assert run("analyze diamond.npz --extrema").out.splitlines()[-1] == "maximum            inf"


@pytest.mark.parametrize("other", ["", "--count", "--save cx.npz"])
def test_json_has_the_cells_only_if_another_flag_asks(run, other):
    result = json.loads(run(f"analyze diamond.npz --extrema --level 2 --json {other}").out)
    assert result["extrema"] == {"minimum": -3, "maximum": None, "argmin": [0, 0], "argmax": None}
    assert ("f_vector" in result) == bool(other)


def test_a_classifier_needs_an_output(refusal):
    np.savez("two.npz", W1=np.ones((1, 3)), b1=np.ones(3), W2=np.ones((3, 2)), b2=np.ones(2))
    assert "--output" in refusal("analyze two.npz --extrema")
