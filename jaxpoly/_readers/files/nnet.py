"""The `.nnet` text format of ACAS Xu (Kyle Julian, Stanford, 2016), with the scaling in its header.

After comments that start with `//`, its lines of numbers are:

1. the numbers of layers, of inputs and of outputs, and the largest width;
2. the widths, from the input to the output;
3. a flag that is no longer used;
4. the least value of each input, and then a line with the greatest;
5. the mean of each input and of the outputs, and then a line with their ranges;
6. for each layer, a line of weights for each neuron, and then a line with each neuron's bias.
"""

import re
from itertools import pairwise
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxpoly._errors import InputError
from jaxpoly._layers.layer import Layer
from jaxpoly._readers.builder import read_translation
from jaxpoly._readers.options import Options, find_feed

_SEPARATOR = re.compile(r"\s*,\s*|\s+")
_NUMBER = re.compile(r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf(inity)?)", re.IGNORECASE)


def read_nnet(path: Path, options: Options) -> tuple[list[Layer], list[tuple[float, float]]]:
    """The layers, from inputs to outputs in their own units, and the bounds of each input.

    The format's own evaluator clips inputs to those bounds. The layers agree with it inside them.
    """
    lines = _Lines(path)
    depth, inputs, outputs, _ = lines.counts(4, "the numbers of layers, inputs and outputs, and a width")
    widths = lines.counts(depth + 1, "the widths")
    if (widths[0], widths[-1]) != (inputs, outputs):
        raise lines.error(
            f"has the widths {widths}, but the line before has {inputs} inputs and {outputs} outputs"
        )
    lines.numbers(1, "the unused flag")
    lowest = lines.numbers(inputs, "the least value of each input", finite=False)
    highest = lines.numbers(inputs, "the greatest value of each input", finite=False)
    means = lines.numbers(inputs + 1, "the means of the inputs and of the outputs")
    ranges = lines.numbers(inputs + 1, "the ranges of the inputs and of the outputs")
    if not ranges.all():
        raise lines.error("has a range of 0, but a range scales an input or the outputs")
    dense = []
    for i, (before, width) in enumerate(pairwise(widths), 1):
        weights = [lines.numbers(before, f"a neuron's weights in layer {i}") for _ in range(width)]
        biases = [lines.numbers(1, f"a neuron's bias in layer {i}") for _ in range(width)]
        dense.append((np.stack(weights, 1), np.concatenate(biases)))
    lines.require_end()

    def function(x: Any) -> Any:
        x = (x - means[:-1]) / ranges[:-1]
        for i, (kernel, bias) in enumerate(dense):
            x = (jnp.maximum(x, 0) if i else x) @ kernel + bias
        return x * ranges[-1] + means[-1]

    feed = find_feed((None, inputs), options.input_shape, first_output_axis=None)
    bounds = list(zip(lowest.tolist(), highest.tolist(), strict=True))
    return read_translation(function, feed.shape, options, original=None), bounds


class _Lines:
    """Hands out a file's lines of numbers in turn, and passes over comments and empty lines."""

    def __init__(self, path: Path) -> None:
        self._path = path
        # Only a comment can hold anything outside ASCII, so its encoding does not matter.
        text = path.read_text("utf-8-sig", errors="replace")
        lines = [line.partition("//")[0].strip() for line in text.split("\n")]
        filled = [(number, line) for number, line in enumerate(lines, 1) if line.strip(", \t")]
        self._rest = iter(filled)
        self._number = 0
        # Where lines end in a comma, a last line with neither that nor a line break may have lost digits.
        ends_abruptly = lines[-1] and not lines[-1].endswith(",") and not text[-1].isspace()
        self._may_be_cut = ends_abruptly and all(line.endswith(",") for _, line in filled[-3:-1])

    def error(self, fault: str) -> InputError:
        return InputError(
            f"Line {self._number} of '{self._path}' {fault}. Correct the file, or write it again."
        )

    def numbers(self, count: int, what: str, *, finite: bool = True) -> Float[np.ndarray, " count"]:
        self._number, line = next(self._rest, (0, ""))
        if not line:
            raise InputError(f"'{self._path}' ends where {what} should follow. Is it cut short?")
        fields = _SEPARATOR.split(line.rstrip(", \t"))
        for field in fields:
            if not _NUMBER.fullmatch(field) or (finite and not np.isfinite(float(field))):
                raise self.error(
                    f"has {field[:30]!r}, but expected {what}, as plain numbers such as -1.5e-3 with commas "
                    "between them"
                )
        if len(fields) != count:
            raise self.error(f"has {len(fields)} numbers, but expected {count}: {what}")
        return np.array([float(field) for field in fields])

    def counts(self, count: int, what: str) -> list[int]:
        numbers = self.numbers(count, what)
        if (numbers < 1).any() or (numbers % 1).any():
            raise self.error(f"should hold {what}, which are positive whole numbers")
        return [int(number) for number in numbers]

    def require_end(self) -> None:
        if extra := next(self._rest, None):
            self._number = extra[0]
            raise self.error("comes after the last layer that the header describes")
        if self._may_be_cut:
            raise InputError(
                f"The last line of '{self._path}' lacks the comma that ends the others. Is the file cut "
                "short? If it is whole, add that comma."
            )
