import networks
import numpy as np
import pytest

import jaxpoly
from jaxpoly._complex import cellular
from jaxpoly._topology import lattice


def test_summaries():
    cx = jaxpoly.complex_of(
        [(np.hstack([np.eye(2), -np.eye(2)]), np.zeros(4)), (np.ones((4, 1)), -np.ones(1))]
    )
    network = "Network(2-4-1, taken as a chain of ReLU layers)"
    assert repr(cx) == f"Complex({network} on R^2, vertices=5, not generic)"
    assert repr(cx.linear_regions()) == f"LinearRegions(4 of {network} on R^2)"
    assert repr(cx.sublevel_set()) == f"Subcomplex(sublevel set of {network} on R^2, f_vector=(5, 8, 4))"
    for summary in (cx._repr_html_(), cx.decision_boundary()._repr_html_()):
        assert "Betti numbers (1, 1, 0); components: 1 bounded, 0 unbounded" in summary
    assert str(cx.f_vector) in cx._repr_html_()


@pytest.mark.parametrize("kind", ["normal", "integer", "low_rank", "classifier"])
def test_showing_a_large_result_builds_no_edge(kind, monkeypatch):
    monkeypatch.setattr(cellular, "_QUICK", -1)
    monkeypatch.setattr(lattice, "cofaces", None)
    cx = jaxpoly.complex_of(networks.MAKERS[kind]((2, 5, 4, 1), 0))
    for cells in (cx, cx.decision_boundary(), cx.linear_regions().complex):
        assert "vertices" in repr(cells) and "vertices" in cells._repr_html_()
    assert "on R^2" in repr(cx.linear_regions())
    assert kind != "normal" or "on R^2" in repr(cx.sign_complex())
