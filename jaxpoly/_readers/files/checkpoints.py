"""The arrays in a NumPy, msgpack or Orbax checkpoint, as nested dicts and lists. None is unpickled."""

from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxpoly._errors import InputError
from jaxpoly._readers.files.formats import PICKLE, is_orbax


def read_npz(path: Path) -> dict[str, np.ndarray]:
    untyped = InputError(
        f"'{path}' holds 8-bit floats, and NumPy does not record which kind they are. "
        "Convert them to float32 before saving, or save them as safetensors."
    )
    with np.load(path, allow_pickle=False) as saved:
        try:
            arrays = dict(saved)
        except ValueError as error:
            if "allow_pickle" in str(error):
                raise InputError(f"An entry of '{path}' {PICKLE}") from None
            if "'<f1'" in str(error):
                raise untyped from None
            raise
    if any(array.dtype == "V1" for array in arrays.values()):
        raise untyped
    # NumPy writes bfloat16 as two bytes of no type.
    return {
        name: array.view(jnp.bfloat16) if array.dtype == "V2" else array for name, array in arrays.items()
    }


def read_msgpack(path: Path) -> Any:
    from flax.serialization import msgpack_restore

    return msgpack_restore(path.read_bytes())


def read_orbax(path: Path) -> Any:
    """A tree of arrays, or the items of one step by name. The devices that saved it need not exist here."""
    if not is_orbax(path):
        items = {item.name: read_orbax(item) for item in sorted(path.iterdir()) if is_orbax(item)}
        if not items:
            raise InputError(f"The directory '{path}' holds no Orbax checkpoint. Name one, or a file.")
        return items if len(items) > 1 else items.popitem()[1]
    import orbax.checkpoint as ocp

    with ocp.PyTreeCheckpointer() as checkpointer:
        if (outline := checkpointer.metadata(path.absolute()).item_metadata) is None:
            raise ValueError("its index of arrays is missing")
        on_host = jax.tree.map(
            lambda leaf: ocp.RestoreArgs(restore_type=np.ndarray if hasattr(leaf, "shape") else None),
            outline.tree,
        )
        return checkpointer.restore(path.absolute(), restore_args=on_host)
