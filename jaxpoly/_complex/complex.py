"""The polyhedral complex of one network."""

import os

import numpy as np
from jaxtyping import Int
from numpy.typing import ArrayLike

from jaxpoly import _questions
from jaxpoly._arguments import is_index, read_index
from jaxpoly._bits import pack
from jaxpoly._blocks import in_blocks
from jaxpoly._complex import generic, storage, subsets
from jaxpoly._complex.cellular import read_points
from jaxpoly._complex.regions import LinearRegions
from jaxpoly._complex.subcomplex import CellComplex, Subcomplex, topology_in_words
from jaxpoly._domain import GivenDomain
from jaxpoly._errors import InputError
from jaxpoly._exact import ExactNetwork
from jaxpoly._lazy import lazy, once
from jaxpoly._morse import Barcode, Choice, CriticalPoints, Diagram, Source, barcodes
from jaxpoly._network import Layer, Network
from jaxpoly._problem import Skeleton
from jaxpoly._problem.skeleton import Stats


class Complex(CellComplex):
    """The convex cells into which a network's neurons cut its domain. `complex_of` makes one.

    In shapes, d counts the inputs, V the vertices, f_k the k-cells, and N the hidden neurons and then the
    outputs. A method raises `InputError` if its `k` is not a dimension from 0 to d, and `TooLargeError` if
    memory is too short.
    """

    def __init__(self, network: Network, domain: GivenDomain, skeleton: Skeleton, choice: Choice) -> None:
        super().__init__(network, domain, skeleton)
        self._choice = choice

    @lazy
    def is_generic(self) -> bool:
        """Whether every k-cell has d - k zeros, walls included. A tie of m logits counts as m - 1."""
        return generic.is_generic(self._cells, self._skeleton.columns)

    @lazy
    def degenerate_neurons(self) -> tuple[int, ...]:
        """The sign columns of the neurons that keep the complex from being generic."""
        return () if self.is_generic else generic.degenerate_neurons(self._cells, self._skeleton.columns)

    @property
    def exact_signs(self) -> int:
        """How many signs needed exact arithmetic. Structure or the error bound certified the rest."""
        return int(self._skeleton.exact_signs[0])

    @property
    def stats(self) -> Stats:
        """The `way` that the kernel ran, its `launches` and `synchronisations` so far, and `host_vertices`.

        The last is how many vertices need exact arithmetic on the host, which is what makes a run slow.
        """
        tally = self._skeleton.tally
        return Stats(tally.launches, tally.synchronisations, self._skeleton.host_vertices(), tally.way)

    @property
    def num_regions(self) -> int:
        """The number of linear regions, `len(linear_regions())`. The output does not cut them."""
        return len(self._regions)

    def locate(self, points: ArrayLike) -> Int[np.ndarray, " *points"]:
        """The row of `cells(d)` that holds each point, exactly: either side on a facet, -1 off the domain.

        Args:
            points: shape (..., d). The result has shape (...).

        Raises:
            InputError: for another shape, or for points that are not finite.
        """
        array = read_points(points, self.dimension)
        flat, problem = array.reshape(-1, self.dimension), self._skeleton.problem
        columns, network = problem.columns, ExactNetwork(problem.true_layers)
        found = np.full(len(flat), -1)
        for some in in_blocks(np.flatnonzero(problem.domain.contains(flat)), len(columns.bits) // 4):
            # Of the region that is entered from each point by ever smaller steps into the domain:
            signs = network.signs_beside(flat[some], *problem.domain.ways_in(flat[some]))
            positive, zero = (pack(signs == sign, columns.bits, columns.layout.words) for sign in (1, 0))
            found[some] = self._index(self.dimension).find(np.hstack(columns.relabel(positive, zero)))
        return found.reshape(array.shape[:-1])

    def linear_regions(self, layers: int | None = None) -> LinearRegions:
        """The cells of the hidden neurons alone, with the network's affine map on each.

        Args:
            layers: take only the first so many hidden layers. The maps then give the last one's activations.

        Raises:
            InputError: unless `layers` is None, or from 1 to the number of hidden layers.
        """
        if layers is None:
            return self._regions
        count = len(self.network.widths) - 2
        if not is_index(layers, count + 1) or layers == 0:
            raise InputError(
                f"layers must be how many of the network's {count} hidden layers to take, at least 1, but "
                f"got {layers!r}. Leave it out for the regions of the whole network."
            )
        return self._regions_of(int(layers))

    def zero_set(self, column: int) -> Subcomplex:
        """Where the sign in this column is 0: a neuron's bent hyperplane, as the other neurons cut it.

        Raises:
            InputError: unless `column` is from 0 to N - 1.
        """
        column = read_index(column, sum(self.network.widths[1:]), "column", "a sign column")
        return self._subcomplex(subsets.ZERO_SET + str(column))

    def extrema(self, output: int | None = None) -> _questions.Extrema:
        """The `minimum` and `maximum` of F over the domain, and points `argmin` and `argmax` that reach them.

        The winning vertices are chosen with certainty, and their values and coordinates are correctly
        rounded. An infinite extremum has None for its point. F is `network`'s, so it includes any `level`.

        Args:
            output: which logit of a classifier. A network with one output needs none.

        Raises:
            InputError: if `output` is missing for a classifier, or is not one of its logits.
        """
        count = self.network.widths[-1]
        if count > 1 and (output is None or isinstance(output, tuple | list)):
            raise InputError(
                f"extrema needs one of the network's {count} logits: call extrema(output=j). For the margin "
                "between two, pass output=(i, j) to complex_of."
            )
        logit = 0 if output is None else read_index(output, count, "output", "a logit")
        ends = _questions.ends(self._skeleton, self._cells.fine.vertex_rows, logit, (-1, 1))
        return _questions.as_extrema(*ends)

    def lipschitz(self, ord: float = 2) -> float:
        """The least L with `|F(x) - F(y)| <= L |x - y|` on the domain, with the same norm on both sides.

        It is the largest norm of a linear region's map, and is good to a few units in the last place. For a
        classifier, F is the vector of all the logits.

        Args:
            ord: 1, 2 or `numpy.inf`. Anything else raises `InputError`.
        """
        norm = _questions.read_norm(ord)
        return _questions.lipschitz(self.network.layers, self._regions.signs, norm)

    def sign_complex(self) -> generic.SignComplex:
        """The dual cubical complex.

        Raises:
            InputError: unless the network is generic and has one output.
        """
        self._require_one_output("The sign complex")
        if not self.is_generic:
            raise InputError(
                "Only a generic network has a cubical dual, and this one is not: see degenerate_neurons. "
                "dual_graph() and boundary_matrix(k) hold for every network."
            )
        return generic.SignComplex(self)

    @once
    def decision_boundary(self) -> Subcomplex:
        """Where F = 0, or where a classifier's top logits tie."""
        return self._subcomplex(subsets.BOUNDARY)

    def sublevel_set(self) -> Subcomplex:
        """Where F <= 0. A classifier has no F, and raises `InputError`."""
        self._require_one_output("A level set")
        return self._subcomplex(subsets.SUBLEVEL)

    def superlevel_set(self) -> Subcomplex:
        """Where F >= 0. A classifier has no F, and raises `InputError`."""
        self._require_one_output("A level set")
        return self._subcomplex(subsets.SUPERLEVEL)

    def class_region(self, c: int) -> Subcomplex:
        """The closed set where logit c is top.

        Raises:
            InputError: if the network has one output, or no logit c.
        """
        classes = self.network.widths[-1]
        if classes == 1:
            raise InputError(
                "A network with one output has no classes. Use sublevel_set() or superlevel_set()."
            )
        return self._subcomplex(subsets.CLASS + str(read_index(c, classes, "c", "a class")))

    def persistence(self, *, superlevel: bool = False) -> Diagram:
        """The bars of the sets F <= t over GF(2), in every dimension, or with `superlevel` of F >= t.

        Values are compared exactly, so no bar has length zero.

        Raises:
            InputError: for a classifier. Choose F with `output=` in `complex_of`.
        """
        self._require_one_output("Persistence")
        return Diagram(self._barcode(bool(superlevel)), Source(self.network, self._choice))

    def critical_points(self) -> CriticalPoints:
        """Where the sets F <= t change: `points` (C, d), their rising `values` (C,), and `ranks` (C, d + 1).

        `ranks[i]` is the homology that point i adds: a single 1, at its Morse index, for an ordinary one.
        A connected flat set counts once, with one of its vertices as its point.

        Raises:
            InputError: for a classifier. Choose F with `output=` in `complex_of`.
        """
        self._require_one_output("Finding critical points")
        return self._barcode(False).critical_points()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes one `.npz` file to exactly this path, atomically. `jaxpoly.load` reads it back.

        Raises:
            InputError: if the file cannot be written. An earlier file there is then intact.
        """
        saved = storage.Saved(self.network, self.domain, self._skeleton, choice=self._choice)
        storage.write(path, saved, self)

    def __repr__(self) -> str:
        if not self._knows_vertices():
            return f"Complex({self._title()}, {self._size_in_words()})"
        kind = "generic" if self.is_generic else "not generic"
        return f"Complex({self._title()}, vertices={len(self._level(0)):_}, {kind})"

    def _facts(self) -> dict[str, object]:
        facts = super()._facts()
        if self._knows_vertices():
            facts["generic"] = "yes" if self.is_generic else "no"
        if self._is_small():
            facts["decision boundary"] = topology_in_words(self.decision_boundary())
        return facts

    @lazy
    def _regions(self) -> LinearRegions:
        return LinearRegions(self._first_columns(self._skeleton.columns.hidden), self.network.layers, self)

    @once
    def _regions_of(self, count: int) -> LinearRegions:
        layers = self.network.layers
        end = [i for i, layer in enumerate(layers, 1) if layer.neurons][count - 1]
        last = layers[end - 1]
        activations = Layer(np.eye(last.units, last.neurons), np.zeros(last.neurons), np.zeros(0))
        cells = self._first_columns(sum(self.network.widths[1 : count + 1]))
        return LinearRegions(cells, [*layers[:end], activations], self)

    @once
    def _first_columns(self, count: int) -> CellComplex:
        """The cells that so many of the sign columns make."""
        if count > self._skeleton.columns.hidden:
            return self
        return CellComplex(self.network, self.domain, self._skeleton.without_output(count))

    @once
    def _barcode(self, superlevel: bool) -> Barcode:
        return barcodes(self._skeleton, superlevel)[0]

    def _subcomplex(self, name: str) -> Subcomplex:
        return Subcomplex(self.network, self.domain, self._skeleton, name)

    def _require_one_output(self, what: str) -> None:
        count = self.network.widths[-1]
        if count > 1:
            raise InputError(
                f"{what} needs one output, but this network has {count}. "
                "Pass output=j or output=(i, j) to complex_of, or use class_region(c)."
            )


def load(path: str | os.PathLike[str]) -> Complex | Subcomplex:
    """Reads the complex or the subcomplex that `save` wrote, without extracting it again.

    It runs no code from the file.

    Raises:
        InputError: if the file is missing, foreign, truncated, edited, or from a newer jaxpoly.
    """
    saved = storage.read(path)
    if saved.subset is None:
        return Complex(saved.network, saved.domain, saved.skeleton, saved.choice)
    skeleton, chosen = saved.skeleton, None
    if saved.chosen:
        if (count := int(saved.chosen["chosen_columns"])) <= skeleton.columns.hidden:
            skeleton = skeleton.without_output(count)
        chosen = subsets.Chosen.from_arrays(skeleton.columns, saved.chosen)
    return Subcomplex(saved.network, saved.domain, skeleton, saved.subset, chosen)
