"""The words in which every reader refuses a model."""

from jaxpoly._errors import InputError

NOT_BARE_WEIGHTS = (
    "Do not fall back on the model's bare weights: they would be read as a plain ReLU network, "
    "which is another function."
)
_READABLE = (
    "jaxpoly reads continuous piecewise linear functions: dense layers, convolutions, pooling, ReLU and its "
    "relatives, with BatchNorm and Dropout in eval mode."
)


def unreadable(cause: str, remedy: str = _READABLE) -> InputError:
    return InputError(f"Cannot read the model: {cause}. {remedy} {NOT_BARE_WEIGHTS}")
