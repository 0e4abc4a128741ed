"""What the commands print and write, and how they fail."""

import errno
import json
import os
import re
import sys
from pathlib import Path

import numpy as np
import pytest

import jaxpoly
from jaxpoly._cli import report


def save_diamond(name="diamond.npz", d=2, outputs=((1, -1),)):
    """Each output is scale * (|x_1| + ... + |x_d|) + shift."""
    scales, shifts = np.transpose(outputs)
    first = np.hstack([np.eye(d), -np.eye(d)])
    np.savez(name, W1=first, b1=np.zeros(2 * d), W2=np.tile(scales, (2 * d, 1)), b2=shifts)


@pytest.fixture(autouse=True)
def diamond(run):
    save_diamond()


def table(text):
    return dict(re.split(r"\s{2,}", line, maxsplit=1) for line in text.splitlines())


def test_the_report(run):
    out, err = run("analyze diamond.npz")
    assert table(out) == {
        "model": "diamond.npz",
        "widths": "2-4-1",
        "activation": "ReLU (assumed: a file does not record it)",
        "boundary": "output = 0",
        "domain": "all of R^2",
        "f-vector": "(5, 12, 8)",
        "generic": "no",
        "boundary f-vector": "(4, 4, 0)",
        "Betti numbers": "(1, 1, 0)",
        "compactified": "(2, 1, 0)",
        "components": "1 bounded, 0 unbounded",
    }
    assert err == ""


def test_json_is_all_that_stdout_holds(run):
    out, err = run("analyze diamond.npz --json --box -2 2 --save complex.npz")
    result = json.loads(out)
    assert result.pop("seconds") >= 0
    assert result == {
        "model": "diamond.npz",
        "widths": [2, 4, 1],
        "negative_slope": 0,
        "output": None,
        "level": 0,
        "box": [[-2, -2], [2, 2]],
        "f_vector": [13, 20, 8],
        "generic": False,
        "boundary_f_vector": [4, 4, 0],
        "betti": [1, 1, 0],
        "betti_compactified": [2, 1, 0],
        "components": {"bounded": 1, "unbounded": 0},
    }
    assert err == "Wrote complex.npz\n"
    assert jaxpoly.load("complex.npz").f_vector == (13, 20, 8)


@pytest.mark.parametrize(
    "words",
    [
        ["diamond.npz", "--box", "-2", "2", "-5e-1", ".5"],
        ["--box", "-2", "2", "-0.5", "0.5", "diamond.npz"],
        ["diamond.npz", "--box=-2,2,-0.5,0.5"],
        ["diamond.npz", "--box", "-2,2", "-0.5,0.5"],
        ["diamond.npz", "--box", "-2 2, -0.5 0.5"],
    ],
)
def test_ways_to_write_a_box(run, words):
    result = json.loads(run(["analyze", "--json", *words]).out)
    assert result["box"] == [[-2, -0.5], [2, 0.5]]
    assert result["betti"] == [2, 0, 0]


@pytest.mark.parametrize(
    ("flags", "boundary", "radius"),
    [
        ("", "where the top logits tie", 2),
        ("--output 0", "logit 0 = 0", 1),
        ("--output 1 0", "logit 1 - logit 0 = 0", 2),
        ("--output 0 --level -5e-1", "logit 0 = -0.5", 0.5),
    ],
)
def test_the_choice_of_boundary(run, flags, boundary, radius):
    save_diamond(outputs=[(1, -1), (-1, 3)])
    assert table(run(f"analyze diamond.npz --box -3 3 --save c.npz {flags}").out)["boundary"] == boundary
    corners = jaxpoly.load("c.npz").decision_boundary().vertices
    np.testing.assert_allclose(np.abs(corners).sum(1), [radius] * 4)


@pytest.mark.parametrize("name", ["surface.ply", "surface.OBJ"])
def test_the_mesh(run, name):
    save_diamond(d=3)
    run(f"analyze diamond.npz --mesh {name}")
    mesh = pytest.importorskip("trimesh").load(name)
    assert mesh.is_watertight
    assert mesh.volume == pytest.approx(4 / 3)


@pytest.mark.parametrize("d", [1, 2, 3])
def test_the_picture(run, d):
    save_diamond(d=d)
    run("analyze diamond.npz --plot picture.png")
    pixels = pytest.importorskip("matplotlib.image").imread("picture.png")[..., :3]
    assert (np.ptp(pixels, axis=-1) > 0.05).mean() > 0.005, "nothing in colour was drawn"


