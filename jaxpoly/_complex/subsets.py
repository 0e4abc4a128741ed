"""The closed sets that a complex has by name. A subcomplex keeps the name alone, so it pickles and saves."""

from jaxpoly._problem import Columns
from jaxpoly._topology import Selector

BOUNDARY = "decision boundary"
SUBLEVEL = "sublevel set"
SUPERLEVEL = "superlevel set"


def class_name(c: int) -> str:
    return f"class {c}"


def selector_of(name: str, columns: Columns) -> Selector:
    """The test of whether a cell belongs to the set with this name."""
    if name == BOUNDARY:
        return columns.boundary()
    if name == SUBLEVEL:
        return columns.sublevel_set()
    if name == SUPERLEVEL:
        return columns.superlevel_set()
    return columns.class_region(int(name.removeprefix("class ")))
