"""Narrows a bounded domain down to the boxes in which a network's outputs may reach a target.

Boxes are halved, the likeliest first, and those that provably miss the target are dropped. That alone never
ends where the target is reached, or only just missed. So a box that is small enough for the kernel opens an
*account*, which pays for halving all its parts. Once they have cost what the kernel would, it gets the box.

The costs here steer the speed, and never the answer.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

from jaxpoly._extraction.estimates import Boxes, crossings, points_in, typical_vertices
from jaxpoly._network import Layer
from jaxpoly._pieces import halving
from jaxpoly._pieces.relaxation import Minorants, Ranges, Relaxation
from jaxpoly._problem import Problem
from jaxpoly._problem.target import Target

_SMALL = 2**14  # vertices in a box that opens an account
_PER_CORNER = 2**7  # or so many for each of its corners, if that is more
# Costs are counted in boxes halved.
_VERTEX = 1 / 32
_RUN = 2**6  # of the kernel, besides its vertices
_STEP = 2**4  # of the search, besides its boxes

_FLOATS = 2**13  # in a chunk of boxes, with one for each unit
_CHUNKS = 4  # in a step
_MOST_CHUNKS = 2**10  # Past so many, the search goes depth first, which adds only a few for each level.
_FINEST = 2.0**-48  # of the domain's width
_DRAWN = 256  # points in each step


@dataclass(eq=False)
class Account:
    box: Float[np.ndarray, "2 d"]
    rows: float  # about how many vertices it holds
    spent: float = 0
    least: float = np.inf  # of the excesses of its parts
    most: float = -np.inf
    is_closed: bool = False


class _Open(NamedTuple):
    """Boxes that may reach the target."""

    boxes: Boxes
    ranges: Ranges
    axis: Int[np.ndarray, " boxes"]  # to cut next
    excess: Float[np.ndarray, " boxes"]  # the least at a few of its points
    rows: Float[np.ndarray, " boxes"]  # about how many vertices it holds, until it has an account
    stalls: Int[np.ndarray, " boxes"]  # how often halving left that as it was, as where many neurons meet
    share: Float[np.ndarray, " boxes"]  # of the whole
    account: Shaped[np.ndarray, " boxes"]  # or None


class _Agenda:
    """The boxes that wait, in chunks."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._chunks: list[_Open] = []
        self.share = 0.0

    def __len__(self) -> int:
        return len(self._chunks)

    def append(self, table: _Open) -> None:
        order = np.argsort(table.excess, kind="stable")
        for start in reversed(range(0, len(order), self._size)):
            self._chunks.append(halving.take(table, order[start : start + self._size]))
        self.share += table.share.sum()

    def pop(self) -> _Open:
        if len(self) < _MOST_CHUNKS:
            self._chunks.sort(key=lambda chunk: -chunk.excess[0])
        taken: list[_Open] = []
        while self._chunks and sum(len(own.boxes) for own in taken) < _CHUNKS * self._size:
            taken.append(self._chunks.pop())
        table = halving.joined(taken)
        self.share -= table.share.sum()
        return table


