"""`jaxpoly demo`: train a torus classifier, and find the topology of its decision boundary."""

from collections.abc import Callable
from time import perf_counter
from typing import Any

import jax

from jaxpoly._cli import report, training
from jaxpoly._complex import complex_of


def demo(seed: int) -> None:
    report.note("Training a Flax network to separate a torus from its core circle ...")
    (variables, accuracy), to_train = _timed(training.train, seed)
    report.note("Finding its complex ...")
    cx, to_find = _timed(complex_of, variables)
    summary, to_summarise = _timed(report.summarise, cx)
    table = {"widths": report.dashed(training.WIDTHS), "test accuracy": f"{accuracy:.1%}"}
    table |= report.rows(summary)
    table["Betti numbers"] += "   a torus has (1, 2, 1, 0)"
    table |= {
        "device": jax.devices()[0].device_kind,
        "time to train": f"{to_train:.2f} s",
        "time for vertices": f"{to_find:.3f} s",
        "time for topology": f"{to_summarise:.3f} s",
    }
    report.show(table)


def _timed(function: Callable[[Any], Any], argument: Any) -> tuple[Any, float]:
    start = perf_counter()
    return function(argument), perf_counter() - start
