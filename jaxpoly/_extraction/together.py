"""The skeletons of many small networks, from one run in which they go in step."""

from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Int

from jaxpoly._extraction import devices, estimates, plans
from jaxpoly._extraction.driver import Start, run
from jaxpoly._extraction.programs import DeviceFull
from jaxpoly._extraction.resident import Resident
from jaxpoly._kernel import Plan, Vertices
from jaxpoly._problem import ExactSigns, Problem, Skeleton
from jaxpoly._problem.tally import Tally


class Launch(NamedTuple):
    plan: Plan
    width: int  # the networks in it


class Fitted(NamedTuple):
    members: Int[np.ndarray, " members"]  # their places in the stack
    skeleton: Skeleton | Resident


def launch_for(typical: Problem) -> Launch | None:
    """For networks like this one, or None if each should go alone."""
    rows = estimates.likely_rows(typical)
    room = plans.batch_room(rows)
    if room is None:
        return None
    plan = plans.batch_plan(typical.columns.layout.shared_shape, room, rows)
    return Launch(plan, plans.batch_width(plan))


def extract_together(problem: Problem, launch: Launch) -> list[Fitted]:
    """The members of a stack that fitted the launch's buffers. The others must go alone.

    A launch that the device has no memory for is halved, down to one network for each device.
    """
    try:
        return _launched(problem, launch)
    except DeviceFull:
        if launch.width == len(devices.local()):
            return []
    half = launch._replace(width=launch.width // 2)
    (count,) = problem.batch
    parts = np.split(np.arange(count), range(half.width, count, half.width))
    return [Fitted(part[done], own) for part in parts for done, own in extract_together(problem[part], half)]


def _launched(problem: Problem, launch: Launch) -> list[Fitted]:
    (count,) = problem.batch
    plan = launch.plan
    start = Start.of(problem, plan)
    if count < launch.width:
        copies = np.arange(launch.width) % count
        start = jax.tree.map(lambda part: part[copies], start).idle_after(count)
    tally = Tally()
    layout = problem.columns.layout
    attempt = run(plan, layout, start, lambda i: ExactSigns(problem[i]), tally, fetches=not plan.for_gpu)

    def skeleton(done: Int[np.ndarray, " done"], vertices: Vertices) -> Skeleton:
        counts, exact_signs, ruled = attempt.counts[done], attempt.exact_signs[done], attempt.ruled[done]
        return Skeleton.of(problem[done], vertices, counts, exact_signs, tally, ruled)

    found = []
    for shard, own in enumerate(
        np.split(np.arange(launch.width), len(devices.local()) if plan.for_gpu else 1)
    ):
        done = own[attempt.counts[own] > 0]
        if not len(done):
            continue
        if plan.for_gpu:
            store = attempt.workspace.on_device(shard)
            none = Vertices(*(np.zeros((0, *part.shape[2:]), part.dtype) for part in store))
            found.append(Fitted(done, Resident.of(skeleton(done, none), store, attempt.counts[own])))
        else:
            vertices = Vertices(*map(np.concatenate, zip(*attempt.parts, strict=True)))
            found.append(Fitted(done, skeleton(done, vertices)))
    attempt.workspace.release()
    return found
