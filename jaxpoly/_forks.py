"""A forked process has none of its parent's threads. If JAX had started any, its programs would hang."""

import os
import sys

from jaxpoly._errors import JaxpolyError

has_lost_jax = False


def require_jax(work: str) -> None:
    if has_lost_jax:
        raise JaxpolyError(
            f"{work} needs JAX to run, which would hang: this process was forked after JAX had started. "
            'Start workers with multiprocessing.get_context("spawn"), or do this part before the fork.'
        )


def _note_fork() -> None:
    global has_lost_jax
    # JAX has no public way to ask this. Where the private one is gone, assume the worst.
    backends = getattr(sys.modules.get("jax._src.xla_bridge"), "_backends", True)
    has_lost_jax = bool(backends)


if hasattr(os, "register_at_fork"):  # Windows cannot fork
    os.register_at_fork(after_in_child=_note_fork)
