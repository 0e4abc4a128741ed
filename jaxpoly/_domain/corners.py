"""The vertices that a domain has before any neuron cuts it.

A domain is closed by a wall at infinity, so the end of an unbounded edge is a vertex too. A domain that
holds whole lines has no vertex at all. It gets one two-sided plane, a seed, for each dimension of such lines.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int


class Corners(NamedTuple):
    """The columns are the wall at infinity, then the domain's walls, then the seeds.

    Where more than d walls meet, they are moved outward by infinitesimals, each of which dwarfs the last,
    beginning with the wall at infinity. That splits the corner into several that lie on exactly d, and can
    take one that is truly at infinity off that wall. Seeds are never moved. An absent wall is always +.
    """

    positive: Bool[np.ndarray, "corners columns"]  # the sign after the move is +
    zero: Bool[np.ndarray, "corners columns"]  # the true sign is 0
    basis: Int[np.ndarray, "corners d"]  # the d columns that are zero after the move, in rising order
