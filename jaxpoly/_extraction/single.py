"""The skeleton of one network. The run starts again, with more room, if a buffer overflows.

XLA works on a CPU tile with one core. So a large network runs as two streams, one on each side of a
first-layer neuron: the fence. Both find the first layer's vertices and those on the fence.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from threading import Event

import jax
import numpy as np
from jaxtyping import Bool

from jaxpoly._errors import JaxpolyError
from jaxpoly._extraction import devices, estimates, limits, plans
from jaxpoly._extraction.coordinates import tighten
from jaxpoly._extraction.doubts import Exact
from jaxpoly._extraction.driver import Attempt, run
from jaxpoly._extraction.limits import Limit
from jaxpoly._extraction.programs import DeviceFull
from jaxpoly._extraction.reduction import reduce
from jaxpoly._kernel import Plan, Vertices, Weights
from jaxpoly._problem import Columns, ExactSigns, Problem, Skeleton
from jaxpoly._problem.tally import Tally

_SALTS = 8  # a run meets a collision with a chance of about 1 in 10^9 for each vertex
_TWO_STREAMS = 2**15  # vertices, as guessed from the architecture


def extract(
    problem: Problem,
    limit: Limit,
    show: Callable[[int], None] = lambda _: None,
    expected: float | None = None,
) -> Skeleton:
    """`expected` is for a caller that knows about how many vertices there are, and has threads of its own."""
    reduction = reduce(problem)
    if reduction is None:
        skeleton = _Extraction(problem, lambda _: ExactSigns(problem), limit, show).skeleton(expected)
        tighten(skeleton)
        return skeleton
    skeleton = _Extraction(reduction.problem, lambda _: reduction.exact(), limit, show).skeleton(expected)
    return replace(skeleton, problem=problem, vertices=reduction.expand(skeleton.vertices))


def _has_two_streams(columns: Columns) -> bool:
    """If it overflows the smallest buffer. Nothing else may decide that, as it changes the rows' order."""
    has_later_layers = columns.axes < columns.neurons[0] <= 0.6 * len(columns.bits)
    return has_later_layers and columns.guess > _TWO_STREAMS and devices.on_cpu()


@dataclass
class _Extraction:
    problem: Problem
    exact_for: Callable[[int], Exact]
    limit: Limit
    show: Callable[[int], None]
    tally: Tally = field(default_factory=Tally)

    def skeleton(self, expected: float | None) -> Skeleton:
        columns = self.problem.columns
        streams = 2 if expected is None and _has_two_streams(columns) else 1
        self.limit.refuse_if_hopeless(self.problem, streams)
        rows = estimates.likely_rows(self.problem) if expected is None else 2 * expected
        weights = self.problem.weights(columns.layout.shared_shape)
        if streams == 1:
            return self._grown([weights], self.limit.start(columns, 1, rows))

        small = plans.plan_for(columns.layout.shared_shape, plans.SMALL)
        if rows <= plans.SMALL and columns.corners <= plans.SMALL:
            attempts = self._salted([weights], small)
            if not attempts[0].cursor.needed:
                return self._joined(attempts, -1)
            attempts[0].workspace.release()
        bit = columns.bits[estimates.halving_neuron(self.problem)]
        sides = [weights._replace(fence=np.array([bit, side], np.int32)) for side in (0, 1)]
        plan = self.limit.start(columns, 2, max(rows / 2, plans.SMALL + 1))
        skeleton = self._grown(sides, plan)
        return skeleton if skeleton.counts[0] > plans.SMALL else self._grown([weights], plan)

    def _grown(self, streams: list[Weights], plan: Plan) -> Skeleton:
        columns = self.problem.columns
        least = max(plans.SMALL, columns.corners)  # rows that are known to be needed
        while True:
            try:
                attempts = self._salted(streams, plan)
            except DeviceFull:
                smaller = [room for room in plans.rooms(plan.shape) if least <= room < plan.room]
                if not smaller:
                    raise
                plan = plans.plan_for(plan.shape, smaller[-1])
                continue
            cursor = max((attempt.cursor for attempt in attempts), key=lambda cursor: cursor.needed)
            if not cursor.needed:
                limits.remember(columns, plan)
                return self._joined(attempts, int(streams[0].fence[0]))
            if plan.room == plans.SMALL:
                attempts[0].workspace.release()
            del attempts  # frees their buffers
            least = int(cursor.needed)
            plan = self.limit.grow(plan, columns, len(streams), cursor)

    def _salted(self, streams: list[Weights], plan: Plan) -> list[Attempt]:
        for salt in range(_SALTS):
            attempts = self._side_by_side(streams, plan, salt)
            if not any(attempt.cursor.collided for attempt in attempts):
                return attempts
            del attempts
        raise JaxpolyError(
            "The vertices do not pair up into edges, so the device's float64 arithmetic is not what the "
            "error bound assumes. Unset any fast-math XLA_FLAGS, or run on the CPU."
        )

    def _side_by_side(self, streams: list[Weights], plan: Plan, salt: int) -> list[Attempt]:
        """Runs the first stream in this thread. If one fails or is interrupted, the other stops too."""
        counts = [0] * len(streams)
        called_off = Event()
        chosen = devices.default()

        def stream(index: int) -> Attempt:
            def goes_on(count: int) -> bool:
                counts[index] = count
                if index == 0:
                    self.show(sum(counts))
                return not called_off.is_set()

            try:
                with jax.default_device(chosen):
                    attempt = run(
                        plan,
                        self.problem,
                        streams[index],
                        self.exact_for,
                        self.tally,
                        salt=salt,
                        goes_on=goes_on,
                    )
            except BaseException:
                called_off.set()
                raise
            if attempt.cursor.has_failed:
                called_off.set()
            return attempt

        if len(streams) == 1:
            return [stream(0)]
        pool = ThreadPoolExecutor(1)
        try:
            other = pool.submit(stream, 1)
            return [stream(0), other.result()]
        finally:
            called_off.set()
            pool.shutdown(wait=False)

    def _joined(self, attempts: list[Attempt], fence: int) -> Skeleton:
        first, *others = attempts
        later = [
            (part, np.flatnonzero(self._is_beyond(part, fence))) for other in others for part in other.parts
        ]
        count = int(first.counts[0]) + sum(len(rows) for _, rows in later)
        vertices = Vertices(*(np.empty((count, *array.shape[1:]), array.dtype) for array in first.parts[0]))
        for index, array in enumerate(vertices):
            start = first.counts[0]
            np.concatenate([part[index] for part in first.parts], out=array[:start])
            for part, rows in later:
                part[index].take(rows, 0, array[start : start + len(rows)], mode="clip")
                start += len(rows)
        for attempt in attempts:
            attempt.workspace.release()
        exact_signs = np.sum([attempt.exact_signs for attempt in attempts], 0)
        ruled = np.sum([attempt.ruled for attempt in attempts], 0)
        return Skeleton.of(self.problem, vertices, np.array([count]), exact_signs, self.tally, ruled)

    def _is_beyond(self, vertices: Vertices, fence: int) -> Bool[np.ndarray, " vertices"]:
        """Which of the second stream's vertices the first did not find."""
        is_beyond = vertices.basis[:, -1] >= self.problem.columns.layout.first_bits[1]
        for bits in vertices.basis.T[:-1]:
            is_beyond &= bits != fence
        return is_beyond
