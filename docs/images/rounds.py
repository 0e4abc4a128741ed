"""Draws rounds.png, in which two new neurons are added to a complex of two cells."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

# The old neuron n is the line x = 0. A new neuron is straight within each old cell, and bends on n.
NEW = {
    "a": (np.array([[-1, -0.7], [0, -0.25], [1, 0.75]]), "tab:blue"),
    "b": (np.array([[-1, 0.65], [0, 0.45], [1, -0.55]]), "tab:orange"),
}
CROSSING = (0.35, 0.1)
TITLES = (
    "The complex so far,\nwith the signs of a and b at its vertices",
    "Round 0: a candidate on each edge\nwhose ends differ in a or in b",
    "Round 1: b differs at the ends of one\nsegment on a, which gives a candidate",
)

figure = Figure(figsize=(10.5, 3.5), layout="constrained")
panels = figure.subplots(1, 3)
for axes, title in zip(panels, TITLES, strict=True):
    axes.set(xlim=(-1.45, 1.45), ylim=(-1.25, 1.25), aspect="equal")
    axes.set_title(title, fontsize=10)
    axes.axis("off")
    axes.plot([-1, 1, 1, -1, -1], [-1, -1, 1, 1, -1], color="0.3")
    axes.plot([0, 0], [-1, 1], color="0.3")
    axes.text(0.04, -0.8, "n", color="0.3")
    axes.scatter(*np.meshgrid([-1, 0, 1], [-1, 1]), color="0.3", zorder=3)
    for name, (points, colour) in NEW.items():
        axes.plot(*points.T, color=colour, linestyle=":")
        axes.text(-0.6, points[:2, 1].mean() + 0.08, name, color=colour)
        if axes is not panels[0]:
            axes.scatter(*points.T, color=colour, zorder=3)

for x in (-1, 0, 1):
    panels[0].text(x, 1.1, "a+ b+", ha="center")
    panels[0].text(x, -1.2, "a− b−", ha="center")
on_a, colour = NEW["a"]
panels[2].plot(*on_a.T, color=colour, linewidth=2.5)
for (x, y), label in zip(on_a, ("b−", "b−", "b+"), strict=True):
    panels[2].text(x + (0.08 if x >= 0 else -0.32), y - 0.1, label)
panels[2].scatter(*CROSSING, color="tab:red", s=70, zorder=4)
figure.savefig(Path(__file__).with_suffix(".png"), dpi=110)
