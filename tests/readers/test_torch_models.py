"""PyTorch modules, TorchScript and exported programs."""

import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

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

from jaxpoly import InputError, Network, slice_through

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]
read = Network.from_params


class OwnGradient(torch.autograd.Function):
    @staticmethod
    def forward(_, x):
        return x.relu()


def zeroed(h, x):
    h[h < 0] = 0
    return h


FUNCTIONS = VECTOR_FUNCTIONS | {
    "own gradient": lambda h, x: OwnGradient.apply(h),
    "zeroed": zeroed,
    "accumulated": lambda h, x: h.T.index_put((torch.tensor([1, 1]),), x.T.relu(), accumulate=True).T,
    "scatter_add": lambda h, x: h.scatter_add(1, torch.zeros(len(h), 2, dtype=int), x.relu()),
    "data": lambda h, x: h.data.relu(),
    "threshold": lambda h, x: F.threshold(h, 0.5, 0.5),
    "rrelu": lambda h, x: F.rrelu(h),
    "index_add": lambda h, x: h.index_add(1, torch.tensor([3, 3]), x.relu()),
    "assigned": lambda h, x: h.relu().index_put((torch.arange(len(h)), torch.tensor(1)), x[:, 0]),
    "unused": lambda h, x: (h.exp(), h.relu())[1],
}
LAYERS = IMAGE_LAYERS | {
    "uneven": lambda: nn.Sequential(nn.AdaptiveMaxPool2d((3, 4)), nn.AdaptiveAvgPool2d((2, 3))),
    "transposed groups": lambda: nn.ConvTranspose2d(2, 4, 2, groups=2, dilation=2),
    "volume": lambda: nn.Sequential(nn.Unflatten(1, (1, 2)), nn.Conv3d(1, 2, 2), nn.MaxPool3d((1, 2, 2))),
    "overwritten": lambda: nn.ReLU(inplace=True),
    "divisor": lambda: nn.AvgPool2d(2, divisor_override=3),
    "patches": lambda: nn.Unfold(2, stride=2),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_operations_on_vectors(name):
    model = Between(FUNCTIONS[name])
    assert_computes(read(model), model)


@pytest.mark.parametrize("name", LAYERS)
def test_layers_on_images(name):
    model = image_model(LAYERS[name])
    assert_computes(read(model, input_shape=IMAGE), model, IMAGE)


def test_neurons_name_their_modules():
    inner = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.ReLU(inplace=True), nn.MaxPool1d(2))
    model = nn.Sequential(nn.Linear(2, 3), nn.ReLU(), inner, nn.Linear(2, 1)).eval()
    for form, pool in (model, "2.3"), (torch.export.export(model, (torch.zeros(1, 2),)), ""):
        neurons = read(form).neurons
        assert neurons["name"].tolist() == ["0"] * 3 + ["2.1"] * 4 + [pool] * 2 + ["3"]
        assert neurons["unit"].tolist() == [0, 1, 2, 0, 1, 2, 3, 0, 1, 0]


@pytest.fixture
def memory_full_of_nan():
    """In its deterministic mode, PyTorch fills with NaN what it would leave uninitialized."""
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


def filled_by_halves(buffer, h):
    buffer[:, :2] = h[:, :2].relu()
    buffer[:, 2:] = h[:, 2:]
    return buffer


@pytest.mark.parametrize(
    "function",
    [
        lambda h, x: F.pad(h.relu()[:, None, 1:-1], (1, 1), mode="circular")[:, 0],
        lambda h, x: filled_by_halves(torch.empty(h.shape), h),
        lambda h, x: filled_by_halves(torch.empty_like(h), h),
        lambda h, x: filled_by_halves(h.new_empty(h.shape), h),
        lambda h, x: filled_by_halves(torch.empty_strided(h.shape, h.stride()), h),
    ],
)
def test_uninitialized_memory_is_not_taken_for_weights(function, memory_full_of_nan):
    model = Between(function)
    assert_computes(read(model), model)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.float16, torch.bfloat16])
def test_a_chain_gives_its_very_weights(dtype):
    model = chain().double()
    nn.init.normal_(model[0].weight)
    model.to(dtype)
    for layer, linear in zip(read(model).layers, model[::2], strict=True):
        np.testing.assert_array_equal(layer.kernel, linear.weight.detach().double().T)
        np.testing.assert_array_equal(layer.bias, linear.bias.detach().double())


