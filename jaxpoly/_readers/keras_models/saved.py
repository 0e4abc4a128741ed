"""`.keras` and `.h5` files, loaded by Keras once their architecture is seen to hold no code."""

import json
import os
import shutil
import tempfile
import warnings
import zipfile
from pathlib import Path
from typing import Any

from jaxpoly._errors import InputError
from jaxpoly._readers.builder import NOT_BARE_WEIGHTS, unreadable
from jaxpoly._readers.keras_models.hdf5 import require_readable

# These hold bytecode or a pickle, or load another file.
_CODE = {
    **dict.fromkeys(("Lambda", "__lambda__"), "Lambda"),
    **{name: name for name in ("TorchModuleWrapper", "TFSMLayer", "JaxLayer", "FlaxLayer")},
}
_ACTIVATIONS = ("builtins", "keras.activations", "keras.ops", "keras.src.activations", "keras.src.ops")
_LOAD_IT = f"If you trust it, load it yourself and pass the model to Network.from_params. {NOT_BARE_WEIGHTS}"


def require_loadable(path: Path) -> None:
    """Refuse stored code, and an activation that Keras has redefined since the file was written.

    This does not rest on Keras's safe mode, which some of its versions ignore for `.h5` files.
    """
    architecture, version = _architecture(path)

    def inspect(entry: dict[str, Any]) -> dict[str, Any]:
        kind = str(entry.get("class_name"))
        module = str(entry.get("module"))
        if kind in _CODE:
            raise InputError(
                f"'{path}' stores code, in a {_CODE[kind]}, which jaxpoly never runs. {_LOAD_IT}"
            )
        if kind == "function" and module.startswith("keras") and not module.startswith(_ACTIVATIONS):
            raise InputError(f"'{path}' calls a function of {module}, which is no activation. {_LOAD_IT}")
        activations = str([value for key, value in entry.items() if key.endswith("activation")])
        if "'hard_sigmoid'" in activations and version.startswith(("1.", "2.")):
            raise unreadable(
                f"'{path}' has the 'hard_sigmoid' of Keras {version}, whose slope of 0.2 is 1/6 in Keras 3",
                "Load it yourself, give those layers the activation keras.ops.clip(0.2 * x + 0.5, 0, 1), and "
                "pass the model to Network.from_params.",
            )
        return entry

    # The loss and the optimiser are left out, as they are never loaded.
    json.loads(json.dumps(architecture | {"compile_config": None}), object_hook=inspect)


def load(path: Path) -> Any:
    import keras

    suffix = ".keras" if zipfile.is_zipfile(path) else ".h5"
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        # Keras goes by the name's ending, and takes some names for addresses.
        is_named_well = path.is_dir() or path.suffix == suffix
        source = path.absolute() if is_named_well else shutil.copyfile(path, Path(folder, "model" + suffix))
        try:
            return keras.saving.load_model(source, compile=False, safe_mode=True)
        except (TypeError, ValueError) as error:
            for sign in "Could not locate ", "Unknown layer":
                if sign in str(error):
                    missing = (sign + str(error).rpartition(sign)[2]).partition(". ")[0]
                    fault = "needs code that is not part of Keras"
                    if sign == "Unknown layer":  # which only the loader of .h5 files says
                        fault += ", or uses keras.ops, which only a .keras file can hold"
                    raise InputError(f"'{path}' {fault} ({missing}). {_LOAD_IT}") from error
            raise


def _architecture(path: Path) -> tuple[dict[str, Any], str]:
    """The model's configuration, and the version of Keras that wrote it."""

    def read(folder: Path | zipfile.Path) -> tuple[dict[str, Any], str]:
        metadata = folder / "metadata.json"
        version = json.loads(metadata.read_bytes()).get("keras_version") if metadata.exists() else ""
        return json.loads((folder / "config.json").read_bytes()), str(version)

    if path.is_dir():
        require_readable(path / "model.weights.h5")
        return read(path)
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            if damaged := archive.testzip():
                raise ValueError(f"the checksum of {damaged} is wrong")
            return read(zipfile.Path(archive))
    import h5py

    require_readable(path)
    with h5py.File(path, "r") as file:
        if "model_config" not in file.attrs:
            raise InputError(
                f"'{path}' is an HDF5 file with no Keras architecture in it, as save_weights writes. "
                "Save the whole model, with model.save('model.keras')."
            )
        version = file.attrs.get("keras_version", "")
        return json.loads(file.attrs["model_config"]), os.fsdecode(version)
