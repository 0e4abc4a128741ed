"""The paper's Figures 4 and 5, for both initializations."""

from itertools import product

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from benchmarks.experiment.sampling import DIMENSIONS, WIDTHS, Architecture, Samples, mean_and_error
from benchmarks.experiment.tables import PAPER_TABLE_3

TITLES = {"normal": "Standard normal", "pytorch": "PyTorch's default"}
# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7")
DEPTH_STYLES = {1: {"linestyle": "--", "marker": "o", "markerfacecolor": "white"}, 2: {"marker": "s"}}


def _panels(xlabel: str, ylabel: str) -> tuple[Figure, dict[tuple[str, int], Axes]]:
    figure = Figure(figsize=(11, 6.5), layout="constrained")
    grid = figure.subplots(len(TITLES), len(DIMENSIONS), sharex=True, sharey=True)
    panels = dict(zip(product(TITLES, DIMENSIONS), grid.flat, strict=True))
    for (name, d), ax in panels.items():
        ax.set(title=f"{TITLES[name]}, d = {d}", xlabel=xlabel, ylabel=ylabel)
        ax.spines[["top", "right"]].set_visible(False)
        ax.label_outer()
    return figure, panels


def betti_against_width(samples: Samples) -> Figure:
    figure, panels = _panels("width", "mean Betti number ± standard error")
    for (name, d), ax in panels.items():
        for k, (depth, style) in product(range(d), DEPTH_STYLES.items()):
            values = (samples[name, Architecture(d, depth, width)].betti[:, k] for width in WIDTHS)
            means, errors = np.transpose([mean_and_error(column) for column in values])
            ax.errorbar(WIDTHS, means, errors, color=COLOURS[k], markersize=4, linewidth=1.2, **style)
        ax.set_xticks(WIDTHS[::2])
    keys = [Line2D([], [], color=colour, linewidth=3, label=f"$b_{k}$") for k, colour in enumerate(COLOURS)]
    for depth, label in ((1, "one hidden layer"), (2, "two hidden layers")):
        keys.append(Line2D([], [], color="black", label=label, markersize=4, **DEPTH_STYLES[depth]))
    figure.legend(handles=keys, loc="outside upper center", ncols=len(keys), frameon=False)
    return figure


def component_counts(samples: Samples) -> Figure:
    figure, panels = _panels("components of the decision boundary", "share of networks")
    for (name, d), ax in panels.items():
        for i, architecture in enumerate(sorted(a for a in PAPER_TABLE_3 if a.d == d)):
            sample = samples[name, architecture]
            counts = np.bincount(sample.bounded + sample.unbounded)
            positions = np.arange(len(counts)) + (i - 1.5) * 0.2
            ax.bar(positions, counts / counts.sum(), 0.2, color=COLOURS[i], label=str(architecture), log=True)
        ax.locator_params(axis="x", integer=True)
        ax.legend(frameon=False)
    return figure
