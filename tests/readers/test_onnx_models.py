"""ONNX files, as PyTorch's two exporters write them and as `onnx.helper` spells the rest."""

import numpy as np
import pytest
from readers.model_zoo import assert_close, points
from readers.torch_zoo import (
    IMAGE,
    IMAGE_LAYERS,
    VECTOR_FUNCTIONS,
    Between,
    F,
    assert_computes,
    chain,
    image_model,
    nn,
    torch,
)

from jaxpoly import InputError, Network, TooLargeError, slice_through
from jaxpoly._readers.onnx_models.operators import RULES

onnx = pytest.importorskip("onnx")
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]
SYMBOLIC = {"input_names": ["x"], "dynamic_axes": {"x": {0: "batch"}}}


@pytest.fixture
def export(tmp_path):
    def export(model, shape=(1, 2), *, dynamo=False, **options):
        path = tmp_path / "model.onnx"
        torch.onnx.export(model.eval(), (torch.zeros(shape),), path, dynamo=dynamo, verbose=False, **options)
        return path

    return export


@pytest.mark.parametrize("name", VECTOR_FUNCTIONS)
def test_operations_on_vectors(export, name):
    model = Between(VECTOR_FUNCTIONS[name])
    assert_computes(Network.from_file(export(model, (3, 2), **SYMBOLIC)), model)


@pytest.mark.parametrize("name", IMAGE_LAYERS)
def test_layers_on_images(export, name):
    model = image_model(IMAGE_LAYERS[name])
    assert_computes(Network.from_file(export(model, (1, *IMAGE))), model, IMAGE)


def test_neurons_name_their_nodes(export):
    path = export(nn.Sequential(nn.Linear(2, 3), nn.ReLU(), nn.Linear(3, 1)))
    first, _, last = (node.name for node in onnx.load(path).graph.node)
    assert Network.from_file(path).neurons["name"].tolist() == [first] * 3 + [last]


def cnn():
    parts = [nn.BatchNorm2d(2), nn.Conv2d(2, 2, 2), nn.ReLU6(), nn.MaxPool2d(2), nn.AvgPool2d(2, 1, 1)]
    return image_model(lambda: nn.Sequential(*parts, nn.PReLU(2), nn.Upsample(scale_factor=2)))


@pytest.mark.parametrize("version", [9, 10, 11, 13, 17])
def test_older_versions(export, version):
    model = cnn()
    path = export(nn.Sequential(model, nn.Softmax(1)), (1, *IMAGE), opset_version=version)
    assert_computes(Network.from_file(path, logits=True), model, IMAGE)


def test_the_newer_exporter_and_its_external_data(export):
    pytest.importorskip("onnxscript")
    model = cnn().append(nn.Linear(2, 200))
    path = export(model, (2, *IMAGE), dynamo=True, dynamic_shapes=[{0: "batch"}])
    assert_computes(Network.from_file(path), model, IMAGE)
    with pytest.raises(InputError, match="from_file"):
        Network.from_params(onnx.load(path, load_external_data=False))
    path.with_suffix(".onnx.data").unlink()
    with pytest.raises(InputError, match=r"'model\.onnx\.data', which is missing"):
        Network.from_file(path)


def test_a_damaged_offset_into_external_data_is_refused(export):
    path = export(chain(), (1, 2))
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="weights", size_threshold=0)
    assert_computes(Network.from_file(path), chain())
    path.write_bytes(path.read_bytes().replace(b"offset\x12\x0232", b"offset\x12\x0236"))
    with pytest.raises(InputError, match="overlap"):
        Network.from_file(path)


@pytest.mark.parametrize("shape", [(2,), (2, 2), (7, 2), (7, 1, 2)])
def test_a_fixed_batch_is_no_part_of_the_input(export, shape):
    model = Between(lambda h, x: h.relu().reshape(len(h), -1).view_as(h))
    assert_computes(Network.from_file(export(model, shape)), model)


