"""The command line: parse, call, print."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

import jax

from jaxpoly._cli.analyze import analyze
from jaxpoly._cli.arguments import UsageError, parse
from jaxpoly._cli.check import check
from jaxpoly._errors import JaxpolyError


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status. Results go to stdout, and all else to stderr."""
    try:
        options = parse(sys.argv[1:] if argv is None else argv)
        use_persistent_cache()
        if options.command == "analyze":
            analyze(options)
        elif options.command == "check":
            check()
        else:
            from jaxpoly._cli.demo import demo  # Flax and optax are slow to import.

            demo(options.seed)
    except BrokenPipeError:
        # The reader has left, as `head` does. Python would complain when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (JaxpolyError, OSError, MemoryError) as error:
        message = " ".join(str(error).split()) or "Ran out of memory. Try a smaller --box."
        print(f"jaxpoly: error: {message}", file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt:
        print("jaxpoly: interrupted", file=sys.stderr)
        return 130
    return 0


def use_persistent_cache() -> None:
    """Keeps compiled programs from one command to the next. Only the command line changes JAX's settings.

    The user's own folder or refusal stands, and a folder that is not writable is skipped.
    """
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
