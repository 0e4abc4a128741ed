"""Reading a model whose weights are traced.

The builder needs numbers. So each unknown number gets a *mark*: a random float that stands in for it. A
marked draft never adds or multiplies two numbers, but keeps a linear step instead. So each entry of its
layers is a constant, a mark, or minus a mark, and the user's program puts the true numbers in their places.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from jaxpoly._float64.carriers import Bits, carried, in_float64, joined, widened
from jaxpoly._layers.labels import Chain
from jaxpoly._layers.layer import Layer
from jaxpoly._readers.builder.affine import Affine, Draft
from jaxpoly._readers.builder.layers import finish
from jaxpoly._readers.builder.refusals import unreadable
from jaxpoly._readers.builder.unknowns import Recipe, Unknown


class _Marked(Draft):
    folds = False

    def __init__(self, inputs: int, seed: int) -> None:
        super().__init__(inputs)
        self.unknowns: list[Unknown] = []
        self.marks = [np.zeros(0)]
        self._rng = np.random.default_rng(seed)

    def numbers(self, values: Any) -> Float[np.ndarray, " n"]:
        if not isinstance(values, Unknown):
            return np.asarray(values)
        self.unknowns.append(values)
        self.marks.append(self._rng.uniform(0.5, 1, len(values)))
        return self.marks[-1]


def traced_layers(run: Callable[[Draft], Affine], inputs: int) -> Chain:
    """`run` applies the model to the inputs of a draft. Two sets of marks show which entries are constant."""
    drafts = [_Marked(inputs, seed) for seed in (0, 1)]
    layers, again = (finish(run(draft)) for draft in drafts)
    arrays, others = ([array for layer in own for array in layer] for own in (layers, again))
    if [array.shape for array in arrays] != [array.shape for array in others]:
        raise _depends_on_values()
    marks, other_marks = (np.concatenate(draft.marks) for draft in drafts)
    unknown = [i for i, array in enumerate(arrays) if not np.array_equal(array, others[i])]
    if not unknown:
        return layers

    entries, other_entries = (np.concatenate([own[i].ravel() for i in unknown]) for own in (arrays, others))
    constants = np.unique(entries[entries == other_entries])
    table, other_table = (np.concatenate([own, -own, constants]) for own in (marks, other_marks))
    # As one complex number, a pair of marks is too long to be like another by chance.
    keys, wanted = table + 1j * other_table, entries + 1j * other_entries
    order = np.argsort(keys)
    places = order.take(np.searchsorted(keys[order], wanted), mode="clip")
    if (keys[places] != wanted).any():
        raise _depends_on_values()

    recipe, traced = Recipe.of(drafts[0].unknowns)
    ends = np.cumsum([arrays[i].size for i in unknown])[:-1]
    parts = zip(np.split(places.astype(np.int32), ends), unknown, strict=True)
    shaped = [part.reshape(arrays[i].shape) for part, i in parts]
    filled = in_float64(_filled, traced, carried(constants), shaped, recipe=recipe)
    for i, array in zip(unknown, filled, strict=True):
        arrays[i] = array
    return Chain((Layer(*arrays[i : i + 3]) for i in range(0, len(arrays), 3)), layers.labels)


def _filled(
    traced: Sequence[Any], constants: Bits, places: Sequence[Int[Any, "..."]], *, recipe: Recipe
) -> list[Float[Any, "..."]]:
    numbers = joined(recipe(traced))
    table = jnp.concatenate([numbers, -numbers, widened(constants)])
    return [table.at[own].get(mode="promise_in_bounds", wrap_negative_indices=False) for own in places]


def _depends_on_values() -> Exception:
    return unreadable(
        "only the values of its traced weights could show that it is continuous",
        "Compute each array once, and compare the very array that you then choose, as in where(z > 0, z, 0).",
    )
