"""Polyhedra, open boxes and pinned inputs on the command line."""

import json

import numpy as np
import pytest

import jaxpoly


@pytest.fixture(autouse=True)
def diamonds(run):
    for d in (2, 3):
        first = np.hstack([np.eye(d), -np.eye(d)])
        np.savez(f"{d}.npz", W1=first, b1=np.zeros(2 * d), W2=np.ones((2 * d, 1)), b2=-np.ones(1))


def test_an_open_box(run):
    summary = json.loads(run("analyze 2.npz --box 0.5 inf -inf inf --json").out)
    assert summary["f_vector"] == [4, 8, 4] and summary["box"] == [[0.5, None], [None, None]]
    assert "[0.5, inf) x (-inf, inf)" in run("analyze 2.npz --box 0.5 inf -inf inf").out


def test_a_pinned_input(run):
    assert "[-2, 2] x {0.5} x [-2, 2]" in run("analyze 3.npz --box -2 2 0.5 0.5 -2 2 --save cx.npz").out
    assert jaxpoly.load("cx.npz").decision_boundary().measure() == pytest.approx(np.sqrt(8))


def test_half_spaces_alone_and_with_a_box(run):
    summary = json.loads(run("analyze 2.npz --halfspace -1 0 -0.5 --json").out)
    assert summary["f_vector"] == [4, 8, 4] and summary["halfspaces"] == [[-1, 0, -0.5]]
    run("analyze 2.npz --halfspace 1 1 0 --halfspace 1 -1 0 --box -2 2 --save cx.npz --mesh rim.obj")
    assert jaxpoly.load("cx.npz").volumes(2).sum() == pytest.approx(4)


def test_bad_half_spaces(refusal):
    assert "needs 3 numbers" in refusal("analyze 2.npz --halfspace 1 0")
    assert "empty" in refusal("analyze 2.npz --halfspace 1 0 -1 --halfspace -1 0 -1")
    assert "pins" in refusal("analyze 3.npz --halfspace 1 1 1 1 --box -1 1 0 0 -1 1")


def test_a_slice_through_saved_points(run):
    """The plane z = 0 cuts the octahedron in a diamond, which the first triangle holds."""
    np.save("plane.npy", [[-4, -2, 0], [4, -2, 0], [0, 4, 0]])
    np.save("line.npy", [[-2, 0.5, 0], [2, 0.5, 0]])
    summary = json.loads(run("analyze 3.npz --slice plane.npy --json --save cx.npz").out)
    assert summary["widths"] == [2, 4, 1] and len(summary["halfspaces"]) == 3
    cx = jaxpoly.load("cx.npz")
    assert cx.volumes(2).sum() == pytest.approx(24)
    assert abs(cx.network.lift(cx.decision_boundary().vertices)).sum(1) == pytest.approx(np.ones(4))
    assert "[0, 9] x [0, 9]" in run("analyze 3.npz --slice plane.npy --box 0 9").out
    assert json.loads(run("analyze 3.npz --slice line.npy --json").out)["f_vector"] == [5, 4]


def test_bad_slices(refusal):
    np.save("wide.npy", np.eye(4))
    np.save("objects.npy", np.array([{}, {}]))
    assert "has 3 inputs" in refusal("analyze 3.npz --slice wide.npy")
    assert "--input-shape" in refusal("analyze 3.npz --slice wide.npy --input-shape 4")
    for name in "missing.npy", "3.npz", "objects.npy":
        assert "numpy.save" in refusal(f"analyze 3.npz --slice {name}")
