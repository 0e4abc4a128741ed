"""The kernel's problem, from weights that may be traced."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np

from jaxpoly._domain import Domain
from jaxpoly._exact.rounding import Errors
from jaxpoly._kernel import choose_seeds
from jaxpoly._network import Layer
from jaxpoly._problem.problem import Problem, pose


def posed(layers: Sequence[Layer], errors: Errors, domain: Domain) -> Problem:
    """With n < d first units, each cell of R^d is R^(d - n) times its section by n well-chosen axes."""
    first, *rest = layers
    d, units = first.kernel.shape
    if not domain.walls.size:
        domain = Domain.space(min(d, units))
        if units < d:
            axes = choose_seeds(Layer(first.kernel.T, np.zeros(d), np.zeros(d)), np.eye(units), jnp)[0]
            first = first._replace(kernel=first.kernel[axes])
            errors = errors and [errors[0][jnp.append(axes, d)], *errors[1:]]
    return pose([first, *rest], domain, False, jnp, errors=errors or None)
