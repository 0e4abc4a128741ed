"""`jaxpoly demo`: train a network to be negative on a circle and positive on the torus around it."""

from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

from jaxpoly._cli import report
from jaxpoly._complex import complex_of

WIDTHS = (3, 32, 32, 1)
STEPS = 1000
_RADIUS, _TUBE = 2.0, 1.0
_POINTS = 512


def demo(seed: int) -> None:
    report.note("Training a Flax network to separate a torus from its core circle ...")
    (variables, accuracy), to_train = report.timed(lambda: train(seed))
    report.note("Finding its complex ...")
    cx, to_find = report.timed(lambda: complex_of(variables))
    summary, to_summarise = report.timed(lambda: report.topology(cx))
    table = {"widths": report.dashed(WIDTHS), "test accuracy": f"{accuracy:.1%}"}
    table |= summary.rows
    table["Betti numbers"] = f"{summary.json['betti']}   a torus has (1, 2, 1, 0)"
    table |= {
        "device": jax.devices()[0].device_kind,
        "time to train": f"{to_train:.2f} s",
        "time for vertices": f"{to_find:.3f} s",
        "time for topology": f"{to_summarise:.3f} s",
    }
    report.show(table)


class MLP(nn.Module):
    @nn.compact
    def __call__(self, x: Float[Array, "points 3"]) -> Float[Array, " points"]:
        for width in WIDTHS[1:-1]:
            x = nn.relu(nn.Dense(width)(x))
        return nn.Dense(1)(x)[:, 0]


def train(seed: int) -> tuple[Any, float]:
    """The trained variables, and their accuracy on points that training did not see."""
    rng = np.random.default_rng(seed)
    # NumPy draws the weights, since compiling JAX's random numbers takes as long as training does.
    shapes = jax.eval_shape(lambda: MLP().init(jax.random.key(0), jnp.zeros((1, 3))))
    initial = jax.tree.map_with_path(partial(_draw, rng), shapes)
    variables, accuracy = _fit(initial, _sample(rng), _sample(rng))
    return variables, float(accuracy)


def _draw(rng: np.random.Generator, path: Any, like: jax.ShapeDtypeStruct) -> Float[np.ndarray, "..."]:
    """Wide first biases spread the kinks over the torus. With narrow ones, training may fill its hole."""
    bias_scale = 1.0 if path[1].key == "Dense_0" else 0.2
    return rng.normal(0, like.shape[0] ** -0.5 if like.ndim == 2 else bias_scale, like.shape).astype(
        like.dtype
    )


def _sample(rng: np.random.Generator) -> tuple[Float[np.ndarray, "points 3"], Float[np.ndarray, " points"]]:
    """Points of the core circle, labelled -1, and of the torus, labelled 1.

    They are a randomly shifted golden lattice. Independent points leave gaps that the boundary leaks through.
    """
    index = np.arange(_POINTS)
    on_torus = index % 4 > 0
    turns = np.stack([index / _POINTS, np.cumsum(on_torus) * (5**0.5 - 1) / 2])
    around, across = 2 * np.pi * (turns + rng.random((2, 1)))
    radius, height = _RADIUS + _TUBE * on_torus * np.cos(across), _TUBE * on_torus * np.sin(across)
    points = np.stack([radius * np.cos(around), radius * np.sin(around), height], 1)
    return points.astype(np.float32), np.where(on_torus, 1, -1).astype(np.float32)


@jax.jit
def _fit(variables: Any, data: tuple[Array, Array], held_out: tuple[Array, Array]) -> tuple[Any, Array]:
    optimizer = optax.adamw(optax.cosine_decay_schedule(0.02, STEPS), weight_decay=0.05)

    def margins(variables: Any, points: Array, labels: Array) -> Array:
        return labels * jnp.asarray(MLP().apply(variables, points))

    def step(_: int, state: tuple[Any, Any]) -> tuple[Any, Any]:
        variables, moments = state
        gradient = jax.grad(lambda v: nn.softplus(-margins(v, *data)).mean())(variables)
        updates, moments = optimizer.update(gradient, moments, variables)
        return optax.apply_updates(variables, updates), moments

    variables, _ = jax.lax.fori_loop(0, STEPS, step, (variables, optimizer.init(variables)))
    return variables, (margins(variables, *held_out) > 0).mean()
