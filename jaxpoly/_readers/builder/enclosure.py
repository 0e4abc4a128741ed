"""Which values keep one sign on a box, by affine arithmetic in float64 with a wide margin.

The values are affine in the inputs and in some neurons. On a part of the box, each neuron is its chord plus a
gap, which is an unknown of its own. A part is halved where those gaps make the ranges loose.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

from jaxpoly._layers.frame import halves
from jaxpoly._readers.builder.affine import Units, placement, require_room, widened

_MARGIN = 1 + 2.0**-16  # on every radius
_MOST_PARTS = 64
_DENSE_GAIN = 40  # How many products of dense matrices take the time of one of sparse ones.


class _Ranges(NamedTuple):
    """The values `centre + generators @ t` on a box, for one t in [-1, 1]. It starts with the inputs."""

    box: Float[np.ndarray, "2 d"]
    centre: Float[np.ndarray, " n"]
    generators: sparse.csr_array

    def radius(self, symbols: int | None = None) -> Float[np.ndarray, " n"]:
        return abs(self.generators[:, :symbols] if symbols else self.generators).sum(1) * _MARGIN

    def mapped(self, matrix: sparse.csr_array, offset: Float[np.ndarray, " m"]) -> "_Ranges":
        return _Ranges(self.box, matrix @ self.centre + offset, _product(matrix, self.generators))

    def with_neurons(self, z: "_Ranges", slopes: Float[np.ndarray, " m"]) -> "_Ranges":
        """relu(z) - share * z lies between 0 and its value at either end of the range."""
        radius = z.radius()
        bent = np.flatnonzero(abs(z.centre) < radius)
        share = np.where(abs(z.centre) < radius, (z.centre + radius) / (2 * radius), z.centre > 0)
        gains = share + slopes * (1 - share)
        gaps = share * (1 - share) * radius * (1 - slopes)
        own = placement(bent, np.arange(len(bent)), (len(radius), len(bent)), gaps[bent])
        rows = sparse.hstack([sparse.diags_array(gains) @ z.generators, own], format="csr")
        generators = sparse.vstack([widened(self.generators, rows.shape[1]), rows], format="csr")
        return _Ranges(self.box, np.concatenate([self.centre, gains * z.centre + gaps]), generators)


class Enclosure:
    """Holds the inputs and the neurons that have been appended, in that order."""

    def __init__(self, bounds: Float[np.ndarray, "2 d"]) -> None:
        self._neurons: list[Units] = []
        self._parts = [self._on(bounds)]
        # Plain intervals settle most signs, at the cost of one product with a vector.
        self._middles, self._radii = self._parts[0].centre, self._parts[0].radius()

    def signs(
        self, matrix: sparse.csr_array, offset: Float[np.ndarray, " n"], room: int
    ) -> Int[np.ndarray, " n"]:
        """0 where a value may take both signs. Raises `TooLargeError` if over `room` of them are seen to."""
        centres, radii = matrix @ self._middles + offset, abs(matrix) @ self._radii
        # One that only touches zero is settled too, such as minus a ReLU.
        signs = np.where(centres <= -radii, -1, centres >= radii)
        if len(rest := np.flatnonzero(signs == 0)):
            signs[rest] = self._by_parts(matrix[rest], offset[rest], room)
        return signs

    def append(self, units: Units) -> None:
        values = [part.mapped(units.matrix, units.offset) for part in self._parts]
        self._parts = [p.with_neurons(z, units.slopes) for p, z in zip(self._parts, values, strict=True)]
        self._neurons.append(units)
        ends = np.array([z.centre + side * z.radius() for z in values for side in (-1, 1)])
        ends = np.vstack([np.where(ends > 0, ends, units.slopes * ends), np.zeros(len(units.offset))])
        self._middles = np.append(self._middles, (ends.max(0) + ends.min(0)) / 2)
        self._radii = np.append(self._radii, np.ptp(ends, axis=0) / 2)

    def _by_parts(self, matrix: sparse.csr_array, offset: np.ndarray, room: int) -> Int[np.ndarray, " n"]:
        def signs_on(part: _Ranges) -> Float[np.ndarray, "2 n"]:
            """The sure signs, and those that would be sure without the gaps."""
            z = part.mapped(matrix, offset)
            return np.sign(z.centre) * (abs(z.centre) > [z.radius(), z.radius(part.box.shape[1])])

        found = [signs_on(part) for part in self._parts]
        while True:
            sure, likely = np.where(np.equal(found, found[0]).all(0), found[0], 0)
            bending = int((likely == 0).sum())
            require_room(bending, room, "neurons")
            is_loose = (sure == 0) & (likely != 0)
            if is_loose.sum() <= 4 + bending / 4 or len(found) >= _MOST_PARTS:
                return sure.astype(int)
            worst = int(np.argmax([is_loose[own[0] == 0].sum() for own in found]))
            parts = [self._on(box) for box in halves(self._parts[worst].box)]
            self._parts[worst : worst + 1], found[worst : worst + 1] = parts, map(signs_on, parts)

    def _on(self, box: Float[np.ndarray, "2 d"]) -> _Ranges:
        part = _Ranges(box, box.mean(0), sparse.diags_array(np.ptp(box, axis=0) / 2, format="csr"))
        for matrix, offset, slopes in self._neurons:
            part = part.with_neurons(part.mapped(matrix, offset), slopes)
        return part


def _product(a: sparse.csr_array, b: sparse.csr_array) -> sparse.csr_array:
    """Deep in a model every neuron reads every earlier one, and dense products are quicker."""
    terms = np.diff(b.indptr)[a.indices].sum()
    if a.shape[0] * a.shape[1] * (b.shape[1] + _DENSE_GAIN) < _DENSE_GAIN * terms:
        return sparse.csr_array(a.toarray() @ b.toarray())
    return a @ b
