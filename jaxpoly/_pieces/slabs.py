"""Gathers the boxes near the decision boundary into slabs, and the slabs into pieces.

A slab is a box in which the two walls across one axis are tilted to follow the boundary. Each holds the
boundary's part of all the boxes within one ancestor. Larger slabs are thicker, and smaller ones have more of
their vertices on their walls, so each ancestor is kept whole or in parts, whichever is less work.

A tilted wall may reach into a neighbouring slab, so a vertex can be found twice.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxpoly._domain import Corners, Domain
from jaxpoly._extraction.estimates import Boxes, crossings, typical_vertices
from jaxpoly._kernel import FIRST_WALL, WORD
from jaxpoly._pieces import halving
from jaxpoly._pieces.piece import Piece
from jaxpoly._pieces.pruning import AXES_AT_ONCE, MARGIN, Leaves, total
from jaxpoly._problem import Problem

_WALL_WORDS = 8  # Each slab of a piece has wall bits of its own, and they lengthen every row.
_LARGEST = 2**15  # vertices in a slab that need not be so large, and in a piece of several
_SLAB = 100  # what a slab costs besides its vertices


class _Slabs(NamedTuple):
    """Each lies within `bounds`, except that `normal @ x` stands in for the coordinate along its axis."""

    bounds: Boxes
    axis: Int[np.ndarray, " slabs"]
    normal: Float[np.ndarray, "slabs d"]  # 1 on its axis
    hull: Boxes  # a box around it
    work: Float[np.ndarray, " slabs"]
    first: Int[np.ndarray, " slabs"]  # its first leaf

    def take(self, rows: np.ndarray | slice) -> "_Slabs":
        return _Slabs(*(part[rows] for part in self))


@np.errstate(all="ignore")
def pieces_around(leaves: Leaves, problem: Problem, scale: float) -> list[Piece] | None:
    """None if they would be no less work than the whole complex."""
    if not len(leaves.path):
        return []
    slabs = _chosen(leaves, problem.domain, scale)
    whole = typical_vertices(crossings(problem, problem.domain.bounds[None]))[0]
    # The guesses for the whole can be far too low for a trained network, whose neurons crowd the boundary.
    if slabs.work.sum() > (whole / 2 if len(slabs.work) == 1 else 8 * max(whole, problem.columns.guess)):
        return None
    d = problem.columns.dimension
    most = (WORD * _WALL_WORDS - FIRST_WALL) // (2 * d) - 1
    starts = [0]
    work = 0.0
    for index, own in enumerate(slabs.work.tolist()):
        if index - starts[-1] == most or (work and work + own > _LARGEST * scale):
            starts.append(index)
            work = 0
        work += own
    groups = map(slice, starts, [*starts[1:], None])
    return [_piece(slabs.take(group), problem.domain, most) for group in groups]


def _chosen(leaves: Leaves, domain: Domain, scale: float) -> _Slabs:
    """From the bottom up, until few ancestors are less work than their parts."""
    slabs = _around(leaves, np.arange(len(leaves.path)), domain)
    path = leaves.path
    is_over = False
    while path.any() and not is_over:
        path = path >> AXES_AT_ONCE
        firsts = np.flatnonzero(np.diff(path, prepend=-1))
        joint = _around(leaves, firsts, domain)
        owner = np.searchsorted(firsts, slabs.first, "right") - 1
        is_joined = joint.work + _SLAB <= np.bincount(owner, slabs.work + _SLAB)
        is_joined &= joint.work <= _LARGEST * scale
        is_over = 16 * (is_joined[owner].sum() - is_joined.sum()) < len(owner) - len(firsts)
        slabs = halving.joined([slabs.take(~is_joined[owner]), joint.take(is_joined)])
        slabs = slabs.take(np.argsort(slabs.first))
    return slabs


def _around(leaves: Leaves, firsts: Int[np.ndarray, " slabs"], domain: Domain) -> _Slabs:
    """A slab for each run of leaves. It is upright where that is less work, or keeps it in the domain."""
    counts = np.diff(firsts, append=len(leaves.path))
    slabs = np.arange(len(firsts))
    low, high = leaves.boxes.swapaxes(0, 1)
    upright = np.stack([np.minimum.reduceat(low, firsts), np.maximum.reduceat(high, firsts)], 1)
    sizes = upright[:, 1] - upright[:, 0]
    crossed = np.add.reduceat(leaves.crossed / (high - low), firsts) / counts[:, None] * sizes

    # The leaves' slopes are turned to agree with the first's, since a thin solid has two faces.
    directions = np.nan_to_num(leaves.slope / np.sqrt(total(leaves.slope**2))[:, None])
    agrees = total(directions * np.repeat(directions[firsts], counts, 0)) >= 0
    normal = np.add.reduceat(np.where(agrees[:, None], directions, -directions), firsts)
    axis = (np.abs(normal) * sizes).argmax(1)
    normal = np.nan_to_num(normal / normal[slabs, axis, None], posinf=0, neginf=0)
    normal[slabs, axis] = 1
    least, most = _extent(leaves, np.repeat(normal, counts, 0))
    tilted = upright.copy()
    tilted[slabs, :, axis] = np.stack(
        [np.minimum.reduceat(least, firsts), np.maximum.reduceat(most, firsts)], 1
    )

    sideways = np.where(np.arange(sizes.shape[1]) == axis[:, None], 0, normal)
    ends = upright * sideways[:, None]
    margin = MARGIN * (total(np.abs(ends).max(1)) + np.abs(tilted[slabs, :, axis]).max(1))
    hull = tilted.copy()
    hull[slabs, 0, axis] -= total(ends.max(1)) + margin
    hull[slabs, 1, axis] -= total(ends.min(1)) - margin

    rate = crossed[slabs, axis] / sizes[slabs, axis]
    along = np.hypot(crossed, sideways * sizes * rate[:, None])
    along[slabs, axis] = rate * (tilted[slabs, 1, axis] - tilted[slabs, 0, axis])
    is_inside = (domain.bounds[0, axis] < hull[slabs, 0, axis]) & (
        hull[slabs, 1, axis] < domain.bounds[1, axis]
    )
    is_tilted = is_inside & (typical_vertices(along) < typical_vertices(crossed))
    return _Slabs(
        bounds=np.where(is_tilted[:, None, None], tilted, upright),
        axis=axis,
        normal=np.where(is_tilted[:, None], normal, normal - sideways),
        hull=np.where(is_tilted[:, None, None], hull, upright),
        work=np.nan_to_num(typical_vertices(np.where(is_tilted[:, None], along, crossed)), nan=_LARGEST),
        first=firsts,
    )


def _extent(leaves: Leaves, normal: Float[np.ndarray, "boxes d"]) -> Float[np.ndarray, "2 boxes"]:
    """Strict bounds on `normal @ x` over each leaf's part of the boundary.

    The normal is some multiple of the slope, which the leaf's slab bounds, plus a rest, which its box bounds.
    """
    reach = np.maximum(leaves.boxes[:, 1] - leaves.centre, leaves.centre - leaves.boxes[:, 0])
    steps = leaves.slope * reach
    multiple = total(normal * reach * steps) / total(steps**2)
    middle = -multiple * leaves.value
    radius = np.abs(multiple) * leaves.spread + total(
        np.abs(normal - multiple[:, None] * leaves.slope) * reach
    )
    plain = total(np.abs(normal) * reach)
    radius += MARGIN * (radius + np.abs(middle) + np.abs(multiple) * total(np.abs(steps)))
    is_sound = np.isfinite(radius + middle)
    least = np.where(is_sound, np.maximum(middle - radius, -plain), -plain)
    most = np.where(is_sound, np.minimum(middle + radius, plain), plain)
    margin = MARGIN * (plain + total(np.abs(normal * leaves.centre))) + 2.0**-1000
    # A leaf that proves to be empty has its ends crossed, and any slab will do for it.
    ends = np.stack([np.minimum(least, most) - margin, np.maximum(least, most) + margin])
    return total(normal * leaves.centre) + ends


def _piece(slabs: _Slabs, domain: Domain, most: int) -> Piece:
    """A slab's vertices have + on its own walls, and - on those of the others, which keeps them apart."""
    count, d = slabs.normal.shape
    normals = np.where((np.arange(d) == slabs.axis[:, None])[..., None], slabs.normal[:, None], np.eye(d))
    limits = slabs.bounds.swapaxes(1, 2)[..., None]
    equations = np.concatenate([np.repeat(normals[:, :, None], 2, 2), -limits], -1)
    walls = np.tile(np.eye(d + 1)[d], (2 * d * most, 1))
    walls[: 2 * d * count] = (equations * np.array([[1], [-1]])).reshape(-1, d + 1) + 0.0

    # Where a slab ends at a wall of the domain, that wall stands in for its own, which then only marks it.
    is_outer = (slabs.hull == domain.bounds).swapaxes(1, 2).reshape(count, 2 * d)
    own = 1 + 2 * d + np.arange(2 * d * count).reshape(count, 2 * d)
    columns = np.where(is_outer, 1 + np.arange(2 * d), own)
    basis = np.sort(columns[:, domain.corners.basis - 1], 2).reshape(-1, d)
    zero = np.zeros((len(basis), 1 + 2 * d + len(walls)), bool)
    np.put_along_axis(zero, basis, True, 1)
    positive = np.zeros_like(zero)
    positive[:, : 1 + 2 * d] = True
    np.put_along_axis(positive, np.repeat(own, 2**d, 0), True, 1)

    hull = np.stack([slabs.hull[:, 0].min(0), slabs.hull[:, 1].max(0)])
    return Piece(Domain.box(hull).with_parts(walls, Corners(positive & ~zero, zero, basis)), slabs.work.sum())
