"""Every kind of model and layer is read as the function that its own library computes."""

import pytest
from readers.model_zoo import MODELS, assert_close, assert_regions_agree, points

import jaxpoly

NAMES = [pytest.param(name, marks=[pytest.mark.slow] * name.startswith("torch")) for name in MODELS]


@pytest.mark.parametrize("name", NAMES)
def test_the_network_is_the_model(name):
    params, function = MODELS[name]()
    assert_close(jaxpoly.Network.from_params(params)(points()), function(points()))


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_the_regions_affine_maps_are_the_model(name):
    params, function = MODELS[name]()
    assert_regions_agree(jaxpoly.complex_of(params, domain=jaxpoly.Box(-3, 3)), function)