def test_a_model_that_mixes_its_batch_is_read_only_as_a_whole(export):
    model = Between(lambda h, x: (h - h.mean(0)).relu())
    path = export(model, (3, 2))
    with pytest.raises(InputError, match="each input of a batch alone"):
        Network.from_file(path)
    x = points(6)
    assert_close(
        Network.from_file(path, input_shape=(3, 2))(x),
        torch.vmap(model)(torch.tensor(x).view(-1, 3, 2)).detach(),
    )


def test_an_open_shape_is_asked_for(export):
    model = image_model(IMAGE_LAYERS["global"])[0][1:]
    path = export(model, (1, *IMAGE), input_names=["x"], dynamic_axes={"x": {0: "n", 2: "height"}})
    with pytest.raises(InputError, match="--input-shape"):
        Network.from_file(path)
    assert_computes(Network.from_file(path, input_shape=(2, 3, 6)), model, (2, 3, 6))
    with pytest.raises(InputError, match="takes arrays of shape"):
        Network.from_file(path, input_shape=(3, 6, 2))


def test_a_loaded_model_and_a_slice_of_a_file(export):
    model = cnn()
    path = export(model, (1, *IMAGE))
    assert_computes(Network.from_params(onnx.load(path)), model, IMAGE)
    images = torch.rand(3, *IMAGE)
    plane = slice_through(path, images)
    assert_close(plane(plane.anchors), model(images).detach())


class Looping(nn.Module):
    def __init__(self):
        super().__init__()
        self.step = nn.Linear(2, 2)

    def forward(self, x):
        for _ in range(x.size(1)):
            x = x + self.step(x).relu()
        return x if x.size(0) == 1 else -x


def test_a_loop_and_a_branch_that_do_not_depend_on_the_input(export):
    model = Looping()
    path = export(torch.jit.script(model), **SYMBOLIC)
    assert {"Loop", "If"} <= {node.op_type for node in onnx.load(path).graph.node}
    assert_computes(Network.from_file(path), lambda x: -model(x))


class TwoHeads(Between):
    def forward(self, x):
        return self.first(x).relu(), self.first(x).exp()


def test_one_of_several_outputs(export):
    model = TwoHeads(None)
    path = export(model, output_names=["action", "value"])
    with pytest.raises(InputError, match="--key action or --key value"):
        Network.from_file(path)
    assert_computes(Network.from_file(path, key="action"), lambda x: model(x)[0])


REFUSED = {
    "'Gelu'": lambda h, x: F.gelu(h),
    "'Elu'": lambda h, x: F.elu(h),
    "in Tanh": lambda h, x: h.tanh(),
    "in Sigmoid": lambda h, x: h.sigmoid(),
    "'LayerNormalization'": lambda h, x: F.layer_norm(h, (4,)),
    "in Mul": lambda h, x: h * h,
    "narrower float16": lambda h, x: h.half().float(),
    "random numbers": lambda h, x: h + torch.rand_like(h),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_anything_else_is_refused_by_name(export, cause):
    with pytest.raises(InputError, match=f"{cause}.*Do not fall back"):
        Network.from_file(export(Between(REFUSED[cause])))


def test_options_for_bare_weights_are_refused(export):
    path = export(chain())
    assert Network.from_file(path, negative_slope=0).widths == (2, 4, 3)
    for options in {"negative_slope": 0.1}, {"layout": "in-out"}, {"order": ["a"]}:
        with pytest.raises(InputError, match=f"{next(iter(options))}.* out"):
            Network.from_file(path, **options)


def written(nodes, shape, version=19, **weights):
    """A model from `x` to `y` in ONNX's text syntax. Like MATLAB's, it lists its weights among its inputs."""
    imports = f'<ir_version: {3 if version < 9 else 9}, opset_import: ["": {version}, "custom": 1]>'
    model = onnx.parser.parse_model(f"{imports} g (float{list(shape)} x) => (float[] y) {{ {nodes} }}")
    for name, array in weights.items():
        tensor = onnx.numpy_helper.from_array(array, name)
        model.graph.initializer.append(tensor)
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, tensor.data_type, array.shape))
    return model