class Search:
    """For the inputs that `layers` take into the target, or with `descends` where its one row is least.

    `problem` gives the domain and the estimates.
    """

    def __init__(
        self, layers: Sequence[Layer], problem: Problem, target: Target, *, descends: bool = False
    ) -> None:
        self._layers, self._problem, self._target, self._descends = layers, problem, target, descends
        self._walls = problem.domain.walls[: 0 if problem.domain.is_box else None]
        self._no_ranges = np.tile([[-np.inf], [np.inf]], (1, 1, sum(layer.units for layer in layers)))
        self._random = np.random.default_rng(0)
        self.level = np.inf if descends else 0.0  # a box is dropped if its excess is surely above this
        self.point = np.zeros(problem.domain.dimension)  # of the least excess so far
        self.excess = np.inf

    def steps(self, show: Callable[[float], None]) -> Iterator[list[Account]]:
        """After each step, the boxes that it leaves to the kernel. In the end they hold every such input.

        `show` hears what share of the domain is settled.
        """
        floats = self._no_ranges.shape[2] + self._target.rows[..., 0].size + len(self._walls)
        waiting = _Agenda(max(_FLOATS // floats, 1))
        fields = (np.array([value]) for value in (0, np.inf, np.inf, 0, 2.0, None))
        whole = _Open(self._problem.domain.bounds[None], self._no_ranges.copy(), *fields)
        waiting.append(self._examined(whole))

        def cuts_for(table: _Open) -> halving.Cuts:
            show(1 - waiting.share - table.share.sum())
            self.draw()
            return self._cuts(table)

        for leaves in halving.steps(waiting, cuts_for, self._examined):
            owners = zip(leaves.boxes, leaves.rows, leaves.account, strict=True)
            accounts = dict.fromkeys(account or Account(box, rows) for box, rows, account in owners)
            closing = [account for account in accounts if not account.is_closed]
            for account in closing:
                account.is_closed = True
            yield closing
        show(1)

    @np.errstate(all="ignore")
    def draw(self) -> float:
        """Tries points all over the domain, many on its walls, and gives the share that hit the target."""
        shares = self._random.uniform(-0.25, 1.25, (1, _DRAWN, self._problem.domain.dimension)).clip(0, 1)
        return float(
            np.mean(self._sampled(points_in(self._problem, self._problem.domain.bounds[None], shares)) <= 0)
        )

    @np.errstate(all="ignore")
    def _cuts(self, table: _Open) -> halving.Cuts:
        is_reached = (table.excess <= 0) & (not self._descends)  # then no halving can drop it
        is_wanted = table.share > _FINEST ** table.boxes.shape[2]
        for row, (account, excess) in enumerate(zip(table.account, table.excess.tolist(), strict=True)):
            if account is not None:
                # Where the target is plainly missed, halving is likely to succeed, and gets more time.
                account.least, account.most = min(account.least, excess), max(account.most, excess)
                is_missed = account.least - self.level > (account.most - account.least) / 2**10
                account.spent += (1 + _STEP / len(is_wanted)) / (32 if is_missed else 1)
                has_credit = account.spent < _RUN + _VERTEX * account.rows and not account.is_closed
                is_wanted[row] &= has_credit and not is_reached[row]
        return np.where(is_wanted, table.axis, -1), halving.middles(table.boxes)

    @np.errstate(all="ignore")
    def _examined(self, parts: _Open) -> _Open:
        relaxed = Relaxation(self._layers, parts.boxes, parts.ranges)
        is_open, weights, bounds = self._bounded(relaxed)
        # A polyhedron's walls rule boxes out too.
        normals, offsets = self._walls[:, :-1].T, self._walls[:, -1]
        reach = relaxed.half @ abs(normals)
        margin = 2.0**-40 * (reach + abs(relaxed.centre) @ abs(normals) + abs(offsets)) + 2.0**-1000
        kept = np.flatnonzero(is_open & ~(relaxed.centre @ normals + offsets + reach < -margin).any(1))

        scores = np.nan_to_num(relaxed.blame(weights) + 0.1 * abs(bounds.steps))
        axis = np.where(scores.any(1), scores.argmax(1), relaxed.half.argmax(1))
        corners = np.where(bounds.steps > 0, parts.boxes[:, 0], parts.boxes[:, 1])
        parts = halving.take(parts._replace(axis=axis, share=parts.share / 2), kept)
        self._open_accounts(parts)
        return parts._replace(excess=self._sampled(np.stack([corners, relaxed.centre])[:, kept]))

    def _bounded(
        self, relaxed: Relaxation
    ) -> tuple[Bool[np.ndarray, " boxes"], Float[np.ndarray, "boxes outputs"], Minorants]:
        """Which boxes may reach the target, and the most telling row of the part that each comes nearest."""
        rows = self._target.rows
        count, (parts, each, width) = len(relaxed.centre), rows.shape
        every = np.tile(rows.reshape(-1, width), (count, 1))
        bounds = relaxed.below(every[:, :-1], every[:, -1], np.repeat(np.arange(count), parts * each))
        least = bounds.least().reshape(count, parts, each)
        best, least = least.argmax(2), least.max(2)
        boxes, near = np.nonzero(least <= self.level)
        mix = 1.0 * (best[boxes, near, None] == np.arange(each))
        is_open = np.bincount(relaxed.may_hold(rows[near], mix, boxes, self.level), minlength=count) > 0
        nearest = np.arange(count) * parts + least.argmin(1)
        chosen = nearest * each + best.ravel()[nearest]
        return is_open, every[chosen, :-1], halving.take(bounds, chosen)

    def _open_accounts(self, table: _Open) -> None:
        if len(new := np.flatnonzero(~table.account.astype(bool))):
            rows = typical_vertices(crossings(self._problem, table.boxes[new], steps=2))
            table.stalls[new] += rows > 0.9 * table.rows[new]
            table.rows[new] = rows
            d = table.boxes.shape[2]
            for row in new[rows <= max(_SMALL, _PER_CORNER * 2**d) * 2.0 ** (table.stalls[new] / d)]:
                table.account[row] = Account(table.boxes[row].copy(), table.rows[row])

    @np.errstate(all="ignore")
    def _sampled(self, points: Float[np.ndarray, "samples boxes d"]) -> Float[np.ndarray, " boxes"]:
        """The least excess in each box. It keeps the best point that lies in the domain."""
        values = flat = points.reshape(-1, points.shape[2])
        for layer in self._layers:
            values = layer.activate(values @ layer.kernel + layer.bias)
        is_inside = (flat @ self._walls[:, :-1].T + self._walls[:, -1] >= 0).all(1)
        excess = np.fmin(np.where(is_inside, self._target.excess(values), np.inf), np.inf)
        best = flat[np.argsort(excess)[:1]]
        if (excess < self.excess).any() and self._problem.domain.contains(best)[0]:
            self.point, self.excess = best[0], excess.min()
            if self._descends:
                row = -self._target.rows[0]
                relaxed = Relaxation(self._layers, np.stack([best, best], 1), self._no_ranges.copy())
                self.level = min(
                    self.level, -relaxed.below(row[:, :-1], row[:, -1], np.zeros(1, int)).least()[0]
                )
        return excess.reshape(points.shape[:2]).min(0)
