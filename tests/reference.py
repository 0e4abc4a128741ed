"""A slow, exact reference for the polyhedral complex. It shares no code and no method with jaxpoly.

Points are integer vectors (x, w) that stand for x / w, and for a direction where w = 0. The face lattice of
a box, or of the orthants of R^d with their faces at infinity, is cut by one neuron after another into
*pieces*. Pieces with the same signs make up one cell (Theorem 14), which undoes the cuts along the axes.
A polyhedron is what its half-spaces leave of the orthants.

A network is a list of `(kernel, bias)` or of `(kernel, bias, slopes)`. Units past the slopes are carried.
"""

from collections import defaultdict
from fractions import Fraction
from functools import cache
from itertools import combinations, product
from math import gcd, lcm

import numpy as np

to_fractions = np.frompyfunc(lambda value: Fraction(float(value)), 1, 1)


def sign(value):
    return (value > 0) - (value < 0)


def exact_layers(layers, negative_slope=0.0):
    """As (kernel, bias, slopes) of Fractions."""
    result = []
    for depth, (kernel, bias, *slopes) in enumerate(layers, 1):
        slopes = slopes[0] if slopes else np.full(len(bias) * (depth < len(layers)), negative_slope)
        result.append(tuple(to_fractions(np.asarray(a)) for a in (kernel, bias, slopes)))
    return result


def as_integers(fractions):
    """The array times its common denominator."""
    scale = lcm(*(Fraction(value).denominator for value in np.ravel(fractions)))
    return np.frompyfunc(int, 1, 1)(np.array(fractions, dtype=object) * scale)


class Cuts:
    """The functions whose zero sets cut the space: the neurons, then the output or each pair of logits.

    They are positively homogeneous in (x, w), so each is linear on a piece that the earlier ones left whole.
    """

    def __init__(self, layers):
        self.steps = []
        for kernel, bias, slopes in layers:
            matrix = np.block([[kernel, np.zeros((len(kernel), 1), dtype=object)], [bias, 1]])
            left = as_integers([*slopes, *[1] * (len(bias) - len(slopes) + 1)])
            self.steps.append((as_integers(matrix), left, len(slopes)))
        self.outputs = len(layers[-1][1])
        self.pairs = list(combinations(range(self.outputs), 2))
        self.neurons = sum(len(slopes) for _, _, slopes in layers)
        self.count = self.neurons + max(1, len(self.pairs))

    def __call__(self, point):
        x, values = np.array(point, dtype=object), []
        for matrix, left, neurons in self.steps:
            z = x @ matrix
            values.extend(z[:neurons])
            x = z * np.where(z > 0, left[-1], left)
        return values + ([z[i] - z[j] for i, j in self.pairs] or [z[0]])

    def sign_sequence(self, signs):
        """For a classifier, the signs of pairs become those of each logit minus the largest other."""
        if self.outputs == 1:
            return signs
        margins = [1] * self.outputs
        for (i, j), s in zip(self.pairs, signs[self.neurons :], strict=True):
            margins[i], margins[j] = min(margins[i], s), min(margins[j], -s)
        return (*signs[: self.neurons], *margins)


class Piece:
    """A relatively open polytope, perhaps with faces at infinity."""

    def __init__(self, dimension, facets=(), walls=(), signs=(), point=None):
        self.dimension, self.facets, self.walls, self.signs = dimension, list(facets), walls, signs
        self.point = point
        self.finite = any(f.finite for f in self.facets) if dimension else point[-1] > 0
        self.bounded = all(f.bounded for f in self.facets) if dimension else self.finite


def orthants(d):
    """The faces of 2^d simplices, each spanned by the origin and a direction along every axis."""
    pieces = {}
    for face in sorted(product(*[(-1, 0, 1)] * d, (0, 1)), key=np.count_nonzero)[1:]:
        smaller = [(*face[:i], 0, *face[i + 1 :]) for i in range(d + 1) if face[i]]
        if len(smaller) == 1:
            pieces[face] = Piece(0, point=face)
        else:
            pieces[face] = Piece(len(smaller) - 1, [pieces[f] for f in smaller])
    return list(pieces.values())


def box_faces(lower, upper):
    """Wall 2i is x_i = lower_i, and wall 2i + 1 is x_i = upper_i."""
    pieces = {}
    for face in sorted(product((-1, 0, 1), repeat=len(lower)), key=lambda face: face.count(0)):
        walls = tuple(int(s != end) for s in face for end in (-1, 1))
        smaller = [(*face[:i], end, *face[i + 1 :]) for i, s in enumerate(face) if not s for end in (-1, 1)]
        corner = as_integers([*np.where(np.array(face) < 0, lower, upper), 1])
        pieces[face] = Piece(face.count(0), [pieces[f] for f in smaller], walls, point=tuple(corner))
    return list(pieces.values())


