"""`jaxpoly demo`: train a torus classifier, and find the topology of its decision boundary."""

import jax

from jaxpoly._cli import report, training
from jaxpoly._complex import complex_of


def demo(seed: int) -> None:
    report.note("Training a Flax network to separate a torus from its core circle ...")
    (variables, accuracy), to_train = report.timed(lambda: training.train(seed))
    report.note("Finding its complex ...")
    cx, to_find = report.timed(lambda: complex_of(variables))
    summary, to_summarise = report.timed(lambda: report.topology(cx))
    table = {"widths": report.dashed(training.WIDTHS), "test accuracy": f"{accuracy:.1%}"}
    table |= summary.rows
    table["Betti numbers"] = f"{summary.json['betti']}   a torus has (1, 2, 1, 0)"
    table |= {
        "device": jax.devices()[0].device_kind,
        "time to train": f"{to_train:.2f} s",
        "time for vertices": f"{to_find:.3f} s",
        "time for topology": f"{to_summarise:.3f} s",
    }
    report.show(table)
