"""Runs a function in float64 inside a float32 program, under any of the user's transformations.

`jax.enable_x64` holds only while a function is traced. The user's batching, differentiation and lowering
come later, and would round its insides to float32. So the function is one opaque primitive, and each
transformation makes another such primitive of the transformed function.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache, partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from jaxpoly._extraction import device

Program = Callable[..., Any]  # jitted, from arrays to a tree of arrays
Flags = tuple[bool, ...]

_cached = lru_cache(maxsize=256)  # the same program each time, so that JAX's caches know it


def sealed(function: Callable[..., Any], *arrays: Any, **static: Hashable) -> Any:
    """`function(*arrays, **static)` under `device.settings`.

    What goes in and out must be of types that the user's program has. The results are all floats, and then
    differentiable to any order, or none is.
    """
    leaves, structure = jax.tree.flatten(arrays)
    program = _flattened(function, structure, tuple(static.items()))
    results = jax.tree.structure(_shapes(program, [jax.typeof(leaf) for leaf in leaves]))
    return jax.tree.unflatten(results, _primitive.bind(*leaves, program=program))


@_cached
def _flattened(function: Callable[..., Any], structure: Any, static: tuple[tuple[str, Any], ...]) -> Program:
    return jax.jit(lambda *leaves: function(*structure.unflatten(leaves), **dict(static)))


@_cached
def _mapped(program: Program, axes: tuple[int | None, ...]) -> Program:
    return jax.jit(jax.vmap(program, axes))


@_cached
def _pushforward(program: Program, moving: Flags) -> Program:
    """Takes the arguments, then a tangent for each moving one."""

    def tangents(*arrays: Any) -> Any:
        primals, directions = arrays[: len(moving)], arrays[len(moving) :]
        along = partial(_run_with, program, moving, _pick(primals, moving, False))
        return jax.jvp(along, _pick(primals, moving, True), directions)[1]

    return jax.jit(tangents)


@_cached
def _pullback(program: Program, linear: Flags, types: tuple[Any, ...]) -> Program:
    """Takes the arguments in which the program is not linear, then a cotangent for each result."""

    def cotangents(*arrays: Any) -> Any:
        known = linear.count(False)
        origin = [jnp.zeros(*shaped) for shaped in types]
        return jax.vjp(partial(_run_with, program, linear, arrays[:known]), *origin)[1](list(arrays[known:]))

    return jax.jit(cotangents)


def _pick(items: Sequence[Any], flags: Flags, wanted: bool) -> tuple[Any, ...]:
    return tuple(item for item, flag in zip(items, flags, strict=True) if flag == wanted)


def _run_with(program: Program, flags: Flags, unflagged: Sequence[Any], *flagged: Any) -> list[Any]:
    supplies = iter(unflagged), iter(flagged)
    return _run(*(next(supplies[flag]) for flag in flags), program=program)


def _run(*arrays: Any, program: Program) -> list[Any]:
    with device.settings(), jax.disable_jit(False):
        return jax.tree.leaves(program(*arrays))


def _shapes(program: Program, types: Sequence[Any]) -> Any:
    with device.settings(), jax.disable_jit(False):
        return jax.eval_shape(program, *(jax.ShapeDtypeStruct(t.shape, t.dtype) for t in types))


def _types(*types: Any, program: Program) -> list[Any]:
    return [jax.core.ShapedArray(s.shape, s.dtype) for s in jax.tree.leaves(_shapes(program, types))]


def _lower(context: Any, *values: Any, program: Program) -> Any:
    """The barrier keeps XLA from fusing the user's arithmetic into ours, which could round it another way.

    It also keeps XLA from folding constants, which in jax 0.12.1 can swap the walls of a box.
    """

    def guarded(*arrays: Any) -> list[Any]:
        return _run(*jax.lax.optimization_barrier(arrays), program=program)

    with device.settings():
        return mlir.lower_fun(guarded)(context, *values)


def _batch(arrays: Sequence[Any], axes: Sequence[int | None], *, program: Program) -> tuple[Any, list[int]]:
    results = _primitive.bind(*arrays, program=_mapped(program, tuple(axes)))
    return results, [0] * len(results)


def _jvp(primals: Sequence[Any], tangents: Sequence[Any], *, program: Program) -> tuple[Any, Any]:
    results = _primitive.bind(*primals, program=program)
    moving = tuple(not isinstance(t, ad.Zero) and t.dtype != jax.dtypes.float0 for t in tangents)
    if not any(moving) or not jnp.issubdtype(results[0].dtype, jnp.floating):
        return results, [ad.Zero(jax.typeof(result).to_tangent_aval()) for result in results]
    directions = _pick(tangents, moving, True)
    return results, _primitive.bind(*primals, *directions, program=_pushforward(program, moving))


def _transpose(cotangents: Sequence[Any], *arrays: Any, program: Program) -> list[Any]:
    linear = tuple(map(ad.is_undefined_primal, arrays))
    types = tuple((array.aval.shape, array.aval.dtype) for array in _pick(arrays, linear, True))
    given = (*_pick(arrays, linear, False), *map(ad.instantiate_zeros, cotangents))
    pulled = iter(_primitive.bind(*given, program=_pullback(program, linear, types)))
    return [next(pulled) if flag else None for flag in linear]


_primitive = Primitive("jaxpoly")
_primitive.multiple_results = True
_primitive.def_impl(_run)
_primitive.def_abstract_eval(_types)
mlir.register_lowering(_primitive, _lower)
batching.primitive_batchers[_primitive] = _batch
ad.primitive_jvps[_primitive] = _jvp
ad.primitive_transposes[_primitive] = _transpose
