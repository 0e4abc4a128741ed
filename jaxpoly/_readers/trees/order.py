"""The order in which a tree's layers are applied, from their names and shapes.

Keys are sorted as strings by most of JAX, and numbers follow construction, not calls. So neither the
order of the keys nor the numbers alone can be trusted.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from jaxpoly._errors import InputError

_NUMBER = re.compile(r"_?(\d+)")
_SEARCH_STEPS = 20_000
# Words for the heads that sit side by side on one trunk.
_RIVALS = [
    ({"policy", "pi", "actor", "action", "advantage"}, {"value", "vf", "critic"}),
    ({"mean", "mu"}, {"std", "logstd", "logvar", "var", "sigma"}),
]
PASS_THE_MODEL = (
    "Pass the model itself to Network.from_params, a JAX function that calls it to Network.from_function, "
    "or its ONNX export to Network.from_file or the command line."
)


class Link(NamedTuple):
    """A layer's name and shape."""

    name: str
    inputs: int
    outputs: int

    def __str__(self) -> str:
        return f"'{self.name}' ({self.inputs} -> {self.outputs})"


class AmbiguousError(InputError):
    """The weights can be read as a chain of layers, but need not be that one."""


def _ambiguous(cause: str, example: Sequence[Link]) -> AmbiguousError:
    names = [link.name for link in example]
    return AmbiguousError(
        f"{cause} If they are one chain, name them from input to output: give order={names} to "
        f"Network.from_params or from_file, or --order {','.join(names)} on the command line."
    )


def find_order(links: Sequence[Link]) -> list[Link]:
    """The numbered order, unless another has a narrower input; else the only order that chains."""
    if not _can_chain(links):
        raise _broken_chain(sorted(links, key=_natural_key), " in any order")
    numbered = numbered_orders(links)
    if len(numbered) == 1 and (_are_positions(links) or not _has_narrower_start(numbered[0])):
        return _without_branches(numbered[0])
    orders = _chains([[link] for link in sorted(links, key=_natural_key)])
    if len(orders) == 1:
        return _without_branches(orders[0])
    example = min(numbered + orders, key=lambda order: order[0].inputs, default=links)
    listed = _listed(sorted(links, key=_natural_key))
    cause = f"The order of the layers is ambiguous: {listed} chain in more than one way."
    raise _ambiguous(cause, example)


def _without_branches(order: list[Link]) -> list[Link]:
    """Refuse layers that chain only because one head has as many outputs as another layer has inputs."""
    if _are_positions(order, r"(|.*[./]|.*layers_)(\d+)"):
        return order
    widths = [link.inputs for link in order]
    is_numbered = order == sorted(order, key=_natural_key) and _are_positions(order, r"(.*?)(\d+)")
    # Where the chain comes back to its input's width and leaves it again, another branch may start. If that
    # is its last layer alone, as in 2-4-2-1, it takes a narrower layer before to suggest a trunk.
    returns = [i for i, link in enumerate(order) if link.outputs != link.inputs == widths[0]][1:]
    restarts = bool(returns) and (
        returns[0] < len(order) - 1 or (min(widths) < widths[0] and not is_numbered)
    )
    words = [set(re.findall("[a-z]+", link.name.lower())) for link in order]
    own_words = set.union(*words) - set.intersection(*words)
    if restarts or any(own_words & one and own_words & other for one, other in _RIVALS):
        raise _ambiguous(
            f"The layers {_listed(order)} chain, but may be parallel heads, as a policy and a value are. For "
            "one head, pass only its layers and the trunk's, or pick a part of a file with key=.",
            order,
        )
    return order


def named_order(links: Sequence[Link], names: Sequence[str]) -> list[Link]:
    """The order that the user gave. A name may leave out a prefix, such as 'params/'."""
    order = [_named(links, name) for name in names]
    if repeated := [link for link, count in Counter(order).items() if count > 1]:
        raise InputError(
            f"order has '{repeated[0].name}' more than once. For shared layers, use Network.from_function."
        )
    if unused := [link for link in links if link not in order]:
        raise InputError(
            f"order leaves out {_listed(unused)}. Name every layer, or take the others out of the tree."
        )
    return require_chain(order)


def require_chain(order: list[Link]) -> list[Link]:
    if any(a.outputs != b.inputs for a, b in pairwise(order)):
        raise _broken_chain(order, "")
    return order


def numbered_orders(links: Sequence[Link]) -> list[list[Link]]:
    """Up to two orders that chain, and keep layers whose names differ only in numbers in numeric order."""
    families = defaultdict(list)
    for link in sorted(links, key=_natural_key):
        families[_NUMBER.sub("", link.name)].append(link)
    return _chains(list(families.values()))


def _chains(families: list[list[Link]]) -> list[list[Link]]:
    """Up to two ways to interleave the families so that the shapes chain. None if the search is hopeless."""
    found: list[list[Link]] = []
    total = sum(map(len, families))
    pending: list[tuple[list[Link], tuple[int, ...]]] = [([], (0,) * len(families))]
    for _ in range(_SEARCH_STEPS):
        if not pending or len(found) == 2:
            return found
        order, taken = pending.pop()
        if len(order) == total:
            found.append(order)
        for i in reversed(range(len(families))):
            for link in families[i][taken[i] : taken[i] + 1]:
                if not order or order[-1].outputs == link.inputs:
                    pending.append(([*order, link], (*taken[:i], taken[i] + 1, *taken[i + 1 :])))
    return []


def _can_chain(links: Sequence[Link]) -> bool:
    """Euler's condition for a path through every edge, with widths as nodes and layers as edges."""
    starts = Counter(link.inputs for link in links) - Counter(link.outputs for link in links)
    reached = set(starts) or {links[0].inputs}
    while more := {link.outputs for link in links if link.inputs in reached} - reached:
        reached |= more
    return starts.total() <= 1 and all(link.inputs in reached for link in links)


def _has_narrower_start(order: list[Link]) -> bool:
    # Only a chain that ends at its input's width can start elsewhere, and then it can start anywhere.
    return order[0].inputs == order[-1].outputs and any(link.inputs < order[0].inputs for link in order)


def _are_positions(links: Sequence[Link], pattern: str = r"(|.*[./])(\d+)") -> bool:
    """Whether the names are positions in one list, which unlike Flax's numbers are the user's own order."""
    splits = [re.fullmatch(pattern, link.name) for link in links]
    return all(splits) and len({split[1] for split in splits if split}) == 1


def _natural_key(link: Link) -> list[tuple[str, list[int]]]:
    parts = re.split(r"[./]", link.name)
    return [(_NUMBER.sub("", part), [int(n) for n in _NUMBER.findall(part)]) for part in parts]


def _named(links: Sequence[Link], name: str) -> Link:
    matches = [link for link in links if link.name == name] or [
        link for link in links if link.name.endswith((f"/{name}", f".{name}"))
    ]
    if len(matches) != 1:
        raise InputError(f"order has '{name}', which names {len(matches)} of the layers {_listed(links)}.")
    return matches[0]


def _broken_chain(order: Sequence[Link], how: str) -> InputError:
    before, after = next((a, b) for a, b in pairwise(order) if a.outputs != b.inputs)
    return InputError(
        f"The layers' shapes do not chain{how}: layer {before} has {before.outputs} outputs, but layer "
        f"{after} takes {after.inputs} inputs. Each layer must feed the next. Weights alone do not show "
        f"skip connections or branches. {PASS_THE_MODEL}"
    )


def _listed(links: Sequence[Link]) -> str:
    return ", ".join(map(str, links[:12])) + (", ..." if len(links) > 12 else "")
