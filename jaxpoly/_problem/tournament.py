"""A classifier's top logits, found by a knockout of max(a, b) = relu(a - b) + b with weights 0 and ±1.

So no logit difference is ever rounded, and a generic classifier stays generic.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from jaxpoly._caches import remembered
from jaxpoly._network import Layer


class Tournament(NamedTuple):
    """A classifier's top logits, found by a knockout of max(a, b) = relu(a - b) + b with weights 0 and ±1.

    So no logit difference is ever rounded, and a generic classifier stays generic.
    """

    layers: tuple[Layer, ...]  # one for each round; its neurons are the matches
    left: Float[np.ndarray, "matches classes"]  # 1 where the class is out if the match is negative
    right: Float[np.ndarray, "matches classes"]  # 1 where it is out if the match is positive

    def top(
        self, positive: Bool[np.ndarray, "matches cells"], zero: Bool[np.ndarray, "matches cells"]
    ) -> Bool[np.ndarray, "cells classes"]:
        """The long axis is innermost in memory, in the result too."""
        top = np.ones((self.left.shape[1], zero.shape[1]), bool)
        for left, right, wins, ties in zip(self.left > 0, self.right > 0, positive, zero, strict=True):
            top[left] &= wins | ties
            top[right] &= ~wins | ties
        return top.T


def only_logits(layers: Sequence[Layer], chosen: Sequence[int]) -> Sequence[Layer]:
    """The network with these outputs alone, or with all if none is chosen."""
    *hidden, (kernel, bias, slopes) = layers
    return [*hidden, Layer(kernel[..., chosen], bias[..., chosen], slopes)] if chosen else layers


@remembered
def tournament(classes: int) -> Tournament:
    players = np.eye(classes)  # each player's value, as a column over the units of the last layer
    teams = np.eye(classes, dtype=np.float32)  # the classes that each player stands for
    layers, left, right = [], [], []
    while (count := len(teams)) > 1:
        matches = count // 2
        first, second = slice(0, matches), slice(matches, 2 * matches)
        kernel = np.hstack([players[:, first] - players[:, second], players[:, matches:]])
        kernel = kernel if count > 2 else kernel[:, :1]
        layers.append(Layer(kernel, np.zeros(kernel.shape[1]), np.zeros(matches)))
        left.append(teams[first])
        right.append(teams[second])
        players = np.vstack([np.eye(matches, count - matches), np.eye(count - matches)])
        teams = np.vstack([teams[first] + teams[second], teams[2 * matches :]])
    return Tournament(tuple(layers), np.vstack(left), np.vstack(right))
