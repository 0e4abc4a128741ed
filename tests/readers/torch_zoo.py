"""Small PyTorch models with each operation, for the readers of PyTorch and of ONNX."""

import numpy as np
import pytest
from readers.model_zoo import assert_close, points

torch = pytest.importorskip("torch")
nn = torch.nn
F = nn.functional


class Between(nn.Module):
    """Two dense layers, with any function of the first one's output and of the input between them."""

    def __init__(self, function):
        super().__init__()
        torch.manual_seed(0)
        self.first = nn.Linear(2, 4)
        self.function = function
        self.last = nn.Linear(4, 1)

    def forward(self, x):
        return self.last(self.function(self.first(x), x))


def in_place(h, x):
    out = torch.zeros_like(h)
    out[:, :2] = x
    out[:, 1:] += h[:, 1:]
    out[:, 2].relu_()
    return out.mul_(2)


def masked(h, x):
    hidden = torch.tensor([True, False, False, True])
    return h + h.masked_fill(hidden, -torch.inf).max(1, keepdim=True).values


VECTOR_FUNCTIONS = {
    "skip": lambda h, x: h + h.relu(),
    "concatenated": lambda h, x: torch.cat([h.relu()[:, :2], x], 1),
    "normalised": lambda h, x: ((h - torch.arange(4.0)) / 0.3).abs(),
    "leaky": lambda h, x: 1 - F.leaky_relu(h, 0.2),
    "prelu": lambda h, x: F.prelu(h, torch.tensor([0.1, -1, 0, 2])),
    "clamp": lambda h, x: h.clamp(-0.5, 0.7) + h.clamp(min=0.1) + h.clamp_max(0),
    "relu6": lambda h, x: F.relu6(4 * h) + F.hardtanh(h) + F.hardsigmoid(4 * h),
    "soft threshold": lambda h, x: F.softshrink(h, 0.25),
    "where": lambda h, x: torch.where(h > 0, h, 0.1 * h) + h * (h <= 0).float() + h * h.sign(),
    "interval": lambda h, x: torch.where((h > -0.5) & ~(h >= 0.5), h, 0.5 * h.sign()),
    "maxout": lambda h, x: h.view(-1, 2, 2).amax(2).repeat(1, 2) + torch.minimum(h, h.flip(1)),
    "indexed": lambda h, x: h.relu()[:, [3, 0, 0, 1]] + h.roll(1, 1),
    "chunks": lambda h, x: torch.stack([torch.max(*h.chunk(2, 1)), x], 2).flatten(1),
    "sums": lambda h, x: (h - h.mean(1, keepdim=True)).relu().cumsum(1) + x.abs().sum(1, keepdim=True),
    "einsum": lambda h, x: torch.einsum(
        "bij,jk->bki", h.abs().view(-1, 2, 2), torch.ones(2, 2).triu()
    ).flatten(1),
    "padded": lambda h, x: F.pad(h.relu()[:, :2], (1, 1), value=0.5),
    "l1 norm": lambda h, x: h - h.norm(1, 1, keepdim=True),
    "wider float": lambda h, x: h.double().relu().float(),
    "in place": in_place,
    "masked maximum": masked,
}

IMAGE = (2, 5, 6)
IMAGE_LAYERS = {
    "convolution": lambda: nn.Conv2d(2, 3, (2, 3), stride=(2, 1), padding=1),
    "dilated groups": lambda: nn.Conv2d(2, 4, 2, dilation=2, groups=2, bias=False),
    "same": lambda: nn.Conv2d(2, 2, 2, padding="same"),
    "reflected": lambda: nn.Conv2d(2, 2, 3, padding=1, padding_mode="reflect"),
    "circular": lambda: nn.Conv2d(2, 2, 3, padding=1, padding_mode="circular"),
    "transposed": lambda: nn.ConvTranspose2d(2, 3, 3, stride=2, padding=1, output_padding=1),
    "one axis": lambda: nn.Sequential(nn.Flatten(2), nn.Conv1d(2, 2, 3), nn.MaxPool1d(3), nn.AvgPool1d(2)),
    "batch norm": lambda: nn.BatchNorm2d(2, eps=0.1),
    "maximum": lambda: nn.MaxPool2d(2),
    "overhanging maximum": lambda: nn.MaxPool2d(3, 2, 1, ceil_mode=True),
    "average": lambda: nn.AvgPool2d(3, 2, 1, count_include_pad=False),
    "overhanging average": lambda: nn.AvgPool2d(3, 2, 1, ceil_mode=True),
    "global": lambda: nn.Sequential(nn.AdaptiveMaxPool2d((5, 3)), nn.AdaptiveAvgPool2d(1)),
    "nearest": lambda: nn.Upsample(scale_factor=2),
    "bilinear": lambda: nn.Upsample((3, 7), mode="bilinear"),
    "dropout": lambda: nn.Dropout2d(),
}


def image_model(layer):
    torch.manual_seed(0)
    model = nn.Sequential(layer(), nn.ReLU(), nn.Flatten(), nn.LazyLinear(2))
    model(torch.randn(3, *IMAGE) + 1)  # This also moves a BatchNorm's statistics.
    return model.eval()


def chain():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(2, 4), nn.ReLU(), nn.Linear(4, 3))


def assert_computes(network, module, shape=(2,)):
    x = points(int(np.prod(shape)), 30)
    assert_close(network(x), module(torch.tensor(x).reshape(-1, *shape)).detach())
