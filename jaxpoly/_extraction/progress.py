"""A progress bar on stderr, which appears only once work has proved long."""

import sys
import time
from typing import Any

from jaxpoly._errors import InputError

_PATIENCE = 2.0  # seconds


class Progress:
    """It counts networks, or without them the hundredths of one network's work."""

    def __init__(self, wanted: bool | None, networks: int | None = None) -> None:
        if wanted not in (None, True, False):
            raise InputError(f"progress must be True, False or None, but got {wanted!r}.")
        watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
        self._due = time.monotonic() + (
            0 if wanted else _PATIENCE if wanted is None and watched else float("inf")
        )
        self._unit, self._total = ("%", 100) if networks is None else (" networks", networks)
        self._bar: Any = None
        self._done = 0

    def __enter__(self) -> "Progress":
        self._show(0)
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def advance(self, count: int) -> None:
        self._show(self._done + count)

    def show_share(self, done: float, vertices: int | None = None) -> None:
        """Also shows how many vertices there are so far, if it is told."""
        self._show(max(int(100 * done), self._done))  # an estimate may fall
        if self._bar is not None and vertices:
            self._bar.set_postfix_str(f"{vertices:,} vertices")

    def _show(self, done: int) -> None:
        self._done = done
        if self._bar is not None:
            self._bar.update(done - self._bar.n)
        elif time.monotonic() >= self._due:
            from tqdm import tqdm

            self._bar = tqdm(desc="jaxpoly", unit=self._unit, total=self._total, initial=done, leave=False)
