"""Saved models and checkpoints."""

from jaxpoly._readers.files.reader import SavedModel, read_file
