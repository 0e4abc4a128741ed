"""Slow, exact answers that use no convex hull and no complex.

A polynomial is a dict from exponents to coefficient, in Fractions.
"""

from fractions import Fraction
from itertools import combinations

import numpy as np


def in_hull(point, others, below=False):
    """Whether the point is a convex combination of the others, or with `below` lies beneath one.

    Phase one of the simplex method, with Bland's rule.
    """
    columns = [[*(Fraction(a) - Fraction(b) for a, b in zip(q, point, strict=True)), 1] for q in others]
    columns += [[0] * (len(point) - 1) + [-1, 0]] * below
    rows = [
        [*map(Fraction, row), Fraction(i == len(point))] for i, row in enumerate(zip(*columns, strict=True))
    ]
    if not others:
        return False
    basis = [len(columns) + i for i in range(len(rows))]
    cost = [sum(column) for column in zip(*rows, strict=True)]
    while (enter := next((j for j, gain in enumerate(cost[:-1]) if gain > 0), None)) is not None:
        *_, leave = min((row[-1] / row[enter], basis[i], i) for i, row in enumerate(rows) if row[enter] > 0)
        pivot = [value / rows[leave][enter] for value in rows[leave]]
        *rows, cost = ([a - row[enter] * b for a, b in zip(row, pivot, strict=True)] for row in [*rows, cost])
        rows[leave], basis[leave] = pivot, enter
    return cost[-1] == 0


def extreme(points, upper=False):
    kept = list(dict.fromkeys(map(tuple, points)))
    for point in list(kept):
        if in_hull(point, [other for other in kept if other != point], below=upper):
            kept.remove(point)
    return kept


def facets(points):
    """The points on each facet of a full-dimensional hull, by trying every hyperplane."""
    rows = [[*map(Fraction, point), 1] for point in points]
    found = set()
    for chosen in combinations(rows, len(points[0])):
        sides = [determinant([*chosen, row]) for row in rows]
        if any(sides) and (min(sides) >= 0 or max(sides) <= 0):
            found.add(frozenset(i for i, side in enumerate(sides) if side == 0))
    return found


def determinant(rows):
    if len(rows) == 1:
        return rows[0][0]
    minors = ([row[:j] + row[j + 1 :] for row in rows[1:]] for j in range(len(rows)))
    return sum((-1) ** j * rows[0][j] * determinant(minor) for j, minor in enumerate(minors))


def pruned(rows):
    return {row[:-1]: row[-1] for row in extreme(rows, upper=True)}


def rows_of(f):
    return [(*exponents, coefficient) for exponents, coefficient in f.items()]


def weighted_sum(d, pairs, lift=0):
    """The Minkowski sum of weight * P(f) over (weight, f), raised by `lift`."""
    total = {(0,) * d: Fraction(lift)}
    for weight, f in pairs:
        if weight > 0:
            sums = [np.array(p) + weight * np.array(q) for p in rows_of(total) for q in rows_of(f)]
            total = pruned(sums)
    return total


def minkowski_recursion(layers, thresholds=None):
    """(F, G, H) for each unit of each layer, by the paper's recursion."""
    d = len(layers[0][0])
    zero = {(0,) * d: 0}
    units = [({tuple(Fraction(i == j) for j in range(d)): 0}, zero, None) for i in range(d)]
    result = []
    for depth, (kernel, bias, *given) in enumerate(layers):
        slopes = given[0] if given else np.zeros(len(bias) * (depth + 1 < len(layers)))
        limits = np.broadcast_to(0.0 if thresholds is None else thresholds[depth], len(bias))
        if thresholds is not None and depth + 1 == len(layers):
            slopes = np.zeros(len(bias))
        inputs, units = units, []
        for j, column in enumerate(np.asarray(kernel, dtype=float).T):
            weights = [(Fraction(w), f, g) for w, (f, g, _) in zip(column, inputs, strict=True)]
            g = weighted_sum(d, [(abs(w), g if w > 0 else f) for w, f, g in weights])
            h = weighted_sum(d, [(abs(w), f if w > 0 else g) for w, f, g in weights], float(bias[j]))
            if j >= len(slopes) or limits[j] == -np.inf:
                units.append((h, g, h))
                continue
            a = Fraction(slopes[j])
            m = pruned(rows_of(h) + rows_of(weighted_sum(d, [(1, g)], limits[j])))
            above, below = [(a, h), (1 - a, m)], [(1, g), (-a, h), (a - 1, m)]
            units.append((weighted_sum(d, above), weighted_sum(d, below), h))
        result.append(units)
    return result


def affine_map(layers, signs):
    """The weights, then the bias, of the first output where the hidden neurons have these signs."""
    exact, signs = np.frompyfunc(Fraction, 1, 1), iter(signs)
    rows = np.eye(len(layers[0][0]) + 1, len(layers[0][0]), dtype=object)
    for kernel, bias, slopes in layers:
        rows = rows @ exact(kernel)
        rows[-1] += exact(bias)
        for j, slope in enumerate(slopes):
            rows[:, j] *= 1 if next(signs) > 0 else Fraction(slope)
    return tuple(rows[:, 0])
