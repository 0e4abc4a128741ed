"""From quotients of polynomials back to a ReLU network, by max(p, q) = r(p - q) + r(q) - r(-q).

A value is a row of weights over the present layer's units, then a bias. A maximum is only ever taken of two
values that read different units, so no subtraction rounds.
"""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from jaxpoly._errors import TooLargeError
from jaxpoly._network import Layer, Network

Values = Float[np.ndarray, "_values _columns"]

# A knockout round of n terms needs a kernel of n² weights. Past this many, they queue for a few lanes.
_ALL_AT_ONCE = 1024
_LANES = 16
MAX_WEIGHTS = 2**27


def network_of(polynomials: Sequence[Float[np.ndarray, "_ columns"]]) -> Network:
    """Output j is polynomial 2j minus polynomial 2j + 1. A term is its exponents, then its coefficient."""
    lanes = _lanes([len(terms) for terms in polynomials], polynomials[0].shape[1] - 1)
    waiting = [terms[lanes:] for terms in polynomials]
    inputs = np.eye(polynomials[0].shape[1])
    rounds = [(terms[:lanes], terms[:0]) for terms in polynomials]
    layers = []
    while True:
        carried = inputs[:-1] if any(len(terms) for terms in waiting) else inputs[:0]
        layer, (*running, carried) = _maxima([*rounds, (carried, carried[:0])])
        layers.append(layer)
        if not len(carried) and all(len(values) == 1 for values in running):
            break
        inputs = np.vstack([carried, np.eye(1, layer.units + 1, layer.units)])
        rounds = [
            (values, terms[:lanes] @ inputs) if len(terms) else _halves(values)
            for values, terms in zip(running, waiting, strict=True)
        ]
        waiting = [terms[lanes:] for terms in waiting]
    outputs = np.concatenate(running[::2]) - np.concatenate(running[1::2])
    return Network([*layers, Layer(outputs[:, :-1].T, outputs[:, -1], np.zeros(0))])


def _lanes(counts: list[int], dimension: int) -> int:
    if sum(counts) <= _ALL_AT_ONCE:
        return max(counts)
    width = 3 * sum(min(count, _LANES) for count in counts) + 2 * dimension
    if width**2 * (max(counts) // _LANES + 1) > MAX_WEIGHTS:
        raise TooLargeError(
            f"A network for {sum(counts):,} terms would have more than {MAX_WEIGHTS:,} weights. "
            "Prune with essential(), convert one output at a time, or give rational_of a domain."
        )
    return _LANES


def _halves(values: Values) -> tuple[Values, Values]:
    half = (len(values) + 1) // 2
    return values[:half], values[half:]


def _maxima(rounds: list[tuple[Values, Values]]) -> tuple[Layer, list[Values]]:
    """One layer, and max(q, p) over its units for each (q, p). Rows of q beyond those of p pass through."""
    units = np.concatenate([block for q, p in rounds for block in (q, -q, p - q[: len(p)])])
    results = []
    start = 0
    for q, p in rounds:
        result = np.eye(len(q), len(units) + 1, start) - np.eye(len(q), len(units) + 1, start + len(q))
        result[: len(p)] += np.eye(len(p), len(units) + 1, start + 2 * len(q))
        results.append(result)
        start += 2 * len(q) + len(p)
    return Layer(units[:, :-1].T, units[:, -1], np.zeros(len(units))), results