def test_a_network_as_matlab_writes_it():
    mean, w, b, v, c = (points(n, 1) for n in (2, 8, 4, 12, 3))
    nodes = """
        centred = Sub <broadcast = 1> (x, mean)
        z = Conv <kernel_shape = [1, 2]> (centred, w, b)
        h = Relu(z)
        kept = Dropout <ratio = 0.5, is_test = 1> (h)
        flat = Flatten(kept)
        logits = Gemm <broadcast = 1, transB = 1, alpha = 2.0> (flat, v, c)
        y = Softmax(logits)
    """
    weights = {"mean": mean.reshape(1, 1, 1, 2), "w": w.reshape(4, 1, 1, 2), "v": v.reshape(3, 4)}
    network = Network.from_params(written(nodes, (1, 1, 1, 2), 6, b=b[0], c=c[0], **weights), logits=True)
    hidden = np.maximum((points() - mean) @ w.reshape(4, 2).T + b, 0)
    assert_close(network(points()), 2 * hidden @ v.reshape(3, 4).T + c)


FILTER = points(16, 1).reshape(2, 2, 2, 2)
PADDINGS = {
    'Conv <auto_pad = "SAME_UPPER"> (x, w)': lambda x, w: F.conv2d(F.pad(x, (0, 1, 0, 1)), w),
    'Conv <auto_pad = "SAME_LOWER", strides = [2, 2]> (x, w)': lambda x, w: F.conv2d(
        F.pad(x, (0, 0, 1, 0)), w, stride=2
    ),
    "Conv <pads = [0, 1, 1, 0]> (x, w)": lambda x, w: F.conv2d(F.pad(x, (1, 0, 0, 1)), w),
    'ConvTranspose <auto_pad = "SAME_UPPER"> (x, w)': lambda x, w: F.conv_transpose2d(x, w)[..., :-1, :-1],
    'MaxPool <auto_pad = "SAME_UPPER", kernel_shape = [2, 2], strides = [2, 2]> (x)': lambda x, w: (
        F.max_pool2d(x, 2, ceil_mode=True)
    ),
    "MaxPool <pads = [0, 0, 1, 1], kernel_shape = [2, 2]> (x)": lambda x, w: F.max_pool2d(
        F.pad(x, (0, 1, 0, 1), value=-9), 2, 1
    ),
    'AveragePool <auto_pad = "SAME_UPPER", kernel_shape = [2, 2], strides = [2, 2]> (x)': lambda x, w: (
        F.avg_pool2d(x, 2, ceil_mode=True)
    ),
}


@pytest.mark.parametrize("node", PADDINGS)
def test_the_paddings_that_tensorflow_writes(node):
    network = Network.from_params(written(f"y = {node}", (1, *IMAGE), w=FILTER))
    assert_computes(network, lambda x: PADDINGS[node](x, torch.tensor(FILTER)), IMAGE)


FACTORS = np.float32([0.1, 0.5])
OLD = {
    "PRelu(x, c)": (6, (1, 2, 2), FACTORS, [-1, -1, -1, 1], [-0.1, -0.1, -0.5, 1]),
    "Mul <broadcast = 1, axis = 1> (x, c)": (6, (1, 2, 2), FACTORS, [1, 2, 3, 4], [0.1, 0.2, 1.5, 2]),
    "Sub <broadcast = 1> (x, c)": (6, (1, 2, 2), FACTORS, [1, 2, 3, 4], [0.9, 1.5, 2.9, 3.5]),
    "Gemm <broadcast = 1> (x, c, c)": (6, (1, 1, 1, 1), FACTORS[None], [3], [0.4, 2]),
    "Relu <consumed_inputs = [0]> (x)": (1, (1, 2), FACTORS, [-1, 1], [0, 1]),
    "Clip <max = 0.5> (x)": (6, (1, 2), FACTORS, [-1e30, 1], [-1e30, 0.5]),
    "Resize(x, c)": (10, (1, 2, 4), np.float32([1, 0.6, 0.6]), range(1, 9), [1, 3]),
    "Resize (x, c)": (10, (1, 6), np.float32([1, 7 / 6]), range(6), [0, 0, 1, 2, 3, 4, 5]),
    "Upsample <scales = [1.0, 1.5]> (x)": (7, (1, 2), FACTORS, [1, 2], [1, 1, 2]),
    'Upsample <mode = "linear"> (x, c)': (9, (1, 2), np.float32([1, 2]), [1, 2], [1, 1.5, 2, 2]),
    "Pad <pads = [0, 1, 0, 0], value = 7.0> (x)": (9, (1, 2), FACTORS, [1, 2], [7, 1, 2]),
    "ReduceMax <axes = [1]> (x)": (11, (1, 2, 2), FACTORS, [1, 4, 3, 2], [3, 4]),
}


