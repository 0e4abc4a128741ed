"""The exact polyhedral complex of a ReLU network.

Start at `complex_of`. `complexes_of` takes many networks, `boundary_of` finds the decision boundary alone,
and `count_cells` counts without keeping. `preimage_of`, `find_input` and `extrema_of` answer a question about
the outputs, and skip the cells that do not matter to it. `jaxpoly.plot` draws the results, and
`jaxpoly.tropical` writes a network as a tropical rational function.
"""

from importlib import import_module
from types import ModuleType

from jaxpoly._complex import (
    Batch,
    Complex,
    LinearRegions,
    Subcomplex,
    boundary_of,
    complex_of,
    complexes_of,
    count_cells,
    extrema_of,
    find_input,
    is_face,
    load,
    preimage_of,
    sign_product,
)
from jaxpoly._domain import Box, Polyhedron
from jaxpoly._errors import InputError, JaxpolyError, TooLargeError
from jaxpoly._network import Network, slice_around, slice_through
from jaxpoly._traced import PaddedComplex, Status

__all__ = [
    "Batch",
    "Box",
    "Complex",
    "InputError",
    "JaxpolyError",
    "LinearRegions",
    "Network",
    "PaddedComplex",
    "Polyhedron",
    "Status",
    "Subcomplex",
    "TooLargeError",
    "boundary_of",
    "complex_of",
    "complexes_of",
    "count_cells",
    "extrema_of",
    "find_input",
    "is_face",
    "load",
    "preimage_of",
    "sign_product",
    "slice_around",
    "slice_through",
]


def __getattr__(name: str) -> ModuleType:
    """`jaxpoly.plot` and `jaxpoly.tropical` load on first use, which keeps the import quick."""
    if name not in ("plot", "tropical"):
        raise AttributeError(f"module 'jaxpoly' has no attribute {name!r}")
    return import_module(f"jaxpoly.{name}")
