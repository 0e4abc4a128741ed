"""Pairs the networks of a batch with their domains, in stacks that can share a launch."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Int

from jaxpoly._complex.request import Request
from jaxpoly._domain import Domain, GivenDomain, read_domain, split_pins
from jaxpoly._errors import InputError, named
from jaxpoly._layers.steps import folds_exactly
from jaxpoly._network import Layer, Traits, read_stacks, traits_of
from jaxpoly._network.stacks import is_stack, read_stacks_or_one
from jaxpoly._problem.problem import read_output, select, select_output
from jaxpoly._problem.quotient import idle_lines


class Stack(NamedTuple):
    """Folded networks of one architecture, each on a domain of one kind."""

    members: Int[np.ndarray, " members"]  # their places in the batch
    layers: Sequence[Layer]
    domain: Domain

    def take(self, rows: int | np.ndarray) -> tuple[list[Layer], Domain]:
        return select(self.layers, rows), self.domain[rows]


def read_members(
    params: Any, negative_slope: float | None, domain: Any, request: Request
) -> tuple[list[Stack], list[Traits], list[GivenDomain]]:
    """From the arguments of `complexes_of`. Each member has traits, and a domain in its free inputs."""
    params = params if is_stack(params) else list(params)
    givens = list(domain) if np.iterable(domain) and not isinstance(domain, str) else None
    networks = (read_stacks if givens is None else read_stacks_or_one)(params, negative_slope)
    count = sum(len(members) for members, *_ in networks)
    if not count:
        raise InputError("complexes_of got no networks. Pass a vmapped stack, or a list of at least one.")
    is_list = isinstance(params, list) and len(params) == count
    traits = list(map(traits_of, params)) if is_list else [traits_of(params)] * count
    if givens is not None and len(givens) != count:
        if count > 1 or not givens:
            raise InputError(
                f"complexes_of got {count} network{'s' * (count > 1)} and {len(givens)} domains. Give one "
                "domain for all, a list with one for each network, or one network and at least one domain."
            )
        count = len(givens)
        networks = [(np.arange(count), _repeated(networks[0][1], count), networks[0][2] * count)]
        traits *= count
    if givens is None and any(own.domain or own.is_multilabel for own in traits):
        givens = [domain] * count

    stacks: list[Stack] = []
    domains: list[GivenDomain] = [None] * count
    for members, layers, labels in networks:
        inputs = layers[0].kernel.shape[1]
        alike = defaultdict(list)  # the rows whose domains are of one kind, each with its pins and its domain
        for row, member in enumerate(members.tolist()):
            own = traits[member]._replace(labels=labels[row])
            if givens is not None or row == 0:
                with named(member):
                    given = (
                        domain if givens is None else own.domain_for(givens[member], inputs, request.output)
                    )
                    pins, given = split_pins(given, inputs)
                    region = read_domain(given, inputs if pins is None else len(pins.free))
                    if request.output is not None:
                        read_output(request.output, layers[-1].units)
            domains[member], traits[member] = given, own.analysed(pins, given, request.output)
            alike[region.kind, pins is None].append((row, pins, region))
        for group in alike.values():
            places, all_pins, regions = zip(*group, strict=True)
            rows = np.array(places)
            with named(members[rows[0]]):
                free = select_output([*_pinning(all_pins), *_rows_of(layers, rows)], *request.choice)
            stacked = region.stacked(rows.shape) if givens is None else _stacked(regions)
            stacks.extend(_by_layout(Stack(members[rows], free, stacked)))
    return stacks, traits, domains


def _by_layout(stack: Stack) -> list[Stack]:
    """Networks go apart if they ignore different numbers of directions, or if only some fold their level."""
    kinds = 2 * idle_lines(stack.layers, stack.domain)
    if len(stack.layers) > 1 and not stack.layers[-2].neurons:
        kinds += folds_exactly(*stack.layers[-2:])
    groups = [np.flatnonzero(kinds == kind) for kind in np.unique(kinds)]
    return [stack] if len(groups) == 1 else [Stack(stack.members[rows], *stack.take(rows)) for rows in groups]


def _repeated(layers: Sequence[Layer], count: int) -> list[Layer]:
    """A stack of one network as a stack of many, with no copy."""
    return [Layer(*(np.broadcast_to(part, (count, *part.shape[1:])) for part in layer)) for layer in layers]


def _rows_of(layers: Sequence[Layer], rows: Int[np.ndarray, " n"]) -> Sequence[Layer]:
    if all(part.strides[0] == 0 or not part.size for layer in layers for part in layer):
        return select(layers, slice(len(rows)))  # one network, repeated
    return layers if len(rows) == len(layers[0].bias) else select(layers, rows)


def _pinning(pins: Sequence[Any]) -> list[Layer]:
    """The step that fills in the pinned inputs, if there are any."""
    return [] if pins[0] is None else [_stacked([own.step for own in pins])]


def _stacked(trees: Sequence[Any]) -> Any:
    return jax.tree.map(lambda *parts: np.stack(parts), *trees)
