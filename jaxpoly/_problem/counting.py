"""What the kernel needs to know of a problem in order to count its cells from its vertices."""

from types import ModuleType
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxpoly._kernel import WORD, Question
from jaxpoly._problem.problem import Problem


def question_for(problem: Problem, *, hidden: bool, xp: ModuleType = np) -> Question:
    """What the kernel needs in order to count the cells of a problem without axes from its vertices.

    With `hidden`, they are those of the hidden neurons alone. The height is a sum of positive multiples of
    the walls and of the seeds' sizes, so it grows along every ray.
    """
    columns = problem.columns
    d = columns.dimension
    words = columns.layout.words
    first = problem.layers[0]
    equations = xp.concatenate([first.kernel, first.bias[..., None, :]], -2).mT
    chosen = xp.take_along_axis(equations, problem.seeds[..., None], -2)
    seeds = _weighted(chosen, 0, xp)
    walls = _weighted(problem.domain.walls, 1, xp)
    # A domain with d seeds has no walls, or none with a normal.
    padding = xp.zeros((*problem.batch, d, d + 1))
    terms = xp.concatenate([seeds, walls.sum(-2, keepdims=True), padding], -2)[..., :d, :]
    sizes = (xp.abs(seeds).sum(-2) + xp.abs(walls).sum(-2)).reshape(-1, d + 1)
    rounding = (columns.walls + 2 * d + 8) * 2.0**-52 * sizes + 2.0**-900
    if problem.errors is not None:  # the seeds' factors are below 2
        errors = xp.take_along_axis(problem.errors[0].mT, problem.seeds[..., None], -2)
        rounding += (
            (2.02 * errors / xp.abs(chosen[..., :-1]).max(-1, keepdims=True)).sum(-2).reshape(-1, d + 1)
        )
    return Question(
        end_bit=np.int32(columns.head_bits[0] if hidden else WORD * words),
        beaten_by=np.zeros((2, 0, words), np.uint32) if hidden or columns.outputs == 1 else columns.beaten_by,
        terms=terms.reshape(-1, d, d + 1),
        slopes=1.01 * sizes[:, :d].sum(1),
        rounding=rounding,
    )


def _weighted(equations: Float[Any, "*batch n d+1"], seed: int, xp: ModuleType) -> Float[Any, "*batch n d+1"]:
    """By factors in no simple ratio, so that whole-number weights make no edge level."""
    factors = np.random.default_rng(seed).uniform(1, 2, (equations.shape[-2], 1))
    steepness = xp.abs(equations[..., :-1]).max(-1, keepdims=True)
    return xp.where(steepness > 0, equations * (factors / steepness), 0)
