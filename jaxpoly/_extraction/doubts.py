"""Settles the vertices that the filter doubts: on the device where they are many, else on the host."""

from collections.abc import Callable
from typing import Protocol

import jax
import numpy as np
from jaxtyping import Bool, Int

from jaxpoly._extraction.workspace import Workspace
from jaxpoly._kernel import Selection, Vertices

# The device's slower tiers take a second or two to compile. So the host has the first few doubts of each
# network, and one more for so many of its vertices.
_FEW = 4
_VERTICES_PER_DOUBT = 400


def are_many(doubts: int, vertices: int, members: int) -> bool:
    return doubts > _FEW * members + vertices // _VERTICES_PER_DOUBT


class Exact(Protocol):
    """An `ExactSigns`, or whatever stands in for one."""

    @property
    def exact_signs(self) -> int: ...

    def rule(self, vertices: Vertices) -> Vertices: ...


class Doubts:
    """For one run. `exact_for` is asked for each member that needs the host. Its rows have `words` words."""

    def __init__(
        self,
        workspace: Workspace,
        members: int,
        exact_for: Callable[[int], Exact],
        words: int,
        device_can_help: bool,
    ) -> None:
        self._workspace = workspace
        self._exact_for = exact_for
        self._exact: dict[int, Exact] = {}
        self._words = words
        self._device_can_help = device_can_help
        self._uses_device = False
        self.ruled: Int[np.ndarray, " members"] = np.zeros(members, int)  # the vertices that the host has had

    @property
    def exact_signs(self) -> Int[np.ndarray, " members"]:
        counts = np.zeros_like(self.ruled)
        for member, exact in self._exact.items():
            counts[member] = exact.exact_signs
        return counts

    def settled(self, doubts: Selection, doubts_so_far: int, vertices_so_far: int) -> Selection:
        """The same rows, with all their signs."""
        self._uses_device |= self._device_can_help and are_many(
            doubts_so_far, vertices_so_far, len(self.ruled)
        )
        if not self._uses_device:
            doubts = self._workspace.fetch(doubts)
            return self._by_host(doubts, doubts.rows >= 0)

        vertices, is_certain = self._workspace.settle(doubts)
        doubts = jax.tree.map(np.array, doubts)  # they were ready before the last wait
        for old, new in zip(doubts.vertices, vertices, strict=True):
            old[is_certain] = new[is_certain]
        return self._by_host(doubts, (doubts.rows >= 0) & ~is_certain)

    def _by_host(self, doubts: Selection, wanted: Bool[np.ndarray, "*batch window"]) -> Selection:
        """Rules in place."""
        stack = doubts.vertices if wanted.ndim > 1 else Vertices(*(part[None] for part in doubts.vertices))
        stack = stack.with_words(self._words)
        for member, own in enumerate(np.atleast_2d(wanted)):
            if not own.any():
                continue
            if member not in self._exact:
                self._exact[member] = self._exact_for(member)
            ruled = self._exact[member].rule(Vertices(*(part[member, own] for part in stack)))
            for part, new in zip(stack, ruled, strict=True):
                part[member, own] = new
            self.ruled[member] += own.sum()
        return doubts
