"""Elementwise arithmetic on values that depend on the input.

A value stays a curve of one affine array for as long as it can, and gets its neurons only when it is
mixed with something else. So a leaky ReLU is one neuron, and both kinks of relu6 lie in one layer.
"""

import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxpoly._layers.labels import labels_of
from jaxpoly._readers.builder import curve
from jaxpoly._readers.builder.affine import FAR, Affine, Fixed, at_one_depth, concatenate, constant, selection
from jaxpoly._readers.builder.curve import Curve
from jaxpoly._readers.builder.unknowns import Unknown, derived, sample_of

# Two spellings of one affine map may differ by the rounding of a few float64 operations.
_ROUNDING = 64 * np.finfo(np.float64).eps


class NotPiecewiseLinearError(Exception):
    """The reader adds the operation's name to the reason given here."""


class _Kinks(NamedTuple):
    """The values of the neurons at one knot of each element, with their slopes left of it and right of it."""

    values: Affine
    left: Float[np.ndarray, " n"]
    right: Float[np.ndarray, " n"]


@dataclass(eq=False)
class Bent:
    """`curve(base)`, element by element. `step` names the comparison behind any jump that it may have.

    `parent` is set when this is `scale * other + shift`, which its own curve holds only to rounding.
    """

    base: Affine
    curve: Curve | Unknown
    step: str = ""
    parent: "tuple[Bent, Fixed, Fixed] | None" = None

    def __len__(self) -> int:
        return len(self.base)

    @property
    def jumps(self) -> bool:
        return bool(curve.jumps(sample_of(self.curve)))

    @cached_property
    def affine(self) -> Affine:
        if self.jumps:
            raise NotPiecewiseLinearError(f"takes a discontinuous value, with a step made by {self.step}")
        if self.parent and not self.parent[0].jumps:
            return self.parent[0].affine.rescaled(*self.parent[1:])
        if isinstance(self.curve, Unknown):
            return _with_unknown_neurons(self.base, derived(curve.as_relus, self.curve))
        return _with_neurons(self.base, curve.trimmed(curve.without_false_knots(self.curve)))

    def rescaled(self, scale: Fixed, shift: Fixed) -> "Bent":
        moved = derived(curve.rescaled, self.curve, scale, shift)
        return Bent(self.base, moved, self.step, (self, scale, shift))


Value = Affine | Bent | Fixed


def as_affine(value: Value) -> Affine:
    assert not isinstance(value, Fixed)
    return value.affine if isinstance(value, Bent) else value


def take(value: Value, index: Int[np.ndarray, " m"]) -> Value:
    if len(index) == len(value) and (index == np.arange(len(index))).all():
        return value
    if isinstance(value, Fixed):
        return derived(operator.getitem, value, index)
    if isinstance(value, Bent) and value.jumps:
        return Bent(value.base.take(index), derived(curve.take, value.curve, index), value.step)
    return as_affine(value).take(index)


def joined(values: list[Value]) -> Affine:
    """One after the other. At least one of them must depend on the input."""
    draft = next(as_affine(value).draft for value in values if not isinstance(value, Fixed))
    return concatenate([constant(draft, v) if isinstance(v, Fixed) else as_affine(v) for v in values])


def add(a: Value, b: Value) -> Value:
    a, b = (b, a) if isinstance(a, Fixed) else (a, b)
    if isinstance(a, Fixed):
        return derived(operator.add, a, b)
    if isinstance(b, Fixed):
        return a.rescaled(np.ones(len(a)), b)
    if (isinstance(a, Bent) or isinstance(b, Bent)) and (bent := _on_one_base(curve.add, a, b)):
        return bent
    return as_affine(a) + as_affine(b)


def negate(a: Value) -> Value:
    if isinstance(a, Fixed):
        return derived(operator.neg, a)
    return a.rescaled(np.full(len(a), -1.0), np.zeros(len(a)))


def subtract(a: Value, b: Value) -> Value:
    return add(a, negate(b))


def multiply(a: Value, b: Value) -> Value:
    a, b = (b, a) if isinstance(a, Fixed) or _is_step(b) else (a, b)
    if not isinstance(a, Fixed) and isinstance(b, Fixed):
        return a.rescaled(b, np.zeros(len(a)))
    if bent := _on_one_base(curve.multiply, a, b):
        return bent
    if isinstance(a, Bent) and _is_step(a):
        factor = _fitted(as_affine(b), a.base)
        if factor and (product := _combined(curve.multiply, a.curve, factor)):
            return Bent(a.base, product, a.step)
        raise NotPiecewiseLinearError(f"switches discontinuously, at a step made by {a.step}")
    raise NotPiecewiseLinearError("multiplies two values that both depend on the input")


