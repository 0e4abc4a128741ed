"""Meshes as PLY and OBJ files, with every digit of their coordinates."""

from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

import numpy as np
from jaxtyping import Float

from jaxpoly._errors import InputError
from jaxpoly._geometry.mesh import Faces

Points = Float[np.ndarray, "vertices 3"]
_LINES = 2**16  # formatted at once


def mesh_writer(path: Path) -> Callable[[BinaryIO, Points, Faces], None]:
    writers = {".ply": _write_ply, ".obj": _write_obj}
    if path.suffix.lower() not in writers:
        raise InputError(f"A mesh needs a file name that ends in .ply or .obj, but got '{path}'.")
    return writers[path.suffix.lower()]


def _write_ply(stream: BinaryIO, vertices: Points, faces: Faces) -> None:
    header = ["ply", "format binary_little_endian 1.0", f"element vertex {len(vertices)}"]
    header += [f"property double {axis}" for axis in "xyz"]
    if faces.shape[1] == 2:
        header += [f"element edge {len(faces)}", "property int vertex1", "property int vertex2"]
        records = faces.astype("<i4")
    else:
        header += [f"element face {len(faces)}", "property list uchar int vertex_indices"]
        records = np.empty(len(faces), [("count", "u1"), ("corners", "<i4", 3)])
        records["count"] = 3
        records["corners"] = faces
    stream.write("\n".join([*header, "end_header\n"]).encode())
    stream.write(vertices.astype("<f8").tobytes())
    stream.write(records.tobytes())


def _write_obj(stream: BinaryIO, vertices: Points, faces: Faces) -> None:
    face = "l %d %d\n" if faces.shape[1] == 2 else "f %d %d %d\n"
    for line, rows in ("v %r %r %r\n", vertices), (face, faces + 1):
        for block in np.split(rows, range(_LINES, len(rows), _LINES)):
            stream.write((line * len(block) % tuple(block.ravel().tolist())).encode())
