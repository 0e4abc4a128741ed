"""`.keras` and `.h5` files, loaded by Keras once their architecture is seen to hold no code."""

import json
import shutil
import tempfile
import warnings
import zipfile
from pathlib import Path
from typing import Any

from jaxpoly._errors import InputError
from jaxpoly._readers.builder import NOT_BARE_WEIGHTS
from jaxpoly._readers.keras_models.hdf5 import require_readable

# These hold bytecode or a pickle, or load another file.
_CODE = {
    **dict.fromkeys(("Lambda", "__lambda__"), "Lambda"),
    **{name: name for name in ("TorchModuleWrapper", "TFSMLayer", "JaxLayer", "FlaxLayer")},
}
_ACTIVATIONS = ("builtins", "keras.activations", "keras.ops", "keras.src.activations", "keras.src.ops")
_LOAD_IT = f"If you trust it, load it yourself and pass the model to Network.from_params. {NOT_BARE_WEIGHTS}"


def require_no_code(path: Path) -> None:
    """This does not rest on Keras's safe mode, which some of its versions ignore for `.h5` files."""

    def inspect(entry: dict[str, Any]) -> dict[str, Any]:
        kind = str(entry.get("class_name"))
        module = str(entry.get("module"))
        if kind in _CODE:
            raise InputError(
                f"'{path}' stores code, in a {_CODE[kind]}, which jaxpoly never runs. {_LOAD_IT}"
            )
        if kind == "function" and module.startswith("keras") and not module.startswith(_ACTIVATIONS):
            raise InputError(f"'{path}' calls a function of {module}, which is no activation. {_LOAD_IT}")
        return entry

    # The loss and the optimiser are left out, as they are never loaded.
    json.loads(json.dumps(_architecture(path) | {"compile_config": None}), object_hook=inspect)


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


def _architecture(path: Path) -> dict[str, Any]:
    if path.is_dir():
        require_readable(path / "model.weights.h5")
        return json.loads((path / "config.json").read_bytes())
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            if damaged := archive.testzip():
                raise ValueError(f"the checksum of {damaged} is wrong")
            return json.loads(archive.read("config.json"))
    import h5py

    require_readable(path)
    with h5py.File(path, "r") as file:
        if "model_config" not in file.attrs:
            raise InputError(
                f"'{path}' is an HDF5 file with no Keras architecture in it, as save_weights writes. "
                "Save the whole model, with model.save('model.keras')."
            )
        return json.loads(file.attrs["model_config"])
