"""The arrays in a checkpoint, as nested dicts and lists. Contents tell the format, and none is unpickled."""

import logging
import re
import sys
import zipfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxpoly._errors import InputError

_EXPECTED = "Expected Flax msgpack, an Orbax checkpoint, safetensors or .npz."
_PICKLE = (
    "is a pickle, which can run code when read, so jaxpoly never opens one. If you trust it, load it "
    "yourself and save its arrays with safetensors.torch.save_file(model.state_dict(), path) or numpy.savez."
)
_STEP = re.compile(r"(?:[A-Za-z_]*_)?(\d+)")
_SAFETENSORS_TYPES = {
    **{f"{kind}{bits}": f"<{kind.lower()}{bits // 8}" for kind in "FIU" for bits in (8, 16, 32, 64)},
    "BF16": jnp.bfloat16,
    "F8_E4M3": jnp.float8_e4m3fn,
    "F8_E5M2": jnp.float8_e5m2,
    "BOOL": bool,
}


def latest_step(path: Path) -> Path:
    """The last checkpoint in a directory of numbered steps. Any other path is returned as it is."""
    if not path.exists():
        raise InputError(f"There is no file or directory '{path}'.")
    if not path.is_dir() or _is_orbax(path):
        return path
    steps = {int(match[1]): child for child in path.iterdir() if (match := _STEP.fullmatch(child.name))}
    return steps[max(steps)] if steps else path


def read_checkpoint(path: Path) -> Any:
    name, reader = ("an Orbax checkpoint", _read_orbax) if path.is_dir() else _recognise(path)
    try:
        return reader(path)
    except InputError:
        raise
    except Exception as error:  # Each library has errors of its own for a damaged file.
        cause = str(error).strip().partition("\n")[0][:200] or type(error).__name__
        raise InputError(
            f"Could not read '{path}' as {name} ({cause}). Is it damaged or cut short?"
        ) from error


def _recognise(path: Path) -> tuple[str, Callable[[Path], Any]]:
    if not path.is_file():
        raise InputError(f"'{path}' is a pipe or a device. Write the model to a file first.")
    with path.open("rb") as file:
        head = file.read(32)
    if not head:
        raise InputError(f"'{path}' is empty. {_EXPECTED}")
    if head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return ".npz", _read_npz
    if head[4:9] == b"\0\0\0\0{":
        return "safetensors", _read_safetensors
    if head.startswith((b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")):
        raise InputError(f"'{path}' {_PICKLE}")
    if head.startswith(b"\x93NUMPY"):
        raise InputError(f"'{path}' holds arrays with no names, as .npy and Equinox files do. {_EXPECTED}")
    if head.startswith(b"version https://git-lfs"):
        raise InputError(f"'{path}' is a Git LFS pointer, not the weights. Fetch them with 'git lfs pull'.")
    is_map_or_list = 0x80 <= head[0] <= 0x9F or 0xDC <= head[0] <= 0xDF
    if is_map_or_list and not head.startswith((b"\x89HDF", b"\x89PNG")):
        return "Flax msgpack", _read_msgpack
    raise InputError(f"'{path}' is in no format that jaxpoly reads. {_EXPECTED}")


def _read_npz(path: Path) -> dict[str, np.ndarray]:
    with zipfile.ZipFile(path) as archive:
        names = archive.namelist()
    if any(name.endswith(".pkl") for name in names):
        raise InputError(f"'{path}' {_PICKLE}")
    if "skeleton_basis.npy" in names:
        raise InputError(f"'{path}' is a saved complex, not a model. Read it in Python with jaxpoly.load.")
    if not all(name.endswith(".npy") for name in names):
        raise InputError(f"'{path}' is a zip archive, but not of NumPy arrays. {_EXPECTED}")
    with np.load(path, allow_pickle=False) as arrays:
        try:
            # NumPy writes bfloat16 as two bytes of no type.
            return {k: a.view(jnp.bfloat16) if a.dtype == "V2" else a for k, a in arrays.items()}
        except ValueError as error:
            if "allow_pickle" in str(error):
                raise InputError(f"An entry of '{path}' {_PICKLE}") from None
            raise


def _read_safetensors(path: Path) -> dict[str, np.ndarray]:
    import safetensors

    # Its own NumPy reader knows no bfloat16.
    return {
        name: np.frombuffer(tensor["data"], _SAFETENSORS_TYPES[tensor["dtype"]]).reshape(tensor["shape"])
        for name, tensor in sorted(safetensors.deserialize(path.read_bytes()))
    }


def _read_msgpack(path: Path) -> Any:
    from flax.serialization import msgpack_restore

    return msgpack_restore(path.read_bytes())


def _is_orbax(path: Path) -> bool:
    return (path / "_METADATA").is_file()


def _read_orbax(path: Path) -> Any:
    """A tree of arrays, or the items of one step by name. The devices that saved it need not exist here."""
    if not _is_orbax(path):
        items = {item.name: _read_orbax(item) for item in sorted(path.iterdir()) if _is_orbax(item)}
        if not items:
            raise InputError(f"The directory '{path}' holds no Orbax checkpoint. Name one, or a file.")
        return items if len(items) > 1 else items.popitem()[1]
    import orbax.checkpoint as ocp

    _quieten_orbax()
    with ocp.PyTreeCheckpointer() as checkpointer:
        if (outline := checkpointer.metadata(path.absolute()).item_metadata) is None:
            raise ValueError("its index of arrays is missing")
        on_host = jax.tree.map(
            lambda leaf: ocp.RestoreArgs(restore_type=np.ndarray if hasattr(leaf, "shape") else None),
            outline.tree,
        )
        return checkpointer.restore(path.absolute(), restore_args=on_host)


@cache
def _quieten_orbax() -> None:
    """When one read fails, each that is still under way would print a traceback, at any later time."""
    for name in "absl", "asyncio":
        logging.getLogger(name).setLevel(logging.CRITICAL)
    report = sys.unraisablehook
    sys.unraisablehook = lambda event: None if "loop is closed" in str(event.exc_value) else report(event)
