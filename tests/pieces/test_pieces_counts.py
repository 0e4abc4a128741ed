"""`count_cells` adds up the counts of boxes."""

import networks
import numpy as np
import pytest
import strategies
from exactness.compare import as_params
from pieces import forced

import jaxpoly
from jaxpoly._pieces import cuts

DOMAINS = {
    "box": jaxpoly.Box(-1, 1),
    "space": None,
    "open box": jaxpoly.Box([-np.inf, -1], [np.inf, np.inf]),
    "triangle": jaxpoly.Polyhedron([[-1, 0], [0, -1], [1, 1], [1, 0]], [1, 1, 0.5, 1.5]),
}


def expected(params, **options):
    cx = jaxpoly.complex_of(params, **options)
    return tuple(len(cx.cells(k)) for k in range(cx.dimension + 1)), len(cx.linear_regions().signs)


@pytest.mark.parametrize("domain", DOMAINS)
@pytest.mark.parametrize("kind", networks.MAKERS)
def test_the_boxes_add_up(kind, domain, monkeypatch):
    params = as_params(networks.MAKERS[kind]((2, 5, 5, 1), 2))
    tried = forced.counted_in_boxes(monkeypatch.setattr, [0], shift=0.1173)
    assert jaxpoly.count_cells(params, domain=DOMAINS[domain]) == expected(params, domain=DOMAINS[domain])
    assert tried == [0]


@pytest.mark.parametrize("domain", DOMAINS)
@pytest.mark.parametrize("kind", ["zero_bias", "ternary"])
def test_a_cut_through_a_vertex_is_moved(kind, domain, monkeypatch):
    layers = networks.MAKERS[kind]((2, 6, 6, 1), 1)
    tried = forced.counted_in_boxes(monkeypatch.setattr, [0])
    assert jaxpoly.count_cells(layers, domain=DOMAINS[domain]) == expected(layers, domain=DOMAINS[domain])
    assert tried == [0, 1]


@pytest.mark.parametrize("way", strategies.NAMES[:2])
@pytest.mark.parametrize("outputs", [1, pytest.param(3, marks=pytest.mark.slow)])
@pytest.mark.parametrize("domain", [None, jaxpoly.Box(-1, 1)])
def test_the_chosen_boxes_are_counted_from_their_vertices(domain, outputs, way, monkeypatch):
    layers = networks.normal((3, 10, 10, outputs), 1)
    answer = expected(layers, domain=domain)
    monkeypatch.setattr(cuts, "_LARGEST", 16 if outputs == 1 else 1)
    monkeypatch.delattr(jaxpoly._problem.Skeleton, "cells")
    assert len(cuts.boxes_of(jaxpoly.complex_of(layers, domain=domain)._skeleton.problem, 1)[0]) > 2
    with strategies.using(way):
        assert jaxpoly.count_cells(layers, domain=domain) == answer


def test_it_takes_the_keywords_of_complex_of(capsys):
    layers = networks.normal((3, 8, 8, 3))
    options = {"domain": jaxpoly.Box([-1, 0, -1], [1, 0, 1]), "output": (0, 2), "level": 0.5}
    found = jaxpoly.count_cells(layers, negative_slope=0.1, progress=True, **options)
    assert (found.f_vector, found.num_regions) == expected(layers, negative_slope=0.1, **options)
    assert capsys.readouterr().err


def test_limits(monkeypatch, compilations):
    with compilations() as names, pytest.raises(jaxpoly.TooLargeError, match=r"at most 1e\+11"):
        jaxpoly.count_cells(networks.normal((8, 300, 300, 1)))
    with compilations() as more, pytest.raises(jaxpoly.TooLargeError, match="on course"):
        jaxpoly.count_cells(networks.normal((7, 512, 512, 1)), domain=jaxpoly.Box(0, [1e-3, *[9] * 6]))
    assert not names + more
    layers = networks.normal((2, 8, 8, 1))
    vertices = expected(layers)[0][0]
    forced.counted_in_boxes(monkeypatch.setattr, [0], shift=0.1173)
    assert jaxpoly.count_cells(layers, max_vertices=vertices).f_vector[0] == vertices
    with pytest.raises(jaxpoly.TooLargeError, match="max_vertices"):
        jaxpoly.count_cells(layers, max_vertices=vertices - 1)
