"""From numbers, classes and signs to colours, and the keys that explain them."""

from typing import Any

import numpy as np
from jaxtyping import Float, Int8

from jaxpoly._errors import InputError
from jaxpoly.plot import _style
from jaxpoly.plot._legend import make_room

NO_NUMBER = "#BBBBBB"  # for NaN, for infinity, and for what a logarithm cannot take
_TIE = "#D1D1D1"
# How much of each class's colour a fill keeps, the rest being white. Two classes can be pale, so that data
# points stand out. Ten equally pale ones would look alike, above all to colour-blind readers.
_PALE = 0.45
_STRENGTHS = np.array([0.65, 0.6, 0.8, 0.75, 0.55, 0.9, 0.95, 0.75, 0.75, 0.65])
_MOST_LISTED = 32  # colours of a colour map that is a palette, and not a ramp


def read_cmap(cmap: Any) -> Any:
    try:
        return _style.library("matplotlib").colormaps.get_cmap(cmap)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"cmap must be a matplotlib Colormap, or a name such as 'viridis', but got {cmap!r}."
        ) from error


def colour_bar(ax: Any, scale: Any, label: str, ticks: Any = None) -> None:
    """Beside the axes, and beside any bar that they have already."""
    if ax.name == "3d":
        ax.figure.colorbar(scale, ax=ax, shrink=0.6, pad=0.08, label=label, ticks=ticks)
    else:
        left = 1.04 + 0.26 * len(ax.child_axes)
        bar = ax.figure.colorbar(scale, cax=ax.inset_axes((left, 0, 0.04, 1)), label=label, ticks=ticks)
        make_room(ax, bar.ax)


def sign_colours(signs: Int8[np.ndarray, "R hidden"], cmap: Any) -> Float[np.ndarray, "R 3"]:
    """Each active neuron moves the colour on by a step that is never 0, so neighbours differ."""
    palette = _style.rgb(_style.LIGHT) if cmap is None else _palette(cmap, len(_style.LIGHT))
    steps = (1 + np.arange(signs.shape[1]) % (len(palette) - 1)).astype(np.uint8)
    return palette[((signs > 0) * steps).sum(1) % len(palette)]


def class_key(outputs: int, cmap: Any) -> tuple[list[str], Float[np.ndarray, "names 3"]]:
    """The name and the fill of each class of a network with so many outputs, and last those of a tie."""
    classes = np.arange(max(outputs, 2))
    names = [f"class {c}" for c in classes] + ["tie"] if outputs > 1 else ["$F < 0$", "$F > 0$", "$F = 0$"]
    if cmap is None:
        strengths = _STRENGTHS[classes % len(_STRENGTHS), None] if outputs > 2 else _PALE
        fills = 1 - strengths * (1 - _style.class_colours(classes))
    else:
        fills = _palette(cmap, len(classes))
    return names, np.vstack([fills, _style.rgb(_TIE)])


def _palette(cmap: Any, count: int) -> Float[np.ndarray, "count 3"]:
    """A palette's first colours, or colours evenly spread along a ramp."""
    cmap = read_cmap(cmap)
    return cmap(np.arange(count) % cmap.N if cmap.N <= _MOST_LISTED else np.linspace(0, 1, count))[:, :3]
