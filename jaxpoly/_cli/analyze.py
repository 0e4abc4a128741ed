"""`jaxpoly analyze`: the complex of a saved network."""

import json
import os
import time
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from jaxpoly._cli import domain, report, source
from jaxpoly._complex import Complex, complex_of, count_cells, extrema_of
from jaxpoly._complex.files import replacing
from jaxpoly._domain import Box, split_pins
from jaxpoly._errors import InputError, JaxpolyError
from jaxpoly._network import Network, traits_of, with_traits
from jaxpoly._network.slices import domain_on, patch_for, sliced
from jaxpoly._readers.files import SavedModel

# The suffixes and the numbers of inputs that each result allows.
_FILES = {
    "save": ((".npz",), None),
    "plot": ((".png", ".svg", ".pdf"), (1, 2, 3)),
    "mesh": ((".ply", ".obj"), (2, 3)),
}


def analyze(options: Namespace) -> None:
    model, network = _read_slice(options) if options.slice else _read_whole(options)
    region = domain.read_flags(options.box, options.halfspace, network.widths[0])
    pins, _ = split_pins(region, network.widths[0])
    _check_files(options, network.widths[0] if pins is None else len(pins.free))
    for flag in ("level", "persistence", "extrema"):
        if getattr(options, flag) and options.output is None and (count := network.widths[-1]) > 1:
            raise InputError(f"--{flag} needs one output, but there are {count}. Give --output too.")
    given = {name: getattr(options, name) for name in ("level", "output", "max_vertices")}
    keywords = {name: value for name, value in given.items() if value is not None}
    show = partial(_print, options, model, network.widths)
    start = time.perf_counter()
    if options.count:
        _check_count_is_alone(options)
    found = (
        report.summarise_extrema(extrema_of(network, domain=region, **keywords)) if options.extrema else {}
    )
    if options.count:
        found = report.summarise_counts(*count_cells(network, domain=region, **keywords)) | found
    if found and not any(getattr(options, flag) for flag in (*_FILES, "persistence")):
        return show(lambda: found, time.perf_counter() - start)
    cx = complex_of(network, domain=region, **keywords)
    seconds = time.perf_counter() - start

    def results() -> dict[str, Any]:
        return report.summarise(cx) | (report.summarise_levels(cx) if options.persistence else {}) | found

    # The complex is saved first, in case its topology runs out of memory or patience.
    _attempt_all(
        partial(_write, Complex.save, cx, options.save),
        partial(show, results, seconds),
        partial(_write, _plot, cx, options.plot),
        partial(_write, _mesh, cx, options.mesh),
    )


def _read_whole(options: Namespace) -> tuple[SavedModel, Network]:
    model = source.read_model(options)
    options.box = options.box or model.domain
    return model, with_traits(model.layers, traits_of(model))


def _read_slice(options: Namespace) -> tuple[SavedModel, Network]:
    """The flags of the domain are in the slice's coordinates. Without them, the hull's take their place."""
    frame = source.read_frame(options)
    region = domain.read_flags(options.box, options.halfspace, len(frame.axes)) or domain_on(frame, "hull")
    if isinstance(region, Box):
        options.box = region
    elif region is not None and options.halfspace is None:
        options.halfspace = np.column_stack([region.normals, region.offsets]).tolist()
    model = source.read_model(options, patch_for(frame, region))
    return model, sliced(model, model.layers, frame, region)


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


def _write(writer: Callable[[Complex, Path], None], cx: Complex, path: Path | None) -> None:
    if path is not None:
        writer(cx, path)
        report.note(f"Wrote {path}")


def _print(
    options: Namespace,
    model: SavedModel,
    widths: tuple[int, ...],
    results: Callable[[], dict[str, Any]],
    seconds: float,
) -> None:
    summary = {
        "model": str(model.source),
        "widths": list(widths),
        "negative_slope": source.common_slope(model, options.negative_slope),
        "output": options.output,
        "level": options.level or 0.0,
        **domain.summarise(options.box, options.halfspace, widths[0]),
        **results(),
        "seconds": round(seconds, 3),
    }
    if options.json:
        print(json.dumps(summary), flush=True)
    else:
        rows = report.rows(summary) | report.level_rows(summary) | report.extrema_rows(summary)
        report.show(_heading(options, model, widths) | rows)


def _heading(options: Namespace, model: SavedModel, widths: tuple[int, ...]) -> dict[str, str]:
    output = options.output
    if output is None:
        function = "output" if widths[-1] == 1 else None
    else:
        function = f"logit {output}" if isinstance(output, int) else "logit {} - logit {}".format(*output)
    return {
        "model": str(model.source),
        "widths": report.dashed(widths),
        "activation": source.activation(model, options.negative_slope),
        "boundary": f"{function} = {options.level or 0:g}" if function else "where the top logits tie",
        "domain": domain.in_words(options.box, options.halfspace, widths[0]),
    }


def _check_count_is_alone(options: Namespace) -> None:
    for flag in (*_FILES, "persistence"):
        if getattr(options, flag):
            raise InputError(f"--count keeps no complex, which --{flag} needs. Give only one of them.")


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
    if options.plot and find_spec("matplotlib") is None:
        raise InputError("--plot needs matplotlib. Install it, or jaxpoly's 'plot' extra.")


def _plot(cx: Complex, path: Path) -> None:
    from matplotlib.figure import Figure

    from jaxpoly import plot

    figure = Figure(layout="constrained")
    axes = figure.add_subplot(projection="3d" if cx.dimension == 3 else None)
    if cx.dimension < 3:
        plot.regions(cx, ax=axes)
    plot.boundary(cx, ax=axes)
    with replacing(path) as stream:
        figure.savefig(stream, format=path.suffix[1:].lower(), dpi=200)


def _mesh(cx: Complex, path: Path) -> None:
    boundary = cx.decision_boundary()
    if boundary.components().unbounded:
        raise InputError(
            "The boundary is unbounded, so --mesh needs a box. Give --box LOW HIGH, both finite."
        )
    boundary.export(path)
