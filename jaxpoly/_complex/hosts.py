"""Joining the summaries of several hosts under `jax.distributed`."""

import jax
import numpy as np
from jax.experimental import multihost_utils
from jaxtyping import Int

from jaxpoly._errors import JaxpolyError
from jaxpoly._extraction.settings import eagerly


def agree(fingerprint: int, failure: BaseException | None) -> None:
    """Raises on every host if any has failed or has other networks, so that none waits for ever."""
    reports = _gathered(np.array([failure is not None, fingerprint], np.int64))
    if failure is not None:
        raise failure
    if len(failed := np.flatnonzero(reports[:, 0])):
        raise JaxpolyError(f"complexes_of failed on host {failed[0]}, whose error gives the cause.")
    if len(set(reports[:, 1].tolist())) > 1:
        raise JaxpolyError(
            "The hosts passed different networks or keywords to complexes_of. "
            "Give each the same ones: the call shares out the work itself."
        )


def total(table: Int[np.ndarray, "B columns"]) -> Int[np.ndarray, "B columns"]:
    """Each host fills the rows of its own networks, and leaves the others zero."""
    return _gathered(table).sum(0)


def _gathered(array: Int[np.ndarray, "*shape"]) -> Int[np.ndarray, "hosts *shape"]:
    with eagerly(), jax.default_device(None):
        return np.asarray(multihost_utils.process_allgather(array))