def dynamic(model, x, **bounds):
    return torch.export.export(model, (x,), dynamic_shapes=[{0: torch.export.Dim("batch", **bounds)}])


@pytest.mark.parametrize(
    "convert",
    [
        lambda model, x: torch.jit.script(model),
        lambda model, x: torch.jit.freeze(torch.jit.script(model)),
        lambda model, x: torch.jit.trace(model, x),
        lambda model, x: torch.fx.symbolic_trace(model),
        lambda model, x: torch.export.export(model, (x,)),
        lambda model, x: torch.export.export(model, (x,)).run_decompositions(),
        lambda model, x: torch.export.export(model, (x[:1],)).module(),
        dynamic,
        partial(dynamic, min=2),
        partial(dynamic, min=3),
        lambda model, x: torch.export.export(model, (), {"input": x}),
        lambda model, x: torch.compile(model, backend="eager"),
        lambda model, x: nn.Sequential(torch.compile(model, backend="eager")),
    ],
)
def test_scripts_and_exported_programs(convert):
    model = image_model(lambda: nn.Sequential(nn.Conv2d(2, 2, 3), nn.BatchNorm2d(2), nn.MaxPool2d(2)))
    converted = convert(model, torch.zeros(4, *IMAGE))
    is_exported = "export" in type(converted).__module__
    assert_computes(read(converted, input_shape=None if is_exported else IMAGE), model, IMAGE)


def test_a_script_shows_its_width_and_its_training_mode():
    script = torch.jit.script(chain().append(nn.Dropout()))
    with pytest.raises(InputError, match="training mode"):
        read(script)
    assert_computes(read(script.eval()), script)


@pytest.mark.parametrize("wrap", [nn.utils.weight_norm, nn.utils.parametrizations.spectral_norm])
def test_computed_weights(wrap):
    model = chain()
    wrap(model[0])
    assert_computes(read(model.eval()), model)


@pytest.mark.parametrize("shape", [(2, 5, 6), (1, 2, 5, 6)])
def test_a_slice(shape):
    model = image_model(IMAGE_LAYERS["maximum"])
    plane = slice_through(model, torch.rand(3, *shape))
    images = torch.tensor(plane.lift(points()), dtype=torch.float32).reshape(-1, *IMAGE)
    assert_close(plane(points()), model(images).detach())


@pytest.mark.parametrize("head", [nn.Sigmoid(), nn.Tanh(), nn.Softmax(1), nn.LogSoftmax(-1)])
def test_logits(head):
    model = chain().append(head)
    with pytest.raises(InputError, match="logits=True"):
        read(model)
    assert_computes(read(model, logits=True), chain())


def assigned(h, x):
    h.data = h.data.clamp(max=1e9)
    return h


