"""What the translations of other libraries' graphs into JAX have in common.

A translation walks a graph. A value that depends on the input is a float64 tracer. Any other is a constant,
which the model's own library computes.
"""
