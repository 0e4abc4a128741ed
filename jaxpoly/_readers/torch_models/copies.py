"""A PyTorch module's stand-in on the CPU, so that reading needs no device and cannot change the module."""

import contextlib
import copy
import sys
from collections.abc import Iterator
from functools import partial
from types import MethodType
from typing import Any


@contextlib.contextmanager
def copy_on_cpu(module: Any) -> Iterator[Any]:
    """Within the block, operators run on the CPU even if `forward` names a device or reaches the original."""
    import torch
    from torch.utils._python_dispatch import TorchDispatchMode
    from torch.utils._pytree import tree_map

    memo: dict[int, Any] = {}  # What stands for each object in the copy, as `deepcopy` takes it.
    seen: dict[int, Any] = {}  # This keeps the originals alive, so that no other object gets their ids.
    _prepare([module, *module.parameters(), *module.buffers()], memo, seen)

    def moved(value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return memo.get(id(value), value).cpu()
        return torch.device("cpu") if isinstance(value, torch.device) else value

    class OnCpu(TorchDispatchMode):
        def __torch_dispatch__(self, operator: Any, _: Any, args: tuple = (), kwargs: Any = None) -> Any:
            return operator(*tree_map(moved, args), **tree_map(moved, kwargs or {}))

    stand_in = copy.deepcopy(module, memo)
    with torch.random.fork_rng(devices=[]), OnCpu():
        yield stand_in


def _prepare(value: Any, memo: dict[int, Any], seen: dict[int, Any]) -> None:
    """Copy the tensors to the CPU. Share what is no part of the model, such as a logger or a trainer."""
    import torch

    if id(value) in seen:
        return
    seen[id(value)] = value
    if isinstance(value, torch.Tensor):
        tensor = value.detach().to("cpu", copy=True)
        memo[id(value)] = torch.nn.Parameter(tensor, False) if type(value) is torch.nn.Parameter else tensor
        vars(memo[id(value)]).update(vars(value))
    elif isinstance(value, getattr(sys.modules.get("keras"), "Layer", ())):  # It copies itself by saving.
        memo[id(value)] = value
    elif isinstance(value, torch.nn.Module | dict | list | tuple):
        parts = vars(value) if isinstance(value, torch.nn.Module) else value
        if not isinstance(value, torch.jit.ScriptModule | torch.fx.GraphModule):
            for part in parts.values() if isinstance(parts, dict) else parts:
                _prepare(part, memo, seen)
    elif not isinstance(value, MethodType | partial):
        memo[id(value)] = value
