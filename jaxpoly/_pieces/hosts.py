"""Shares one network's pieces among the hosts of `jax.distributed` that are working on it at the same time.

Hosts meet in the coordinator's key-value store, under a digest of the pieces. Each claims a piece before it
starts on it, and leaves the result there if another host has joined. No host waits for one that has not
claimed a piece, so a call on one host alone, or on a different network, just does all its own work.
"""

import hashlib
import io
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from threading import Lock
from typing import Any

import jax
import numpy as np
from jax._src import distributed  # JAX has no public name for the store

from jaxpoly._extraction import devices
from jaxpoly._pieces.piece import Piece
from jaxpoly._problem import Problem

Arrays = Sequence[np.ndarray]

_POLL = 0.005  # seconds
_CHUNK = 2**21  # bytes in one message


class Hosts:
    """With no store, this host is alone."""

    def __init__(self, store: Any, folder: str) -> None:
        self._store = store
        self._folder = folder
        self._unfinished: set[int] = set()  # the pieces that this host has claimed, and offered nothing for
        self._is_closed = False
        self._lock = Lock()

    def claim(self, place: int) -> bool:
        """Whether this host is the first to start on the piece."""
        if self._store is None:
            return True
        with self._lock:
            if self._is_closed:
                return False
            try:
                self._store.key_value_set(f"{self._folder}/claims/{place}", "")
            except jax.errors.JaxRuntimeError as error:
                if "ALREADY_EXISTS" not in str(error):
                    raise
                return False
            self._unfinished.add(place)
            return True

    def close(self) -> None:
        """Claims no more, and gives up the pieces that are unfinished."""
        with self._lock:
            self._is_closed = True
        for place in list(self._unfinished):
            self.offer(place, None)

    def offer(self, place: int, arrays: Arrays | None) -> None:
        """With None, or with nobody to read it, this says only that there is nothing to wait for."""
        if self._store is None:
            return
        file = io.BytesIO()
        if arrays is not None and len(self._store.key_value_dir_get(f"{self._folder}/hosts")) > 1:
            np.savez(file, *arrays)
        data = file.getvalue()
        starts = range(0, len(data), _CHUNK)
        for chunk, start in enumerate(starts):
            self._store.key_value_set_bytes(
                f"{self._folder}/data/{place}/{chunk}", data[start : start + _CHUNK], True
            )
        self._store.key_value_set(f"{self._folder}/done/{place}", str(len(starts)), True)
        self._unfinished.discard(place)

    def fetch(self, place: int) -> Arrays | None:
        """Waits for a piece that another host has claimed. None means that this one must do it after all."""
        while (count := self._read(f"done/{place}")) is None:
            if self._read(f"claims/{place}") is None:  # the last host to leave has cleared the folder
                return None
            time.sleep(_POLL)
        chunks = [self._read(f"data/{place}/{chunk}") for chunk in range(int(count))]
        if not chunks or None in chunks:
            return None
        with np.load(io.BytesIO(b"".join(filter(None, chunks))), allow_pickle=False) as file:
            return [file[name] for name in file.files]

    def _read(self, name: str) -> bytes | None:
        try:
            return self._store.key_value_try_get_bytes(f"{self._folder}/{name}")
        except jax.errors.JaxRuntimeError as error:
            if "NOT_FOUND" not in str(error):
                raise
            return None


@contextmanager
def sharing(problem: Problem, pieces: Sequence[Piece], purpose: str) -> Iterator[Hosts]:
    store = distributed.global_state.client
    if store is None or jax.process_count() == 1:
        yield Hosts(None, "")
        return
    folder = f"jaxpoly/{_digest(problem, pieces, purpose)}"
    hosts = Hosts(store, folder)
    presence = f"{folder}/hosts/{jax.process_index()}-{id(hosts)}"
    store.key_value_set(presence, "", True)
    try:
        yield hosts
    finally:
        hosts.close()
        store.key_value_delete(presence)
        if not store.key_value_dir_get(f"{folder}/hosts"):
            store.key_value_delete(folder)


def _digest(problem: Problem, pieces: Sequence[Piece], purpose: str) -> str:
    words = purpose, devices.local()[0].device_kind, problem.columns, [piece.fences for piece in pieces]
    digest = hashlib.sha256(repr(words).encode())
    arrays = [
        problem.domain.walls,
        *(piece.domain.walls for piece in pieces),
        *jax.tree.leaves(problem.layers),
    ]
    for array in arrays:
        digest.update(repr(array.shape).encode() + array.tobytes())
    return digest.hexdigest()
