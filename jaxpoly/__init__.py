"""The exact polyhedral complex of a ReLU network."""

from jaxpoly._errors import InputError, JaxpolyError, TooLargeError
from jaxpoly._network import Box, Network

__all__ = ["Box", "InputError", "JaxpolyError", "Network", "TooLargeError"]
