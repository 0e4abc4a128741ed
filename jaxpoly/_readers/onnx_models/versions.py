"""The older spellings of ONNX's operators, put in the terms of the rules.

ONNX's own version converter is not used, because it changes what several of them compute.
"""

from typing import Any

import numpy as np

from jaxpoly._readers.builder import unreadable
from jaxpoly._readers.translation.operators import in_training, per_channel


def modernised(name: str, version: int, inputs: list[Any], attributes: dict[str, Any]) -> list[Any]:
    """The inputs for the operator's rule. The attributes are changed in place."""
    x, *rest = inputs
    if attributes.pop("broadcast", 0) and "axis" in attributes:
        missing = x.ndim - attributes.pop("axis") % x.ndim - rest[0].ndim
        return [x, rest[0].reshape(*rest[0].shape, *[1] * missing)]
    if not attributes.pop("is_test", 1) and name == "Dropout":
        raise in_training(name)
    if not attributes.pop("spatial", 1) and rest[0].ndim > 1:
        raise unreadable(f"it applies a '{name}' with spatial=0", "Export it with version 9 or later.")
    if name == "Gemm" and version < 7:
        return [x.reshape(len(x), -1), *rest]
    if name == "PRelu" and version < 7 and rest[0].ndim == 1:
        return [x, per_channel(rest[0], x)]
    if name == "Clip" and version < 11:
        return [x, attributes.pop("min", None), attributes.pop("max", None)]
    if name in ("Resize", "Upsample") and version < 11:
        attributes.update(coordinate_transformation_mode="asymmetric", nearest_mode="by_direction")
        return [x, None, rest[0] if rest else np.array(attributes.pop("scales"))]
    if name in ("Softmax", "LogSoftmax") and version < 13:
        attributes["axis"] = tuple(range(attributes.get("axis", 1) % x.ndim, x.ndim))
    if name.startswith("Reduce") and "axes" in attributes:
        return [x, np.array(attributes.pop("axes"), int)]
    return inputs
