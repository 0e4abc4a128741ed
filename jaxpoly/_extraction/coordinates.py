"""Spares the host's integers the vertices whose coordinates the filter bounds too loosely."""

from jaxpoly._blocks import for_blocks
from jaxpoly._extraction.strategies import NUMPY, SMALL, tight_shape
from jaxpoly._kernel import refine
from jaxpoly._problem import Skeleton
from jaxpoly._problem.skeleton import rough_rows, take

_FEW = 4  # vertices, which are quicker in integers


def tighten(skeleton: Skeleton) -> None:
    """Works in place, on a single network's skeleton that nobody else has seen yet."""
    found = skeleton.vertices
    rough = rough_rows(found.point, found.error)
    if skeleton.problem.errors is not None or len(rough) <= _FEW:
        return
    shape = tight_shape(skeleton.problem)
    weights = skeleton.problem.weights(shape)

    def improve(block: slice) -> None:
        rows = rough[block]
        refined = NUMPY.call(refine, NUMPY.plan(shape, SMALL), weights, take(found, rows))
        is_better = refined.error < found.error[rows]
        found.point[rows[is_better]] = refined.point[is_better]
        found.error[rows[is_better]] = refined.error[is_better]

    # A deep network's ellipsoids have a number for each pair of units.
    for_blocks(improve, len(rough), shape.widest ** (1 + shape.is_deep) // 4)
