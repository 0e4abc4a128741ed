"""A logit that is never top on the domain takes no part, and changes nothing."""

import networks
import numpy as np
import pytest
from exactness.compare import as_params
from same import assert_identical, assert_same_in_any_order

import jaxpoly
from jaxpoly._pieces import contenders

DOMAINS = {
    "box": jaxpoly.Box(-0.5, 1),
    "point": jaxpoly.Box(0.3, 0.3001),
    "triangle": jaxpoly.Polyhedron([[-1, 0], [0, -1], [1, 1]], [1, 1, 0.5]),
}


@pytest.mark.parametrize("domain", DOMAINS.values(), ids=DOMAINS)
@pytest.mark.parametrize("kind", ["normal", "integer", "leaky"])
def test_the_complex_is_that_of_all_the_logits(kind, domain, monkeypatch, tmp_path):
    params = as_params(networks.MAKERS[kind]((2, 5, 4, 40), 1))
    cx = jaxpoly.complex_of(params, domain=domain)
    assert 2 <= len(cx._skeleton.columns.contenders) < 20
    cx.save(tmp_path / "complex.npz")
    assert_identical(jaxpoly.load(tmp_path / "complex.npz"), cx)
    assert_identical(jaxpoly.complexes_of([params] * 2, domain=domain)[1], cx)
    boundary, counts = jaxpoly.boundary_of(params, domain=domain), jaxpoly.count_cells(params, domain=domain)

    monkeypatch.setattr(contenders, "_FEW", 40)
    whole = jaxpoly.complex_of(params, domain=domain)
    assert not whole._skeleton.columns.contenders
    assert_same_in_any_order(cx, whole)
    assert_same_in_any_order(boundary, whole.decision_boundary())
    assert counts == (whole.f_vector, whole.num_regions)
    for logit in range(0, 40, 3):
        assert cx.class_region(logit).betti() == whole.class_region(logit).betti()
        assert cx.extrema(logit)[:2] == whole.extrema(logit)[:2]


def test_a_logit_that_is_top_at_one_point_alone_still_plays():
    """It is -|x| - |y|, and the best of the others is 0."""
    hidden = np.hstack([np.eye(2), -np.eye(2)]), np.zeros(4)
    logits = np.pad(-np.ones((4, 1)), ((0, 0), (0, 29))), -np.r_[0, np.arange(29.0)]
    cx = jaxpoly.complex_of([hidden, logits], domain=jaxpoly.Box(-1, 2))
    assert cx._skeleton.columns.contenders == (0, 1)
    assert cx.decision_boundary().vertices.tolist() == [[0, 0]]
