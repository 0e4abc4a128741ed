"""The values of one output at vertices, compared with certainty.

Three tiers decide, each taking what the last left open: floats with an error bound, structure, and fractions.
"""

from dataclasses import replace
from functools import partial

import numpy as np
from jaxtyping import Bool, Float, Int, Int8, Shaped

from jaxpoly._errors import JaxpolyError
from jaxpoly._exact import signs_of
from jaxpoly._morse.bottlenecks import bottlenecks
from jaxpoly._morse.estimates import Estimates, Estimator
from jaxpoly._network import Layer
from jaxpoly._problem import ExactSigns, Skeleton
from jaxpoly._topology import distinct


class VertexValues:
    """F, or a classifier's logit `output`, on the whole skeleton of a network or a stack.

    Every method takes rows of `skeleton.vertices`, such as a lattice's `vertex_rows` or `ray_rows`.
    """

    def __init__(self, skeleton: Skeleton, output: int = 0) -> None:
        problem = skeleton.problem.with_all_logits()
        skeleton = replace(skeleton, problem=problem)
        outputs = skeleton.columns.outputs
        assert 0 <= output < outputs, "the skeleton must still have its output"
        self._skeleton = skeleton
        self._depth = (
            len(problem.true_layers) - 1 - (len(skeleton.columns.matches.layers) if outputs > 1 else 0)
        )
        self._unit = problem.true_layers[self._depth].units - outputs + output  # helpers come first
        stack = [
            layer if problem.batch else Layer(*(a[None] for a in layer)) for layer in problem.true_layers
        ]
        last = stack[self._depth]
        head = Layer(last.kernel[..., [self._unit]], last.bias[:, [self._unit]], last.slopes[:, :0])
        self._layers = [*stack[: self._depth], head]
        self._estimator = Estimator(skeleton, self._layers)

    def estimates(self, rows: Int[np.ndarray, " n"]) -> Estimates:
        """Floats, each with a bound on its error. At infinity they are slopes."""
        return self._estimator.estimate(rows, self._skeleton.member_of(rows), sharp=True)

    def exact(self, rows: Int[np.ndarray, " n"]) -> Shaped[np.ndarray, " n"]:
        """Fractions. This is about a hundred times slower than `estimates`."""
        work = partial(ExactSigns.values, depth=self._depth, unit=self._unit)
        return self._skeleton.exactly(rows, work, np.empty(len(rows), object))

    def rounded(self, rows: Int[np.ndarray, " n"]) -> Float[np.ndarray, " n"]:
        """The exact values, correctly rounded."""
        return _as_floats(self.exact(rows))

    def slope_signs(self, rows: Int[np.ndarray, " n"]) -> Int8[np.ndarray, " n"]:
        """For vertices at infinity: -1, 0 or 1 as the output falls, is constant or rises on the way there."""
        slopes, errors = self.estimates(rows)
        signs = np.sign(slopes).astype(np.int8)
        unsure = np.flatnonzero(np.abs(slopes) <= errors)
        is_flat = bottlenecks(
            self._skeleton, self._layers, rows[unsure], self._skeleton.member_of(rows[unsure])
        ).found
        signs[unsure[is_flat]] = 0
        signs[unsure[~is_flat]] = signs_of(self.exact(rows[unsure[~is_flat]]))
        return signs

    def ranks(self, rows: Int[np.ndarray, " n"]) -> Int[np.ndarray, " n"]:
        """Of finite vertices: 0, 1, ... by member, and then by true value. Only a true tie shares one."""
        member = self._skeleton.member_of(rows)
        values, errors = estimates = self._estimator.estimate(rows, member, sharp=False)
        by_value = _sorted(member, values)
        crowded = by_value[_overlapping(member, estimates, by_value)]

        # One vertex stands for all that tie with it by structure: the one whose estimate is best.
        crowded = crowded[np.argsort(errors[crowded], kind="stable")]
        tied = bottlenecks(self._skeleton, self._layers, rows[crowded], member[crowded])
        flat = crowded[tied.found]
        leader = np.arange(len(rows))
        leader[flat] = flat[distinct(tied.labels[tied.found], member[flat])]
        unsure = crowded[leader[crowded] == crowded]
        values[unsure], errors[unsure] = self.estimates(rows[unsure])

        leaders = np.flatnonzero(leader == np.arange(len(rows)))
        leaders = leaders[_sorted(member[leaders], values[leaders])]
        ranks = np.empty(len(rows), np.int64)
        ranks[leaders] = self._separate(rows[leaders], values[leaders], errors[leaders])
        return ranks[leader]

    def _separate(
        self, rows: Int[np.ndarray, " n"], values: Float[np.ndarray, " n"], errors: Float[np.ndarray, " n"]
    ) -> Int[np.ndarray, " n"]:
        """Takes vertices in the order of their estimates, and makes those exact that overlap."""
        member = self._skeleton.member_of(rows)
        fractions = np.empty(len(rows), object)
        is_exact = np.zeros(len(rows), bool)

        def settle(places: Int[np.ndarray, " m"]) -> None:
            fractions[places] = self.exact(rows[places])
            values[places] = _as_floats(fractions[places])
            errors[places] = np.abs(np.spacing(values[places]))
            is_exact[places] = True

        # One wide interval can cover thousands of narrow ones, so those that reach a neighbour go first.
        gaps = np.r_[np.inf, np.where(np.diff(member) == 0, np.diff(values), np.inf), np.inf]
        settle(np.flatnonzero(errors >= np.minimum(gaps[:-1], gaps[1:])))
        by_value = _sorted(member, values)
        crowded = by_value[_overlapping(member, Estimates(values, errors), by_value)]
        settle(crowded[~is_exact[crowded]])

        # Rounding keeps the order, so the fractions need only part the floats that are equal.
        levels = {fraction: level for level, fraction in enumerate(sorted(set(fractions[is_exact])))}
        finer = np.zeros(len(rows), int)
        finer[is_exact] = [levels[fraction] for fraction in fractions[is_exact]]
        by_value = np.lexsort((finer, values, member))
        rises = np.any([np.diff(key[by_value]) != 0 for key in (finer, values, member)], 0)
        ranks = np.zeros(len(rows), np.int64)
        ranks[by_value[1:]] = np.cumsum(rises)
        return ranks


def _sorted(member: Int[np.ndarray, " n"], values: Float[np.ndarray, " n"]) -> Int[np.ndarray, " n"]:
    by_value = np.argsort(values)
    return by_value[np.argsort(member[by_value], kind="stable")]


def _overlapping(
    member: Int[np.ndarray, " n"], estimates: Estimates, by_value: Int[np.ndarray, " n"]
) -> Bool[np.ndarray, " n"]:
    """Whether the interval at each place of this order is joined to one beside it by some overlap."""
    # NumPy compares complex numbers by the real part first, so a running maximum restarts at each member.
    low = member[by_value].astype(complex)
    high = low.copy()
    low.imag = (estimates.values - estimates.errors)[by_value]
    high.imag = (estimates.values + estimates.errors)[by_value]
    joined = np.maximum.accumulate(high)[:-1] >= np.minimum.accumulate(low[::-1])[::-1][1:]
    overlapping = np.zeros(len(member), bool)
    overlapping[1:] = joined
    overlapping[:-1] |= joined
    return overlapping


def _as_floats(fractions: Shaped[np.ndarray, " n"]) -> Float[np.ndarray, " n"]:
    try:
        return fractions.astype(float)
    except OverflowError:
        raise JaxpolyError(
            "The network's value at a vertex lies beyond 1e308, where float64 ends. "
            "Rescale the last layer, or pass a smaller domain."
        ) from None
