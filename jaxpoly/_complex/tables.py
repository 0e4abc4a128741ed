"""A row of numbers for each network of a skeleton, worked out for all of them at once."""

import numpy as np
from jaxtyping import Float, Int, Shaped

from jaxpoly import _geometry
from jaxpoly._extraction import rows
from jaxpoly._extraction.counts import cell_counts
from jaxpoly._problem import Skeleton
from jaxpoly._topology import Cells, betti_numbers, components

Tables = dict[str, Shaped[np.ndarray, "members columns"]]

ON_BOUNDARY = ("betti", "compactified", "components")
NAMES = ("f_vectors", "num_regions", "measures", *ON_BOUNDARY)


def tables_of(skeleton: Skeleton, name: str) -> Tables:
    """The table with one of the NAMES, and any others that come from the same cells."""
    if name == "f_vectors":
        return {name: cell_counts(skeleton)}
    if name == "num_regions":
        return {name: cell_counts(skeleton, hidden=True)[:, -1:]}
    if name == "measures":
        return {name: boundary_measures(rows.fetched(skeleton))[:, None]}
    return _topology(rows.near_boundary(skeleton))


def blank_table(name: str, members: int, dimension: int) -> Shaped[np.ndarray, "members columns"]:
    """Zeros, with room for networks of up to this many inputs."""
    columns = {"num_regions": 1, "measures": 1, "components": 2}.get(name, dimension + 1)
    return np.zeros((members, columns), float if name == "measures" else np.int64)


def boundary_measures(skeleton: Skeleton) -> Float[np.ndarray, " members"]:
    """Infinite for a boundary that is unbounded in d - 1 dimensions, or fills a region."""
    d = skeleton.columns.dimension
    cells = skeleton.cells(skeleton.columns.boundary())
    if skeleton.columns.idle:  # every cell holds a line
        return np.where(_count(skeleton, cells[d - 1]) + _count(skeleton, cells[d]) > 0, np.inf, 0)
    boundary = cells.fine
    is_infinite = _count(skeleton, boundary[d]) > 0
    is_infinite[boundary[d - 1].member[boundary[d - 1].unbounded]] = True
    if not skeleton.problem.batch:
        volumes = (
            np.inf if is_infinite[0] else _geometry.volumes(skeleton, boundary, d - 1, summed=True).sum()
        )
        return np.array([volumes])

    measures = np.where(is_infinite, np.inf, _geometry.total_volumes(skeleton, boundary, d - 1))
    for member in np.flatnonzero(np.isnan(measures)).tolist():  # these few need their exact vertices
        measures[member] = boundary_measures(skeleton.member(member))[0]
    return measures


def _topology(skeleton: Skeleton) -> Tables:
    count = len(skeleton.counts)
    boundary = skeleton.cells(skeleton.columns.boundary()).fine
    found = components(boundary, count)
    compactified = betti_numbers(boundary, count, compactified=True)
    if found[:, 1].any():
        betti = betti_numbers(boundary, count, compactified=False)
    else:  # the point at infinity stands apart from a bounded set
        betti = compactified - np.eye(compactified.shape[1], dtype=int)[0]
    return {"components": found, "compactified": compactified, "betti": betti}


def _count(skeleton: Skeleton, cells: Cells) -> Int[np.ndarray, " members"]:
    return np.bincount(cells.member, minlength=len(skeleton.counts))
