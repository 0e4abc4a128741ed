"""One legend for all the plots on an axes, and room for it in the figure."""

from typing import Any

import numpy as np

from jaxpoly.plot._style import CLASS, TRUE_TO_SIZE, library

_SAMPLE_WIDTH = 2.0  # the least of a line in a legend, in points
_SAMPLE_AREA = 36  # and of a marker, in square points
_GAP = 0.1  # inches beyond a legend or a colour bar
_LABELS = 0.4, 0.75  # inches for the title of the axes below, and for the labels of those to the right


def show(ax: Any, columns: int = 5) -> None:
    """Under the axes, where it hides nothing, with all that has been labelled so far."""
    entries = _entries(ax)
    if not entries:
        return
    handles = [artists[0] if len(artists) == 1 else tuple(artists) for artists, _ in entries]
    style = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "borderaxespad": 3.6, "frameon": False}
    style |= {"columnspacing": 1.2, "handlelength": 1.5}
    room = 1.15 * ax.get_position(original=True).width * ax.figure.bbox.width
    for most in range(columns, 0, -1):  # until it keeps clear of the legends beside it
        rows = -(-len(entries) // most)
        legend = ax.legend(handles, [name for _, name in entries], ncols=-(-len(entries) // rows), **style)
        if legend.get_window_extent().width <= room:
            break
    # In a crowded plot, lines and dots are too fine to show their colour. Their samples are not.
    for (artists, _), sample in zip(entries, legend.legend_handles, strict=False):
        if sample in legend.get_lines() and artists[0].get_gid() != TRUE_TO_SIZE:
            sample.set_linewidth(max(sample.get_linewidth(), _SAMPLE_WIDTH))
    for sample in legend.findobj(library("matplotlib.collections").PathCollection):
        sample.set_sizes(np.maximum(sample.get_sizes(), _SAMPLE_AREA))
    make_room(ax, legend)


def make_room(ax: Any, key: Any) -> None:
    """Widens the margins and the gaps of a grid that no layout engine looks after, for a legend or a bar."""
    figure, place = ax.figure, ax.get_subplotspec()
    if place is None or figure.canvas.figure.get_layout_engine() is not None:
        return
    ax.apply_aspect()
    extent, spacing = key.get_tightbbox(), figure.subplotpars
    # The axes may come to fill their place in the grid, so the key's reach counts from their own edge.
    reach = np.maximum([ax.bbox.y0 - extent.y0, extent.x1 - ax.bbox.x1], 0) / figure.dpi
    inches = figure.bbox.size[::-1] / figure.dpi
    below, beside = np.minimum((reach + _GAP) / inches, 0.45)
    figure.subplots_adjust(bottom=max(spacing.bottom, below), right=min(spacing.right, 1 - beside))

    counts = np.array(place.get_gridspec().get_geometry())
    totals = np.array([spacing.top - spacing.bottom, spacing.right - spacing.left])
    gaps = np.minimum((reach + _LABELS) / inches, 0.7 * totals / counts)
    shares = counts * gaps / (totals - (counts - 1) * gaps)  # of the axes' own height and width
    figure.subplots_adjust(hspace=max(spacing.hspace, shares[0]), wspace=max(spacing.wspace, shares[1]))


def _entries(ax: Any) -> list[tuple[list[Any], str]]:
    """A name is listed once. So is a class, with its points on its fill."""
    found: dict[str, dict[str, Any]] = {}
    for artist, name in zip(*ax.get_legend_handles_labels(), strict=True):
        gid = artist.get_gid() or ""
        key = gid.removesuffix("-points") if gid.startswith(CLASS) else name
        found.setdefault(key, {}).setdefault(name, artist)
    entries = []
    for key, artists in found.items():
        first, *others = sorted(artists, key=lambda name: artists[name].get_gid() != key)
        others_named = [name for name in others if first != f"class {name}"]
        name = f"{first} ({', '.join(others_named)})" if others_named else first
        entries.append(([artists[each] for each in (first, *others)], name))
    return entries
