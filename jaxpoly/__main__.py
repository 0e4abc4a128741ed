"""`python -m jaxpoly` is the `jaxpoly` command."""

import sys

from jaxpoly._cli import main

if __name__ == "__main__":
    sys.exit(main())