@pytest.mark.parametrize("node", OLD)
def test_old_operators_keep_their_old_meaning(node):
    version, shape, constant, x, y = OLD[node]
    network = Network.from_params(written(f"y = {node}", shape, version, c=constant))
    np.testing.assert_allclose(network(np.array(x, float)), y, rtol=1e-6)


def test_an_old_softmax_takes_all_later_axes():
    assert Network.from_params(written("y = Softmax(x)", (1, 2, 3), 11), logits=True).widths == (6, 6)


@pytest.mark.parametrize("name", ["MaxPool", "AveragePool", "ConvTranspose", "PRelu"])
def test_the_check_does_not_rest_on_the_translation(name, monkeypatch):
    inputs = {"ConvTranspose": "(x, w)", "PRelu": "(x, c)"}.get(name, "<kernel_shape = [2, 2]> (x)")
    model = written(f"y = {name} {inputs}", (1, *IMAGE), 6, w=FILTER, c=FACTORS)
    Network.from_params(model)
    rule = RULES[name]
    monkeypatch.setitem(RULES, name, lambda *inputs, **attributes: 1.01 * rule(*inputs, **attributes))
    with pytest.raises(InputError, match="traced operations give"):
        Network.from_params(model)


def test_unsorted_nodes_unused_outputs_and_the_long_domain(tmp_path):
    nodes = "y = Mul(h, c) h, unused = MaxPool <kernel_shape = [2]> (x) c = Constant <value_float = 2.0> ()"
    model = written(nodes, (1, 1, 2))
    model.opset_import[0].domain = model.graph.node[0].domain = "ai.onnx"
    onnx.save(model, tmp_path / "model.onnx")
    assert_close(Network.from_file(tmp_path / "model.onnx")(points()), 2 * points().max(1))


@pytest.mark.parametrize(
    ("name", "nodes", "version"),
    [
        ("Gemm", "y = Gemm(x, c, c)", 13),
        ("Relu", "y = Relu <slope = 2.0> (x)", 13),
        ("Reshape", "y = Reshape <shape = [5]> (x)", 1),
        ("Resize", "y = Resize(x, , c)", 13),
        ("float8", "h = Cast <to = 19> (x) y = Cast <to = 1> (h)", 19),
    ],
)
def test_a_whole_file_is_not_called_damaged(name, nodes, version, tmp_path):
    onnx.save(written(nodes, (1, 10), version, c=np.float32([1, 0.7])), tmp_path / "model.onnx")
    with pytest.raises(InputError, match=name) as refusal:
        Network.from_file(tmp_path / "model.onnx")
    assert "damaged" not in str(refusal.value)


def test_an_operator_of_another_domain_is_refused():
    with pytest.raises(InputError, match=r"'custom\.Relu'"):
        Network.from_params(written("y = custom.Relu(x)", (1, 2)))


@pytest.mark.parametrize(
    "nodes", ["c = ConstantOfShape(n) y = Add(x, c)", "y = Tile(x, n)", "y = Expand(x, n)"]
)
def test_a_huge_array_is_refused_before_it_is_made(nodes):
    with pytest.raises(TooLargeError):
        Network.from_params(written(nodes, (1, 1), n=np.array([10**6, 10**6])))
