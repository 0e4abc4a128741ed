"""Reading a network from the operations that a JAX function performs."""

from jaxpoly._network.tracing.program import Program, trace
from jaxpoly._network.tracing.reader import check_reading, only_moves_weights, read_function, read_program

__all__ = ["Program", "check_reading", "only_moves_weights", "read_function", "read_program", "trace"]