REFUSED = {
    "assigns to a tensor's 'data'": assigned,
    "'index' has": lambda h, x: h.relu() if len(h[h > 1e9]) else h,
    "'nonzero'": lambda h, x: h.relu() if (h > 1e9).nonzero().numel() else h,
    "'masked_select'": lambda h, x: h.relu() if len(h.masked_select(h > 1e9)) else h,
    "equal": lambda h, x: h if torch.equal(h, h.clamp(max=1e9)) else h.relu(),
    "memory": lambda h, x: h.apply_(lambda value: min(value, 1e9)),
    "narrower torch.float8": lambda h, x: h.to(torch.float8_e5m2).float(),
    "'gelu'": lambda h, x: F.gelu(h),
    "'silu'": lambda h, x: F.silu(h),
    "'tanh'": lambda h, x: h.tanh(),
    "in sigmoid": lambda h, x: h.sigmoid(),
    "layer_norm": lambda h, x: F.layer_norm(h, (4,)),
    "'mul'": lambda h, x: h * h,
    "step": lambda h, x: F.threshold(h, 0.5, 0),
    "narrower torch.float16": lambda h, x: h.half().float(),
    "narrower torch.bfloat16": lambda h, x: torch.empty(h.shape, dtype=torch.bfloat16).copy_(h).float(),
    "rounds to int": lambda h, x: h.long().float(),
    "positions": lambda h, x: h + h.max(1, keepdim=True).indices,
    "mask that depends": lambda h, x: h + h[h > 0].sum(),
    "random numbers": lambda h, x: h + 1e-9 * torch.randn_like(h),
    "value in Python": lambda h, x: h.relu() if x.sum() < 1e6 else h,
    "list": lambda h, x: h + h.tolist()[0][0],
    "NumPy": lambda h, x: torch.tensor(np.maximum(h.detach().numpy(), 0)),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_anything_else_is_refused_by_name(cause):
    with pytest.raises(InputError, match=f"{cause}.*Do not fall back"):
        read(Between(REFUSED[cause]), logits=True)


class Calling(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.chain = chain()
        self.function = function

    def forward(self, x):
        self.last_output = self.function(self.chain, x)
        return self.last_output


def test_the_shape_is_asked_for_where_the_weights_do_not_show_it():
    picking = Calling(lambda layers, x: layers(x[:, :2]))
    for model, shape in (picking, (3,)), (image_model(IMAGE_LAYERS["same"]), IMAGE):
        with pytest.raises(InputError, match="input_shape"):
            read(model)
        assert_computes(read(model, input_shape=shape), model, shape)
    assert read(Calling(lambda layers, x: layers(x.view(-1, 2)))).widths == (2, 4, 3)


def test_several_outputs_are_refused():
    assert read(Calling(lambda layers, x: {"logits": layers(x)})).widths == (2, 4, 3)
    with pytest.raises(InputError, match="returns a tuple"):
        read(Calling(lambda layers, x: (layers(x), x)))


def test_a_module_is_left_as_it_was():
    keeping = Calling(lambda layers, x: layers(x))
    read(keeping)
    assert not hasattr(keeping, "last_output")
    for model, shape in (
        (image_model(IMAGE_LAYERS["batch norm"]), IMAGE),
        (chain().append(nn.BatchNorm1d(3)), 2),
    ):
        before = {name: value.clone() for name, value in model.train().state_dict().items()}
        with pytest.raises(InputError, match=r"training mode.*eval\(\)"):
            read(model, input_shape=shape)
        assert model.training
        assert all(torch.equal(value, before[name]) for name, value in model.state_dict().items())


def test_a_module_is_read_from_a_copy_on_the_cpu():
    class Agent(nn.Module):
        def __init__(self):
            super().__init__()
            self.chain, self.lock, self.seen, self.device = chain(), threading.Lock(), [], "meta"
            self.step = self.shifted

        def shifted(self, x):
            self.seen.append(x)
            self.chain[0].weight.data = self.chain[0].weight.data.clamp(-0.1, 0.1)
            return x.to(self.device) + torch.ones(2, device=self.device)

        def forward(self, x):
            return self.chain(self.step(x))

    agent = Agent()
    before, random_state = agent.chain[0].weight.clone(), torch.get_rng_state()
    network = read(agent)
    assert not agent.seen and torch.equal(agent.chain[0].weight, before)
    with pytest.raises(InputError, match="training mode"):
        read(nn.Sequential(agent, nn.Dropout()))
    assert torch.equal(torch.get_rng_state(), random_state)
    agent.device = "cpu"
    assert_computes(network, agent)


def test_a_closure_does_not_reach_the_original():
    norm = nn.BatchNorm2d(2)
    model = Calling(lambda layers, x: norm(x))
    model.norm = norm
    with pytest.raises(InputError, match="training mode"):
        read(model, input_shape=IMAGE)
    assert norm.num_batches_tracked == 0 and (norm.running_var == 1).all()


def test_weights_that_are_missing_or_not_finite():
    with pytest.raises(InputError, match="no values yet"):
        read(nn.LazyLinear(2))
    model = chain()
    nn.init.constant_(model[2].bias, np.nan)
    with pytest.raises(InputError, match=r"'2\.bias' holds nan"):
        read(model)


def test_threads_read_at_once():
    models = [Between(function) for function in list(VECTOR_FUNCTIONS.values())[:4]]
    with ThreadPoolExecutor(4) as pool:
        networks = list(pool.map(read, models))
    for network, model in zip(networks, models, strict=True):
        assert_computes(network, model)
