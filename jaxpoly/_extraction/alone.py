"""Runs in which each network has a device to itself. One starts again, with more room, if it overflows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import numpy as np

from jaxpoly._errors import JaxpolyError
from jaxpoly._extraction import devices, plans
from jaxpoly._extraction.doubts import Exact
from jaxpoly._extraction.driver import Attempt, Start, run
from jaxpoly._extraction.limits import Limit, remember
from jaxpoly._extraction.programs import DeviceFull
from jaxpoly._kernel import Cursor, Plan, Vertices
from jaxpoly._problem import Problem, Skeleton
from jaxpoly._problem.tally import Tally

_SALTS = 8  # a run meets a collision with a chance of about 1 in 10^9 for each vertex


class Task(NamedTuple):
    problem: Problem
    exact: Callable[[], Exact]  # makes what settles its doubts
    kept: Callable[[Vertices], Vertices]  # copies what is wanted out of the kernel's buffers


class Found(NamedTuple):
    vertices: Vertices
    exact_signs: int
    ruled: int  # the vertices whose signs the host settled

    def skeleton(self, problem: Problem, tally: Tally) -> Skeleton:
        count, exact_signs, ruled = np.array([[len(self.vertices.error)], [self.exact_signs], [self.ruled]])
        return Skeleton.of(problem, self.vertices, count, exact_signs, tally, ruled)


class CalledOff(Exception):
    """`goes_on` ended the run."""


@dataclass
class Runner:
    """What the runs of one call share. Any number of threads may use it."""

    limit: Limit
    rows: float  # how many each task is likely to need
    at_once: int = 1  # how many runs are under way
    is_sharded: bool = False  # each launch spans all the devices, with a task for each
    goes_on: Callable[[int], bool] = lambda _: True  # see `run`
    tally: Tally = field(default_factory=Tally)

    def find(self, tasks: Sequence[Task]) -> list[Found]:
        """Takes no more tasks than a launch has devices. What one finds never depends on the others."""
        found: dict[int, Found] = {}
        for layout in dict.fromkeys(task.problem.columns.layout for task in tasks):
            alike = {i: task for i, task in enumerate(tasks) if task.problem.columns.layout == layout}
            found |= self._find_alike(alike)
        return [found[index] for index in range(len(tasks))]

    def _find_alike(self, tasks: dict[int, Task]) -> dict[int, Found]:
        columns = max((task.problem.columns for task in tasks.values()), key=lambda own: own.corners)
        plan = self.limit.start(columns, self.at_once, self.rows)
        least = max(plans.SMALL, columns.corners)  # rows that are known to be needed
        found: dict[int, Found] = {}
        salts = dict.fromkeys(tasks, 0)  # of the tasks that are left
        while salts:
            salt = min(salts.values())
            chosen = [index for index in salts if salts[index] == salt]
            try:
                outcomes = self._attempt([tasks[index] for index in chosen], plan, salt)
            except DeviceFull:
                smaller = [room for room in plans.rooms(plan.shape) if least <= room < plan.room]
                if not smaller:
                    raise
                plan = plans.plan_for(plan.shape, smaller[-1])
                continue
            for index, outcome in zip(chosen, outcomes, strict=True):
                if isinstance(outcome, Found):
                    found[index] = outcome
                    del salts[index]
                elif outcome.collided:
                    salts[index] = _next_salt(salt)
                elif outcome.needed > plan.room:
                    least = int(outcome.needed)
                    plan = self.limit.grow(plan, tasks[index].problem.columns, self.at_once, outcome)
                    remember(columns, plan)
        return found

    def _attempt(self, tasks: list[Task], plan: Plan, salt: int) -> list[Found | Cursor]:
        """For each task, what it found or where it failed."""
        layout = tasks[0].problem.columns.layout
        plan = plans.fitted(plan, tasks[0].problem)
        start = self._start([task.problem for task in tasks], plan)
        attempt = run(
            plan, layout, start, lambda i: tasks[i].exact(), self.tally, salt=salt, goes_on=self.goes_on
        )
        cursors = [Cursor(*fields) for fields in np.reshape(attempt.cursor, (len(Cursor._fields), -1)).T]
        outcomes: list[Found | Cursor] = []
        for member, (task, vertices) in enumerate(zip(tasks, _of_each(attempt), strict=False)):
            if cursors[member].has_failed:
                outcomes.append(cursors[member])
            elif not attempt.counts[member]:
                raise CalledOff
            else:
                effort = int(attempt.exact_signs[member]), int(attempt.ruled[member])
                outcomes.append(Found(task.kept(vertices), *effort))
        if plan.room == plans.SMALL or attempt.counts.any():  # a large store that overflowed is of no use
            attempt.workspace.release()
        return outcomes

    def _start(self, problems: list[Problem], plan: Plan) -> Start:
        windows = -(-max(problem.columns.corners for problem in problems) // plan.window)
        starts = [Start.of(problem, plan, windows) for problem in problems]
        if not self.is_sharded:
            return starts[0]
        padded = starts + starts[:1] * (len(devices.local()) - len(starts))
        return jax.tree.map(lambda *parts: np.stack(parts), *padded).idle_after(len(starts))


def _of_each(attempt: Attempt) -> list[Vertices]:
    if [len(part.error) for part in attempt.parts] == attempt.counts.tolist():
        return attempt.parts
    if not attempt.parts:
        return [Vertices(*[None] * len(Vertices._fields))] * len(attempt.counts)
    ends = attempt.counts.cumsum()[:-1]
    split = (np.split(np.concatenate(arrays), ends) for arrays in zip(*attempt.parts, strict=True))
    return [Vertices(*arrays) for arrays in zip(*split, strict=True)]


def _next_salt(salt: int) -> int:
    if salt + 1 == _SALTS:
        raise JaxpolyError(
            "The vertices do not pair up into edges, so the device's float64 arithmetic is not what the "
            "error bound assumes. Unset any fast-math XLA_FLAGS, or run on the CPU."
        )
    return salt + 1
