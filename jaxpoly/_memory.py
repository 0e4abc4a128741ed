"""How much more memory this process can take before it is killed."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil

from jaxpoly._caches import remembered
from jaxpoly._errors import TooLargeError

SMALLER = "Restrict it to a smaller domain=Box(...), or to a slice with slice_through."
_ALWAYS_FITS = 2**25  # bytes that are not worth asking the system about
_SHARE = 0.9  # of the free memory that one step may take


class _GroupFiles(NamedTuple):
    """Where one version of Linux's control groups, which containers use, keeps a group's figures."""

    root: str
    limit: str
    use: str
    # The lines of memory.stat that count the page cache. It is part of the use, but the system gives it up,
    # active or not, before it kills a process. Shared memory and files in tmpfs are on other lines.
    cache: tuple[str, ...]


_GROUP_VERSIONS = (
    _GroupFiles("/sys/fs/cgroup", "memory.max", "memory.current", ("inactive_file", "active_file")),
    _GroupFiles(
        "/sys/fs/cgroup/memory",
        "memory.limit_in_bytes",
        "memory.usage_in_bytes",
        ("total_inactive_file", "total_active_file"),
    ),
)


def available() -> int:
    """Bytes left under the tightest of the machine's memory, a container's limit and `ulimit`."""
    left = [psutil.virtual_memory().available, *_group_headroom(), *_ulimit_headroom()]
    return max(min(left), 0)


def keep_freed_blocks() -> None:
    """Once glibc has freed a block this large, it keeps smaller ones for the next step.

    Otherwise it gives each back to the system, and a first call spends a quarter of its time on page faults.
    """
    np.empty(2**25 - 2**13, np.uint8)


def require(size: float, what: str, remedy: str = SMALLER) -> None:
    """Refuses work that takes `size` more bytes, if they are not there. Call it before allocating them."""
    if size <= _ALWAYS_FITS:
        return
    free = available()
    if size > _SHARE * free:
        raise TooLargeError(
            f"{what} would take about {size / 1e6 + 0.5:,.0f} MB, but at most {_SHARE * free // 1e6:,.0f} MB "
            f"can be used, which is {_SHARE:.0%} of the free memory. {remedy}"
        )


def _ulimit_headroom() -> list[int]:
    process = psutil.Process()
    if not hasattr(process, "rlimit"):
        return []
    used = process.memory_info()
    left = []
    for resource, amount in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
        limit = process.rlimit(resource)[0]
        if limit != psutil.RLIM_INFINITY:
            left.append(limit - amount)
    return left


def _group_headroom() -> list[int]:
    left = []
    for files in _GROUP_VERSIONS:
        for group in _groups():
            folder = Path(files.root, group)
            try:
                limit = int((folder / files.limit).read_text())
                use = int((folder / files.use).read_text())
                counters = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
            except (OSError, ValueError):  # this group has no limit
                continue
            left.append(limit - use + sum(int(counters.get(name, 0)) for name in files.cache))
    return left


@remembered
def _groups() -> set[str]:
    """This process's control groups and those above them, which is where a cluster sets a job's limit."""
    try:
        lines = Path("/proc/self/cgroup").read_text().splitlines()
    except OSError:
        return set()
    entries = (line.split(":", 2) for line in lines)
    groups = [Path(path) for _, controller, path in entries if controller in ("", "memory")]
    return {str(folder).lstrip("/") for group in groups for folder in (group, *group.parents)}
