"""Persistence by the textbook reduction, in fractions, on the reference's pieces.

It knows nothing of caps. On R^d it takes a box so large that F is affine along every ray beyond it.
"""

from collections import Counter
from fractions import Fraction
from math import inf

import numpy as np
from reference import Reference, exact_layers, homology


def value_at(layers, point):
    """The outputs of exact layers."""
    x = np.array(point, object)
    for kernel, bias, slopes in layers:
        x = x @ kernel + bias
        x[: len(slopes)] *= np.where(x[: len(slopes)] > 0, 1, slopes)
    return x


def piece_values(layers, box):
    """The least and the greatest F on each finite piece, faces first."""
    exact, values = exact_layers(layers), {}
    for piece in sorted(Reference(layers, box).cell_of, key=lambda piece: piece.dimension):
        if not piece.bounded:
            continue
        if piece.dimension:
            values[piece] = min(values[f][0] for f in piece.facets), max(values[f][1] for f in piece.facets)
        else:
            values[piece] = (
                value_at(exact, [Fraction(c, piece.point[-1]) for c in piece.point[:-1]])[0],
            ) * 2
    return values


def reduce(values):
    """(dimension, birth, death) of each bar of positive length, where each piece enters at its value."""
    pieces = sorted(values, key=lambda piece: (values[piece], piece.dimension))
    place, by_low, deaths = {piece: i for i, piece in enumerate(pieces)}, {}, {}
    for piece in pieces:
        column = sum(1 << place[facet] for facet in piece.facets)
        while column.bit_length() in by_low:
            column ^= by_low[column.bit_length()]
        if column:
            by_low[column.bit_length()] = column
            deaths[pieces[column.bit_length() - 1]] = values[piece]
        else:
            deaths[piece] = inf
    return [
        (piece.dimension, values[piece], death) for piece, death in deaths.items() if values[piece] != death
    ]


def exact_bars(layers, box, superlevel=False):
    """A Counter of (dimension, birth, death)."""
    sign = -1 if superlevel else 1
    reach = inf
    if box is None:
        # Every change that the far walls make is at a value beyond all those of R^d's own vertices.
        reach = 1 + max(abs(value) for pair in piece_values(layers, None).values() for value in pair)
        box = -(2.0**300), 2.0**300
    bars = reduce({piece: max(sign * v for v in pair) for piece, pair in piece_values(layers, box).items()})

    def clipped(value):
        return sign * (value if abs(value) < reach else inf if value > 0 else -inf)

    return Counter((k, clipped(a), clipped(b)) for k, a, b in bars if clipped(a) != clipped(b))


def exact_critical_sets(layers, box):
    """(value, ranks, vertices) of each flat set that adds homology, relative to all that is lower."""
    values = {piece: high for piece, (_, high) in piece_values(layers, box).items()}
    sets = {piece: {piece} for piece in values}
    for piece, value in values.items():
        for facet in piece.facets:
            if values[facet] == value and sets[facet] is not sets[piece]:
                sets[facet] |= sets[piece]
                sets.update(dict.fromkeys(sets[piece], sets[facet]))
    for pieces in {id(pieces): list(pieces) for pieces in sets.values()}.values():
        if any(ranks := homology(pieces, len(layers[0][0]))):
            points = [[c / p.point[-1] for c in p.point[:-1]] for p in pieces if not p.dimension]
            yield values[pieces[0]], ranks, np.array(points)
