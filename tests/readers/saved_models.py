"""One small network, written in each format that records its graph."""

from pathlib import Path

import numpy as np
import pytest
from readers.model_zoo import forward, pairs

LAYERS = pairs((2, 4, 3, 2))
MEANS = np.array([0.5, -1, 7])
RANGES = np.array([2, 0.25, 30])


def nnet_text():
    rows = [[3, 2, 2, 4], [2, 4, 3, 2], [0], [-3, -3], [3, 3], MEANS.tolist(), RANGES.tolist()]
    for kernel, bias in LAYERS:
        rows += kernel.T.tolist() + bias[:, None].tolist()
    return "// A network for tests\n" + "".join(",".join(map(str, row)) + ",\n" for row in rows)


def nnet_function(x):
    return forward(LAYERS, (x - MEANS[:2]) / RANGES[:2]) * RANGES[2] + MEANS[2]


def write_nnet(path):
    Path(path).write_text(nnet_text())


def write_onnx(path, activation="Relu", head="Identity", shape="N, 2"):
    onnx = pytest.importorskip("onnx")
    model = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["": 15]>
        network (double[{shape}] x) => (double[N, 2] y) {{
            z0 = Gemm <transB = 1> (x, w0, b0)
            h0 = {activation} (z0)
            z1 = Gemm <transB = 1> (h0, w1, b1)
            h1 = {activation} (z1)
            z2 = Gemm <transB = 1> (h1, w2, b2)
            y = {head} (z2)
        }}
    """)
    for i, (kernel, bias) in enumerate(LAYERS):
        for name, array in (f"w{i}", kernel.T), (f"b{i}", bias):
            model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    onnx.save(model, path, format="protobuf")


def write_keras(path):
    keras = pytest.importorskip("keras")
    dense = keras.layers.Dense
    model = keras.Sequential([keras.Input((2,)), dense(4, "relu"), dense(3, "relu"), dense(2)])
    model.set_weights([array for layer in LAYERS for array in layer])
    model.save(path)
