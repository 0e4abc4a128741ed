"""The domains of a batch, gathered into stacks that can share a launch."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Int

from jaxpoly._domain.box import Box
from jaxpoly._domain.domain import Domain, GivenDomain, read_domain
from jaxpoly._domain.pins import Pins, split_pins
from jaxpoly._errors import named


class Group(NamedTuple):
    """Domains of one kind, in the inputs that they leave free."""

    rows: Int[np.ndarray, " members"]  # their places in the list
    domain: Domain  # a stack
    givens: Sequence[GivenDomain]
    pins: Sequence[Pins | None]

    @classmethod
    def repeating(cls, given: Any, inputs: int, count: int) -> "Group":
        pins, given = split_pins(given, inputs)
        domain = read_domain(given, inputs if pins is None else len(pins.free))
        return cls(np.arange(count), domain.stacked((count,)), [given] * count, [pins] * count)


def group_domains(givens: Sequence[Any], inputs: int, members: Int[np.ndarray, " domains"]) -> list[Group]:
    """For networks with this many inputs. An error names the entry of `members` whose domain is at fault."""
    alike: dict[Hashable, list[int]] = defaultdict(list)
    found: list[Any] = []  # a box's bounds, since boxes are quicker to read together, or else a Domain
    pins = []
    free_givens = []
    for row, member in enumerate(members.tolist()):
        with named(member):
            pinned, given = split_pins(givens[row], inputs)
            d = inputs if pinned is None else len(pinned.free)
            if isinstance(given, Box):
                found.append(given.bounds(d))
                key: Hashable = np.isfinite(found[-1]).tobytes(), pinned is None
                if key not in alike:
                    read_domain(given, d)  # refuses too many inputs
            else:
                found.append(read_domain(given, d))
                key = found[-1].kind
        alike[key].append(row)
        pins.append(pinned)
        free_givens.append(given)

    def group(rows: list[int]) -> Group:
        stack = jax.tree.map(lambda *parts: np.stack(parts), *(found[row] for row in rows))
        domain = stack if isinstance(stack, Domain) else Domain.box(stack)
        return Group(np.array(rows), domain, [free_givens[row] for row in rows], [pins[row] for row in rows])

    return [group(rows) for rows in alike.values()]
