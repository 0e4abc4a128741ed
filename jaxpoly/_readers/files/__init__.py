"""Saved models and checkpoints."""

from jaxpoly._readers.files.reader import SavedModel, read_file

__all__ = ["SavedModel", "read_file"]
