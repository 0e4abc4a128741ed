"""The array helpers, which live in `jaxpoly._layers.arrays`."""

from jaxpoly._layers.arrays import as_numpy, is_array, is_traced, read_weights, require_finite

__all__ = ["as_numpy", "is_array", "is_traced", "read_weights", "require_finite"]
