"""The commands and their flags."""

import argparse
import os
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import NoReturn

from jaxpoly._domain import Box
from jaxpoly._errors import InputError

_NUMERIC_FLAGS = ("--box", "--halfspace", "--input-shape", "--level", "--negative-slope", "--output")


class UsageError(InputError):
    """The arguments do not parse."""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message.rstrip('.')}. See '{self.prog} --help'.")


def parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = _Parser(prog="jaxpoly", description="The exact polyhedral complex of a ReLU network.")
    parser.add_argument("--version", action="version", version=f"jaxpoly {version('jaxpoly')}")
    commands = parser.add_subparsers(dest="command", required=True)
    about = "count the cells of a saved network, and find the topology of its decision boundary"
    _analyze_flags(commands.add_parser("analyze", help=about, description=about, allow_abbrev=False))
    about = "train a network to separate a torus from its core circle, and find its Betti numbers"
    demo = commands.add_parser("demo", help=about, description=about)
    demo.add_argument("--seed", type=_natural, default=0, help="of the data and the initial weights (0)")
    about = "test this device against known answers, and time it"
    commands.add_parser("check", help=about, description=about)
    return parser.parse_args(_with_numbers_attached(argv))


def _analyze_flags(parser: argparse.ArgumentParser) -> None:
    formats = "ONNX, .keras, .h5, .nnet, safetensors, Flax msgpack, an Orbax checkpoint or .npz"
    parser.add_argument("model", metavar="MODEL", type=_path, help=formats)
    add = parser.add_argument_group("reading the file").add_argument
    add("--negative-slope", metavar="A", type=float, help="the activation is x if x > 0 else A * x (ReLU)")
    add("--layout", choices=("in-out", "out-in"), help="the weights' axes: in-out in Flax, out-in in PyTorch")
    add("--order", metavar="NAME,...", type=_names, help="the layers from input to output")
    add("--key", metavar="PATH", help="a part of the file, such as ema/params, or an ONNX model's output")
    add("--input-shape", metavar="N,...", type=_shape, help="of one input, if the model leaves it open")
    add("--logits", action="store_true", help="drop a final sigmoid, tanh, softmax or log-softmax")
    add = parser.add_argument_group("what is analysed").add_argument
    about = "a .npy stack of 2 to 11 inputs: the slice through them, on their hull or in a --box"
    add("--slice", metavar="FILE", type=_path, help=about)
    about = "one pair for all axes, or a pair for each; inf is no bound, and LOW = HIGH pins (all of R^d)"
    add("--box", metavar="LOW HIGH", type=_box, help=about)
    about = "keep to A . x <= B; give it once for each half-space of a polyhedron"
    add("--halfspace", metavar="A... B", type=_halfspace, action="append", help=about)
    add("--output", metavar="I [J]", type=_output, help="logit I, or logit I minus logit J (a classifier)")
    add("--level", metavar="C", type=float, default=0.0, help="the boundary is where the output equals C (0)")
    add("--max-vertices", metavar="N", type=_natural, help="stop if the complex has more vertices")
    add = parser.add_argument_group("results").add_argument
    add("--json", action="store_true", help="print one JSON object")
    add("--count", action="store_true", help="only count the cells, without keeping them in memory")
    add("--extrema", action="store_true", help="find the least and the greatest output; alone, only those")
    add("--persistence", action="store_true", help="add the bars of the sets where the output is at most t")
    add("--save", metavar="FILE", type=_path, help="write the complex, as .npz")
    add("--plot", metavar="FILE", type=_path, help="draw it, as .png, .svg or .pdf (1 to 3 inputs)")
    add("--mesh", metavar="FILE", type=_path, help="write the boundary, as .ply or .obj (2 or 3 inputs)")


def _with_numbers_attached(argv: Sequence[str]) -> list[str]:
    """`--box -1e3 1e3` as `--box=-1e3,1e3`. argparse takes -1e3 for a flag, and MODEL for one more bound."""
    words: list[str] = []
    for word in argv:
        if words and words[-1].partition("=")[0] in _NUMERIC_FLAGS and _numbers(word):
            words[-1] += ("," if "=" in words[-1] else "=") + word
        else:
            words.append(word)
    return words


def _numbers(text: str) -> list[float]:
    """Separated by commas or spaces. There are none if the text holds anything else."""
    try:
        return [float(part) for part in text.replace(",", " ").split()]
    except ValueError:
        return []


def _expect(holds: object, what: str, text: str) -> None:
    if not holds:
        raise argparse.ArgumentTypeError(f"expected {what}, but got '{text}'")


def _box(text: str) -> Box:
    _expect((bounds := _numbers(text)) and len(bounds) % 2 == 0, "LOW HIGH, once or for each axis", text)
    try:
        return Box(*bounds) if len(bounds) == 2 else Box(bounds[::2], bounds[1::2])
    except InputError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _halfspace(text: str) -> list[float]:
    _expect(len(row := _numbers(text)) > 1, "a number for each input, then the bound", text)
    return row


def _output(text: str) -> int | tuple[int, ...]:
    _expect(len(logits := _naturals(text)) in (1, 2), "one logit or two", text)
    return logits[0] if len(logits) == 1 else logits


def _shape(text: str) -> tuple[int, ...]:
    _expect((sizes := _naturals(text.strip("()[]"))) and all(sizes), "sizes such as 1,28,28", text)
    return sizes


def _naturals(text: str) -> tuple[int, ...]:
    return tuple(map(_natural, text.replace(",", " ").split()))


def _natural(text: str) -> int:
    _expect(text.isdecimal(), "a whole number, 0 or more", text)
    return int(text)


def _path(text: str) -> Path:
    _expect(text, "a path that is not empty", text)
    return Path(os.path.expanduser(text))  # A shell leaves the ~ of --save=~/file as it is.


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]
