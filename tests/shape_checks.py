"""Makes every call inside jaxpoly check its arrays against the shapes in its annotations.

`install` must run before jaxpoly is imported. The checks double the time of small cases, so `is_checked`
picks a share of them.
"""

import pkgutil
import re
import sys
import zlib
from importlib.util import find_spec
from types import UnionType
from typing import Union, get_args, get_origin

from beartype import BeartypeConf, beartype
from jaxtyping import AbstractArray, install_import_hook

# Packages, and single functions. A Domain is a pytree, so JAX may fill it with leaves that are no arrays.
UNCHECKED = ["_extraction", "_float64", "_kernel", "_traced", "Domain.__init__"]
CAN_CHECK = sys.version_info < (3, 15)  # jaxtyping's import hook does not run on later ones
_check = beartype(conf=BeartypeConf(is_random=False))  # of a list it checks one entry, always the first


def install():
    modules = pkgutil.iter_modules(find_spec("jaxpoly").submodule_search_locations)
    names = [f"jaxpoly.{module.name}" for module in modules if module.name not in UNCHECKED]
    if CAN_CHECK:
        install_import_hook(names, f"{__name__}.check_arrays")


def is_checked(test):
    """Each test's first case, and a fixed eighth of its others."""
    case = getattr(test, "callspec", None)
    return case is None or sum(case.indices.values()) == 0 or zlib.crc32(test.name.encode()) % 8 == 0


def check_arrays(function):
    """Other annotations are left to mypy, so that a bad argument still gets jaxpoly's own error."""
    if function.__qualname__ in UNCHECKED:
        return function
    known_axes = set()
    hints = {name: hint for name, hint in function.__annotations__.items() if _has_array(hint)}
    function.__annotations__ = {name: _checkable(hint, known_axes) for name, hint in hints.items()}
    return _check(function) if hints else function


def _is_array(hint):
    return isinstance(hint, type) and issubclass(hint, AbstractArray)


def _has_array(hint):
    return _is_array(hint) or any(map(_has_array, get_args(hint)))


def _checkable(hint, known_axes):
    """jaxtyping can work out `d+1` only once it has seen `d`. Until then, that is an axis of its own."""
    if not _has_array(hint):
        return hint
    if not _is_array(hint):
        # An optional array, or one in an empty list, may never be seen. So what it names stays unknown.
        parts = tuple(_checkable(part, set(known_axes)) for part in get_args(hint))
        return (Union if get_origin(hint) is UnionType else get_origin(hint))[parts]
    axes = []
    for axis in hint.dim_str.split():
        is_formula = re.search(r"\w[-+*/]", axis)
        if is_formula and not known_axes.issuperset(re.findall(r"[A-Za-z_]\w*", axis)):
            axis = "size_" + re.sub(r"\W", lambda sign: f"_{ord(sign[0])}_", axis)
        known_axes.add(axis)
        axes.append(axis)
    return hint.dtype[hint.array_type, " ".join(axes)]
