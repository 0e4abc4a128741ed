"""What people ask of a network's complex: how high it goes, how steep it is, and how far a set is."""

from jaxpoly._questions.distance import Distances, Ruler
from jaxpoly._questions.extrema import Extrema, as_extrema, ends
from jaxpoly._questions.lipschitz import lipschitz
from jaxpoly._questions.solvers import read_norm
