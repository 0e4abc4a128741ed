"""A final sigmoid, tanh, softmax or log-softmax, recognised among a program's last operations."""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special

from jaxpoly._readers.builder import rules
from jaxpoly._readers.builder.program import Operation, Program, Slot

# Each as a function of the logits of several points, with a row for each point.
HEADS = {
    "sigmoid": special.expit,
    "tanh": np.tanh,
    "softmax": partial(special.softmax, axis=-1),
    "log_softmax": partial(special.log_softmax, axis=-1),
}
# These leave the elements in their order, provided that they leave their number.
_IN_ORDER = rules.COPIES | {"reshape", "squeeze", "broadcast_in_dim", "slice", "dynamic_slice"}


class Head(NamedTuple):
    name: str  # A key of HEADS.
    logits: Slot
    last: Operation


def find_head(program: Program) -> Head | None:
    history = _History(program)
    last = history.maker(program.output)
    if last is None:
        return None
    if last.name in ("logistic", "tanh"):
        return Head("sigmoid" if last.name == "logistic" else "tanh", last.inputs[0], last)
    if logits := history.under_softmax(program.output):
        return Head("softmax", logits, last)
    if logits := history.under_log_softmax(program.output):
        return Head("log_softmax", logits, last)
    return None


class _History:
    """Looks back from an array to the operations that made it."""

    def __init__(self, program: Program) -> None:
        self._makers = {slot: operation for operation in program.operations for slot in operation.outputs}

    def maker(self, slot: Slot) -> Operation | None:
        return self._makers.get(self._origin(slot))

    def under_softmax(self, slot: Slot) -> Slot | None:
        """z, if this is `exp(z) / sum(exp(z))`."""
        division = self._operands(slot, "div")
        power = division and self._operands(division[0], "exp")
        if power and self._is_sum_of_exp(division[1], power[0]):
            return self._unshifted(power[0])
        return None

    def under_log_softmax(self, slot: Slot) -> Slot | None:
        """z, if this is `z - log(sum(exp(z)))` or the logarithm of a softmax."""
        if logarithm := self._operands(slot, "log"):
            return self.under_softmax(logarithm[0])
        difference = self._operands(slot, "sub")
        logarithm = difference and self._operands(difference[1], "log")
        if logarithm and self._is_sum_of_exp(logarithm[0], difference[0]):
            return self._unshifted(difference[0])
        return None

    def _is_sum_of_exp(self, total: Slot, exponent: Slot) -> bool:
        terms = self._operands(total, "reduce_sum")
        power = terms and self._operands(terms[0], "exp")
        return bool(power and total.size == 1 and self._origin(power[0]) is self._origin(exponent))

    def _unshifted(self, slot: Slot) -> Slot:
        """z, if this is `z - max(z)`, which is how a softmax avoids overflow. Otherwise the array itself."""
        if difference := self._operands(slot, "sub"):
            logits, shift = difference
            # JAX takes the maximum of that maximum and minus infinity.
            for candidate in shift, *self._operands(shift, "max"):
                reduced = self._operands(candidate, "reduce_max")
                if reduced and candidate.size == 1 and self._origin(reduced[0]) is self._origin(logits):
                    return logits
        return slot

    def _operands(self, slot: Slot, name: str) -> list[Slot]:
        """Those of the operation that made this array, or none if it has another name."""
        operation = self.maker(slot)
        return operation.inputs if operation and operation.name == name else []

    def _origin(self, slot: Slot) -> Slot:
        """The earliest array with the same elements in the same order."""
        while (operation := self._makers.get(slot)) and _keeps_elements(operation):
            slot = operation.inputs[0]
        return slot


def _keeps_elements(operation: Operation) -> bool:
    if operation.name == "convert_element_type":
        return rules.is_float(operation.outputs[0])
    if operation.name == "reshape" and operation.params["dimensions"] is not None:  # It transposes too.
        return False
    sizes = [slot.size for slot in operation.outputs]
    return operation.name in _IN_ORDER and sizes == [operation.inputs[0].size]
