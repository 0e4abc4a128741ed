"""The errors that the library raises on purpose."""


class JaxpolyError(Exception):
    """The base of every error that jaxpoly raises on purpose."""


class InputError(JaxpolyError, ValueError):
    """The input cannot be used as given. The message names the cause and the remedy."""


class TooLargeError(JaxpolyError):
    """The result would pass `max_vertices`, or the memory at hand."""
