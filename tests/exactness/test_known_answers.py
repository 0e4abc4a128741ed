"""Networks whose answers come from a separate program in exact integer arithmetic.

They test jaxpoly, and the reference too. `cell_digests[k]` is the start of the SHA-256 of the sorted int8
rows of the k-cells, and `incidences` counts the ones in each boundary matrix.
"""

import hashlib
import json
from pathlib import Path

import numpy as np
import pytest
from exactness.compare import complex_of
from reference import Reference

FOLDER = Path(__file__).parent / "cases"
CASES = json.loads((FOLDER / "expected.json").read_text())
SMALL = [name for name, case in CASES.items() if sum(case.get("f_vector", [])) < 1500]


def load(name):
    with np.load(FOLDER / f"{name}.npz") as file:
        return [(file[f"kernel_{i}"], file[f"bias_{i}"]) for i in range(len(file) // 2)]


def digest(rows):
    return hashlib.sha256(b"".join(sorted(np.int8(row).tobytes() for row in rows))).hexdigest()[:16]


def assert_answers(case, cx, cells, incidences):
    boundary = cx.decision_boundary()
    assert list(boundary.betti()) == case["betti"]
    assert list(boundary.betti(compactified=True)) == case["betti_compactified"]
    assert list(boundary.components()) == case["components"]
    if "betti_classes" in case:
        for c, betti in enumerate(case["betti_classes"]):
            assert list(cx.class_region(c).betti()) == betti
        return
    assert list(cx.f_vector) == case["f_vector"]
    assert list(boundary.f_vector) == case["boundary_f_vector"]
    assert cx.is_generic == case["generic"]
    assert [digest(rows) for rows in cells] == case["cell_digests"]
    assert incidences == case["incidences"]
    assert list(cx.sublevel_set().betti()) == case["betti_sublevel"]
    assert list(cx.superlevel_set().betti()) == case["betti_superlevel"]


@pytest.mark.parametrize("name", CASES)
def test_jaxpoly(name, strategy):
    case = CASES[name]
    if strategy == "gpu" and len(case["betti"]) != 3:
        pytest.skip("A GPU's plans are slow on a CPU, so they get the planar cases.")
    cx = complex_of(load(name), case.get("box"), negative_slope=case.get("negative_slope"))
    dimensions = range(len(cx.f_vector))
    incidences = [cx.boundary_matrix(k).count_nonzero() for k in dimensions[1:]]
    assert_answers(case, cx, [cx.cells(k) for k in dimensions], incidences)


@pytest.mark.slow
@pytest.mark.parametrize("name", SMALL)
def test_reference(name):
    case = CASES[name]
    exact = Reference(load(name), case.get("box"), case.get("negative_slope", 0.0))
    cells = [[signs for signs, _ in found] for found in exact.cells]
    assert_answers(case, exact, cells, [len(pairs) for pairs in exact.incidence[1:]])