def of_sign(a: Value, b: Value, rule: Callable[[np.ndarray], np.ndarray], step: str) -> Bent:
    """The step function `rule(sign(a - b))`."""
    bent = _on_one_base(curve.compare, a, b, options=(rule,))
    bent = bent or _on_one_base(curve.compare, subtract(a, b), np.zeros(len(a)), options=(rule,))
    assert bent is not None
    return Bent(bent.base, bent.curve, step)


def select(condition: Value, if_false: Value, if_true: Value) -> Value:
    if bent := _on_one_base(curve.select, condition, if_false, if_true):
        return bent
    return add(if_false, multiply(condition, subtract(if_true, if_false)))


def maximum(a: Value, b: Value) -> Value:
    a, b = _unmasked(a, b, -np.inf)
    if bent := _on_one_base(curve.extreme, a, b, options=(1,)):
        return bent
    a, b = _swapped(a, b, is_far_below(_offset(b), _offset(a)))
    return add(b, maximum(subtract(a, b), np.zeros(len(a))))


def minimum(a: Value, b: Value) -> Value:
    a, b = _unmasked(a, b, np.inf)
    if bent := _on_one_base(curve.extreme, a, b, options=(-1,)):
        return bent
    a, b = _swapped(a, b, is_far_below(-_offset(a), -_offset(b)))
    return subtract(a, maximum(subtract(a, b), np.zeros(len(a))))


def is_far_below(a: Float[np.ndarray, " n"], b: Float[np.ndarray, " n"]) -> Bool[np.ndarray, " n"]:
    """From the offsets of two values: where `a + relu(b - a)` would drown b, as when a is a mask."""
    return a < np.minimum(b, -FAR)


def _offset(value: Value) -> Float[np.ndarray, " n"]:
    return as_affine(value).rounded().offset


def _unmasked(a: Value, b: Value, mask: float) -> tuple[Value, Value]:
    """Where one side of a maximum or minimum is an infinite mask, put the other side in its place."""
    a_masked, b_masked = (isinstance(v, Affine) and v.offset == mask for v in (a, b))
    return _swapped(a, b, a_masked, b_masked)


def _swapped(a: Value, b: Value, *masks: Any) -> tuple[Value, Value]:
    """Each takes the other's elements under its mask. A single mask serves both."""
    if not any(map(np.any, masks)):
        return a, b
    both = joined([a, b])
    in_a = np.arange(len(a))
    in_b = in_a + len(a)
    return both.take(np.where(masks[0], in_b, in_a)), both.take(np.where(masks[-1], in_a, in_b))


def _is_step(value: Value) -> bool:
    return isinstance(value, Bent) and not sample_of(value.curve).slopes.any()


def _on_one_base(combine: Callable[..., Curve | None], *values: Value, options: tuple = ()) -> Bent | None:
    """Combine the values as curves, if they are all functions of one affine array."""
    base = _common_base(list(values))
    result = (
        None if base is None else _combined(combine, *options, *(_as_curve(value, base) for value in values))
    )
    if base is None or result is None:
        return None
    return Bent(base, result, next((v.step for v in values if isinstance(v, Bent) and v.step), ""))


def _combined(combine: Callable[..., Curve | None], *arguments: Any) -> Curve | Unknown | None:
    result = derived(combine, *arguments)
    return curve.trimmed(result) if isinstance(result, Curve) else result


def _common_base(values: list[Value]) -> Affine | None:
    bases = [value.base for value in values if isinstance(value, Bent)][:1]
    candidates = bases or (base for base, _ in _ancestors(next(v for v in values if isinstance(v, Affine))))
    return next((base for base in candidates if all(_as_curve(value, base) for value in values)), None)


def _as_curve(value: Value, base: Affine) -> Curve | Unknown | None:
    if isinstance(value, Fixed):
        return derived(curve.line, np.zeros(len(value)), value)
    if isinstance(value, Bent):
        return value.curve if value.base is base else None
    return next((line for ancestor, line in _ancestors(value) if ancestor is base), None)


