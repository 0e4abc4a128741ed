"""Finds the segments. Sorting is slow in XLA on a CPU, and a hash table gains nothing in NumPy."""

from jaxpoly._kernel import pair_by_sorting, pair_by_table
from jaxpoly._kernel.halves import PlacesFor, Segments, Sources
from jaxpoly._kernel.jax_plans import CpuPlan
from jaxpoly._kernel.plan import Flag, Plan


def pair(plan: Plan, sources: Sources, segments: Segments, places_for: PlacesFor) -> tuple[Segments, Flag]:
    """Lists each segment with as many places as `places_for` gives it, and says whether keys collided.

    No collision goes unseen. The order of the list depends on the plan.
    """
    if isinstance(plan, CpuPlan):
        return pair_by_table.pair(plan, sources, segments, places_for)
    return pair_by_sorting.pair(sources, segments, places_for)
