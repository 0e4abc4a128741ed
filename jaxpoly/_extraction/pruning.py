"""The vertices of the decision boundary alone.

The box is halved again and again, and the parts that provably miss the boundary are dropped. What is left
is gathered into pieces, and the kernel runs on each. No vertex of the perturbed complex lies on a wall
between pieces, so those that the walls do not define are the whole box's, each once.
"""

from collections.abc import Callable
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxpoly import _memory
from jaxpoly._domain import Domain
from jaxpoly._errors import TooLargeError
from jaxpoly._exact import preactivations
from jaxpoly._extraction.estimates import FLOATS_AT_ONCE, Boxes, crossings, typical_vertices
from jaxpoly._extraction.limits import Limit
from jaxpoly._extraction.single import extract
from jaxpoly._extraction.threads import in_threads
from jaxpoly._kernel import MAX_ROWS, Vertices
from jaxpoly._network import Network
from jaxpoly._problem.problem import Problem
from jaxpoly._problem.skeleton import Skeleton
from jaxpoly._problem.tally import Tally

# Work is counted in vertices. These figures steer the speed, and never the result.
_WORTH_HALVING = 1500
_LAUNCH = 4000
_LARGEST_PIECE = 2**21
_MOST_HALVINGS = 9  # of one axis. Where many neurons meet in a point, halving never ends.
_MOST_WORK = 2**31


class _Level(NamedTuple):
    boxes: Boxes
    parents: Int[np.ndarray, " boxes"]
    rates: Float[np.ndarray, "boxes d"]  # how many neurons change sign along each axis, per unit length


def boundary_skeleton(
    network: Network, problem: Problem, limit: Limit, show: Callable[[int], None]
) -> Skeleton:
    """Only a bounded box is cut into pieces."""
    # The limit is on the boundary's vertices. All that it does for the others is to rule out a hasty refusal.
    lifted = limit if limit.vertices is None else Limit(MAX_ROWS)
    domain = problem.domain
    if not (domain.is_box and domain.is_bounded) or problem.columns.guess < 8 * _LAUNCH:
        return _on_boundary(extract(problem, lifted, show))
    boxes, work = _pieces(_levels(network, domain.bounds, limit))
    if len(boxes) == 1:
        piece = extract(replace(problem, domain=Domain.box(boxes[0])), lifted, show)
        return replace(_in_whole(piece, problem), problem=problem)

    def extracted(box: Float[np.ndarray, "2 d"]) -> Skeleton:
        return _in_whole(
            extract(replace(problem, domain=Domain.box(box)), lifted, expected=work.max()), problem
        )

    found, count, size = [], 0, 0
    for skeleton in in_threads(extracted, boxes[np.argsort(-work, kind="stable")]):
        found.append(skeleton)
        count, size = count + len(skeleton.vertices.basis), size + skeleton.bytes
        limit.check_rows(count)
        _memory.require(2 * size, f"The {count:,} vertices found so far")
        show(count)
    tally = Tally(sum(s.tally.launches for s in found), sum(s.tally.synchronisations for s in found))
    parts = [_no_vertices(problem), *(skeleton.vertices for skeleton in found)]
    vertices = Vertices(*map(np.concatenate, zip(*parts, strict=True)))
    exact_signs = sum((skeleton.exact_signs for skeleton in found), np.zeros(1, int))
    ruled = sum((skeleton.ruled for skeleton in found), np.zeros(1, int))
    return Skeleton.of(problem, vertices, np.array([count]), exact_signs, tally, ruled)


def _on_boundary(skeleton: Skeleton) -> Skeleton:
    return skeleton.only(skeleton.columns.boundary().holds(*skeleton.vertices[:2]))


def _in_whole(piece: Skeleton, problem: Problem) -> Skeleton:
    """A piece's boundary vertices, without the walls that the whole box lacks."""
    piece = _on_boundary(piece)
    inner = problem.columns.wall_bits[np.ravel(piece.problem.domain.bounds != problem.domain.bounds, "F")]
    piece = piece.only(np.asarray(~np.isin(piece.vertices.basis, inner).any(1)))
    piece.vertices.zero[:, 0] &= ~problem.columns.mask(inner)[0]
    return piece


def _no_vertices(problem: Problem) -> Vertices:
    words, d = np.zeros((0, problem.columns.layout.words), np.uint32), problem.columns.dimension
    return Vertices(words, words, np.zeros((0, d), np.int32), np.zeros((0, d)), np.zeros(0))