def _ancestors(value: Affine) -> Iterator[tuple[Affine, Curve | Unknown]]:
    """The arrays that this one was rescaled from, nearest first, each with the line that leads back."""
    line = curve.line(np.ones(len(value)), np.zeros(len(value)))
    yield value, line
    while value.parent:
        value, scale, shift = value.parent
        line = derived(curve.after, line, scale, shift)
        yield value, line


def _fitted(value: Affine, base: Affine) -> Curve | None:
    """The line that gives `value` from `base`, found from their weights, as in `where(a > b, a, b)`."""
    value, base = (v.rounded() for v in at_one_depth([value, base]))
    overlap, norm = (np.asarray(v.matrix.multiply(base.matrix).sum(1)) for v in (value, base))
    scale = np.divide(overlap, norm, out=np.zeros(len(base)), where=norm != 0)
    rest, shift = value.matrix - base.matrix.multiply(scale[:, None]), value.offset - scale * base.offset
    if (abs(rest).sum(1) > _ROUNDING * abs(value.matrix).sum(1)).any():
        return None
    return curve.line(scale, np.where(np.abs(shift) > _ROUNDING * np.abs(value.offset), shift, 0))


def _with_neurons(base: Affine, f: Curve) -> Affine:
    """Write a continuous curve as a sum of neurons, one for each knot, and an affine rest.

    Both sides agree on one piece, the first that is not far off, and bend alike at each knot. The neuron
    that ends this piece takes the curve's own slopes, so that as a rule no rest has to be carried past the
    layer. A neuron at a far knot is off on this piece, where a huge constant would drown the rest.
    """
    first = (f.knots < -FAR).sum(1)
    rest, shift = (part[np.arange(len(base)), first] for part in (f.slopes, f.intercepts))
    terms = []
    for j, knots in enumerate(f.knots.T):
        real, bend = np.isfinite(knots), f.slopes[:, j + 1] - f.slopes[:, j]
        known = base.kinks.get(knots.tobytes())
        if known and (known.left != known.right).all():
            kinks, weight = known, bend / (known.right - known.left)
            slope = weight * np.where(j < first, kinks.right, kinks.left)
        else:
            ends_piece = (j == first) & (knots <= FAR)
            slope = np.where(ends_piece, rest, 0)
            right = np.where(ends_piece, f.slopes[:, j + 1], np.where(j < first, 0, bend))
            kinks, weight = _new_kinks(base, knots, np.where(j < first, -bend, slope), right)
        rest = rest - slope
        shift = shift + slope * np.where(real, knots, 0)
        terms.append(kinks.values.rescaled(weight, np.zeros(len(base))))
    if rest.any() or not terms:
        terms.append(base.rescaled(np.asarray(rest), np.zeros(len(base))))
    return reduce(Affine.__add__, terms).rescaled(np.ones(len(base)), np.asarray(shift))


def _with_unknown_neurons(base: Affine, terms: Unknown) -> Affine:
    """Takes what `curve.as_relus` gives. Any knot may turn out to be padding, so each gets a neuron."""
    none, values = np.zeros(len(base)), []
    for j in range(len(terms)):
        scale, shift, weight = (derived(operator.getitem, terms, (j, part)) for part in range(3))
        value = base.rescaled(scale, shift)
        if j:
            value = base.draft.neurons(value, none, labels_of(base.module, np.arange(len(base))))
        values.append(value.rescaled(weight, none))
    return reduce(Affine.__add__, values)


def _new_kinks(
    base: Affine,
    knots: Float[np.ndarray, " n"],
    left: Float[np.ndarray, " n"],
    right: Float[np.ndarray, " n"],
) -> tuple[_Kinks, Float[np.ndarray, " n"]]:
    """Neurons, and the weights that give them these slopes. One that is flat on the right faces left."""
    real = np.flatnonzero(np.isfinite(knots))
    flipped = (right == 0) & (left != 0)
    facing = np.where(flipped, -1.0, 1.0)
    slopes = np.divide(left, right, out=np.zeros(len(base)), where=right != 0) + 0.0
    z = base.rescaled(facing, -facing * knots).take(real)
    values = z.draft.neurons(z, slopes[real], labels_of(base.module, real))
    values = values.mapped(selection(real, len(base)).T.tocsr())
    kinks = _Kinks(values, np.where(flipped, -1.0, slopes), np.where(flipped, 0.0, 1.0))
    base.kinks[knots.tobytes()] = kinks
    return kinks, np.where(flipped, -left, right)
