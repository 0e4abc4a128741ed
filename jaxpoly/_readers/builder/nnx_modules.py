"""Tracing a function that closes over NNX modules, without harm to them.

`nnx.jit` and its relatives write a module back by emptying and refilling it. Inside any JAX trace the
refilling fails, and the user would be left with a model that has lost its weights.
"""

import contextlib
import gc
import sys
from collections.abc import Callable, Iterator
from typing import Any

from jaxpoly._errors import InputError


def copy_of(f: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """A module is called through a copy made inside the trace, which it is free to update."""
    nnx = sys.modules.get("flax.nnx")
    return nnx.clone(f) if nnx and isinstance(f, nnx.Module) else f


@contextlib.contextmanager
def keeping_modules() -> Iterator[None]:
    """Refill the NNX modules that a failed trace has emptied, and name the cause.

    `nnx.jit` and its relatives write a module back by emptying and refilling it. Inside any JAX trace the
    refilling fails, and the user would be left with a model that has lost its weights.
    """
    saved = [(module, dict(vars(module))) for module in _live_modules()]
    try:
        yield
    except InputError as error:
        emptied = [(module, fields) for module, fields in saved if fields.keys() - vars(module).keys()]
        for module, fields in emptied:
            vars(module).update(fields)
        if not emptied and type(error.__cause__).__name__ != "TraceContextError":
            raise
        raise InputError(
            "The function updates an NNX module that it closes over, as nnx.jit and training mode do. Pass "
            "the module itself in eval mode, or call nnx.clone(module) inside the function."
        ) from error


def _live_modules() -> list[Any]:
    """All of them, since a function can reach one by any path."""
    if not (nnx := sys.modules.get("flax.nnx")):
        return []
    kinds = _subclasses(nnx.Pytree)
    return [item for item in gc.get_objects() if type(item) in kinds]


def _subclasses(kind: type) -> set[type]:
    return {kind}.union(*map(_subclasses, kind.__subclasses__()))
