"""`complex_of(size=...)`: the kernel inside the user's `jit`, `vmap`, `scan` and `grad`, with no host."""

from jaxpoly._traced.padded import PaddedComplex, padded_complex
from jaxpoly._traced.status import Status
