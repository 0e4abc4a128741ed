"""The entry points."""

from collections.abc import Iterable
from typing import Any, overload

from jax.typing import ArrayLike

from jaxpoly._complex.batch import Batch
from jaxpoly._complex.complex import Complex
from jaxpoly._complex.request import CellCounts, Request
from jaxpoly._complex.subcomplex import Subcomplex
from jaxpoly._domain import GivenDomain
from jaxpoly._problem.problem import Output
from jaxpoly._traced import PaddedComplex, padded_complex


@overload
def complex_of(
    params: Any,
    *,
    domain: GivenDomain = None,
    level: float = 0.0,
    negative_slope: float | None = None,
    output: Output = None,
    max_vertices: int | None = None,
    progress: bool | None = None,
    size: None = None,
) -> Complex: ...


@overload
def complex_of(
    params: Any,
    *,
    domain: GivenDomain = None,
    level: ArrayLike = 0.0,
    negative_slope: float | None = None,
    output: Output = None,
    max_vertices: int | None = None,
    progress: bool | None = None,
    size: int,
) -> PaddedComplex: ...


def complex_of(
    params: Any,
    *,
    domain: GivenDomain = None,
    level: ArrayLike = 0.0,
    negative_slope: float | None = None,
    output: Output = None,
    max_vertices: int | None = None,
    progress: bool | None = None,
    size: int | None = None,
) -> Complex | PaddedComplex:
    """The exact polyhedral complex of a piecewise linear network.

    Args:
        params: Flax variables or params, a `TrainState`, an NNX module or state, a list of
            `(kernel[in, out], bias)`, a Haiku, Equinox, PyTorch, Keras or scikit-learn model, or a `Network`.
            It has at most 10 inputs, not counting those that the domain pins.
        domain: a `Box`, a `Polyhedron`, or None for all of R^d or a `Network`'s own `domain`. Where a box
            pins inputs, the complex lives in the other coordinates.
        level: use F - level in place of the output F.
        negative_slope: a bare tree's activation is `x if x > 0 else negative_slope * x`. By default, ReLU.
        output: `j` makes F logit j, and `(i, j)` logit i minus logit j. With several outputs and no
            choice, the network is a classifier.
        max_vertices: raise `TooLargeError` past this many. By default, the memory at hand is the limit.
        progress: whether to show a progress bar. By default, on long work in a terminal or a notebook.
        size: static room for vertices. The call then works under `jit`, `vmap`, `scan` and `grad`, shows no
            progress, and returns a `PaddedComplex`. The weights, the level and a box may be traced.

    Raises:
        InputError: for a model that cannot be read, a keyword that does not fit it, or traced weights
            without `size`.
        TooLargeError: past `max_vertices`, or if the complex would not fit in memory.
    """
    if size is not None:
        return padded_complex(params, size, domain, level, negative_slope, output, max_vertices)
    request = Request.read(level, output, max_vertices)
    return request.complex(*request.network(params, negative_slope, domain), progress)


def complexes_of(
    params: Any,
    *,
    domain: GivenDomain | Iterable[GivenDomain] = None,
    level: float = 0.0,
    negative_slope: float | None = None,
    output: Output = None,
    max_vertices: int | None = None,
    progress: bool | None = None,
) -> Batch:
    """The complexes of a vmapped stack or a list of networks, with the keywords of `complex_of`.

    `domain` may be a list, with one for each network. With a list, `params` may also be a single network,
    which is then analysed on each domain.

    A large batch spreads over all local devices. Under `jax.distributed`, hosts that make the same call at
    the same time share out its networks, and each gets the summaries of all of them.

    Raises:
        InputError: if there is no network, or the numbers of networks and domains differ.
        JaxpolyError: the error that `complex_of` would raise for a network, with that network's index.
    """
    return Batch(params, negative_slope, domain, Request.read(level, output, max_vertices), progress)


def boundary_of(
    params: Any,
    *,
    domain: GivenDomain = None,
    level: float = 0.0,
    negative_slope: float | None = None,
    output: Output = None,
    max_vertices: int | None = None,
    progress: bool | None = None,
) -> Subcomplex:
    """What `complex_of(...).decision_boundary()` gives, without the rest of the complex.

    It takes the arguments of `complex_of`, except `size`, and raises the same errors. `max_vertices` counts
    only the boundary's vertices, and cells may come in another order. In a bounded box, the parts that
    provably miss the boundary are skipped.
    """
    request = Request.read(level, output, max_vertices)
    return request.boundary(*request.network(params, negative_slope, domain), progress)


def count_cells(
    params: Any,
    *,
    domain: GivenDomain = None,
    level: float = 0.0,
    negative_slope: float | None = None,
    output: Output = None,
    max_vertices: int | None = None,
    progress: bool | None = None,
) -> CellCounts:
    """The `f_vector` and the `num_regions` of `complex_of(...)`, for a complex that need not fit in memory.

    It takes the keywords of `complex_of`, except `size`. The domain is cut into boxes, and each is counted
    and dropped, so the memory does not grow with the complex. The counts are exact.

    Raises:
        InputError: for a network or a keyword that `complex_of` would refuse.
        TooLargeError: past `max_vertices`, or if the complex is on course for over 10^11 vertices.
    """
    request = Request.read(level, output, max_vertices)
    return request.counts(*request.network(params, negative_slope, domain), progress)
