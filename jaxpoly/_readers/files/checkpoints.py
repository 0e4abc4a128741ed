"""The arrays in a NumPy, msgpack, Orbax or safetensors file, in dicts and lists. None is unpickled."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxpoly._errors import InputError
from jaxpoly._readers.files.formats import PICKLE, is_orbax

_TYPES = {
    **{f"{kind}{bits}": f"<{kind.lower()}{bits // 8}" for kind in "FIU" for bits in (8, 16, 32, 64)},
    "BF16": jnp.bfloat16,
    "F8_E4M3": jnp.float8_e4m3fn,
    "F8_E4M3FNUZ": jnp.float8_e4m3fnuz,
    "F8_E5M2": jnp.float8_e5m2,
    "F8_E5M2FNUZ": jnp.float8_e5m2fnuz,
    "F8_E8M0": jnp.float8_e8m0fnu,
    "BOOL": bool,
}
_SHARD = re.compile(r".*[-_]\d+-of-(?P<count>\d+)(\..*)?")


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


def read_safetensors(path: Path) -> dict[str, np.ndarray]:
    """One shard can chain by itself, and would pass for a shorter network."""
    match = _SHARD.fullmatch(path.name)
    indexes = [index for index in path.parent.glob("*.safetensors.index.json") if _lists_among(index, path)]
    if indexes or (match and int(match["count"]) > 1):
        index = f"'{indexes[0]}'" if indexes else "which ends in .safetensors.index.json"
        raise InputError(f"'{path}' is one shard of a model. Give its index, {index}, beside all the shards.")
    return _with_aliases(*_read_shard(path))


def read_sharded(index: Path) -> dict[str, np.ndarray]:
    contents = json.loads(index.read_bytes())
    places = contents["weight_map"]
    arrays: dict[str, np.ndarray] = {}
    metadata = dict(contents.get("metadata") or {})
    for name in sorted(set(places.values())):
        if Path(name).name != name or not (index.parent / name).is_file():
            raise InputError(
                f"'{index}' lists the shard '{name}', which is not beside it. Put every shard there."
            )
        shard, notes = _read_shard(index.parent / name)
        if repeated := sorted(arrays.keys() & shard.keys()):
            raise InputError(f"'{repeated[0]}' is in several shards of '{index}'. Save the model again.")
        arrays |= shard
        metadata |= notes
    arrays = _with_aliases(arrays, metadata)
    for name in sorted(places.keys() - arrays.keys()):
        raise InputError(
            f"'{index}' lists '{name}' in '{places[name]}', which lacks it. Save the model again."
        )
    return arrays


def _lists_among(index: Path, path: Path) -> bool:
    """Whether the index has this file as one of several shards."""
    try:
        shards = set(json.loads(index.read_bytes())["weight_map"].values())
    except (OSError, ValueError, LookupError, TypeError, AttributeError):  # It is not what was asked for.
        return False
    return path.name in shards and len(shards) > 1


def _read_shard(path: Path) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    """The arrays and the metadata."""
    import safetensors

    arrays = {}
    # The library's own NumPy reader knows no bfloat16 or float8.
    for name, tensor in sorted(safetensors.deserialize(path.read_bytes())):
        if tensor["dtype"] not in _TYPES:
            raise InputError(
                f"'{name}' in '{path}' has the type {tensor['dtype']}, which jaxpoly does not read. "
                "Convert the weights to float32, and save them again."
            )
        arrays[name] = np.frombuffer(tensor["data"], _TYPES[tensor["dtype"]]).reshape(tensor["shape"])
    with safetensors.safe_open(path, "numpy") as file:
        return arrays, file.metadata() or {}


def _with_aliases(arrays: dict[str, np.ndarray], metadata: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """Of tied weights one is stored, and the metadata gives its name under the name of each of the others."""
    ties = {alias: name for alias, name in metadata.items() if isinstance(name, str) and name in arrays}
    return {alias: arrays[name] for alias, name in ties.items()} | arrays
