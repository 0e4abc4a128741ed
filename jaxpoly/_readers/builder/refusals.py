"""The words in which every reader refuses a model."""

import re
import traceback
from collections.abc import Iterable

from jaxpoly._errors import InputError

NOT_BARE_WEIGHTS = (
    "Do not fall back on the model's bare weights: they would be read as a plain ReLU network, "
    "which is another function."
)
_READABLE = (
    "jaxpoly reads continuous piecewise linear functions: dense layers, convolutions, pooling, ReLU and its "
    "relatives, with BatchNorm and Dropout in eval mode."
)
# By the folder of each library's code.
_TO_EVAL_MODE = {
    "/flax/linen/": "give Dropout deterministic=True and BatchNorm use_running_average=True",
    "/flax/nnx/": "call model.eval()",
    "/equinox/": "use eqx.nn.inference_mode(model)",
    "/haiku/": "call it with is_training=False",
    "/keras/": "call it with training=False",
}
# What these libraries raise when Dropout lacks its key, BatchNorm may not update, or the mode is not given.
_IN_TRAINING = re.compile(
    r'Dropout.*(needs PRNG|requires a key)|"batch_stats" is immutable|non-None PRNGKey'
    r'|"(deterministic|use_running_average)" must be passed'
)


def unreadable(cause: str, remedy: str = _READABLE) -> InputError:
    return InputError(f"Cannot read the model: {cause}. {remedy} {NOT_BARE_WEIGHTS}")


def to_eval_mode(files: Iterable[str]) -> str:
    """The remedy for training mode, in the terms of the first library that one of these files belongs to."""
    remedies = (how for file in files for at, how in _TO_EVAL_MODE.items() if at in file.replace("\\", "/"))
    return f"Put it in eval mode: {next(remedies, 'turn off its Dropout and its updates of statistics')}."


def training_remedy(error: BaseException) -> str:
    """How to leave training mode, if that is why a model raised this error. Otherwise it is empty."""
    files = [frame.f_code.co_filename for frame, _ in traceback.walk_tb(error.__traceback__)]
    return to_eval_mode(files[::-1]) if _IN_TRAINING.search(str(error)) else ""
