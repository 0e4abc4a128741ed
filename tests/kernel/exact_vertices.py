"""Holds the kernel's own vertices, with their signs and stated errors, against exact arithmetic."""

from fractions import Fraction
from math import isqrt

import numpy as np
from reference import Cuts, as_integers, exact_layers, to_fractions

from jaxpoly._bits import unpack


def length(vector):
    """Of a vector of fractions, rounded down in the 200th bit."""
    square = Fraction(sum(entry * entry for entry in vector))
    return Fraction(isqrt(square.numerator * square.denominator << 400), square.denominator << 200)


def cofactors(rows):
    """A vector that d rows of length d + 1 take to zero."""
    if not len(rows):
        return np.ones(1, object)
    minors = (np.delete(rows, column, 1) for column in range(len(rows) + 1))
    return np.array([(-1) ** i * (minor[0] @ cofactors(minor[1:])) for i, minor in enumerate(minors)], object)


def distance(point, homogeneous):
    """From floats to an exact point, or at infinity to its unit direction."""
    *upper, lower = homogeneous
    return length(to_fractions(point) - np.array(upper, object) / Fraction(lower or length(upper)))


def assert_certified(cx, sample=100):
    """Each sign of these vertices is the exact one, and each stated error is at least the true one."""
    problem = cx._skeleton.problem
    vertices = cx._skeleton.vertices
    columns = problem.columns
    steps = Cuts(exact_layers(problem.layers)).steps
    walls = as_integers(to_fractions(np.vstack([np.eye(columns.dimension + 1)[-1], problem.domain.walls])))
    positive = unpack(vertices.positive, columns.signed_bits)
    signs = np.where(unpack(vertices.zero, columns.signed_bits), 0, np.where(positive, 1, -1))

    for row in np.random.default_rng(0).permutation(len(signs))[:sample]:
        equations = np.vstack([walls, *_neurons(steps, positive[row, len(walls) :])])
        point = cofactors(equations[columns.column_of_bit[vertices.basis[row]]])
        true = np.sign(equations @ point).astype(int)
        if true @ signs[row] < 0:
            point, true = -point, -true
        # If the signs agree, the equations were those of the point's own cell.
        assert np.array_equal(true, signs[row]), f"the signs of row {row}"

        error = vertices.error[row]
        if error == 0 and point[-1]:  # the host has rounded it
            assert vertices.point[row].tolist() == (point[:-1] / point[-1]).tolist(), (
                f"the point of row {row}"
            )
        elif error == 0:
            assert distance(vertices.point[row], point) <= 2.0**-51, f"the direction of row {row}"
        elif error < np.inf:
            assert distance(vertices.point[row], point) <= error, f"the error of row {row}"


def _neurons(steps, is_positive):
    """Each layer's neurons as rows of integers, on the cell with these signs."""
    maps = np.eye(len(steps[0][0]), dtype=int).astype(object)
    for matrix, left, neurons in steps:
        maps = maps @ matrix
        yield maps[:, :neurons].T
        own, is_positive = is_positive[:neurons], is_positive[neurons:]
        maps = maps * np.array(
            [left[-1] if i < neurons and own[i] else gate for i, gate in enumerate(left)], object
        )
