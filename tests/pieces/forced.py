"""Makes small networks go through the mechanisms that only large ones need."""

from itertools import pairwise, product

import numpy as np

from jaxpoly._domain import Domain
from jaxpoly._extraction.strategies import InNumpy, OnGpu
from jaxpoly._pieces import cuts, narrowing, pruning, skeletons, stand_in
from jaxpoly._pieces.piece import Piece


def grid(bounds, places, shift=0):
    """The boxes into which these coordinates cut every axis."""
    axes = []
    for axis, (low, high) in enumerate(bounds.T):
        shifted = np.add(places, shift * np.pi**axis)
        axes.append(pairwise([low, *(x for x in shifted if low < x < high), high]))
    return np.array([np.transpose(box) for box in product(*axes)], float)


def cutting(patch):
    patch(cuts, "_WORTH_CUTTING", 0)
    for kind in (InNumpy, OnGpu):
        patch(kind, "fewest_rows_to_cut", lambda *_: 0)


def fences(patch, depth=2):
    cutting(patch)
    patch(cuts, "_WORTH_BOXES", np.inf)
    patch(cuts, "_fences_for", lambda problem, rows: depth)


def boxes(patch, places=(0, 0.5)):
    """Many degenerate networks have vertices on these cuts."""
    cutting(patch)

    def pieces(problem, rows, strategy):
        return [Piece(Domain.box(box), 100) for box in grid(problem.domain.bounds, places)]

    patch(cuts, "pieces_of", pieces)


def reduced(patch):
    patch(stand_in, "_NARROW", 0)
    patch(narrowing, "_LEAST_GAIN", 0)
    patch(narrowing, "_WIDTHS", (16,))  # which needs no program of its own
    patch(narrowing, "_best_width", lambda problem, strategy: (16, 6.0))


def pruned(patch):
    cutting(patch)
    patch(pruning, "_FEW", 5)
    patch(pruning, "_BOUNDING", 0)
    patch(pruning, "_FILLED", 1)
    patch(pruning, "_MOST_HALVINGS", 4)
    patch(skeletons, "_LEAVES", 64)


def counted_in_boxes(patch, places, shift=0):
    """The first cuts are at these places, and later ones beside them, by another amount on each axis."""
    tried = []

    def boxes_of(problem, scale, salt):
        tried.append(salt)
        found = grid(problem.domain.bounds, places, shift + salt * np.e / 1000)
        return found, np.full(len(found), 100.0)

    patch(cuts, "_LARGEST", 0)
    patch(cuts, "boxes_of", boxes_of)
    return tried
