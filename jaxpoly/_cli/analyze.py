"""`jaxpoly analyze`: the complex of a saved network."""

import json
import os
import time
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path

from jaxpoly import plot
from jaxpoly._cli import report, source
from jaxpoly._complex import Complex, complex_of, count_cells, extrema_of
from jaxpoly._complex.files import replacing
from jaxpoly._domain import split_pins
from jaxpoly._errors import InputError, JaxpolyError
from jaxpoly.plot._style import library

# The suffixes and the numbers of inputs that each result allows.
_FILES = {
    "save": ((".npz",), None),
    "plot": ((".png", ".svg", ".pdf"), (1, 2, 3)),
    "mesh": ((".ply", ".obj"), (2, 3)),
}


def analyze(options: Namespace) -> None:
    model, network = source.read_network(options)
    inputs, *_, outputs = widths = network.widths
    domain = source.domain_of(options, inputs)
    pins, _ = split_pins(domain, inputs)
    _check_files(options, inputs if pins is None else len(pins.free))
    for flag in ("level", "persistence", "extrema"):
        if getattr(options, flag) and options.output is None and outputs > 1:
            raise InputError(f"--{flag} needs one output, but there are {outputs}. Give --output too.")
    needs = [flag for flag in (*_FILES, "persistence") if getattr(options, flag)]
    if options.count and needs:
        raise InputError(f"--count keeps no complex, which --{needs[0]} needs. Give only one of them.")

    keywords = {name: getattr(options, name) for name in ("level", "output", "max_vertices")}
    start = time.perf_counter()
    ends = [report.extrema(extrema_of(network, domain=domain, **keywords))] if options.extrema else []
    counts = [report.counts(*count_cells(network, domain=domain, **keywords))] if options.count else []
    cx = complex_of(network, domain=domain, **keywords) if needs or not (ends or counts) else None
    seconds = round(time.perf_counter() - start, 3)

    def show() -> None:
        sections = [report.model(model, widths, options), report.question(widths, options), *counts]
        if cx is not None:
            sections += [report.topology(cx), *([report.persistence(cx)] if options.persistence else [])]
        parts = (section.json if options.json else section.rows for section in sections + ends)
        found = {name: value for part in parts for name, value in part.items()}
        if options.json:
            print(json.dumps(found | {"seconds": seconds}), flush=True)
        else:
            report.show(found)

    def write(writer: Callable[[Complex, Path], None], path: Path | None) -> None:
        if cx is not None and path is not None:
            writer(cx, path)
            report.note(f"Wrote {path}")

    # The complex is saved first, in case its topology runs out of memory or patience.
    save = partial(write, Complex.save, options.save)
    _attempt_all(save, show, partial(write, _plot, options.plot), partial(write, _mesh, options.mesh))


def _attempt_all(*steps: Callable[[], None]) -> None:
    """A full disk or a closed pipe costs its own result and no other. The first failure is raised last."""
    failures = []
    for step in steps:
        try:
            step()
        except (JaxpolyError, OSError) as error:
            failures.append(error)
    if failures:
        raise min(failures, key=lambda error: isinstance(error, BrokenPipeError))


def _check_files(options: Namespace, dimension: int) -> None:
    """Refuse what cannot be written before the work is done, and not after."""
    for flag, (suffixes, dimensions) in _FILES.items():
        if (path := getattr(options, flag)) is None:
            continue
        if path.suffix.lower() not in suffixes:
            raise InputError(f"--{flag} needs a name that ends in {' or '.join(suffixes)}, but got '{path}'.")
        if dimensions and dimension not in dimensions:
            allowed = f"{dimensions[0]} to {dimensions[-1]}"
            raise InputError(f"--{flag} needs a network with {allowed} inputs, but this has {dimension}.")
        if path.is_dir() or not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
            raise InputError(
                f"--{flag} cannot write '{path}'. Name a file in a directory that you can write."
            )
        if path.exists() and path.samefile(options.model):
            raise InputError(f"--{flag} would overwrite the model '{path}'. Name another file.")
    if options.plot:
        library("matplotlib")


def _plot(cx: Complex, path: Path) -> None:
    figure = library("matplotlib.figure").Figure(layout="constrained")
    axes = figure.add_subplot(projection="3d" if cx.dimension == 3 else None)
    if cx.dimension < 3:
        plot.regions(cx, ax=axes)
    plot.boundary(cx, ax=axes)
    with replacing(path) as stream:
        figure.savefig(stream, format=path.suffix[1:].lower(), dpi=200)


def _mesh(cx: Complex, path: Path) -> None:
    boundary = cx.decision_boundary()
    if boundary.components().unbounded:
        raise InputError("The boundary is unbounded, so --mesh needs --box LOW HIGH, both finite.")
    boundary.export(path)
