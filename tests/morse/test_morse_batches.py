"""A batch gives the diagrams that its members give alone."""

import networks
import numpy as np
import pytest
from exactness.compare import as_params

import jaxpoly
from jaxpoly._complex import batch as batch_module

KINDS = ["normal", "integer", "zero_bias", "plateau", "low_rank", "leaky", "skip", "rescaled", "far_away"]
MEMBERS = [as_params(networks.MAKERS[kind]((2, 5, 4, 1), seed)) for kind in KINDS for seed in range(2)]
DOMAINS = {
    "whole": [None] * len(MEMBERS),
    "boxes": [jaxpoly.Box(-1 - i / 7, 0.3 + i) for i in range(len(MEMBERS))],
}


def everything(diagram):
    return [*diagram, *map(diagram.points, range(len(diagram)))]


@pytest.mark.parametrize("superlevel", [False, True])
@pytest.mark.parametrize("domains", DOMAINS.values(), ids=DOMAINS)
def test_each_diagram_is_the_members_own(domains, superlevel):
    diagrams = jaxpoly.complexes_of(MEMBERS, domain=domains, level=0.25).persistence(superlevel=superlevel)
    for params, domain, diagram in zip(MEMBERS, domains, diagrams, strict=True):
        alone = jaxpoly.complex_of(params, domain=domain, level=0.25).persistence(superlevel=superlevel)
        np.testing.assert_equal(everything(diagram), everything(alone))
    assert sum(np.isfinite(diagram[0]).all(1).sum() for diagram in diagrams) > 0


def test_members_that_were_not_kept_are_extracted_again(monkeypatch):
    expected = jaxpoly.complexes_of(MEMBERS).persistence()
    monkeypatch.setattr(batch_module, "_KEPT_BYTES", -1)
    found = jaxpoly.complexes_of(MEMBERS).persistence()
    np.testing.assert_equal(list(map(everything, found)), list(map(everything, expected)))


def test_a_classifier_needs_an_output_which_its_bars_remember():
    members = [networks.normal((2, 5, 4, 3), seed) for seed in range(8)]
    box = jaxpoly.Box(-3, 3)
    with pytest.raises(jaxpoly.InputError, match=r"network 0 has 3.*output="):
        jaxpoly.complexes_of(members, domain=box).persistence()
    diagrams = jaxpoly.complexes_of(members, domain=box, output=(2, 0)).persistence()
    i = np.argmax([len(diagram[0]) for diagram in diagrams])
    np.testing.assert_allclose(diagrams[i].longest(0, 1)(members[i]), diagrams[i][0][1:2], rtol=1e-6)
