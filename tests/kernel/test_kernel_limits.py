"""Buffers grow by themselves, and what cannot fit is refused."""

import signal
import subprocess
import sys
import time

import networks
import numpy as np
import pytest
from same import assert_identical

import jaxpoly
from jaxpoly import _caches, _memory
from jaxpoly._extraction import estimates
from jaxpoly._extraction.strategies import SMALL

HUGE = "[(r.normal(size=(m, n)), r.normal(size=n)) for m, n in [(5, 96), (96, 96), (96, 1)]]"


def test_a_buffer_that_grows_gives_the_same_complex(strategy, monkeypatch):
    layers = networks.normal((3, 16, 16, 16, 1))
    expected = jaxpoly.complex_of(layers)
    monkeypatch.setattr(estimates, "likely_rows", lambda _: 1)
    grown = jaxpoly.complex_of(layers)
    assert grown.f_vector[0] > SMALL
    assert_identical(grown, expected)


def test_an_early_overflow_in_many_dimensions_is_no_reason_to_refuse(monkeypatch):
    layers = networks.normal((7, *[5] * 9, 1))
    box = jaxpoly.Box(-1, 1)
    expected = jaxpoly.complex_of(layers, domain=box, max_vertices=10**6)
    monkeypatch.setattr(estimates, "likely_rows", lambda _: 1)
    monkeypatch.setattr(_caches.sizes, "get", lambda _, default: default)
    monkeypatch.setattr(_memory, "available", lambda: 2**30)
    assert expected.f_vector[0] > SMALL
    assert jaxpoly.complex_of(layers, domain=box).f_vector == expected.f_vector


def test_max_vertices_counts_true_vertices():
    layers = networks.normal((2, 8, 8, 1), seed=1)
    cx = jaxpoly.complex_of(layers)
    for find, found in ((jaxpoly.complex_of, cx), (jaxpoly.boundary_of, cx.decision_boundary())):
        assert find(layers, max_vertices=found.f_vector[0]).f_vector == found.f_vector
        with pytest.raises(jaxpoly.TooLargeError, match=r"max_vertices.*Box.*slice"):
            find(layers, max_vertices=found.f_vector[0] - 1)
    assert jaxpoly.complex_of(networks.zero_bias((2, 8, 8, 1)), max_vertices=1).f_vector[0] == 1


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"max_vertices": -1}, "max_vertices"),
        ({"max_vertices": "many"}, "max_vertices"),
        ({"level": np.nan}, "level"),
        ({"level": [1, 2]}, "level"),
        ({"output": 1}, "output"),
        ({"domain": (-1, 1)}, "Box"),
        ({"domain": jaxpoly.Box([0, 0, 0], 1)}, "3 axes"),
        ({"progress": "yes"}, "progress"),
    ],
)
@pytest.mark.parametrize(
    "find",
    [
        jaxpoly.complex_of,
        jaxpoly.boundary_of,
        jaxpoly.count_cells,
        lambda p, **k: jaxpoly.complexes_of([p], **k),
    ],
)
def test_bad_keywords(find, keywords, message):
    with pytest.raises(jaxpoly.InputError, match=message):
        find(networks.normal((2, 8, 8, 1)), **keywords)


def test_many_inputs_are_refused_with_the_remedy():
    with pytest.raises(jaxpoly.InputError, match=r"784 inputs.*slice_through"):
        jaxpoly.complex_of(networks.normal((784, 8, 1)))


def test_cells_that_would_not_fit_are_refused(monkeypatch):
    cx = jaxpoly.complex_of(networks.normal((2, 8, 8, 1)))
    monkeypatch.setattr(_memory, "_ALWAYS_FITS", 0)
    monkeypatch.setattr(_memory, "available", lambda: 100)
    with pytest.raises(jaxpoly.TooLargeError, match="MB"):
        cx.cells(1)
    monkeypatch.undo()
    assert len(cx.cells(1)) > 0


def test_progress_goes_to_stderr(capsys):
    jaxpoly.complex_of(networks.normal((2, 8, 8, 1)), progress=True)
    out, err = capsys.readouterr()
    assert out == "" and "vertices" in err and "/100" in err


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's memory limit")
def test_too_large_under_a_memory_cap_then_ctrl_c():
    script = f"""
import resource, signal, numpy as np, jaxpoly
signal.signal(signal.SIGINT, signal.default_int_handler)  # under nohup it is ignored
resource.setrlimit(resource.RLIMIT_DATA, (3 * 2**30, resource.RLIM_INFINITY))
r = np.random.default_rng(0)
try:
    jaxpoly.complex_of({HUGE})
except jaxpoly.TooLargeError as error:
    print(error, flush=True)
resource.setrlimit(resource.RLIMIT_DATA, (resource.RLIM_INFINITY,) * 2)
jaxpoly.complex_of({HUGE}, max_vertices=10**9, progress=True)
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=-1, stderr=-1, text=True) as child:
        refusal = child.stdout.readline()
        child.stderr.read(1)  # the progress bar
        time.sleep(1)
        child.send_signal(signal.SIGINT)
        errors = child.stderr.read()
    assert "Box" in refusal and "slice" in refusal
    assert "KeyboardInterrupt" in errors
