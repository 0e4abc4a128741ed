"""Reading a network from the operations that a JAX function performs."""

from jaxpoly._readers.builder.program import Program, trace
from jaxpoly._readers.builder.reader import check_reading, only_moves_weights, read_function, read_program

__all__ = ["Program", "check_reading", "only_moves_weights", "read_function", "read_program", "trace"]
