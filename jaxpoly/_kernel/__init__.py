"""The vertices of a network's complex and their signs, in pure padded JAX."""

from jaxpoly._kernel.advance import advance
from jaxpoly._kernel.bits import sign_matrix
from jaxpoly._kernel.layout import COORDINATES, FIRST_WALL, MAX_DIMENSION, NOTES, WORD, Layout
from jaxpoly._kernel.start import choose_seeds, first_vertices
from jaxpoly._kernel.state import (
    MAX_CAPACITY,
    Cursor,
    Plan,
    Selection,
    Store,
    Vertices,
    empty_store,
    store_shapes,
)
from jaxpoly._kernel.weights import Weights, frame, prepare

__all__ = [
    "COORDINATES",
    "FIRST_WALL",
    "MAX_CAPACITY",
    "MAX_DIMENSION",
    "NOTES",
    "WORD",
    "Cursor",
    "Layout",
    "Plan",
    "Selection",
    "Store",
    "Vertices",
    "Weights",
    "advance",
    "choose_seeds",
    "empty_store",
    "first_vertices",
    "frame",
    "prepare",
    "sign_matrix",
    "store_shapes",
]
