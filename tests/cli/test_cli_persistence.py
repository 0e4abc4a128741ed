"""`jaxpoly analyze --persistence`."""

import json

import numpy as np
from morse.terrains import egg_box


def save(signs):
    (kernel, bias), (last, _) = egg_box(2)
    np.savez("eggs.npz", W1=kernel, b1=bias, W2=last * signs, b2=np.zeros(len(signs)))


def test_the_table(run):
    save([1])
    assert run("analyze eggs.npz --persistence").out.splitlines()[-4:] == [
        "H0 bars            4: [0, inf) [0, 1) [0, 1) [0, 1)",
        "H1 bars            1: [1, 2)",
        "H2 bars            0",
        "critical points    9, with ranks (4, 4, 1) by index",
    ]


def test_json_has_null_for_infinity(run):
    save([1, -1])
    result = json.loads(run("analyze eggs.npz --persistence --output 1 --json").out)
    assert result["persistence"] == [[[None, None], [-2, -1]], [[None, 0]] + [[-1, 0]] * 3, []]
    assert result["critical_points"]["values"] == [-2] + [-1] * 4 + [0] * 4


def test_a_classifier_needs_an_output(refusal):
    save([1, -1])
    assert "--output" in refusal("analyze eggs.npz --persistence")
