"""A draft that keeps only the neurons which may bend on a box of inputs.

Every other neuron is linear there, and is multiplied out in float64. So each array of a large model is one
sparse matrix on the inputs and the few neurons that are kept, all at depth 0.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

from jaxpoly._errors import TooLargeError
from jaxpoly._layers.labels import Chain, Labels
from jaxpoly._readers.builder import affine
from jaxpoly._readers.builder.affine import FAR, MAX_WEIGHTS, Affine, Draft, Units, placement, require_room
from jaxpoly._readers.builder.enclosure import Enclosure
from jaxpoly._readers.builder.layers import finish

_FEW = 2048  # Neurons that are kept before a survey asks whether all will fit.
_MOST = 2**12  # In a plane they make millions of regions. A line has room for 8 times as many.
_EASY = 512  # Neurons that bend on the radius that a refusal offers.


def reduced_layers(run: Callable[[Draft], Affine], bounds: Float[np.ndarray, "2 d"]) -> Chain:
    """Layers that equal a model on a box. `run` applies that model to the inputs of a draft."""
    try:
        return Reduction(bounds, _FEW).layers(run)
    except TooLargeError:
        survey = _Survey(bounds)
        outputs = len(run(survey))
    counts = [int((own < 1).sum()) for own in survey.distances]
    room = _MOST * (8 if bounds.shape[1] == 1 else 1)
    try:
        _require_fit(counts, outputs, room)
        return Reduction(bounds, room).layers(run)
    except TooLargeError:
        distances = np.sort(np.concatenate([*survey.distances, np.full(_EASY + 1, np.inf)]))
    radius = min(distances[_EASY], 0.25) * np.ptp(bounds, axis=0).min() / 2
    remedy = f"A radius of {radius:.2g} around its centre would do."
    raise TooLargeError(
        f"Too many neurons may bend on this domain: about {sum(counts):,} do. "
        + (remedy if radius else f"Over {_EASY} of them bend at its very centre, so choose another point.")
    )


class Reduction(Draft):
    """Its units are the inputs, and then the neurons of each of `kept` in turn."""

    is_exact = False

    def __init__(self, bounds: Float[np.ndarray, "2 d"], room: int) -> None:
        super().__init__(bounds.shape[1])
        self.enclosure = Enclosure(bounds)
        self.kept: list[Units] = []
        self._labels: list[Labels] = []  # of each of those
        self._room = room
        self._matches: dict[tuple[float, ...], int] = {}

    def signs(self, z: Affine) -> Int[np.ndarray, " n"]:
        """The sign that each element keeps on the box, or 0 if it may bend."""
        return self.enclosure.signs(z.matrix, z.offset, self._room - self.widths[0])

    def neurons(
        self, z: Affine, slopes: Float[np.ndarray, " n"], labels: Labels, *, shared: bool = False
    ) -> Affine:
        signs = self.signs(z)
        gains = np.where(signs < 0, slopes, signs)
        passing, bent = np.flatnonzero(gains), np.flatnonzero(signs == 0)
        values = z.mapped(placement(passing, passing, (len(z), len(z)), gains[passing]))
        columns = self._shared_columns(z.take(bent)) if shared else self.widths[0] + np.arange(len(bent))
        distinct, firsts = np.unique(columns, return_index=True)
        if len(new := bent[firsts[distinct >= self.widths[0]]]):
            self.kept.append(Units(z.matrix[new], z.offset[new], slopes[new]))
            self._labels.append(labels[new])
            _require_fit([len(own) for own in self._labels], 0, self._room)
            self.enclosure.append(self.kept[-1])
            self._new_columns(0, len(new))
        if len(bent):
            values += Affine(self, 0, placement(bent, columns, (len(z), self.widths[0])), np.zeros(len(z)))
        return values

    def matches(self, leads: Affine, labels: Labels) -> Affine:
        """Once sure matches are decided, overlapping windows hold the same match in different rounds."""
        return self.neurons(leads, np.zeros(len(leads)), labels, shared=True)

    def _shared_columns(self, z: Affine) -> Int[np.ndarray, " n"]:
        """Those of equal matches that came before, or else the next free ones."""
        matrix, free = z.stored.sorted_indices(), self.widths[0] - len(self._matches)
        rows = (slice(*ends) for ends in pairwise(matrix.indptr))
        keys = [(*matrix.indices[row], *matrix.data[row], z.offset[i]) for i, row in enumerate(rows)]
        return np.array([self._matches.setdefault(key, free + len(self._matches)) for key in keys], int)

    def layers(self, run: Callable[[Draft], Affine]) -> Chain:
        """Each neuron reads all the earlier ones, so the layers carry those, which rounds nothing."""
        output = run(self)
        _require_fit([len(own) for own in self._labels], len(output), self._room)
        inputs = self.without_steps[0]
        draft = Draft(inputs, room=np.inf)
        known = Affine(draft, 0, sparse.eye_array(inputs, format="csr"), np.zeros(inputs))
        for (matrix, offset, slopes), labels in zip(self.kept, self._labels, strict=True):
            z = Affine(draft, known.depth, matrix @ known.matrix, offset)
            known = affine.concatenate([known, draft.neurons(z, slopes, labels)])
        draft.module = output.module
        return finish(Affine(draft, known.depth, output.matrix @ known.matrix, output.offset))


class _Survey(Reduction):
    """Keeps no neuron, and so is quick. It gives the model's affine map at the centre of the box.

    A neuron's distance is the factor by which the box must grow or shrink to touch the zeros of its own map.
    """

    def __init__(self, bounds: Float[np.ndarray, "2 d"]) -> None:
        super().__init__(bounds, 0)
        self.distances: list[Float[np.ndarray, " _neurons"]] = []
        self._bounds = bounds

    def signs(self, z: Affine) -> Int[np.ndarray, " n"]:
        centres = z.matrix @ self._bounds.mean(0) + z.offset
        radii = abs(z.matrix) @ np.ptp(self._bounds, axis=0) / 2
        self.distances.append(abs(centres[radii > 0]) / radii[radii > 0])
        return np.where(centres > 0, 1, -1)


def on_grids(x: Affine, groups: Int[np.ndarray, "results terms"]) -> Affine:
    """Cut to 50 bits of the largest in each window, so that no difference within a window rounds.

    Overlapping windows compare the same elements in different orders, and their ties must coincide exactly.
    """

    def grids(sizes: np.ndarray) -> np.ndarray:
        largest = np.zeros(len(x) + 1)  # The last is for the padding.
        np.maximum.at(largest, groups.ravel(), np.append(sizes, 0)[groups].max(1).repeat(groups.shape[1]))
        return np.ldexp(1.0, np.frexp(largest[:-1].clip(2.0**-900))[1] - 50)

    matrix = x.stored.copy()
    matrix.data -= np.fmod(matrix.data, grids(abs(matrix).sum(1)).repeat(np.diff(matrix.indptr)))
    offset = np.where(abs(x.offset) < FAR, x.offset, 0)  # A mask must not coarsen its neighbours.
    return Affine(x.draft, 0, matrix, x.offset - np.fmod(offset, grids(abs(offset))))


def _require_fit(counts: Sequence[int], outputs: int, room: int) -> None:
    """For layers of so many neurons. Each carries the earlier ones, or a partial sum for each later unit."""
    total, ends = sum(counts), np.cumsum(counts, dtype=int)
    widths = np.minimum(ends, total - ends + counts + outputs)
    require_room(total, room, "neurons")
    require_room(sum(a * b for a, b in pairwise([*widths, outputs])), MAX_WEIGHTS, "weights")
