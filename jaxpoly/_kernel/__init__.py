"""The vertices of a network's complex and their signs, in pure padded JAX. Start reading at `advance`."""

from jaxpoly._kernel.advance import advance
from jaxpoly._kernel.counting import Counts, Question, count
from jaxpoly._kernel.layout import COORDINATES, FIRST_WALL, NOTES, WORD, Layout, Shape
from jaxpoly._kernel.plan import BATCH_AXIS, MAX_ROWS, Plan
from jaxpoly._kernel.refine import refine
from jaxpoly._kernel.scaling import axis_exponents
from jaxpoly._kernel.settle import settle
from jaxpoly._kernel.start import choose_seeds, first_cursor, first_vertices
from jaxpoly._kernel.state import Cursor, Selection, Store, Vertices, empty_store, store_shapes
from jaxpoly._kernel.tables import Tables, hash_terms, tables_for
from jaxpoly._kernel.weights import Weights, prepare

__all__ = [
    "BATCH_AXIS",
    "COORDINATES",
    "FIRST_WALL",
    "MAX_ROWS",
    "NOTES",
    "WORD",
    "Counts",
    "Cursor",
    "Layout",
    "Plan",
    "Question",
    "Selection",
    "Shape",
    "Store",
    "Tables",
    "Vertices",
    "Weights",
    "advance",
    "axis_exponents",
    "choose_seeds",
    "count",
    "empty_store",
    "first_cursor",
    "first_vertices",
    "hash_terms",
    "prepare",
    "refine",
    "settle",
    "store_shapes",
    "tables_for",
]