def _levels(network: Network, bounds: Float[np.ndarray, "2 d"], limit: Limit) -> list[_Level]:
    """Ever smaller boxes that may meet the boundary. One that is not worth halving is its own child."""
    levels = [_Level(bounds[None], np.zeros(1, int), _rates(network, bounds[None]))]
    units = [layer.units for layer in network.layers]
    block = max(FLOATS_AT_ONCE // (sum(units) * max(units)), 1)
    for _ in range(_MOST_HALVINGS * -(-len(bounds[0]) // 3)):
        boxes, _, rates = levels[-1]
        crossed = rates * (boxes[:, 1] - boxes[:, 0])
        work = typical_vertices(crossed).sum()
        # Halving may yet shed most of the work, but less and less of it as the boxes multiply.
        hopeless = len(levels) > 1 and work * min(len(boxes) / 2**12, 1) > _MOST_WORK
        if hopeless and limit.vertices is None:
            raise TooLargeError(
                f"The boundary may lie among {work:.0e} vertices. {_memory.SMALLER} "
                "To try anyway, pass max_vertices."
            )
        # Walls multiply with every halving, the more so in many dimensions.
        worthwhile = (np.prod(0.8 * crossed, 1) > _WORTH_HALVING) & (crossed.max(1) > 2 * boxes.shape[2])
        middles = boxes[:, 0] / 2 + boxes[:, 1] / 2
        halved = worthwhile & ((boxes[:, 0] < middles) & (middles < boxes[:, 1])).all(1)
        # If hundreds of boxes have not shed half the volume, one run is quicker, where it fits.
        share = np.prod((boxes[:, 1] - boxes[:, 0]) / (bounds[1] - bounds[0]), 1).sum()
        if not halved.any() or (len(boxes) > 256 and share > 1 / 2 and work < _LARGEST_PIECE):
            return levels
        _memory.require(2**11 * len(boxes), f"Halving {len(boxes):,} boxes")
        children, parents = _halves(boxes[halved], crossed[halved]), np.flatnonzero(halved)
        parents = np.repeat(parents, len(children) // len(parents))
        blocks = np.split(children, range(block, len(children), block))
        kept = np.concatenate(list(in_threads(lambda some: _may_meet(network, some), blocks)))
        children, parents = children[kept], parents[kept]
        levels.append(
            _Level(
                np.concatenate([boxes[~halved], children]),
                np.concatenate([np.flatnonzero(~halved), parents]),
                np.concatenate([rates[~halved], _rates(network, children)]),
            )
        )
    return levels


def _halves(boxes: Boxes, crossed: Float[np.ndarray, "boxes d"]) -> Boxes:
    """Each box halved along its three most crossed axes."""
    axes = np.argsort(-crossed, 1, kind="stable")[:, :3]
    ends = np.array(list(product((0, 1), repeat=axes.shape[1])))
    children, rows = np.repeat(boxes[:, None], len(ends), 1), np.arange(len(boxes))[:, None, None]
    middles = np.take_along_axis(boxes[:, 0] / 2 + boxes[:, 1] / 2, axes, 1)
    children[rows, np.arange(len(ends))[:, None], ends, axes[:, None]] = middles[:, None]
    return children.reshape(-1, *boxes.shape[1:])


@np.errstate(all="ignore")
def _may_meet(network: Network, boxes: Boxes) -> Bool[np.ndarray, " boxes"]:
    """False only where the output surely keeps one sign, or one logit is surely top."""
    *_, (values, radius) = preactivations(network.layers, boxes)
    if network.widths[-1] == 1:
        return ~(np.abs(values.centre) > radius)[:, 0]
    top, size = values.centre.argmax(1)[:, None], np.abs(values.centre) + radius
    lead, slack, size = (np.take_along_axis(part, top, 1) for part in (values.centre, values.slack, size))
    leads = values._replace(
        centre=lead - values.centre,
        generators=np.take_along_axis(values.generators, top[:, None], 2) - values.generators,
        slack=slack + values.slack + 2.0**-50 * (size + np.abs(values.centre) + radius),
    )
    return (leads.centre > leads.radius()).sum(1) < network.widths[-1] - 1


@np.errstate(all="ignore")
def _rates(network: Network, boxes: Boxes) -> Float[np.ndarray, "boxes d"]:
    return np.nan_to_num(crossings(network.layers, boxes) / (boxes[:, 1] - boxes[:, 0]), posinf=0)


def _work(boxes: Boxes, rates: Float[np.ndarray, "boxes d"]) -> Float[np.ndarray, " boxes"]:
    return typical_vertices(rates * (boxes[:, 1] - boxes[:, 0]))


def _pieces(levels: list[_Level]) -> tuple[Boxes, Float[np.ndarray, " boxes"]]:
    """From the bottom up, the boxes within one parent become their hull wherever that is less work."""
    pieces, owners, rates = levels[-1].boxes, np.arange(len(levels[-1].boxes)), levels[-1].rates
    work, weights = _work(pieces, rates), np.ones(len(pieces))
    for level in reversed(levels[1:] if len(pieces) else []):
        parents, owners = np.unique(level.parents[owners], return_inverse=True)
        hulls = np.full((len(parents), 2, pieces.shape[2]), [[np.inf], [-np.inf]])
        np.minimum.at(hulls[:, 0], owners, pieces[:, 0])
        np.maximum.at(hulls[:, 1], owners, pieces[:, 1])
        totals = np.bincount(owners, weights)
        mean = np.stack([np.bincount(owners, weights * axis) for axis in rates.T], 1) / totals[:, None]
        joint = _work(hulls, mean)
        merges = (joint + _LAUNCH <= np.bincount(owners, work + _LAUNCH)) & (joint <= _LARGEST_PIECE)
        apart = ~merges[owners]
        pieces, rates, work, weights, owners = (
            np.concatenate([own[apart], merged[merges]])
            for own, merged in (
                (pieces, hulls),
                (rates, mean),
                (work, joint),
                (weights, totals),
                (parents[owners], parents),
            )
        )
    return pieces, work
