"""The errors that the library raises on purpose."""

from collections.abc import Iterator
from contextlib import contextmanager


class JaxpolyError(Exception):
    """The base of every error that jaxpoly raises on purpose."""


class InputError(JaxpolyError, ValueError):
    """The input cannot be used as given. The message names the cause and the remedy."""


class TooLargeError(JaxpolyError):
    """The result would pass `max_vertices`, or the memory at hand."""


@contextmanager
def named(index: int) -> Iterator[None]:
    """Says which network of a batch an error is about."""
    try:
        yield
    except JaxpolyError as error:
        raise type(error)(f"Network {index}: {error}") from error
