"""scikit-learn's MLPs, alone or at the end of a pipeline of affine steps."""

import inspect
import sys
import warnings
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxpoly._errors import InputError
from jaxpoly._layers.arrays import read_weights
from jaxpoly._layers.labels import Chain
from jaxpoly._readers.builder import read_translation, unreadable
from jaxpoly._readers.options import Options, find_feed

_COMPUTING = "transform", "_transform", "predict", "_predict", "predict_proba", "_forward_pass_fast"
_ACTIVATIONS: dict[str, Callable[[Any], Any]] = {"identity": lambda z: z, "relu": lambda z: jnp.maximum(z, 0)}
_HEADS: dict[str, Callable[[Any], Any]] = {
    "identity": lambda z: z,
    "logistic": jax.nn.sigmoid,
    "softmax": jax.nn.softmax,
}


def is_estimator(value: Any) -> bool:
    base = sys.modules.get("sklearn.base")
    return base is not None and isinstance(value, base.BaseEstimator)


def is_multilabel(model: Any) -> bool:
    """Whether a model of any kind, which has been read, is a classifier that decides each label alone."""
    mlp = _steps(model)[-1] if is_estimator(model) else None
    return mlp is not None and mlp.out_activation_ == "logistic" and mlp.n_outputs_ > 1


def read_estimator(model: Any, options: Options) -> Chain:
    """A classifier is read as its logits, with one for two classes."""
    steps = _steps(model)
    rules = [_rule(step) for step in steps]
    if not steps or rules[-1] is not _network:
        raise unreadable(f"the {type(model).__name__} does not end in an MLPClassifier or an MLPRegressor")
    feed = find_feed((None, steps[0].n_features_in_), options.input_shape, first_output_axis=None)
    is_classifier = hasattr(steps[-1], "predict_proba")

    def function(x: Any) -> Any:
        for step, rule in zip(steps, rules, strict=True):
            x = rule(step, x)
        return x

    def original(inputs: np.ndarray) -> np.ndarray:
        inputs = inputs.copy()  # A step with copy=False writes into them.
        # A model that was fitted to a table would warn that our points have no column names.
        with warnings.catch_warnings(action="ignore"):
            outputs = model.predict_proba(inputs) if is_classifier else model.predict(inputs)
        return outputs.reshape(len(inputs), -1)[:, -steps[-1].n_outputs_ :]

    return read_translation(function, feed.shape, options._replace(logits=True), original)


def _steps(model: Any) -> list[Any]:
    """The estimators that an input passes through, out of any pipelines and parameter searches."""
    if model is None or isinstance(model, str):  # A step that is switched off, or "passthrough".
        return []
    if hasattr(model, "best_estimator_"):
        return _steps(model.best_estimator_)
    if hasattr(model, "steps"):
        return [inner for _, step in model.steps for inner in _steps(step)]
    return [model]


def _rule(step: Any) -> Callable[[Any, Any], Any]:
    name = type(step).__name__
    known = [k for k in type(step).__mro__ if k.__name__ in _RULES and k.__module__.startswith("sklearn.")]
    if not known:
        raise unreadable(
            f"it has a {name}",
            f"From scikit-learn, jaxpoly reads {', '.join(_RULES)} and pipelines of them.",
        )
    for method in _COMPUTING:
        # scikit-learn wraps the `transform` of a subclass again, even if that is inherited.
        own, usual = (inspect.unwrap(inspect.getattr_static(of, method, None)) for of in (step, known[0]))
        if own is not usual:
            raise unreadable(
                f"its {name} overrides {known[0].__name__}.{method}, and so may compute anything",
                "Apply that step to the data yourself, and pass the rest of the model.",
            )
    if not hasattr(step, "n_features_in_"):
        raise InputError(f"The {name} has not been fitted. Call fit first.")
    return _RULES[known[0].__name__]


def _learnt(step: Any, name: str) -> np.ndarray:
    return read_weights(getattr(step, name), f"The {type(step).__name__}'s {name}")


def _network(mlp: Any, x: Any) -> Any:
    if mlp.activation not in _ACTIVATIONS and len(mlp.coefs_) > 1:
        raise unreadable(f"it has the activation '{mlp.activation}'", "Train it with activation='relu'.")
    if mlp.out_activation_ not in _HEADS:
        raise unreadable(f"it applies '{mlp.out_activation_}' to its output")
    for i, (kernel, bias) in enumerate(zip(mlp.coefs_, mlp.intercepts_, strict=True)):
        x = _ACTIVATIONS[mlp.activation](x) if i else x
        x = x @ read_weights(kernel, f"coefs_[{i}]") + read_weights(bias, f"intercepts_[{i}]")
    return _HEADS[mlp.out_activation_](x)


def _standard(scaler: Any, x: Any) -> Any:
    x = x - _learnt(scaler, "mean_") if scaler.with_mean else x
    return x / _learnt(scaler, "scale_") if scaler.with_std else x


def _robust(scaler: Any, x: Any) -> Any:
    x = x - _learnt(scaler, "center_") if scaler.with_centering else x
    return x / _learnt(scaler, "scale_") if scaler.with_scaling else x


def _min_max(scaler: Any, x: Any) -> Any:
    x = x * _learnt(scaler, "scale_") + _learnt(scaler, "min_")
    return jnp.clip(x, *scaler.feature_range) if scaler.clip else x


def _max_abs(scaler: Any, x: Any) -> Any:
    x = x / _learnt(scaler, "scale_")
    return jnp.clip(x, -1, 1) if getattr(scaler, "clip", False) else x


def _principal_components(pca: Any, x: Any) -> Any:
    x = (x - _learnt(pca, "mean_")) @ _learnt(pca, "components_").T
    return x / np.sqrt(_learnt(pca, "explained_variance_")) if pca.whiten else x


_RULES: dict[str, Callable[[Any, Any], Any]] = {
    "MLPClassifier": _network,
    "MLPRegressor": _network,
    "StandardScaler": _standard,
    "RobustScaler": _robust,
    "MinMaxScaler": _min_max,
    "MaxAbsScaler": _max_abs,
    "PCA": _principal_components,
}
