"""What is known of a network beyond its layers."""

from typing import Any, NamedTuple

import numpy as np

from jaxpoly._domain import GivenDomain, Pins, part_of
from jaxpoly._errors import InputError
from jaxpoly._layers.frame import Frame
from jaxpoly._layers.labels import Labels, Stable, labels_of


class Traits(NamedTuple):
    frame: Frame | None = None
    domain: GivenDomain = None  # the layers are the model on this set only
    is_assumed: bool = False  # they were read from bare weights, which do not show how they are used
    is_multilabel: bool = False  # each output is a decision of its own
    labels: tuple[Labels, ...] = ()  # none if the neurons have no names, and are their layers' first units
    stable: tuple[Stable, ...] = ()  # none unless neurons may have been left out

    def domain_for(self, given: Any, inputs: int, output: Any) -> Any:
        """Where to work, for an entry point's `domain=` and `output=`. Refuses those that do not fit."""
        self.require_one_decision(output)
        return part_of(self.domain, given, inputs)

    def require_one_decision(self, output: Any) -> None:
        if self.is_multilabel and output is None:
            raise InputError(
                "This multilabel classifier decides each label on its own, so it has no single decision "
                "boundary. Pass output=j for label j. The linear regions are the same for every label."
            )

    def analysed(self, pins: Pins | None, free: GivenDomain, output: Any) -> "Traits":
        """Those of a result's network, which has only the free inputs and the chosen output."""
        labels = self.labels
        if labels and output is not None:
            chosen = np.ravel(output)  # The difference of a pair is no module's unit.
            labels = (*labels[:-1], labels[-1][chosen] if len(chosen) == 1 else labels_of("", np.arange(1)))
        traits = self._replace(is_multilabel=False, labels=labels)
        return traits._replace(frame=pins.frame(self.frame), domain=self.domain and free) if pins else traits
