"""The command line: parse, call, print."""

import os
import sys
from collections.abc import Sequence

from jaxpoly._cli.analyze import analyze
from jaxpoly._cli.arguments import UsageError, parse
from jaxpoly._cli.cache import use_persistent_cache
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