@pytest.mark.parametrize(("name", "start"), [("picture.svg", b"<?xml"), ("picture.PDF", b"%PDF")])
def test_the_suffix_picks_the_format(run, name, start):
    run(f"analyze diamond.npz --plot {name}")
    assert Path(name).read_bytes().startswith(start)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("", "required"),
        ("analyse diamond.npz", "invalid choice"),
        ("analyze", "MODEL"),
        ("analyze diamond.npz --bx 1", "unrecognized"),
        ("analyze diamond.npz --box 1", "LOW HIGH"),
        ("analyze diamond.npz --box 1 -1", "lower < upper"),
        ("analyze diamond.npz --output -1", "whole number"),
        ("analyze diamond.npz --output 0 1 2", "one logit or two"),
        ("analyze diamond.npz --save=", "empty"),
        ("demo --seed x", "whole number"),
    ],
)
def test_bad_usage(refusal, line, cause):
    assert cause in refusal(line, status=2)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--box -1 1 -1 1 -1 1", "3 axes"),
        ("--output 1", "from 0 to 0"),
        ("--level nan", "finite"),
        ("--negative-slope inf", "finite"),
        ("--max-vertices 4", "5 vertices"),
        ("--layout out-in", "other way round"),
        ("--save complex.txt", ".npz"),
        ("--mesh mesh.stl", ".ply or .obj"),
        ("--save missing/complex.npz", "cannot write"),
    ],
)
def test_bad_flags(refusal, flags, cause):
    assert cause in refusal(f"analyze diamond.npz {flags}")
    assert os.listdir() == ["diamond.npz"]


def test_flags_that_do_not_fit_the_network(refusal):
    save_diamond(d=4, outputs=[(1, -1), (-1, 3)])
    assert "--output" in refusal("analyze diamond.npz --level 1")
    assert "1 to 3 inputs" in refusal("analyze diamond.npz --plot picture.png")
    assert "2 to 3 inputs" in refusal("analyze diamond.npz --mesh mesh.obj")


@pytest.mark.parametrize("name", ["diamond.npz", "./diamond.npz", "link.npz"])
def test_the_model_is_never_overwritten(refusal, name):
    before = Path("diamond.npz").read_bytes()
    Path("link.npz").symlink_to("diamond.npz")
    assert "overwrite the model" in refusal(f"analyze diamond.npz --save {name}")
    assert Path("diamond.npz").read_bytes() == before


def test_a_mesh_that_needs_a_box_costs_no_other_result(run):
    np.savez("wedge.npz", W1=np.eye(2), b1=np.zeros(2), W2=np.ones((2, 1)), b2=[-1])
    out, err = run("analyze wedge.npz --mesh mesh.obj --save complex.npz", status=1)
    assert table(out)["components"] == "0 bounded, 1 unbounded"
    assert "--box" in err.splitlines()[-1]
    assert sorted(os.listdir()) == ["complex.npz", "diamond.npz", "wedge.npz"]


def failing(error):
    def fail(*_):
        raise error

    return fail


def test_a_full_disk_costs_neither_the_report_nor_the_earlier_file(run, monkeypatch):
    Path("complex.npz").write_text("earlier")
    monkeypatch.setattr(os, "fsync", failing(OSError(errno.ENOSPC, "No space left on device")))
    out, err = run("analyze diamond.npz --save complex.npz", status=1)
    assert table(out)["Betti numbers"] == "(1, 1, 0)"
    assert "No space" in err and err.count("\n") == 1
    assert Path("complex.npz").read_text() == "earlier"


def test_a_closed_pipe_costs_no_file(run, monkeypatch):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as pipe, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", pipe)
        run("analyze diamond.npz --mesh mesh.obj", status=141)
    assert Path("mesh.obj").read_text().count("v ") == 4


@pytest.mark.parametrize(("error", "status"), [(KeyboardInterrupt(), 130), (MemoryError(), 1)])
def test_the_complex_is_saved_before_its_topology_can_fail(run, monkeypatch, error, status):
    monkeypatch.setattr(report, "topology", failing(error))
    assert run("analyze diamond.npz --save complex.npz", status).err.splitlines()[-1].startswith("jaxpoly: ")
    assert jaxpoly.load("complex.npz").f_vector == (5, 12, 8)


@pytest.mark.slow
@pytest.mark.parametrize("flags", ["", "--seed 11"])
def test_the_demo_finds_a_torus(run, flags):
    out, err = run(f"demo {flags}")
    result = table(out)
    assert result["Betti numbers"].startswith("(1, 2, 1, 0)")
    assert result["components"] == "1 bounded, 0 unbounded"
    vertices, edges, faces, regions = map(int, re.findall(r"\d+", result["f-vector"]))
    assert vertices - edges + faces - regions == -1
    assert "Training" in err
