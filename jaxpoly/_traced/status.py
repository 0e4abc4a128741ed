"""Whether a traced call found the complex, and if not, why."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any, ClassVar

import jax
import numpy as np
from jax import Array
from jaxtyping import Bool, Int


class Code(IntEnum):
    OK = 0
    OVERFLOW = 1
    UNCERTAIN = 2
    DEGENERATE = 3
    LOW_RANK = 4
    COLLISION = 5
    NOT_FINITE = 6
    DENORMAL = 7
    DOMAIN = 8


_EAGER = "Call complex_of without size, outside jit"
_MESSAGES = {
    Code.OK: "Every sign is certified.",
    Code.UNCERTAIN: "A sign or a vertex could not be certified in float64, as neurons very nearly "
    f"meet. {_EAGER}, for exact arithmetic.",
    Code.DEGENERATE: "More than d neurons or walls meet at a vertex, as they do when biases are zero, and "
    f"the complex is too large to merge its cells on the device. Start the biases at random. {_EAGER}, for "
    "the exact complex.",
    Code.LOW_RANK: "The first layer's normals do not clearly span the input space, so R^d may have no vertex "
    f"to start from. {_EAGER}, or pass domain=Box(...).",
    Code.COLLISION: f"Two hashes collided, by a rare chance. {_EAGER}, which tries again with others.",
    Code.NOT_FINITE: "A weight, a bound or the level is NaN or infinite, as a slice's axes are if its points "
    "or directions span too few dimensions, and a model's weights if they make it jump, curve or read "
    "out of bounds. If training diverged, use earlier weights.",
    Code.DENORMAL: "A weight, a wall or the level is a denormal, which the device reads as zero, or is "
    f"beyond what its float64 holds exactly. {_EAGER}, or round that number yourself.",
    Code.DOMAIN: "The traced box is empty or flat, or reaches beyond the network's own domain. Give lower < "
    "upper on every axis. To hold an input at a traced value, use slice_around.",
}


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class Status:
    """Whether a traced call found the complex, and if not, why. It is a pytree.

    Compare it with the constants, as in `status == Status.OVERFLOW`, or print it for the cause and the
    remedy. `status[i]` is one member of a batch.

    Attributes:
        code: one of the constants.
        needed: the number of vertices if `counted`. Otherwise it is a `size` to try next, or 0.
        counted: whether the call got far enough to count the vertices.
    """

    code: Int[Array, "*batch"]
    needed: Int[Array, "*batch"]  # the number of vertices if `counted`; else a size to try next, or 0
    counted: Bool[Array, "*batch"]

    OK: ClassVar[int] = Code.OK
    OVERFLOW: ClassVar[int] = Code.OVERFLOW
    UNCERTAIN: ClassVar[int] = Code.UNCERTAIN
    DEGENERATE: ClassVar[int] = Code.DEGENERATE
    LOW_RANK: ClassVar[int] = Code.LOW_RANK
    COLLISION: ClassVar[int] = Code.COLLISION
    NOT_FINITE: ClassVar[int] = Code.NOT_FINITE
    DENORMAL: ClassVar[int] = Code.DENORMAL
    DOMAIN: ClassVar[int] = Code.DOMAIN

    def __eq__(self, other: object) -> Any:
        return self.code == _code_of(other)

    def __ne__(self, other: object) -> Any:
        return self.code != _code_of(other)

    def __int__(self) -> int:
        return int(self.code)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.code, dtype)

    def __getitem__(self, index: Any) -> "Status":
        return Status(self.code[index], self.needed[index], self.counted[index])

    def __repr__(self) -> str:
        """The cause and the remedy. A batch has a line for each cause."""
        try:
            codes, needed, counted = (
                np.asarray(part, int) for part in (self.code, self.needed, self.counted)
            )
            causes = [Code(code) for code in np.unique(codes)]
        except (TypeError, ValueError):  # traced, or mapped to other leaves
            return f"Status(code={self.code!r})"
        lines = []
        for cause in causes:
            found = codes == cause
            share = f" ({found.sum()} of {codes.size})" if codes.ndim else ""
            message = _MESSAGES.get(cause) or _overflow(needed[found].max(), counted[found].all())
            lines.append(f"{cause.name}{share}: {message}")
        return "\n".join(lines)


def _code_of(value: Any) -> Any:
    return value.code if isinstance(value, Status) else int(value) if isinstance(value, Code) else value


def _overflow(needed: int, counted: bool) -> str:
    if counted:
        return f"size is too small for the {needed} vertices. Pass size={needed} or more."
    return (
        f"size is too small, and the buffers overflowed before the vertices were counted. Try size={needed}."
    )
