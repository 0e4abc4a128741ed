"""ONNX graphs, read with the `onnx` package and checked against its reference evaluator."""

from jaxpoly._readers.onnx_models.reader import is_onnx_model, read_onnx_file, read_onnx_model
