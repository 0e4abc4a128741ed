"""The entry points that ask about the outputs, and list only the cells that the answer needs."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxpoly._bits import is_finite
from jaxpoly._blocks import serial_blas
from jaxpoly._complex import subsets
from jaxpoly._complex.request import Request
from jaxpoly._complex.subcomplex import Subcomplex
from jaxpoly._domain import Box, GivenDomain, Polyhedron, read_domain, split_pins
from jaxpoly._errors import InputError
from jaxpoly._exact import ExactNetwork, as_integers
from jaxpoly._extraction.progress import Progress
from jaxpoly._layers.labels import Chain, labels_of
from jaxpoly._network import Network, read_chain, traits_of, with_traits
from jaxpoly._pieces import preimage_skeleton
from jaxpoly._pieces.searching import Search
from jaxpoly._problem import Skeleton
from jaxpoly._problem.problem import Output
from jaxpoly._problem.target import Target, silenced
from jaxpoly._questions.extrema import End, Extrema, as_extrema, ends

GivenTarget = Box | Polyhedron | Sequence[Box | Polyhedron]

_TRIED = 32  # points of each kind, in a part of the domain that holds solutions


def preimage_of(
    params: Any,
    target: GivenTarget,
    *,
    domain: GivenDomain = None,
    negative_slope: float | None = None,
    max_vertices: int | None = None,
    progress: bool | None = None,
) -> Subcomplex:
    """The exact set of inputs whose outputs lie in `target`.

    Its sign columns are the hidden neurons, and then the target's planes. In a bounded box, the parts that
    provably miss the set are skipped. The keywords and the errors are those of `boundary_of`.

    Args:
        params: anything that `complex_of` takes.
        target: a `Box` or a `Polyhedron` in the space of all the outputs, or a list of them for their union.
            It may be flat, so `Box(0, 0)` asks for the zeros.
    """
    request = Request.read(None, None, max_vertices)
    network, given = request.network(_with_any_outputs(params, negative_slope), None, domain)
    wanted = Target.read(target, network.widths[-1])
    layers = silenced(wanted.after(network.layers))
    problem = request.pose(layers, read_domain(given, network.widths[0]))
    with Progress(progress) as bar:
        skeleton = preimage_skeleton(network.layers, problem, wanted, request.limit, bar.show_share)
    return request.check_set(_as_preimage(network, given, skeleton, wanted), skeleton)


def find_input(
    params: Any,
    target: GivenTarget,
    *,
    domain: GivenDomain = None,
    negative_slope: float | None = None,
    max_vertices: int | None = None,
    progress: bool | None = None,
) -> Float[np.ndarray, " inputs"] | None:
    """One input whose outputs lie in `target`, or None, which proves that the domain has none.

    The point has all the network's inputs, pinned ones included. It is itself a solution if the solutions
    have room for one, and otherwise a correctly rounded one. The arguments and the errors are those of
    `preimage_of`, but `max_vertices` holds for each part of the domain that has to be listed.
    """
    request = Request.read(None, None, max_vertices)
    whole = _with_any_outputs(params, negative_slope)
    network, given = request.network(whole, None, domain)
    wanted = Target.read(target, network.widths[-1])
    # A flat part seldom has a solution in floats, so it comes last, and its first rounded one will do.
    is_flat = wanted.is_flat()
    point = None
    for parts in filter(len, (wanted.rows[~is_flat], wanted.rows[is_flat])):
        with Progress(progress) as bar, serial_blas():
            point = _solution(request, network, given, Target(parts), bar.show_share)
        if point is not None:
            pins, _ = split_pins(domain or whole.domain, whole.widths[0])
            return point + 0.0 if pins is None else point @ pins.step.kernel + pins.values
    return None


def extrema_of(
    params: Any,
    *,
    domain: GivenDomain = None,
    level: float = 0.0,
    negative_slope: float | None = None,
    output: Output = None,
    max_vertices: int | None = None,
    progress: bool | None = None,
) -> Extrema:
    """What `complex_of(...).extrema()` gives, without the complex.

    In a bounded domain, the parts that provably hold neither extremum are skipped. It takes the arguments of
    `complex_of`, except `size`, and raises the same errors. A network with several outputs needs `output`.
    `max_vertices` holds for each part of the domain that has to be listed.
    """
    request = Request.read(level, output, max_vertices)
    network, given = request.network(params, negative_slope, domain)
    if network.widths[-1] > 1:
        raise InputError(
            f"extrema_of needs one of the network's {network.widths[-1]} outputs. Pass output=j, or "
            "output=(i, j) for the margin between two."
        )
    region = read_domain(given, network.widths[0])
    if not region.is_bounded:
        return request.complex(network, given, progress).extrema()
    problem = request.pose(network.layers, region)

    def end(side: int) -> End:
        target = Target(np.array([[[-side, 0.0]]]))
        search = Search(network.layers, problem, target, descends=True)
        best = None
        steps = search.steps(lambda done: bar.show_share((1 + side) / 4 + done / 2))
        for part in filter(None, (region.clipped(account.box) for step in steps for account in step)):
            skeleton = request.extract(network.layers, part)
            (own,) = ends(skeleton, np.arange(len(skeleton.vertices.basis)), 0, [side])
            assert own is not None
            best = own if best is None or side * own.value > side * best.value else best
            search.level = min(search.level, np.nextafter(-side * best.rounded, np.inf))
        assert best is not None
        return best

    with Progress(progress) as bar, serial_blas():
        return as_extrema(end(-1), end(1))


def _with_any_outputs(params: Any, negative_slope: float | None) -> Network:
    """A target speaks of all the outputs, so even a multilabel classifier needs no `output`."""
    return with_traits(read_chain(params, negative_slope), traits_of(params)._replace(is_multilabel=False))


def _as_preimage(network: Network, given: GivenDomain, skeleton: Skeleton, target: Target) -> Subcomplex:
    selector = target.selector(skeleton.columns)
    skeleton = skeleton.without_output()
    cells = skeleton.cells(selector)
    measured = network.widths[0]
    if target.is_flat().all():
        measured = max((k for k in range(measured + 1) if len(cells[k])), default=measured)
    layers, (*hidden, outputs) = target.after(network.layers), traits_of(network).labels
    planes = labels_of("", np.arange(layers[-2].neurons))
    marked = with_traits(Chain(layers, [*hidden, planes, outputs]), traits_of(network))
    return Subcomplex(
        marked, given, skeleton, subsets.PREIMAGE, subsets.Chosen(skeleton.columns, measured, cells)
    )


def _solution(
    request: Request, network: Network, given: GivenDomain, target: Target, show: Callable[[float], None]
) -> Float[np.ndarray, " d"] | None:
    """For a target whose parts are all flat, or none."""
    region = read_domain(given, network.widths[0])
    layers = silenced(target.after(network.layers))
    exact = ExactNetwork(layers[:-1])

    def is_solution(point: Float[np.ndarray, " d"]) -> bool:
        signs = exact.signs_at(as_integers(np.append(point, 1)[None]))
        return bool(target.holds(signs)[0] and region.contains(point[None])[0])

    search = Search(network.layers, request.pose(layers, region), target)
    search.draw()  # which may spare an unbounded domain the kernel
    tried = rounded = None
    steps = ([region.clipped(account.box) for account in step] for step in search.steps(show))
    for parts in steps if region.is_bounded else [[region]]:
        if search.excess <= 0 and search.point is not tried and is_solution(tried := search.point):
            return tried
        for part in filter(None, parts):
            inner, vertices = _points_of(network, request.extract(layers, part), target)
            for point in filter(is_solution, (*inner, *vertices)):
                return point
            if len(vertices) and target.is_flat().all():
                return vertices[0]
            rounded = vertices[0] if len(vertices) else rounded
    return rounded


@np.errstate(all="ignore")
def _points_of(
    network: Network, skeleton: Skeleton, target: Target
) -> tuple[Float[np.ndarray, "inner d"], Float[np.ndarray, "vertices d"]]:
    """Some points inside the preimage's d-cells, the deepest first, and some correctly rounded vertices."""
    found = skeleton.vertices
    is_held = target.selector(skeleton.columns).holds(found.positive, found.zero)
    rows = np.flatnonzero(is_held & is_finite(found.zero))[:_TRIED]
    if not len(rows):
        return found.point[:0], found.point[:0]
    inner = _as_preimage(network, None, skeleton, target).interior_points(network.widths[0])
    deepest = np.argsort(target.excess(network(inner)))[:_TRIED]
    return inner[deepest], skeleton.rounded_points(rows)
