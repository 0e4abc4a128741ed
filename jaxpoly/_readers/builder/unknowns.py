"""Arrays that are worked out from traced weights alone, known only when the user's program runs."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np


@dataclass(eq=False)
class Unknown:
    """`function(*arguments)`. With no function, it is the traced array that is its one argument.

    `sample` is what it would be for some made-up weights. That shows its shape, and whether a curve jumps.
    """

    function: Callable[..., Any] | None
    arguments: tuple[Any, ...]
    sample: Any

    @classmethod
    def traced(cls, array: Any, rng: np.random.Generator) -> "Unknown":
        return cls(None, (array,), rng.uniform(0.5, 1, array.shape).astype(array.dtype))

    def __len__(self) -> int:
        return len(self.sample)


def sample_of(value: Any) -> Any:
    return value.sample if isinstance(value, Unknown) else value


def derived(function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls a function now, or if an argument is unknown, later. It must then take JAX's arrays too."""
    sample = function(*map(sample_of, arguments))
    if sample is None or not any(isinstance(argument, Unknown) for argument in arguments):
        return sample
    return Unknown(function, arguments, sample)


class _Result(NamedTuple):
    place: int  # among the traced arrays, and then the results of the steps


@dataclass(frozen=True)
class Recipe:
    """How to work out some unknowns. It holds no tracer, and equal recipes share their compiled programs."""

    steps: list[tuple[Callable[..., Any], list[Any]]] = field(compare=False)
    wanted: tuple[int, ...]
    content: Hashable  # of the steps

    @classmethod
    def of(cls, unknowns: Sequence[Unknown]) -> tuple["Recipe", list[Any]]:
        """It comes with the traced arrays that it takes."""
        order: dict[Unknown, None] = {}

        def visit(value: Any) -> None:
            if isinstance(value, Unknown) and value not in order:
                for argument in value.arguments:
                    visit(argument)
                order[value] = None

        for unknown in unknowns:
            visit(unknown)
        traced = [own for own in order if own.function is None]
        made = [own for own in order if own.function is not None]
        results = {own: _Result(i) for i, own in enumerate(traced + made)}
        steps: Any = [
            (own.function, [results[a] if isinstance(a, Unknown) else a for a in own.arguments])
            for own in made
        ]
        leaves, structure = jax.tree.flatten(steps)
        content = structure, *map(_content_of, leaves)
        wanted = tuple(results[own].place for own in unknowns)
        return cls(steps, wanted, content), [own.arguments[0] for own in traced]

    def __call__(self, traced: Sequence[Any]) -> list[Any]:
        results = list(traced)
        for function, arguments in self.steps:
            results.append(function(*(results[a.place] if isinstance(a, _Result) else a for a in arguments)))
        return [results[index] for index in self.wanted]


def _content_of(leaf: Any) -> Hashable:
    return (leaf.shape, leaf.dtype, leaf.tobytes()) if isinstance(leaf, np.ndarray) else leaf
