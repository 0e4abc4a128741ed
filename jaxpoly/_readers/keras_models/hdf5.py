"""A trial reading of an HDF5 file's structure, in a process of its own.

One wrong bit in the file's heap of strings can send the HDF5 library into an endless loop, which not even
Ctrl-C ends. The trial runs this file as a script, so it must import nothing from jaxpoly, to start quickly.
"""

import faulthandler
import subprocess
import sys
from pathlib import Path
from typing import Any

_PATIENCE = 3  # seconds for the attributes of one group or array, which take about a millisecond
_STUCK = b"Timeout ("  # how `faulthandler` starts its report


def require_readable(path: Path) -> None:
    """Raises `ValueError` if the library hangs or crashes. Other errors are left to the real reading."""
    trial = subprocess.run([sys.executable, "-P", __file__, path], capture_output=True)
    if trial.returncode < 0 or _STUCK in trial.stderr:
        raise ValueError("the HDF5 library hangs or crashes on it")


def _read_attributes(_: str, entry: Any) -> None:
    faulthandler.dump_traceback_later(_PATIENCE, exit=True)
    dict(entry.attrs)


if __name__ == "__main__":
    import h5py

    with h5py.File(sys.argv[1], "r") as file:
        _read_attributes("/", file)
        file.visititems(_read_attributes)
