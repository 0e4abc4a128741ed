"""A sequence of complexes as a film, in which a place and a colour keep their meaning."""

import copy
from collections.abc import Callable, Iterable
from numbers import Real
from typing import Any

import numpy as np

from jaxpoly._complex import Complex, Subcomplex
from jaxpoly._domain import Box, read_domain
from jaxpoly._errors import InputError
from jaxpoly.plot import _colours, _legend, _numbers, _style, _view
from jaxpoly.plot._boundary import boundary, read_boundary
from jaxpoly.plot._regions import label_classes, regions
from jaxpoly.plot._style import Axes, FuncAnimation

Frames = list[Any]  # all complexes, or all decision boundaries


def animate(
    complexes: Iterable[Complex | Subcomplex],
    ax: Axes | None = None,
    *,
    color: str | Callable[[Any], Any] | None = None,
    cmap: Any = None,
    norm: Any = None,
    view: Box | None = None,
    titles: Iterable[Any] | None = None,
    interval: float = 200,
    legend: bool = True,
) -> FuncAnimation:
    """One frame for each complex, as in training. All the frames share one view and one colour scale.

    A frame shows the regions and the decision boundary. With three inputs, or for results of `boundary_of`,
    it shows the boundary alone. What is on `ax` already, such as data points, stays in every frame.

    Args:
        complexes: a list or a batch of complexes, or of decision boundaries, with 1 to 3 inputs.
        ax: matplotlib axes. By default a new figure is made.
        color: as for `regions`, or as for `boundary` if that is drawn alone. In place of an array, give a
            function that takes a member of `complexes` and returns its array.
        cmap, norm: as for `regions`. Limits that `norm` leaves open are set from all the frames.
        view: by default the limits of `ax` if they are set, else a box around the domains if they are
            bounded, else the last frame's own view.
        titles: one for each frame, shown as plain text. By default the frames are numbered.
        interval: the milliseconds between frames.
        legend: whether to draw the colour bar or the classes' legend.

    Returns:
        A matplotlib animation. Keep it in a variable, and call its `save` or its `to_jshtml`.

    Raises:
        InputError: if there is no complex, the complexes differ in kind, inputs or outputs, or another
            argument does not fit.
    """
    frames = _read_frames(complexes)
    titles = _read_titles(titles, len(frames))
    if not isinstance(interval, Real) or not 0 < interval < np.inf:
        raise InputError(f"interval must be a positive number of milliseconds, but got {interval!r}.")
    d = frames[0].dimension
    has_regions = isinstance(frames[0], Complex) and d < 3
    is_bounded = all(read_domain(cx.domain, d).is_bounded for cx in frames)
    views = np.array([_view.choose(cx, ax, view) for cx in (frames if is_bounded else frames[-1:])])
    view = Box(views[:, 0].min(0), views[:, 1].max(0))
    color = "signs" if color is None and has_regions else color
    colourings = [color(cx) if callable(color) else color for cx in frames]
    numbers = [_numbers_of(cx, each, view, has_regions) for cx, each in zip(frames, colourings, strict=True)]
    options = {"cmap": cmap, "norm": norm, "view": view, "legend": False}
    scale = None
    if found := [each for each in numbers if each is not None]:
        values = np.concatenate([each.values.ravel() for each in found])
        pooled = found[0]._replace(values=values, centred=any(each.centred for each in found))
        scale = pooled.scale(cmap, copy.deepcopy(norm))
        options |= {"cmap": scale.cmap, "norm": scale.norm}

    is_own_figure = ax is None
    ax = _style.axes_or_new(ax, d)
    if has_regions and d == 1:
        _fix_heights(ax, frames, view)
    if legend and scale is not None:
        _colours.colour_bar(ax, scale, found[0].label)
    elif legend and has_regions and color == "class":
        outputs = frames[0].network.widths[-1]
        label_classes(ax, range(max(outputs, 2)), outputs, cmap)
        _legend.show(ax)
    drawn: list[Any] = []

    def draw(index: int) -> None:
        while drawn:
            drawn.pop().remove()
        before = set(ax.get_children())
        if has_regions:
            regions(frames[index], ax, color=colourings[index], **options)
            boundary(frames[index], ax, view=view)
        else:
            boundary(frames[index], ax, color=colourings[index], **options)
        drawn.extend(artist for artist in ax.get_children() if artist not in before)
        ax.set_title(titles[index], parse_math=False)

    # The first frame is drawn now, so that a bad argument is refused here and not while saving.
    draw(0)
    if is_own_figure:  # the layout takes a few passes to settle, and must not move between frames
        for _ in range(3):
            ax.figure.get_layout_engine().execute(ax.figure)  # type: ignore[union-attr]
        ax.figure.set_layout_engine("none")  # type: ignore[union-attr]
    animation = _style.library("matplotlib.animation")
    return animation.FuncAnimation(ax.figure, draw, len(frames), interval=interval)


def _read_frames(complexes: Any) -> Frames:
    frames = list(complexes) if isinstance(complexes, Iterable) else []
    strangers = [each for each in frames if not isinstance(each, Complex | Subcomplex)]
    if not frames or strangers:
        got = f"one that holds a {type(strangers[0]).__name__}" if strangers else f"{complexes!r}"
        raise InputError(f"animate takes a list of results of complex_of, one for each frame, but got {got}.")
    kinds = {(type(cx).__name__, cx.dimension, cx.network.widths[-1]) for cx in frames}
    if len(kinds) > 1:
        found = "; ".join(f"{kind}, {d} inputs, {outputs} outputs" for kind, d, outputs in sorted(kinds))
        raise InputError(f"The frames must agree in kind, inputs and outputs, but there are: {found}.")
    read_boundary(frames[0], (1, 2, 3))
    return frames


def _read_titles(titles: Any, count: int) -> list[str]:
    if titles is None:
        return [f"frame {index}" for index in range(count)]
    texts = list(map(str, titles)) if np.iterable(titles) and not isinstance(titles, str) else []
    if len(texts) != count:
        raise InputError(
            f"titles must be a list with one entry for each of {count} frames, but got {titles!r}."
        )
    return texts


def _numbers_of(cx: Any, color: Any, view: Box, has_regions: bool) -> _numbers.Numbers | None:
    if not has_regions:
        return _numbers.read_boundary_numbers(read_boundary(cx, (1, 2, 3)), color, None)
    colouring = _numbers.read_colouring(cx, color)
    if isinstance(colouring, str) and colouring in ("signs", "class"):  # which need no clipping yet
        return None
    return _numbers.on_regions(cx, _view.clip(cx, view.bounds(cx.dimension)), colouring)


def _fix_heights(ax: Any, frames: Frames, view: Box) -> None:
    """So that every frame's graph fits, unless the user has set the limits."""
    if ax.get_autoscaley_on():
        heights = np.concatenate([cx.network(_view.clip(cx, view.bounds(1)).vertices) for cx in frames])
        ax.update_datalim([(0, heights.min(initial=0)), (0, heights.max(initial=0))], updatex=False)
        ax.autoscale_view(scalex=False)
        ax.set_ylim(ax.get_ylim())
