"""Pairs the networks of a batch with their domains, in stacks that can share a launch."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from jaxpoly._complex.request import Request
from jaxpoly._domain import Domain, GivenDomain, Group, Pins, group_domains
from jaxpoly._errors import InputError, JaxpolyError, named
from jaxpoly._network import Frame, Layer, Network, read_stacks
from jaxpoly._network.stacks import read_stacks_or_one
from jaxpoly._problem.problem import select
from jaxpoly._problem.quotient import idle_lines


class Stack(NamedTuple):
    """Folded networks of one architecture, each on a domain of one kind."""

    members: Int[np.ndarray, " members"]  # their places in the batch
    layers: Sequence[Layer]
    domain: Domain

    def take(self, rows: int | np.ndarray) -> tuple[list[Layer], Domain]:
        return select(self.layers, rows), self.domain[rows]


class Members(NamedTuple):
    stacks: list[Stack]
    frames: list[Frame | None]  # for each member
    domains: list[GivenDomain]  # for each member, in its free inputs


def read_members(params: Any, negative_slope: float | None, domain: Any, request: Request) -> Members:
    """From the arguments of `complexes_of`."""
    params = list(params) if isinstance(params, Iterator) else params
    givens = list(domain) if np.iterable(domain) and not isinstance(domain, str) else None
    networks = (read_stacks if givens is None else read_stacks_or_one)(params, negative_slope)
    count = sum(len(members) for members, _ in networks)
    if not count:
        raise InputError("complexes_of got no networks. Pass a vmapped stack, or a list of at least one.")
    listed = params if isinstance(params, list | tuple) and len(params) == count else [params] * count
    frames = [member.frame if isinstance(member, Network) else None for member in listed]
    if givens is not None and len(givens) != count:
        if count > 1 or not givens:
            raise InputError(
                f"complexes_of got {count} network{'s' * (count > 1)} and {len(givens)} domains. Give one "
                "domain for all, a list with one for each network, or one network and at least one domain."
            )
        count = len(givens)
        networks = [(np.arange(count), _repeated(networks[0][1], count))]
        frames *= count

    found = Members([], frames, [None] * count)
    for members, layers in networks:
        inputs = layers[0].kernel.shape[1]
        if givens is None:
            with named(members[0]):
                groups = [Group.repeating(domain, inputs, len(members))]
        else:
            groups = group_domains([givens[member] for member in members], inputs, members)
        for group in groups:
            own = members[group.rows]
            free = _on_free_inputs(layers, group, own)
            found.stacks.extend(_by_idle_lines(Stack(own, _folded(request, own, free), group.domain)))
            for member, given, pins in zip(own.tolist(), group.givens, group.pins, strict=True):
                found.domains[member] = given
                if pins is not None:
                    found.frames[member] = pins.frame(frames[member])
    return found


def _by_idle_lines(stack: Stack) -> list[Stack]:
    """Networks that ignore different numbers of directions get different helpers, so go apart."""
    idle = idle_lines(stack.layers, stack.domain)
    groups = [np.flatnonzero(idle == count) for count in np.unique(idle)]
    return [stack] if len(groups) == 1 else [Stack(stack.members[rows], *stack.take(rows)) for rows in groups]


def _repeated(layers: Sequence[Layer], count: int) -> list[Layer]:
    """A stack of one network as a stack of many, with no copy."""
    return [Layer(*(np.broadcast_to(part, (count, *part.shape[1:])) for part in layer)) for layer in layers]


def _rows_of(layers: Sequence[Layer], rows: Int[np.ndarray, " n"]) -> Sequence[Layer]:
    if all(part.strides[0] == 0 or not part.size for layer in layers for part in layer):
        return select(layers, slice(len(rows)))  # one network, repeated
    return layers if len(rows) == len(layers[0].bias) else select(layers, rows)


def _on_free_inputs(
    layers: Sequence[Layer], group: Group, members: Int[np.ndarray, " members"]
) -> Sequence[Layer]:
    """The group's rows of a stack, with the pinned inputs folded into the first biases."""
    first, *rest = _rows_of(layers, group.rows)
    if group.pins[0] is None:
        return [first, *rest]
    folded = []
    for row, pins in enumerate(group.pins):
        assert isinstance(pins, Pins)
        with named(members[row]):
            folded += pins.fold(select([first], row))
    return [Layer(*map(np.stack, zip(*folded, strict=True))), *rest]


def _folded(request: Request, members: Int[np.ndarray, " members"], layers: Sequence[Layer]) -> list[Layer]:
    try:
        return request.fold(layers)
    except JaxpolyError:
        for row, member in enumerate(members):
            with named(member):
                request.fold(select(layers, row))
        raise
