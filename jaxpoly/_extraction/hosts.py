"""Shares work among the hosts of `jax.distributed` that are doing the same work at the same time.

The work comes in numbered parts: the pieces of one network, or blocks of a batch. Hosts meet in the
coordinator's key-value store, under a digest of the work. Each claims a part before it starts on it, and
leaves the result there if another host has joined. No host waits for one that has not claimed a part, so a
call on one host alone, or on a different network, just does all its own work.
"""

import hashlib
import io
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from threading import Lock
from typing import Any

import jax
import numpy as np

Arrays = Sequence[np.ndarray]

Results = Iterator[tuple[int, Arrays]]  # each with the number of its part

_POLL = 0.005  # seconds
_CHUNK = 2**21  # bytes in one message


def count() -> int:
    return jax.process_count() if jax.distributed.is_initialized() else 1


def shared_out(
    work: Callable[[Iterator[int]], Results], parts: Sequence[int], description: Any
) -> Generator[tuple[int, Arrays], None, None]:
    """The result of each part, in any order. `work` must take each of its parts only as it starts on it.

    `description` is a tree that names the work. Close the generator, so that after an error no host waits.
    """
    if count() == 1:
        yield from work(iter(parts))
        return
    hosts = _Hosts(description)
    left = set(parts)
    try:
        for part, arrays in work(filter(hosts.claim, parts)):
            hosts.offer(part, arrays)
            left.remove(part)
            yield part, arrays
        for part in sorted(left):
            if (fetched := hosts.fetch(part)) is not None:
                left.remove(part)
                yield part, fetched
    finally:
        hosts.leave()
    yield from work(iter(sorted(left)))


class _Hosts:
    def __init__(self, description: Any) -> None:
        from jax._src import distributed  # JAX has no public name for the store

        assert distributed.global_state.client is not None
        self._store: Any = distributed.global_state.client
        self._folder = f"jaxpoly/{_digest(description)}"
        self._presence = f"{self._folder}/hosts/{jax.process_index()}-{id(self)}"
        self._store.key_value_set(self._presence, "", True)
        self._unfinished: set[int] = set()  # the parts that this host has claimed, and offered nothing for
        self._is_closed = False
        self._lock = Lock()

    def claim(self, part: int) -> bool:
        """Whether this host is the first to start on the part."""
        with self._lock:
            if self._is_closed:
                return False
            try:
                self._store.key_value_set(f"{self._folder}/claims/{part}", "")
            except jax.errors.JaxRuntimeError as error:
                if "ALREADY_EXISTS" not in str(error):
                    raise
                return False
            self._unfinished.add(part)
            return True

    def leave(self) -> None:
        """Claims no more, and gives up the parts that are unfinished. The last host clears the folder."""
        with self._lock:
            self._is_closed = True
        for part in list(self._unfinished):
            self.offer(part, None)
        self._store.key_value_delete(self._presence)
        if not self._store.key_value_dir_get(f"{self._folder}/hosts"):
            self._store.key_value_delete(self._folder)

    def offer(self, part: int, arrays: Arrays | None) -> None:
        """With None, or with nobody to read it, this says only that there is nothing to wait for."""
        file = io.BytesIO()
        if arrays is not None and len(self._store.key_value_dir_get(f"{self._folder}/hosts")) > 1:
            np.savez(file, *arrays)
        data = file.getvalue()
        starts = range(0, len(data), _CHUNK)
        for chunk, start in enumerate(starts):
            self._store.key_value_set_bytes(
                f"{self._folder}/data/{part}/{chunk}", data[start : start + _CHUNK], True
            )
        self._store.key_value_set(f"{self._folder}/done/{part}", str(len(starts)), True)
        self._unfinished.discard(part)

    def fetch(self, part: int) -> Arrays | None:
        """Waits for a part that another host has claimed. None means that this one must do it after all."""
        while (count := self._read(f"done/{part}")) is None:
            if self._read(f"claims/{part}") is None:  # the last host to leave has cleared the folder
                return None
            time.sleep(_POLL)
        chunks = [self._read(f"data/{part}/{chunk}") for chunk in range(int(count))]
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


def _digest(description: Any) -> str:
    leaves, structure = jax.tree.flatten(description)
    digest = hashlib.sha256(repr(structure).encode())
    for leaf in leaves:
        is_array = isinstance(leaf, np.ndarray)
        digest.update(repr(leaf.shape).encode() + leaf.tobytes() if is_array else repr(leaf).encode())
    return digest.hexdigest()
