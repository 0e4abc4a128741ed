"""Runs a function in float64 inside a float32 program, under any of the user's transformations.

`jax.enable_x64` holds only while a function is traced. The user's batching, differentiation and lowering
come later, and would round its insides to float32. So the function is one opaque primitive, and each
transformation makes another such primitive of the transformed function.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jax.sharding import get_abstract_mesh, use_abstract_mesh

from jaxpoly import _forks

Flags = tuple[bool, ...]
Type = jax.ShapeDtypeStruct

_cached = lru_cache(maxsize=256)  # the same program each time, so that JAX's caches know it


@contextmanager
def settings() -> Iterator[None]:
    """What the kernel needs of JAX, for this thread and this block alone. Idle lanes hold NaN."""
    with (
        jax.enable_x64(True),
        jax.default_matmul_precision("highest"),
        jax.debug_nans(False),
        jax.debug_infs(False),
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
    ):
        yield


class Computation(NamedTuple):
    run: Callable[..., Any]  # jitted, from arrays to a tree of arrays
    types: Callable[..., Any]  # from the arguments' types to a tree of the results' types
    in_turn: bool


def sealed(
    function: Callable[..., Any], *arrays: Any, like: Any = None, in_turn: bool = False, **static: Hashable
) -> Any:
    """`function(*arrays, **static)` under `settings`.

    What goes in and out must be of types that the user's program has. The results are all floats, and then
    differentiable to any order, or none is.

    Args:
        like: a tree with the shapes and dtypes of the results. Given that, the function is not even traced
            unless the user's program needs what it gives.
        in_turn: under `vmap`, take one member at a time. Each then skips what it does not need, and they
            all use the same memory.
    """
    _forks.require_jax("A call with size=, or a differentiable bar,")
    leaves, structure = jax.tree.flatten(arrays)
    declared = None if like is None else (_types_of(jax.tree.leaves(like)), jax.tree.structure(like))
    computation = _flattened(function, structure, tuple(static.items()), declared, in_turn)
    results = jax.tree.structure(computation.types(*_types_of(map(jax.typeof, leaves))))
    return jax.tree.unflatten(results, _primitive.bind(*leaves, computation=computation))


@_cached
def _flattened(
    function: Callable[..., Any],
    structure: Any,
    static: tuple[tuple[str, Any], ...],
    declared: tuple[tuple[Type, ...], Any] | None,
    in_turn: bool,
) -> Computation:
    run = jax.jit(lambda *leaves: function(*structure.unflatten(leaves), **dict(static)))

    def types(*arguments: Type) -> Any:
        if declared is not None:
            leaves, results = declared
            return results.unflatten(leaves)
        with _inside():
            return run.eval_shape(*arguments)

    return Computation(run, types, in_turn)


@_cached
def _mapped(computation: Computation, axes: tuple[int | None, ...]) -> Computation:
    is_mapped = tuple(axis is not None for axis in axes)

    def one_by_one(*arrays: Any) -> Any:
        pairs = _pick(list(zip(arrays, axes, strict=True)), is_mapped, True)
        run_one = partial(_run_with, computation, is_mapped, _pick(arrays, is_mapped, False))
        return jax.lax.map(lambda own: run_one(*own), [jnp.moveaxis(array, axis, 0) for array, axis in pairs])

    def types(*arguments: Type) -> Any:
        pairs = list(zip(arguments, axes, strict=True))
        count = next(whole.shape[axis] for whole, axis in pairs if axis is not None)
        own = [
            whole if axis is None else Type(whole.shape[:axis] + whole.shape[axis + 1 :], whole.dtype)
            for whole, axis in pairs
        ]
        return jax.tree.map(lambda one: Type((count, *one.shape), one.dtype), computation.types(*own))

    run = one_by_one if computation.in_turn else jax.vmap(computation.run, axes)
    return Computation(jax.jit(run), types, computation.in_turn)


@_cached
def _pushforward(computation: Computation, moving: Flags) -> Computation:
    """Takes the arguments, then a tangent for each moving one."""

    def tangents(*arrays: Any) -> Any:
        primals = arrays[: len(moving)]
        along = partial(_run_with, computation, moving, _pick(primals, moving, False))
        return jax.jvp(along, _pick(primals, moving, True), arrays[len(moving) :])[1]

    return Computation(
        jax.jit(tangents), lambda *types: computation.types(*types[: len(moving)]), computation.in_turn
    )


@_cached
def _pullback(computation: Computation, linear: Flags, types: tuple[Type, ...]) -> Computation:
    """Takes the arguments in which the program is not linear, then a cotangent for each result."""

    def cotangents(*arrays: Any) -> Any:
        known = linear.count(False)
        origin = [jnp.zeros(shaped.shape, shaped.dtype) for shaped in types]
        return jax.vjp(partial(_run_with, computation, linear, arrays[:known]), *origin)[1](
            list(arrays[known:])
        )

    return Computation(jax.jit(cotangents), lambda *_: types, computation.in_turn)


def _pick(items: Sequence[Any], flags: Flags, wanted: bool) -> tuple[Any, ...]:
    return tuple(item for item, flag in zip(items, flags, strict=True) if flag == wanted)


def _run_with(computation: Computation, flags: Flags, unflagged: Sequence[Any], *flagged: Any) -> list[Any]:
    supplies = iter(unflagged), iter(flagged)
    return _run(*(next(supplies[flag]) for flag in flags), computation=computation)


def _run(*arrays: Any, computation: Computation) -> list[Any]:
    with _inside():
        return jax.tree.leaves(computation.run(*arrays))


@contextmanager
def _inside() -> Iterator[None]:
    """JAX's caches tell no mesh from the empty one that lowering sets, and would trace everything twice."""
    with settings(), jax.disable_jit(False), use_abstract_mesh(get_abstract_mesh()):
        yield


