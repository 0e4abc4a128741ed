import networks
import numpy as np
import pytest
from same import assert_identical

import jaxpoly
from jaxpoly import _blocks


@pytest.mark.parametrize("kind", ["normal", "ternary", "leaky", "classifier"])
def test_small_blocks_in_threads_change_no_result(kind, monkeypatch):
    def results():
        layers = networks.MAKERS[kind]((3, 8, 8, 1), 0)
        cx = jaxpoly.complex_of(jaxpoly.Network(layers) if kind == "leaky" else layers)
        regions = cx.linear_regions()
        return cx, [cx.volumes(3), regions.weights, regions.biases, *regions.halfspaces()]

    whole, expected = results()
    monkeypatch.setattr(_blocks, "_ENTRIES", 1)
    split, found = results()
    assert_identical(split, whole)
    for one, other in zip(found, expected, strict=True):
        np.testing.assert_allclose(one, other, 1e-12, 1e-12)


def test_every_block_has_the_callers_error_settings():
    settings = []
    with np.errstate(over="raise"):
        _blocks.for_blocks(lambda _: settings.append(np.geterr()["over"]), 2**20)
    assert settings == ["raise"] * 16
