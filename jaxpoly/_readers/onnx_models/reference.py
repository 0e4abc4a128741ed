"""Running an ONNX model with the package's own reference evaluator."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxpoly._readers.onnx_models.graph import attributes_of
from jaxpoly._readers.onnx_models.operators import RULES

# The evaluator pools wrongly with uneven padding or ceil_mode, and fails on a transposed convolution in
# groups. It would refuse sound models, so it takes these from the translation, whose tests cover them.
_REPLACED = ("AveragePool", "ConvTranspose", "MaxPool")


def evaluator(model: Any, input_name: str, dtype: np.dtype) -> Callable[[np.ndarray], np.ndarray]:
    from onnx.reference import ReferenceEvaluator
    from onnx.reference.op_run import OpRun

    def by_its_rule(operator: Any, *inputs: Any, **_: Any) -> tuple[np.ndarray]:
        node = operator.onnx_node
        with jax.enable_x64(True), jax.ensure_compile_time_eval():
            arrays = [None if array is None else np.array(array, np.float64) for array in inputs]
            return (np.asarray(RULES[node.op_type](*arrays, **attributes_of(node)), inputs[0].dtype),)

    replacements = [type(name, (OpRun,), {"op_domain": "", "_run": by_its_rule}) for name in _REPLACED]

    def run(x: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            session: Any = ReferenceEvaluator(model, new_ops=replacements)
            return session.run(None, {input_name: x.astype(dtype)})[0]

    return run
