"""PyTorch modules, TorchScript and exported programs, read from their graph of ATen operators."""

from jaxpoly._readers.torch_models.reader import is_torch_model, read_torch_model
