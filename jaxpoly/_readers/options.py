"""What a caller can say about a model, beyond what the model shows."""

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from jaxpoly._arguments import is_index
from jaxpoly._errors import InputError
from jaxpoly._layers.frame import Frame

Shape = tuple[int, ...]

GIVE_SHAPE = (
    "Give the shape of one input, without a batch axis, as in Network.from_params(model, "
    "input_shape=(1, 28, 28)), or --input-shape 1,28,28 on the command line."
)


class Options(NamedTuple):
    """How to read a model."""

    input_shape: Shape | None = None  # Of one input. None leaves it to the model to show.
    logits: bool = False  # Whether to drop a final sigmoid, tanh, softmax or log-softmax.
    frame: Frame | None = None  # The slice whose coordinates are to be the network's inputs.


def read_options(input_shape: Any, logits: Any, frame: Frame | None = None) -> Options:
    if not isinstance(logits, bool | np.bool_):
        raise InputError(f"logits must be True or False, but got {logits!r}.")
    return Options(None if input_shape is None else read_shape(input_shape), bool(logits), frame)


def read_shape(shape: Any) -> Shape:
    sizes = tuple(shape) if isinstance(shape, tuple | list) else (shape,)
    if not all(is_index(size) and size > 0 for size in sizes):
        raise InputError(f"input_shape must be the shape of one input, such as (2,), but got {shape!r}.")
    return tuple(map(int, sizes))


class Feed(NamedTuple):
    """The array that a model is called with."""

    shape: Shape  # When it holds one input.
    batch: int = 1  # How many inputs the model insists on, along the first axis.

    @property
    def full_shape(self) -> Shape:
        return (self.batch, *self.shape[1:]) if self.batch > 1 else self.shape


def find_feed(declared: Sequence[int | None], given: Shape | None, *, first_output_axis: int | None) -> Feed:
    """How to call a model that declares the shape of its input, with None for each size that it leaves open.

    The first axis is a batch if it is open, or if the output starts with an axis of the same size.
    """
    sizes = list(declared)
    batch = 1
    if sizes and sizes[0] is None:
        sizes[0] = 1 if len(sizes) > 1 else None
    elif len(sizes) > 1 and sizes[0] == first_output_axis and given != tuple(sizes):
        batch = sizes[0] or 1
        sizes[0] = 1
    if None not in sizes:
        shape = tuple(size or 0 for size in sizes)
        if given is None or _is_same_input(shape, given):
            return Feed(shape, batch)
    elif given is None:
        raise InputError(f"The model leaves the shape of its input open, as {tuple(declared)}. {GIVE_SHAPE}")
    for shape in (1, *given), given:
        if len(shape) == len(sizes) and all(a in (None, b) for a, b in zip(sizes, shape, strict=True)):
            return Feed(shape, batch)
    raise InputError(
        f"The model takes arrays of shape {tuple(declared)}, but got an input of shape {given}. "
        "Give inputs of the model's own shape, without the batch axis."
    )


def _is_same_input(a: Shape, b: Shape) -> bool:
    """Whether one shape is the other flattened, or with axes of size 1. Transposed images are not."""
    long_axes = [[size for size in shape if size != 1] for shape in (a, b)]
    return prod(a) == prod(b) and (long_axes[0] == long_axes[1] or min(map(len, long_axes)) == 1)
