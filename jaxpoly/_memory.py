"""How much more memory this process can take before it is killed."""

from pathlib import Path

import psutil

from jaxpoly._caches import remembered
from jaxpoly._errors import TooLargeError

SMALLER = "Restrict it to a smaller domain=Box(...), or to a slice with slice_through."
_ALWAYS_FITS = 2**25  # not worth asking the system about
# Each control group version's files: the limit, the use, and the part of that which can be reclaimed.
_GROUPS = (
    ("/sys/fs/cgroup", "memory.max", "memory.current", "inactive_file"),
    ("/sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
)


def available() -> int:
    """Bytes left under the tightest of the machine's memory, a container's limit and `ulimit`."""
    process = psutil.Process()
    left = [psutil.virtual_memory().available, *_group_headroom()]
    if hasattr(process, "rlimit"):
        used = process.memory_info()
        for resource, amount in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
            if (limit := process.rlimit(resource)[0]) != psutil.RLIM_INFINITY:
                left.append(limit - amount)
    return max(min(left), 0)


def require(size: float, what: str) -> None:
    """Refuses work that takes `size` more bytes, if they are not there."""
    if size > _ALWAYS_FITS and size > 0.9 * (left := available()):
        raise TooLargeError(
            f"{what} would take about {size / 1e9:.2g} GB, but {left / 1e9:.2g} GB are free. {SMALLER}"
        )


def _group_headroom() -> list[int]:
    left = []
    for folder, (limit, use, reclaimable) in _group_folders():
        try:
            counters = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
            headroom = int((folder / limit).read_text()) - int((folder / use).read_text())
            left.append(headroom + int(counters.get(reclaimable, 0)))
        except (OSError, ValueError):  # this group has no limit
            continue
    return left


@remembered
def _group_folders() -> list[tuple[Path, list[str]]]:
    """This process's control groups and those above them, which is where a cluster sets a job's limit."""
    try:
        lines = Path("/proc/self/cgroup").read_text().splitlines()
    except OSError:
        return []
    groups = [Path(line.split(":", 2)[2]) for line in lines if line.split(":")[1] in ("", "memory")]
    folders = {str(folder).lstrip("/") for group in groups for folder in (group, *group.parents)}
    return [(Path(root, folder), files) for root, *files in _GROUPS for folder in folders]
