"""The suite of convolutional models near photographs. It needs PyTorch, scikit-learn and Pillow.

ResNet-18 also needs huggingface_hub and safetensors, and downloads timm's trained weights.
"""

from importlib.util import find_spec
from typing import Any

import numpy as np

import jaxpoly
from benchmarks.common import Options, Table, isolated, peak_memory_gb, timed

# The images' size and the square's radius. None stands for the line between two photographs.
CASES = {
    "CNN, square": (32, 0.3),
    "CNN, line": (32, None),
    "ResNet-18, 64": (64, 0.1),
    "ResNet-18, 224": (224, 0.01),
}


def _cnn() -> Any:
    import torch
    from torch import nn

    torch.manual_seed(0)
    shapes = (3, 16, 3, 1), (16, 32, 3, 2), (32, 32, 3, 2)
    body = [part for shape in shapes for part in (nn.Conv2d(*shape, padding=1), nn.ReLU())]
    return nn.Sequential(*body, nn.Flatten(), nn.Linear(2048, 10))


def _resnet() -> Any:
    """Written as a function of the checkpoint's arrays."""
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file
    from torch import nn
    from torch.nn import functional

    arrays = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))

    def normed(x: Any, convolution: str, norm: str, stride: int) -> Any:
        filters = arrays[f"{convolution}.weight"]
        y = functional.conv2d(x, filters, None, stride, filters.shape[-1] // 2)
        return functional.batch_norm(
            y, *(arrays[f"{norm}.{a}"] for a in ("running_mean", "running_var", "weight", "bias"))
        )

    def block(x: Any, name: str) -> Any:
        stride = 2 if f"{name}downsample.0.weight" in arrays else 1
        skip = x if stride == 1 else normed(x, f"{name}downsample.0", f"{name}downsample.1", stride)
        y = normed(x, f"{name}conv1", f"{name}bn1", stride).relu()
        return (skip + normed(y, f"{name}conv2", f"{name}bn2", 1)).relu()

    class ResNet(nn.Module):
        def forward(self, x: Any) -> Any:
            x = functional.max_pool2d(normed(x, "conv1", "bn1", 2).relu(), 3, 2, 1)
            for i in range(8):
                x = block(x, f"layer{1 + i // 2}.{i % 2}.")
            return functional.linear(x.mean((2, 3)), arrays["fc.weight"], arrays["fc.bias"])

    return ResNet()


def _photographs(size: int) -> np.ndarray:
    """scikit-learn's two, and the second one mirrored."""
    import torch
    from sklearn.datasets import load_sample_images

    large = torch.tensor(np.stack(load_sample_images().images).transpose(0, 3, 1, 2) / 255)
    first, second = (torch.nn.functional.adaptive_avg_pool2d(large, size).numpy() - 0.45) / 0.225
    return np.stack([first, second, second[..., ::-1]])


def _case(name: str) -> tuple[Any, ...]:
    size, radius = CASES[name]
    model, images = _cnn() if name.startswith("CNN") else _resnet(), _photographs(size)
    if radius is None:
        reading, network = timed(lambda: jaxpoly.slice_through(model, images[:2], domain="hull"))
    else:
        reading, network = timed(jaxpoly.slice_around, model, images[0], images[1:] - images[0], radius)
    cutting, regions = timed(lambda: jaxpoly.complex_of(network).num_regions)
    return sum(network.widths[1:-1]), regions, reading, cutting, peak_memory_gb()


def vision(options: Options) -> None:
    if missing := [name for name in ("torch", "sklearn", "PIL") if not find_spec(name)]:
        return print(f"\nThe vision suite needs {', '.join(missing)}.")
    table = Table(
        "From a PyTorch model to its number of regions near a photograph, in a new process.",
        *("case", "neurons kept", "regions", "reading s", "complex s", "peak GB"),
    )
    can_download = find_spec("huggingface_hub") and find_spec("safetensors")
    for name in options.rows(CASES):
        table.row(name, *isolated(_case, name) if can_download or name.startswith("CNN") else [None] * 5)
