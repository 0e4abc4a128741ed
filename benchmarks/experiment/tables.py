"""The results as rows of CSV files, beside the paper's."""

from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np

from benchmarks.experiment.sampling import (
    DEPTHS,
    DIMENSIONS,
    INITIALIZATIONS,
    WIDTHS,
    Architecture,
    Samples,
    mean_and_error,
)

Rows = Iterator[dict[str, Any]]
PAPER_NETWORKS = 50
# Mean and standard error of b_0, then of b_(d-1).
PAPER_TABLE_2 = {
    Architecture(2, 1, 5): ((1.06, 0.034), (1.06, 0.059)),
    Architecture(2, 1, 15): ((1.16, 0.052), (1.04, 0.075)),
    Architecture(3, 1, 5): ((1.02, 0.019), (1.04, 0.048)),
    Architecture(3, 1, 15): ((1.04, 0.027), (1.04, 0.040)),
    Architecture(4, 1, 5): ((1.00, 0.000), (0.98, 0.020)),
    Architecture(4, 1, 15): ((1.02, 0.020), (1.12, 0.046)),
    Architecture(2, 2, 5): ((1.16, 0.05), (1.14, 0.13)),
    Architecture(2, 2, 15): ((1.14, 0.05), (1.00, 0.10)),
    Architecture(3, 2, 5): ((1.00, 0.00), (1.52, 0.14)),
    Architecture(3, 2, 13): ((1.04, 0.028), (1.34, 0.15)),
    Architecture(4, 2, 5): ((1.00, 0.00), (0.82, 0.07)),
    Architecture(4, 2, 8): ((1.04, 0.03), (1.88, 0.30)),
}
# Bounded components, then unbounded ones: b_0 - 1 and b_(d-1) - b_0 + 1, with the error of b_(d-1)
# standing in for that of the difference. The paper lists 3-10-10-1 here in place of 3-13-13-1.
PAPER_TABLE_3 = {
    architecture: ((round(low[0] - 1, 2), low[1]), (round(top[0] - low[0] + 1, 2), top[1]))
    for architecture, (low, top) in PAPER_TABLE_2.items()
    if architecture != Architecture(3, 2, 13)
} | {Architecture(3, 2, 10): ((0.04, 0.027), (1.38, 0.155))}


def _beside(values: np.ndarray, paper: tuple[float, float]) -> dict[str, float]:
    """`z` is the paper's mean minus ours, in standard errors of that difference."""
    mean, error = mean_and_error(values)
    # Fifty networks can miss a rare event altogether, and then report an error of zero.
    spread = np.hypot(error, max(paper[1], values.std(ddof=1) / np.sqrt(PAPER_NETWORKS)))
    z = (paper[0] - mean) / spread if spread else 0.0 if paper[0] == mean else np.nan
    return {"mean": mean, "error": error, "paper_mean": paper[0], "paper_error": paper[1], "z": z}


def table_2(samples: Samples) -> Rows:
    for name, (architecture, paper) in product(INITIALIZATIONS, PAPER_TABLE_2.items()):
        for k, theirs in zip((0, architecture.d - 1), paper, strict=True):
            values = samples[name, architecture].betti[:, k]
            yield {"initialization": name, "widths": architecture, "k": k} | _beside(values, theirs)


def table_3(samples: Samples) -> Rows:
    for name, (architecture, paper) in product(INITIALIZATIONS, sorted(PAPER_TABLE_3.items())):
        for kind, theirs in zip(("bounded", "unbounded"), paper, strict=True):
            values = getattr(samples[name, architecture], kind)
            yield {"initialization": name, "widths": architecture, "kind": kind} | _beside(values, theirs)


def figure_4(samples: Samples) -> Rows:
    for (name, architecture), sample in samples.items():
        for k in range(architecture.d):
            mean, error = mean_and_error(sample.betti[:, k])
            yield {"initialization": name, "widths": architecture, "k": k, "mean": mean, "error": error}


def figure_5(samples: Samples) -> Rows:
    for (name, architecture), sample in samples.items():
        for components, networks in enumerate(np.bincount(sample.bounded + sample.unbounded)):
            yield {
                "initialization": name,
                "widths": architecture,
                "components": components,
                "networks": networks,
            }


def trends(samples: Samples) -> Rows:
    """The least-squares line of the mean sum of the Betti numbers against width."""
    centred = np.array(WIDTHS) - np.mean(WIDTHS)
    weights = centred / (centred @ centred)
    for name, d, depth in product(INITIALIZATIONS, DIMENSIONS, DEPTHS):
        totals = (samples[name, Architecture(d, depth, width)].betti.sum(axis=1) for width in WIDTHS)
        means, errors = np.transpose([mean_and_error(total) for total in totals])
        line = {"slope": weights @ means, "error": np.linalg.norm(weights * errors)}
        yield {
            "initialization": name,
            "d": d,
            "depth": depth,
            "narrowest": means[0],
            "widest": means[-1],
        } | line
