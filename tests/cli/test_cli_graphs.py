"""`jaxpoly analyze` on files that record their graph."""

import json

import pytest
from readers.model_zoo import assert_regions_agree
from readers.saved_models import nnet_function, write_nnet, write_onnx

import jaxpoly

ONE_LOGIT = "--box -3 3 --output 0"


@pytest.mark.parametrize(
    ("activation", "words", "slope"),
    [("Relu", "ReLU", 0), ("LeakyRelu <alpha = 0.25>", "negative slope 0.25", 0.25)],
)
def test_the_activation_is_read_and_not_assumed(run, activation, words, slope):
    write_onnx("model", activation)
    assert f"{words} (read from the file)" in run(f"analyze model {ONE_LOGIT}").out
    assert json.loads(run(f"analyze model {ONE_LOGIT} --json").out)["negative_slope"] == slope


def test_the_flags_that_a_refusal_names_work(run, refusal):
    write_onnx("model", head="Softmax", shape="N, M")
    assert "--input-shape" in refusal("analyze model")
    assert "--logits" in refusal("analyze --input-shape 2 model")
    assert "2-4-3-2" in run(f"analyze model --input-shape 2 --logits {ONE_LOGIT}").out
    assert "sizes such as" in refusal("analyze model --input-shape 0", 2)


def test_nnet_is_analysed_within_its_bounds(run, refusal):
    write_nnet("model")
    assert "reaches beyond" in refusal("analyze model --output 0 --box -4 4")
    assert "[-3, 3] x [-3, 3] and 1 half-space" in run("analyze model --output 0 --halfspace 1,1,0").out
    assert "[-3, 3] x [-3, 3]" in run("analyze model --output 0 --save complex.npz").out
    assert jaxpoly.load("complex.npz").domain == jaxpoly.Box([-3, -3], [3, 3])
    assert_regions_agree(jaxpoly.load("complex.npz"), lambda x: nnet_function(x)[:, 0])
