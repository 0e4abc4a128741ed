"""The vertices of a network's complex and their signs, in NumPy or in JAX. Start reading at `advance`.

Its files postpone their annotations. NumPy defines the inner functions anew at each step, and building a
shape annotation takes as long as twenty array operations.
"""

from jaxpoly._kernel.advance import advance
from jaxpoly._kernel.counting import Counts, Question, count
from jaxpoly._kernel.halves import HashTerms, hash_terms, vertex_keys
from jaxpoly._kernel.jax_plans import CpuPlan, GpuPlan
from jaxpoly._kernel.layout import COORDINATES, FIRST_WALL, NOTES, WORD, Layout, Shape
from jaxpoly._kernel.plan import MAX_ROWS, Plan
from jaxpoly._kernel.refine import refine
from jaxpoly._kernel.scaling import axis_exponents
from jaxpoly._kernel.settle import filter_again, prove_zeros
from jaxpoly._kernel.start import choose_seeds, first_cursor, first_vertices
from jaxpoly._kernel.state import Cursor, Selection, Store, Vertices, empty_store, store_of
from jaxpoly._kernel.weights import Factors, Weights, prepare