def _types_of(values: Iterable[Any]) -> tuple[Type, ...]:
    return tuple(Type(value.shape, value.dtype) for value in values)


def _abstract(*arguments: Any, computation: Computation) -> list[Any]:
    results = jax.tree.leaves(computation.types(*_types_of(arguments)))
    return [jax.core.ShapedArray(result.shape, result.dtype) for result in results]


def _lower(context: Any, *values: Any, computation: Computation) -> Any:
    """The barrier keeps XLA from fusing the user's arithmetic into ours, which could round it another way.

    It also keeps XLA from folding constants, which in jax 0.12.1 can swap the walls of a box.
    """

    def guarded(*arrays: Any) -> list[Any]:
        return _run(*jax.lax.optimization_barrier(arrays), computation=computation)

    with settings():
        return mlir.lower_fun(guarded)(context, *values)


def _batch(
    arrays: Sequence[Any], axes: Sequence[int | None], *, computation: Computation
) -> tuple[Any, list[int]]:
    results = _primitive.bind(*arrays, computation=_mapped(computation, tuple(axes)))
    return results, [0] * len(results)


def _jvp(primals: Sequence[Any], tangents: Sequence[Any], *, computation: Computation) -> tuple[Any, Any]:
    results = _primitive.bind(*primals, computation=computation)
    moving = tuple(not isinstance(t, ad.Zero) and t.dtype != jax.dtypes.float0 for t in tangents)
    if not any(moving) or not jnp.issubdtype(results[0].dtype, jnp.floating):
        return results, [ad.Zero(jax.typeof(result).to_tangent_aval()) for result in results]
    directions = _pick(tangents, moving, True)
    return results, _primitive.bind(*primals, *directions, computation=_pushforward(computation, moving))


def _transpose(cotangents: Sequence[Any], *arrays: Any, computation: Computation) -> list[Any]:
    linear = tuple(map(ad.is_undefined_primal, arrays))
    types = _types_of(array.aval for array in _pick(arrays, linear, True))
    given = (*_pick(arrays, linear, False), *map(ad.instantiate_zeros, cotangents))
    pulled = iter(_primitive.bind(*given, computation=_pullback(computation, linear, types)))
    return [next(pulled) if flag else None for flag in linear]


_primitive = Primitive("jaxpoly")
_primitive.multiple_results = True
_primitive.def_impl(_run)
_primitive.def_abstract_eval(_abstract)
mlir.register_lowering(_primitive, _lower)
batching.primitive_batchers[_primitive] = _batch
ad.primitive_jvps[_primitive] = _jvp
ad.primitive_transposes[_primitive] = _transpose
