"""A row of numbers for each network of a skeleton, worked out for all of them at once."""

from collections.abc import Collection

import numpy as np
from jaxtyping import Shaped

from jaxpoly._extraction import rows
from jaxpoly._extraction.counts import cell_counts
from jaxpoly._geometry import measures
from jaxpoly._problem import Skeleton
from jaxpoly._topology import betti_numbers, components

ON_BOUNDARY = ("betti", "compactified", "components")
NAMES = ("f_vectors", "num_regions", "measures", *ON_BOUNDARY)
Tables = dict[str, Shaped[np.ndarray, "members _"]]


def blank_tables(members: int, dimension: int) -> Tables:
    """For networks of up to this many inputs. A row is -1 until it is known."""
    widths = {"num_regions": 1, "measures": 1, "components": 2}
    shapes = {name: (members, widths.get(name, dimension + 1)) for name in NAMES}
    return {name: np.full(shapes[name], -1.0 if name == "measures" else -1) for name in NAMES}


def tables_of(skeleton: Skeleton, names: Collection[str]) -> Tables:
    """The tables with some of the NAMES, and any others that come with them for nothing."""
    tables = {}
    if "f_vectors" in names:
        tables["f_vectors"] = cell_counts(skeleton)
    if "num_regions" in names:
        tables["num_regions"] = cell_counts(skeleton, hidden=True)[:, -1:]
    if not {"measures", *ON_BOUNDARY} & set(names):
        return tables

    skeleton, count = rows.near_boundary(skeleton), len(skeleton.counts)
    boundary = skeleton.cells(skeleton.columns.boundary())
    tables["components"] = components(boundary.fine, count)
    if "measures" in names:
        tables["measures"] = measures(skeleton, boundary, skeleton.columns.dimension - 1)[:, None]
    for name in {"betti", "compactified"} & set(names):
        tables[name] = betti_numbers(boundary.fine, count, compactified=name == "compactified")
    return tables
