"""From a path to layers, whatever the format."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from jaxpoly._domain import Box
from jaxpoly._errors import InputError, JaxpolyError
from jaxpoly._layers.labels import Chain
from jaxpoly._readers.files import checkpoints
from jaxpoly._readers.files.formats import Format, find_model, recognise
from jaxpoly._readers.files.nnet import read_nnet
from jaxpoly._readers.files.weights import layers_in
from jaxpoly._readers.keras_models import read_keras_file
from jaxpoly._readers.onnx_models import read_onnx_file
from jaxpoly._readers.options import Options
from jaxpoly._readers.params import on_input, read_order, read_slope, require_slope

# The formats that hold arrays, and do not say how they are used.
_BARE_WEIGHTS = {
    Format.MSGPACK: checkpoints.read_msgpack,
    Format.NPZ: checkpoints.read_npz,
    Format.ORBAX: checkpoints.read_orbax,
    Format.SAFETENSORS: checkpoints.read_safetensors,
    Format.SHARD_INDEX: checkpoints.read_sharded,
}


class SavedModel(NamedTuple):
    layers: Chain
    source: Path  # The file or step that was read, which may lie inside the directory that was given.
    records_activations: bool
    domain: Box | None = None  # To which the file's model clips its inputs.


def read_file(
    path: Any,
    options: Options,
    *,
    key: str | None = None,
    layout: Any = None,
    order: Iterable[str] | None = None,
    negative_slope: float | None = None,
) -> SavedModel:
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise InputError(
            f"Expected the path of a model, but got {path!r:.80}. For an object, use from_params."
        )
    if layout not in (None, "in-out", "out-in"):
        raise InputError(f"layout must be 'in-out' or 'out-in', but got {layout!r}.")
    if not isinstance(key, str | None):
        raise InputError(f"key must be a name such as 'ema/params', but got {key!r}.")
    slope = read_slope(negative_slope)
    names = read_order(order)
    source = find_model(Path(os.path.expanduser(path)))
    kind = recognise(source)
    if kind in _BARE_WEIGHTS:
        with _damage_named(source, kind):
            arrays = _BARE_WEIGHTS[kind](source)
        layers = layers_in(arrays, key=key, layout=layout, order=names, slope=slope or 0.0)
        return SavedModel(on_input(layers, options), source, records_activations=False)

    # In an ONNX file, the key picks among several outputs.
    unused = {"layout": layout, "order": names, "key": None if kind is Format.ONNX else key}
    for name, value in unused.items():
        if value is not None:
            raise InputError(f"'{source}' records its own graph, so {name} has no meaning. Leave it out.")
    domain = None
    with _damage_named(source, kind):
        if kind is Format.ONNX:
            layers = read_onnx_file(source, options, key)
        elif kind is Format.KERAS:
            layers = read_keras_file(source, options)
        else:
            layers, domain = read_nnet(source, options)
    require_slope(layers, slope)
    return SavedModel(layers, source, records_activations=True, domain=domain)


@contextlib.contextmanager
def _damage_named(path: Path, kind: Format) -> Iterator[None]:
    try:
        yield
    except (JaxpolyError, PermissionError):
        raise
    except ImportError as error:
        raise InputError(f"Reading '{path}' as {kind.value} needs a package. {error}. Install it.") from error
    except Exception as error:  # Each library has errors of its own for a damaged file.
        cause = str(error).strip().partition("\n")[0][:200] or type(error).__name__
        raise InputError(
            f"Could not read '{path}' as {kind.value} ({cause}). Is it damaged or cut short?"
        ) from error
