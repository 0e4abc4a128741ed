"""Keeps compiled programs from one command to the next. Only the command line changes JAX's settings."""

import os
from pathlib import Path

import jax


def use_persistent_cache() -> None:
    """Unless the user has chosen a folder or disabled the cache. A folder that is not writable is skipped."""
    chosen = jax.config.values
    if chosen["jax_compilation_cache_dir"] is not None or not chosen["jax_enable_compilation_cache"]:
        return
    try:
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "jaxpoly")
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # what it holds is run as code
    except (OSError, RuntimeError):  # the second if there is no home
        return
    if os.access(folder, os.W_OK):
        jax.config.update("jax_compilation_cache_dir", str(folder))
