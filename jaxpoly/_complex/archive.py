"""A `.npz` file of named arrays, with a format version and a digest that ties them together."""

import hashlib
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from jaxpoly import _memory
from jaxpoly._complex.files import replacing
from jaxpoly._errors import InputError

FORMAT = "jaxpoly complex"
VERSION = 3

Arrays = Mapping[str, np.ndarray]

# What zipfile and NumPy raise on bad bytes, and what arrays of the wrong shape raise when they are used.
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    LookupError,
    MemoryError,  # a header claims more than its member holds
    RuntimeError,
    TypeError,
    ValueError,
)


def write(path: Path, contents: Mapping[str, ArrayLike]) -> None:
    """Adds the format, the version and the digest. The write is atomic."""
    contents = {"format": FORMAT, "version": VERSION, **contents}
    arrays = {name: np.asarray(array) for name, array in contents.items()}
    arrays |= {"contents": np.array(sorted(arrays)), "digest": np.array(_digest(arrays))}
    # numpy.savez_compressed has no setting for the level, and its own is several times slower.
    with (
        replacing(path) as stream,
        zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


@contextmanager
def reading(path: Path) -> Iterator[Arrays]:
    """The file's arrays, checked. Whatever fails on them in the block is reported as damage to the file."""
    try:
        with path.open("rb") as stream:
            if stream.read(2) != b"PK":
                raise _foreign(path)
            stream.seek(0)
            with np.load(stream, allow_pickle=False) as file:
                _memory.require(
                    2 * sum(member.file_size for member in file.zip.infolist()),
                    f"Loading {path}",
                    remedy="Free some memory, or open it on a larger machine.",
                )
                is_version_1 = _version(file, path) == 1 and "digest" not in file
                yield file if is_version_1 else _verified(file, path)
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}. Check the path.") from error
    except _DAMAGE as error:
        raise InputError(
            f"{path} is truncated or damaged ({error}). Copy it again, or save the complex anew."
        ) from error


def _version(file: Arrays, path: Path) -> int:
    if "format" not in file or str(file["format"]) != FORMAT:
        raise _foreign(path)
    version = int(file["version"])
    if version > VERSION:
        raise InputError(
            f"{path} has format version {version}, but this jaxpoly reads up to {VERSION}. Upgrade jaxpoly."
        )
    return version


def _verified(file: Arrays, path: Path) -> Arrays:
    """The arrays that were saved. Any that were added later are left out."""
    arrays = {name: file[name] for name in file["contents"].tolist()}
    if _digest(arrays) != str(file["digest"]):
        raise InputError(
            f"{path} was edited or damaged after it was saved: its arrays do not match its digest, so the "
            "cells may not be the network's. Use the original file, or call complex_of and save again."
        )
    return arrays


def _digest(arrays: Arrays) -> str:
    """It covers the values alone, so a file that is only compressed anew still passes."""
    digest = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype.str} {array.shape}\n".encode())
        digest.update(np.ravel(array).view(np.uint8).data)
    return digest.hexdigest()


def _foreign(path: Path) -> InputError:
    return InputError(
        f"{path} is not a complex saved by jaxpoly. "
        "For a model's weights, use complex_of or `jaxpoly analyze`."
    )
