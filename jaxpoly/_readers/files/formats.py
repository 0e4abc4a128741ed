"""Telling a file's format from its contents, and finding the model in a directory."""

import enum
import re
import zipfile
from pathlib import Path

from jaxpoly._errors import InputError


class Format(enum.Enum):
    KERAS = "a Keras model"
    MSGPACK = "Flax msgpack"
    NNET = ".nnet"
    NPZ = ".npz"
    ONNX = "ONNX"
    ORBAX = "an Orbax checkpoint"
    SAFETENSORS = "safetensors"
    SHARD_INDEX = "an index of safetensors shards"


_EXPECTED = "Expected ONNX, .keras, .h5, .nnet, safetensors, Flax msgpack, an Orbax checkpoint or .npz."
PICKLE = (
    "is a pickle, which can run code when read, so jaxpoly never opens one. If you trust it, load it "
    "yourself and pass the model to Network.from_params, or export the model to ONNX. Its bare weights, as "
    "safetensors or .npz, will do only for a plain chain of dense layers."
)
# How each kind of file starts. The first that matches counts, and a text is the reason for refusing it.
_SIGNATURES: dict[bytes, Format | str] = {
    rb"....\0\0\0\0\{": Format.SAFETENSORS,
    rb"\x89HDF": Format.KERAS,
    rb"\x80[\x02-\x05]": PICKLE,
    rb"\x93NUMPY": f"holds arrays with no names, as .npy and Equinox files do. {_EXPECTED}",
    rb"version https://git-lfs": "is a Git LFS pointer, not the weights. Fetch them with 'git lfs pull'.",
    rb"\x1f\x8b|\x78[\x01\x5e\x9c\xda]|BZh|\xfd7zXZ": f"is compressed. Unpack it first. {_EXPECTED}",
    rb"....TFL3": "is a LiteRT or TFLite model. Save the Keras model itself, or convert this one to ONNX.",
    rb"\xff\xfe|\xfe\xff": "is text in UTF-16 or UTF-32. Save it as UTF-8.",
    rb"(?!\x89PNG)[\x80-\x9f\xdc-\xdf]": Format.MSGPACK,
    rb"\x08[\x01-\x3f][\x12\x1a\x22\x28\x32\x3a\x42]": Format.ONNX,  # The version, and the next field's tag.
    rb'(\xef\xbb\xbf)?\s*\{.*"(weight_map|total_size)"': Format.SHARD_INDEX,
    rb"(\xef\xbb\xbf)?\s*(//|(\d+[, \t]+){3}\d+[, \t]*[\r\n])": Format.NNET,
}
# For a file whose start says nothing, so that its own reader can say what is wrong with it.
_SUFFIXES = {".onnx": Format.ONNX, ".nnet": Format.NNET, ".keras": Format.KERAS, ".h5": Format.KERAS}
_STEP = re.compile(r"(?P<prefix>.*?)(?P<number>\d+)")


def recognise(path: Path) -> Format:
    if path.is_dir():
        return Format.KERAS if (path / "model.weights.h5").is_file() else Format.ORBAX
    if not path.is_file():
        raise InputError(f"'{path}' is a pipe or a device. Write the model to a file first.")
    with path.open("rb") as file:
        head = file.read(4096)
    if not head:
        raise InputError(f"'{path}' is empty. {_EXPECTED}")
    if head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return _recognise_archive(path, head)
    matches = (kind for start, kind in _SIGNATURES.items() if re.match(start, head, re.DOTALL))
    kind = next(
        matches, _SUFFIXES.get(path.suffix.lower(), f"is in no format that jaxpoly reads. {_EXPECTED}")
    )
    if isinstance(kind, str):
        raise InputError(f"'{path}' {kind}")
    return kind


def _recognise_archive(path: Path, head: bytes) -> Format:
    try:
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
    except (zipfile.BadZipFile, NotImplementedError, ValueError):  # Its own reader will name the damage.
        return Format.KERAS if b"metadata.json" in head else Format.NPZ
    if "config.json" in names:
        return Format.KERAS
    if any(name.endswith((".pkl", ".pth", ".pt", "archive_format")) for name in names):
        raise InputError(f"'{path}' {PICKLE}")
    if "skeleton_basis.npy" in names:
        raise InputError(f"'{path}' is a saved complex, not a model. Read it in Python with jaxpoly.load.")
    if not all(name.endswith(".npy") for name in names):
        raise InputError(f"'{path}' is a zip archive, but not of NumPy arrays or a Keras model. {_EXPECTED}")
    return Format.NPZ


def is_orbax(path: Path) -> bool:
    return (path / "_METADATA").is_file()


def find_model(path: Path) -> Path:
    """In a directory, the last of its numbered steps, or its safetensors. Any other path is itself."""
    if not path.exists():
        raise InputError(f"There is no file or directory '{path}'.")
    if not path.is_dir() or is_orbax(path):
        return path
    if step := _last_step(path):
        return step
    if (path / "saved_model.pb").exists():
        raise InputError(
            f"'{path}' is a TensorFlow SavedModel. Save the Keras model as .keras, or convert this to ONNX."
        )
    for pattern in "*.safetensors.index.json", "*.safetensors":
        if len(found := list(path.glob(pattern))) == 1:
            return found[0]
    return path


def _last_step(folder: Path) -> Path | None:
    """Steps are named by a number after any prefix, as in '10', 'checkpoint_10' and 'run2-step10'."""
    series: dict[str, dict[int, Path]] = {}
    for child in sorted(folder.iterdir()):
        if (match := _STEP.fullmatch(child.name)) and "orbax-checkpoint-tmp" not in child.name:
            series.setdefault(match["prefix"], {})[int(match["number"])] = child
    # One sound step marks a series, so that a damaged last step is reported and not passed over.
    lasts = [steps[max(steps)] for steps in series.values() if any(map(_is_checkpoint, steps.values()))]
    if len(lasts) > 1:
        names = ", ".join(f"'{step}'" for step in lasts[:8])
        raise InputError(f"'{folder}' holds several series of checkpoints, which end in {names}. Name one.")
    return lasts[0] if lasts else None


def _is_checkpoint(path: Path) -> bool:
    if path.is_dir():
        return is_orbax(path) or any(map(is_orbax, path.iterdir()))
    try:
        return recognise(path) is not Format.KERAS  # The 5 of ".h5" is no step.
    except InputError:
        return False