def cut(pieces, value):
    """Split the pieces by the sign of `value(point)`. Faces come before their pieces, in and out."""
    parts, result = {}, []
    for piece in pieces:
        sides = {s for f in piece.facets for s in parts[f]} if piece.dimension else {sign(value(piece.point))}
        if {-1, 1} <= sides:
            parts[piece] = split(piece, parts, value)
        else:
            side = sum(sides)
            piece.signs += (side,)
            parts[piece] = {side: piece}
        result.extend(parts[piece].values())
    return result


def split(piece, parts, value):
    """The parts of a piece on which the function takes both signs, given the parts of its faces."""
    k, walls = piece.dimension, piece.walls
    if k == 1:
        p, q = (end.point for end in piece.facets)
        point = [abs(value(q)) * a + abs(value(p)) * b for a, b in zip(p, q, strict=True)]
        divisor = gcd(*point)
        middle = Piece(0, (), walls, (*piece.signs, 0), tuple(c // divisor for c in point))
    else:
        faces = [face for f in piece.facets for face in (f, *f.facets)]
        zeros = dict.fromkeys(parts[face][0] for face in faces if 0 in parts[face])
        middle = Piece(k - 1, [z for z in zeros if z.dimension == k - 2], walls, (*piece.signs, 0))
    result = {0: middle}
    for side in (-1, 1):
        facets = [parts[f][side] for f in piece.facets if side in parts[f]]
        result[side] = Piece(k, [middle, *facets], walls, (*piece.signs, side))
    return result


def polyhedron_faces(normals, offsets):
    """Of `normals @ x <= offsets`. A row with no normal or an infinite offset is a wall that is never met."""
    pieces = orthants(normals.shape[1])
    for normal, offset in zip(normals, offsets, strict=True):
        if normal.any() and np.isfinite(offset):
            row = as_integers(to_fractions(np.append(-normal, offset)))
            pieces = cut(pieces, lambda point, row=row: row @ np.array(point, dtype=object))
        else:
            pieces = cut(pieces, lambda point: 1)
        pieces = [piece for piece in pieces if piece.signs[-1] >= 0]
    for piece in pieces:
        piece.walls, piece.signs = piece.signs, ()
    return pieces


def rank_mod_2(columns):
    """Of a matrix whose columns are the bits of ints."""
    pivots = {}
    for column in columns:
        while column and column.bit_length() in pivots:
            column ^= pivots[column.bit_length()]
        if column:
            pivots[column.bit_length()] = column
    return len(pivots)


def homology(pieces, d):
    """Betti numbers over GF(2) of the chain complex on these pieces. Other facets count as zero."""
    rows = [{} for _ in range(d + 2)]
    for piece in pieces:
        rows[piece.dimension][piece] = len(rows[piece.dimension])
    ranks = [
        rank_mod_2(sum(1 << rows[k - 1][f] for f in piece.facets if f in rows[k - 1]) for piece in rows[k])
        for k in range(d + 2)
    ]
    return tuple(len(rows[k]) - ranks[k] - ranks[k + 1] for k in range(d + 1))


class ClosedSet:
    """The union of the cells whose sign sequences pass a test."""

    def __init__(self, whole, test):
        self.d = whole.d
        self.pieces = [piece for piece, (signs, _) in whole.cell_of.items() if test(signs)]
        self.f_vector = tuple(sum(test(signs) for signs, _ in cells) for cells in whole.cells)

    def betti(self, compactified=False):
        if compactified:
            # The homology relative to infinity is the reduced homology of the compactification.
            first, *rest = homology(self.pieces, self.d)
            return (first + 1, *rest)
        # Every piece has a vertex, so the set retracts to its bounded pieces.
        return homology([piece for piece in self.pieces if piece.bounded], self.d)

    def components(self):
        """How many are bounded, and how many unbounded."""
        neighbours = defaultdict(list)
        for piece in self.pieces:
            for facet in (f for f in piece.facets if f.finite):
                neighbours[piece].append(facet)
                neighbours[facet].append(piece)
        unseen, bounded = set(self.pieces), []
        while unseen:
            component = [unseen.pop()]
            for piece in component:
                reached = unseen.intersection(neighbours[piece])
                unseen -= reached
                component.extend(reached)
            bounded.append(all(piece.bounded for piece in component))
        return bounded.count(True), bounded.count(False)


class Reference:
    """The complex of a network on R^d, on `box = (lower, upper)`, or on `halfspaces = (normals, offsets)`.

    A cell is a pair of tuples: its sign sequence and its wall signs. `cells[k]` is the set of k-cells,
    `incidence[k]` the set of (facet, k-cell), and `vertices` maps each 0-cell to its Fractions.
    """

    def __init__(self, layers, box=None, negative_slope=0.0, halfspaces=None):
        layers = exact_layers(layers, negative_slope)
        self.d, self.cuts = len(layers[0][0]), Cuts(layers)
        pieces = self._pieces(box, halfspaces)
        self.cell_of = {p: (self.cuts.sign_sequence(p.signs), p.walls) for p in pieces if p.finite}
        dimension = defaultdict(int)
        for piece, cell in self.cell_of.items():
            dimension[cell] = max(dimension[cell], piece.dimension)
        full = {piece: cell for piece, cell in self.cell_of.items() if piece.dimension == dimension[cell]}

        self.cells = [set() for _ in range(self.d + 1)]
        self.incidence = [set() for _ in range(self.d + 1)]
        self.vertices = {}
        for piece, cell in full.items():
            self.cells[piece.dimension].add(cell)
            self.incidence[piece.dimension].update((full[f], cell) for f in piece.facets if f in full)
            if piece.dimension == 0:
                self.vertices[cell] = tuple(Fraction(c, piece.point[-1]) for c in piece.point[:-1])
        self.f_vector = tuple(len(cells) for cells in self.cells)

    def _pieces(self, box, halfspaces):
        if halfspaces is not None:
            pieces = polyhedron_faces(*halfspaces)
        elif box is None:
            pieces = orthants(self.d)
        else:
            pieces = box_faces(*(to_fractions(np.broadcast_to(bound, self.d)) for bound in box))
        values = cache(self.cuts)
        for column in range(self.cuts.count):
            pieces = cut(pieces, lambda point, column=column: values(point)[column])
        return pieces

    @property
    def is_generic(self):
        return all(
            (signs + walls).count(0) == self.d - k
            for k, cells in enumerate(self.cells)
            for signs, walls in cells
        )

    def signs_at(self, point):
        values = self.cuts(as_integers([*to_fractions(np.asarray(point)), 1]))
        return self.cuts.sign_sequence(tuple(sign(value) for value in values))

    def decision_boundary(self):
        return ClosedSet(self, lambda signs: 0 in signs[self.cuts.neurons :])

    def sublevel_set(self):
        return ClosedSet(self, lambda signs: signs[-1] <= 0)

    def superlevel_set(self):
        return ClosedSet(self, lambda signs: signs[-1] >= 0)

    def class_region(self, c):
        return ClosedSet(self, lambda signs: signs[self.cuts.neurons + c] >= 0)


def solve(equations):
    """The one (x, 1) that d rows of d + 1 Fractions all map to zero, or None."""
    rows = list(equations)
    for i in range(len(rows)):
        pivot = next((j for j in range(i, len(rows)) if rows[j][i]), None)
        if pivot is None:
            return None
        rows[i], rows[pivot] = rows[pivot], rows[i]
        unit = rows[i] / rows[i][i]
        rows = [unit if j == i else row - row[i] * unit for j, row in enumerate(rows)]
    return np.array([*(-row[-1] for row in rows), 1], dtype=object)


def fillings(signs):
    """Every way to replace the zeros by -1 or +1."""
    return product(*((s,) if s else (-1, 1) for s in signs))


def affine_maps(layers, region):
    """One row (gradient, constant) for each neuron of these ReLU layers, on a region of all but the last."""
    d = len(layers[0][0])
    inputs, rows = to_fractions(np.eye(d, d + 1)), []
    for kernel, bias, _ in layers:
        z = kernel.T @ inputs
        z[:, -1] += bias
        active = np.array([s > 0 for s in region[len(rows) : len(rows) + len(z)]], dtype=object)
        inputs = z * active[:, None] if len(active) else None
        rows.extend(z)
    return rows


def vertices_by_lemma_23(layers):
    """Sign sequence -> vertex, by trying all combinations of neurons in all regions.

    For generic ReLU networks on R^d with one output and at least d neurons in the first layer.
    """
    layers = exact_layers(layers)
    d, cuts = len(layers[0][0]), Cuts(layers)
    vertices, regions, old = {}, {()}, 0
    for depth in range(1, len(layers) + 1):
        for region in regions:
            rows = affine_maps(layers[:depth], region)
            for chosen in (c for c in combinations(range(len(rows)), d) if c[-1] >= old):
                x = solve(rows[i] for i in chosen)
                if x is not None and all(
                    sign(rows[i] @ x) == region[i] for i in range(old) if i not in chosen
                ):
                    vertices[tuple(sign(value) for value in cuts(as_integers(x)))] = tuple(x[:-1])
        old = len(rows)
        regions = {region for signs in vertices for region in fillings(signs[:old])}
    return vertices
