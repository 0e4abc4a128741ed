"""Keras 3 models and their files."""

from jaxpoly._readers.keras_models.reader import is_keras_model, read_keras_file, read_keras_model
