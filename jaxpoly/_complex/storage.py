"""The file format, which docs/files.md describes."""

import os
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from jaxpoly._arguments import read_path
from jaxpoly._complex.files import replacing
from jaxpoly._domain import Box
from jaxpoly._errors import InputError
from jaxpoly._kernel import Vertices
from jaxpoly._network import Frame, Layer, Network
from jaxpoly._problem.columns import pack, unpack
from jaxpoly._problem.problem import pose, read_domain
from jaxpoly._problem.skeleton import Skeleton
from jaxpoly._problem.tally import Tally

FORMAT, VERSION = "jaxpoly complex", 1
_BLOCK = 2**22  # signs at once
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    ValueError,
    KeyError,
    IndexError,
    TypeError,
    RuntimeError,
)


def write(
    path: str | os.PathLike[str],
    network: Network,
    domain: Box | None,
    skeleton: Skeleton,
    readable: Mapping[str, np.ndarray],
) -> None:
    columns, vertices, seeds = skeleton.columns, skeleton.vertices, skeleton.problem.seeds
    arrays = {"format": FORMAT, "version": VERSION, "layers": len(network.layers), **readable}
    for i, layer in enumerate(network.layers):
        arrays |= {f"{name}_{i}": part for name, part in layer._asdict().items()}
    if network.frame is not None:
        arrays |= {f"frame_{name}": part for name, part in network.frame._asdict().items()}
    if domain is not None:
        arrays |= {"lower": np.array(domain.lower), "upper": np.array(domain.upper)}
    if seeds is not None:
        arrays["seeds"] = seeds
    positive, zero = (
        np.concatenate([np.packbits(unpack(block, columns.signed_bits), axis=1) for block in _blocks(words)])
        for words in vertices[:2]
    )
    arrays |= {
        "axes": columns.axes,
        "exact_signs": skeleton.exact_signs[0],
        "skeleton_positive": positive,
        "skeleton_zero": zero,
        "skeleton_basis": columns.column_of_bit[vertices.basis],
        "skeleton_point": vertices.point,
        "skeleton_error": vertices.error,
    }
    with (
        replacing(read_path(path)) as stream,
        zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.asarray(array), allow_pickle=False)


def read(path: str | os.PathLike[str]) -> tuple[Network, Box | None, Skeleton]:
    path = read_path(path)
    try:
        with path.open("rb") as stream:
            if stream.read(2) != b"PK":
                raise _foreign(path)
            stream.seek(0)
            with np.load(stream, allow_pickle=False) as file:
                if "format" not in file or str(file["format"]) != FORMAT:
                    raise _foreign(path)
                if (version := int(file["version"])) > VERSION:
                    raise InputError(
                        f"{path} has format version {version}, but this jaxpoly reads up to {VERSION}. "
                        "Upgrade jaxpoly."
                    )
                return _read_version_1(file)
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}. Check the path.") from error
    except _DAMAGE as error:
        raise InputError(
            f"{path} is truncated or damaged ({error}). Copy it again, or save the complex anew."
        ) from error


def _read_version_1(file: Mapping[str, np.ndarray]) -> tuple[Network, Box | None, Skeleton]:
    layers = [Layer(*(file[f"{name}_{i}"] for name in Layer._fields)) for i in range(int(file["layers"]))]
    frame = Frame(*(file[f"frame_{name}"] for name in Frame._fields)) if "frame_origin" in file else None
    network, domain = Network(layers, frame), Box(file["lower"], file["upper"]) if "lower" in file else None
    problem = pose(network.layers, read_domain(domain, layers), bool(file["axes"]))
    problem = replace(problem, seeds=file["seeds"] if domain is None else None)
    bits, words, d = problem.columns.signed_bits, problem.columns.layout.words, problem.columns.dimension

    stored = Vertices(*(file[f"skeleton_{name}"] for name in Vertices._fields))
    count, size = len(stored.error), -(-len(bits) // 8)
    if [part.shape for part in stored] != [(count, size), (count, size), (count, d), (count, d), (count,)]:
        raise ValueError("its arrays do not fit its network")
    positive, zero = (
        np.concatenate(
            [pack(np.unpackbits(block, axis=1, count=len(bits)), bits, words) for block in _blocks(part)]
        )
        for part in stored[:2]
    )
    vertices = stored._replace(positive=positive, zero=zero, basis=bits[stored.basis].astype(np.int32))
    return (
        network,
        domain,
        Skeleton.of(problem, vertices, np.array([count]), np.array([int(file["exact_signs"])]), Tally()),
    )


def _blocks(rows: np.ndarray) -> list[np.ndarray]:
    return np.array_split(rows, 8 * rows.nbytes // _BLOCK + 1)


def _foreign(path: Path) -> InputError:
    return InputError(
        f"{path} is not a complex saved by jaxpoly. "
        "For a model's weights, use complex_of or `jaxpoly analyze`."
    )
