"""Spares the host the vertices whose coordinates the filter bounds too loosely, if there are many."""

import jax
import numpy as np

from jaxpoly._extraction import devices, plans
from jaxpoly._extraction.doubts import are_many
from jaxpoly._extraction.programs import program, refusing_when_full, sharding
from jaxpoly._extraction.settings import eagerly
from jaxpoly._kernel import Vertices, refine, tables_for
from jaxpoly._problem import Skeleton
from jaxpoly._problem.skeleton import rough_rows, take


def tighten(skeleton: Skeleton) -> None:
    """Works in place, on a single network's skeleton that nobody else has seen yet."""
    found = skeleton.vertices
    rows = rough_rows(found.point, found.error)
    if skeleton.problem.errors is not None or not are_many(len(rows), len(found.error), members=1):
        return
    layout = skeleton.columns.layout
    shape = layout.shared_shape
    plan = plans.without_buffers(plans.plan_for(shape, plans.SMALL))
    where = devices.local()[:1]
    spare_words = (0, 0), (0, shape.words - layout.words)
    windows = np.resize(rows, (-(-len(rows) // plan.window), plan.window))
    with eagerly(), refusing_when_full():
        launch = program(refine, plan, where)
        arguments = jax.device_put(
            (tables_for(layout, shape, 0), skeleton.problem.weights(shape)), sharding(where)
        )
        results = []
        for window in windows:
            own = take(found, window)
            own = own._replace(positive=np.pad(own.positive, spare_words), zero=np.pad(own.zero, spare_words))
            results.append(launch(*arguments, own))
        refined = Vertices(*map(np.concatenate, zip(*jax.device_get(results), strict=True)))
    skeleton.tally.launches += len(windows)
    skeleton.tally.synchronisations += 1
    is_better = refined.error < found.error[windows.ravel()]
    better = windows.ravel()[is_better]
    found.point[better] = refined.point[is_better]
    found.error[better] = refined.error[is_better]
