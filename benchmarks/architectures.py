"""One process that meets hundreds of architectures: what it compiles, and the memory that it keeps."""

import itertools
import time

import psutil

from benchmarks.common import Options, Table, he_network, isolated

HIDDEN = [widths for depth in range(1, 5) for widths in itertools.product((4, 7, 12, 16), repeat=depth)]
REPORTED = (1, 16, 100, len(HIDDEN))


def _rows() -> list[tuple[int, int, float, float]]:
    import jax

    import jaxpoly

    compiled = []

    def listen(event: str, *_: object, **__: object) -> None:
        if event.endswith("backend_compile_duration"):
            compiled.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    rows = []
    start = time.perf_counter()
    for count, hidden in enumerate(HIDDEN, 1):
        jaxpoly.complex_of(he_network((2, *hidden, 1)), progress=False).decision_boundary().betti()
        if count in REPORTED:
            megabytes = psutil.Process().memory_info().rss / 1e6
            rows.append((count, len(compiled), time.perf_counter() - start, megabytes))
    return rows


def architectures(_: Options) -> None:
    table = Table(
        "Networks with two inputs and up to four hidden layers, each of another architecture, through to "
        "Betti numbers. The figures are running totals.",
        *("architectures", "programs", "seconds", "resident MB"),
    )
    for count, *figures in isolated(_rows):
        table.row(str(count), *figures)
