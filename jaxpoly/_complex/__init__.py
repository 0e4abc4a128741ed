"""The entry points and the public results."""

from jaxpoly._complex.api import boundary_of, complex_of, complexes_of, count_cells
from jaxpoly._complex.batch import Batch
from jaxpoly._complex.complex import Complex, load
from jaxpoly._complex.regions import LinearRegions
from jaxpoly._complex.search import extrema_of, find_input, preimage_of
from jaxpoly._complex.signs import is_face, sign_product
from jaxpoly._complex.subcomplex import Subcomplex
