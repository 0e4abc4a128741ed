"""What the kernel is asked, and what it found: the problem, its sign columns, the skeleton, exact signs."""

from jaxpoly._problem.columns import Columns
from jaxpoly._problem.exact_signs import ExactSigns
from jaxpoly._problem.problem import Problem
from jaxpoly._problem.skeleton import Skeleton
