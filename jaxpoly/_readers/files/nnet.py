"""The `.nnet` text format of ACAS Xu (Kyle Julian, Stanford, 2016), with the scaling in its header.

After comments that start with `//`, its lines of numbers are:

1. the numbers of layers, of inputs and of outputs, and the largest width;
2. the widths, from the input to the output;
3. a flag that is no longer used;
4. the least value of each input, and then a line with the greatest;
5. the mean of each input and of the outputs, and then a line with their ranges;
6. for each layer, a line of weights for each neuron, and then a line with each neuron's bias.

Julia's and MATLAB's tools read the widths alone, so their files are loose with the rest. Line 1 may hold just
its first number, and line 3 any text. A lone 0 stands for a line that is left out, and the outputs may lack a
mean and a range. Some headers list more widths or inputs than the network has, which are passed over.
"""

import re
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxpoly._domain import Box
from jaxpoly._errors import InputError
from jaxpoly._layers.labels import Chain
from jaxpoly._readers.builder import read_translation
from jaxpoly._readers.options import Options, find_feed

_SEPARATOR = re.compile(r"\s*,\s*|\s+")
_NUMBER = re.compile(r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf(inity)?)", re.IGNORECASE)


def read_nnet(path: Path, options: Options) -> tuple[Chain, Box | None]:
    """The layers, from inputs to outputs in their own units, and the box to which the inputs are clipped."""
    lines = _Lines(path)
    depth, *ends = lines.counts(1, "the number of layers")
    widths = lines.counts(depth + 1, "the widths")[: depth + 1]
    inputs = widths[0]
    if len(ends) > 1 and ends[:2] != [inputs, widths[-1]]:
        raise lines.error(
            f"has the widths {widths}, but the line before has {ends[0]} inputs and {ends[1]} outputs"
        )
    lines.text("the unused flag")
    lower = lines.for_inputs(range(inputs, 2 * inputs), "the least value of each input", finite=False)
    listed = max(len(lower), inputs)
    upper = lines.for_inputs([listed], "the greatest value of each input", finite=False)
    domain = _box(lines, lower[:inputs], upper[:inputs], inputs)
    means = lines.for_inputs([listed + 1, listed], "the means of the inputs and of the outputs")
    ranges = lines.for_inputs([listed + 1, listed], "the ranges of the inputs and of the outputs")
    if ranges.any() and not ranges.all():
        raise lines.error("has a range of 0, but a range scales an input or the outputs")
    means, ranges = _with_output(means, inputs, listed, 0), _with_output(ranges, inputs, listed, 1)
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
    return read_translation(function, feed.shape, options, original=None), domain


def _box(lines: "_Lines", lower: np.ndarray, upper: np.ndarray, inputs: int) -> Box | None:
    if not (lower.any() or upper.any()):
        return None
    lower = lower if len(lower) == inputs else np.full(inputs, -np.inf)
    upper = upper if len(upper) == inputs else np.full(inputs, np.inf)
    if not (lower <= upper).all() or (lower == upper).all():
        raise lines.error("has greatest values that are not above the least values on the line before")
    return Box(lower, upper) if np.isfinite([lower, upper]).any() else None


def _with_output(numbers: np.ndarray, inputs: int, listed: int, default: float) -> np.ndarray:
    """A mean or a range for each input, and then the outputs'. A line of zeros is one that was left out."""
    if not numbers.any():
        return np.full(inputs + 1, float(default))
    return np.append(numbers[:inputs], numbers[-1] if len(numbers) > listed else default)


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

    def text(self, what: str) -> str:
        self._number, line = next(self._rest, (0, ""))
        if not line:
            raise InputError(f"'{self._path}' ends where {what} should follow. Is it cut short?")
        return line

    def numbers(
        self, count: int, what: str, *, finite: bool = True, or_more: bool = False
    ) -> Float[np.ndarray, " n"]:
        fields = _SEPARATOR.split(self.text(what).rstrip(", \t"))
        for field in fields:
            if not _NUMBER.fullmatch(field) or (finite and not np.isfinite(float(field))):
                raise self.error(
                    f"has {field[:30]!r}, but expected {what}, as plain numbers such as -1.5e-3 with commas "
                    "between them"
                )
        if len(fields) < count or (len(fields) > count and not or_more):
            raise self.error(f"has {len(fields)} numbers, but expected {count}: {what}")
        return np.array([float(field) for field in fields])

    def for_inputs(self, counts: Sequence[int], what: str, *, finite: bool = True) -> Float[np.ndarray, " n"]:
        """One of these counts of numbers, or a lone 0."""
        numbers = self.numbers(1, what, finite=finite, or_more=True)
        if len(numbers) not in counts and numbers.tolist() != [0]:
            raise self.error(f"has {len(numbers)} numbers, but expected {counts[0]}: {what}")
        return numbers

    def counts(self, count: int, what: str) -> list[int]:
        numbers = self.numbers(count, what, or_more=True)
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
