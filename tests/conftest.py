import os
import tempfile
import zlib
from collections import Counter
from contextlib import contextmanager

import jax
import jaxtyping
import pytest
import shape_checks

os.environ["KERAS_BACKEND"] = "jax"  # Its default is TensorFlow.
# Left to choose, the library would compile once enough tests had run. Those of each way force it.
os.environ.setdefault("JAXPOLY_WAY", "numpy")
shape_checks.install()

import strategies  # noqa: E402  (it imports jaxpoly)

MANY_CASES = 6


def pytest_configure(config):
    """Compiling is most of the suite's time, so its workers and child processes share one cache."""
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        folder = tempfile.TemporaryDirectory(prefix="jaxpoly-tests-")
        config.add_cleanup(folder.cleanup)
        os.environ["JAX_COMPILATION_CACHE_DIR"] = folder.name
        jax.config.update("jax_compilation_cache_dir", folder.name)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Of a test with many cases, only a fixed quarter are quick. Every known answer is."""
    cases = Counter((item.path, item.originalname) for item in items)
    for item in items:
        has_many = cases[item.path, item.originalname] > MANY_CASES
        if has_many and item.path.stem != "test_known_answers" and zlib.crc32(item.name.encode()) % 4:
            item.add_marker(pytest.mark.slow)


def pytest_runtest_setup(item):
    jaxtyping.config.update("jaxtyping_disable", not shape_checks.is_checked(item))


@pytest.fixture(params=strategies.NAMES)
def strategy(request):
    """Runs the test with each strategy forced, and gives its name."""
    with strategies.using(request.param):
        yield request.param


@pytest.fixture
def compilations():
    """`with compilations() as names:` lists the programs compiled, or read from the cache, in the block."""

    @contextmanager
    def counting():
        def listen(event, _, fun_name=None, **__):
            if event.endswith("backend_compile_duration"):
                names.append(fun_name)

        names = []
        jax.monitoring.register_event_duration_secs_listener(listen)
        try:
            yield names
        finally:
            jax.monitoring.unregister_event_duration_listener(listen)

    return counting
