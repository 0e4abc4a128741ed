"""PyTorch modules, read by watching one forward pass. They have no jaxpr, so only plain chains are read."""

import sys
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from jaxpoly._errors import InputError
from jaxpoly._layers.arrays import read_weights
from jaxpoly._layers.layer import Layer

_QUERIES = {"__get__", "__len__", "dim", "size", "numel", "is_floating_point", "is_contiguous"}
_RESHAPES = {"flatten", "view", "reshape", "squeeze", "unsqueeze", "contiguous", "clone", "detach"}
_CASTS = {"float", "double", "to", "type_as"}


def is_torch_module(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.nn.Module)


def read_torch_module(module: Any) -> list[Layer]:
    import torch

    # Calling a normalisation in training mode would update its statistics, so it is refused before the call.
    for name, part in module.named_modules():
        if getattr(part, "track_running_stats", False) and part.training:
            raise _unreadable(f"has the {type(part).__name__} '{name}' in training mode: call eval() first")
    failure = None
    for size, weight in {p.shape[1]: p for p in module.parameters() if p.ndim == 2}.items():
        chain = _Chain(weight.new_zeros(1, size))
        try:
            with torch.no_grad(), _watcher()(chain):
                return chain.finish(module(chain.current))
        except InputError:
            raise
        except Exception as error:  # The user's code may raise anything.
            failure = failure or error
    raise _unreadable(
        f"cannot be called on a batch of vectors ({failure or 'it has no Linear layer'})"
    ) from failure


def _unreadable(reason: str) -> InputError:
    return InputError(
        f"The PyTorch module {reason}. Only a chain of Linear, BatchNorm1d, ReLU, LeakyReLU, PReLU and abs "
        "is read from PyTorch. Write any other piecewise linear model in JAX, for Network.from_function."
    )


@cache
def _watcher() -> type:
    from torch.overrides import TorchFunctionMode

    class Watcher(TorchFunctionMode):
        def __init__(self, chain: _Chain) -> None:
            super().__init__()
            self.chain = chain

        def __torch_function__(self, function: Any, _: Any, args: tuple = (), kwargs: Any = None) -> Any:
            return self.chain.call(function, args, kwargs or {})

    return Watcher


class _Chain:
    """The layers so far, and the affine map from the last of them to the tensor `current`."""

    def __init__(self, x: Any) -> None:
        self.current, self.seen = x, [x]
        self.layers: list[Layer] = []
        self.pending: tuple[np.ndarray, np.ndarray] | None = None

    def call(self, function: Callable[..., Any], args: tuple, kwargs: dict[str, Any]) -> Any:
        name = getattr(function, "__name__", repr(function))
        operands = [*args, *kwargs.values()]
        operands += [item for operand in operands if isinstance(operand, list | tuple) for item in operand]
        tracked = [operand for operand in operands if any(operand is tensor for tensor in self.seen)]
        result = function(*args, **kwargs)
        if not tracked or (name in _QUERIES and not hasattr(result, "requires_grad")):
            return result
        if len(tracked) > 1 or not args or args[0] is not self.current:
            raise _unreadable(f"branches or has a skip connection, at '{name}'")
        self._record(name.removesuffix("_"), [*args[1:], *kwargs.values()], kwargs, result)
        self.current = result
        self.seen.append(result)
        return result

    def finish(self, output: Any) -> list[Layer]:
        if output is not self.current:
            raise _unreadable("does not return the result of its last layer alone")
        return [*self.layers, Layer(*self._take_pending(), np.zeros(0))]

    def _record(self, name: str, options: list[Any], kwargs: dict[str, Any], result: Any) -> None:
        if name == "linear" and self.current.numel() == self.current.shape[-1]:
            self._linear(*options)
        elif name in ("relu", "abs", "__abs_"):
            self._bend(0.0 if name == "relu" else -1.0)
        elif name == "leaky_relu":
            self._bend(kwargs.get("negative_slope", options[0] if options else 0.01))
        elif name == "prelu":
            self._bend(read_weights(options[0], "PReLU's weight"))
        elif name == "batch_norm" and self.current.ndim == 2 and not kwargs["training"]:
            self._normalise(options[0], options[1], kwargs["weight"], kwargs["bias"], kwargs["eps"])
        elif name == "dropout":
            if kwargs.get("training", True) and kwargs.get("p", True):
                raise _unreadable("applies 'dropout' in training mode: call its eval() first")
        elif name not in _RESHAPES | _CASTS or not result.is_floating_point():
            raise _unreadable(f"applies '{name}'")

    def _linear(self, weight: Any, bias: Any = None) -> None:
        name = f"Linear layer {len(self.layers)}"
        kernel = read_weights(weight, f"The weight of {name}").T.copy()
        offset = np.zeros(kernel.shape[1]) if bias is None else read_weights(bias, f"The bias of {name}")
        if self.pending is not None:
            kernel, offset = self.pending[0] @ kernel, self.pending[1] @ kernel + offset
        self.pending = kernel, offset

    def _normalise(self, mean: Any, variance: Any, gain: Any, shift: Any, epsilon: float) -> None:
        mean, variance, gain, shift = (
            default if array is None else read_weights(array, f"A BatchNorm of layer {len(self.layers)}")
            for array, default in ((mean, 0), (variance, 1), (gain, 1), (shift, 0))
        )
        kernel, bias = self._take_pending()
        scale = gain / np.sqrt(variance + epsilon)
        self.pending = kernel * scale, (bias - mean) * scale + shift

    def _bend(self, slope: float | np.ndarray) -> None:
        kernel, bias = self._take_pending()
        self.layers.append(Layer(kernel, bias, np.broadcast_to(slope, bias.shape).astype(np.float64)))

    def _take_pending(self) -> tuple[np.ndarray, np.ndarray]:
        size = self.current.numel()
        pending, self.pending = self.pending, None
        return pending or (np.eye(size), np.zeros(size))
