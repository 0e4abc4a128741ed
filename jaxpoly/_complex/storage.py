"""Which arrays a saved complex has. docs/files.md describes them."""

import os
from dataclasses import replace
from types import MappingProxyType
from typing import NamedTuple

import numpy as np
from jaxtyping import Int, UInt8
from numpy.typing import ArrayLike

from jaxpoly._arguments import read_path
from jaxpoly._bits import Words, pack, unpack
from jaxpoly._blocks import in_blocks
from jaxpoly._complex import archive
from jaxpoly._complex.archive import Arrays
from jaxpoly._complex.cellular import Cellular
from jaxpoly._domain import Box, GivenDomain, Polyhedron, read_domain
from jaxpoly._kernel import Vertices
from jaxpoly._layers.labels import Chain, from_table
from jaxpoly._morse import Choice
from jaxpoly._network import Frame, Layer, Network, Traits, traits_of, with_traits
from jaxpoly._problem import Columns, Problem, Skeleton
from jaxpoly._problem.problem import pose, pose_contenders
from jaxpoly._problem.skeleton import Tally
from jaxpoly._problem.target import silenced

_DOMAINS: dict[type, tuple[str, str]] = {Polyhedron: ("normals", "offsets"), Box: ("lower", "upper")}


class Saved(NamedTuple):
    """All that a complex or a subcomplex is made from."""

    network: Network
    domain: GivenDomain
    skeleton: Skeleton
    subset: str | None = None  # a subcomplex's name
    choice: Choice = Choice()
    chosen: Arrays = MappingProxyType({})  # which cells a subcomplex of chosen ones has


def write(path: str | os.PathLike[str], saved: Saved, cells: Cellular) -> None:
    """The vertices and signs of the `cells` are for other programs to read."""
    readable = {"vertices": cells.vertices, "signs": cells.signs, "wall_signs": cells.wall_signs(0)}
    arrays = _network_arrays(saved.network) | _domain_arrays(saved.domain) | _skeleton_arrays(saved.skeleton)
    if saved.subset is not None:
        arrays["subset"] = saved.subset
    arrays |= {name: value for name, value in saved.choice._asdict().items() if value is not None}
    archive.write(read_path(path), {**readable, **arrays, **saved.chosen})


def read(path: str | os.PathLike[str]) -> Saved:
    with archive.reading(read_path(path)) as file:
        network = _read_network(file)
        domain = _read_domain(file)
        skeleton = _read_skeleton(file, _read_problem(file, network, domain))
        choice = Choice(**{name: file[name].tolist() for name in Choice._fields if name in file})
        subset = str(file["subset"]) if "subset" in file else None
        chosen = {name: file[name] for name in file if name.startswith("chosen_")}
        return Saved(network, domain, skeleton, subset, choice, chosen)


def _network_arrays(network: Network) -> dict[str, ArrayLike]:
    arrays: dict[str, ArrayLike] = {"layers": len(network.layers)}
    for i, layer in enumerate(network.layers):
        arrays |= {f"{name}_{i}": part for name, part in layer._asdict().items()}
    if network.frame is not None:
        arrays |= {f"frame_{name}": part for name, part in network.frame._asdict().items()}
    arrays |= {f"neuron_{name}": column for name, column in network.neurons.items()}
    arrays["assumed"] = int(traits_of(network).is_assumed)
    return arrays | _domain_arrays(network.domain, "network_")


def _read_network(file: Arrays) -> Network:
    layers = [Layer(*(file[f"{name}_{i}"] for name in Layer._fields)) for i in range(int(file["layers"]))]
    frame = Frame(*(file[f"frame_{name}"] for name in Frame._fields)) if "frame_origin" in file else None
    traits = Traits(frame, _read_domain(file, "network_"), bool(file.get("assumed")))
    return with_traits(Chain(layers, from_table(file, "neuron_") if "neuron_name" in file else ()), traits)


def _domain_arrays(domain: GivenDomain, prefix: str = "") -> dict[str, ArrayLike]:
    names = next((names for kind, names in _DOMAINS.items() if isinstance(domain, kind)), ())
    return {prefix + name: getattr(domain, name) for name in names}


def _read_domain(file: Arrays, prefix: str = "") -> GivenDomain:
    for kind, names in _DOMAINS.items():
        if prefix + names[0] in file:
            return kind(*(file[prefix + name] for name in names))
    return None


def _stored_bits(columns: Columns, version: int) -> Int[np.ndarray, " stored_columns"]:
    """The bit that each of the skeleton's columns in a file of this version stands for, or -1 for none."""
    if version > 1:
        return columns.signed_bits
    # Version 1 has 2d columns for walls. On R^d the first is the wall at infinity, and the rest are unused.
    walls = columns.wall_bits if columns.walls else np.r_[0, [-1] * (2 * columns.dimension - 1)]
    return np.concatenate([walls, columns.bits])


def _skeleton_arrays(skeleton: Skeleton) -> dict[str, ArrayLike]:
    vertices = skeleton.vertices
    bits = skeleton.columns.signed_bits
    return {
        "lines": skeleton.problem.domain.lines,
        "seeds": skeleton.problem.seeds,
        "axes": skeleton.columns.axes,
        "contenders": np.array(skeleton.columns.contenders, int),
        "silenced": int(not skeleton.columns.outputs and not skeleton.problem.layers[-1].kernel.any()),
        "exact_signs": skeleton.exact_signs[0],
        "skeleton_positive": _as_bytes(vertices.positive, bits),
        "skeleton_zero": _as_bytes(vertices.zero, bits),
        "skeleton_basis": skeleton.columns.column_of_bit[vertices.basis],
        "skeleton_point": vertices.point,
        "skeleton_error": vertices.error,
    }


def _read_problem(file: Arrays, network: Network, given: GivenDomain) -> Problem:
    domain = read_domain(given, network.widths[0])
    if "lines" in file:  # the added planes must be the very ones that the skeleton was found with
        domain = replace(domain, lines=file["lines"])
    if len(contenders := file.get("contenders", np.zeros(0))):
        return pose_contenders(network.layers, domain, tuple(contenders.tolist()))
    axes = int(file["axes"])
    layers = silenced(network.layers) if file.get("silenced") else network.layers
    problem = pose(layers, domain, axes > 0, idle=axes if axes < len(domain.lines) else 0)
    return replace(problem, seeds=file.get("seeds", problem.seeds))


def _read_skeleton(file: Arrays, problem: Problem) -> Skeleton:
    bits = _stored_bits(problem.columns, int(file["version"]))
    stored = Vertices(*(file[f"skeleton_{name}"] for name in Vertices._fields))
    count = len(stored.error)
    fits = (
        stored.positive.shape == stored.zero.shape == (count, -(-len(bits) // 8))
        and stored.basis.shape == stored.point.shape == (count, problem.columns.dimension)
        and stored.error.shape == (count,)
    )
    if not fits:
        raise ValueError("its arrays do not fit its network")
    words = problem.columns.layout.words
    vertices = stored._replace(
        positive=_as_words(stored.positive, bits, words),
        zero=_as_words(stored.zero, bits, words),
        basis=bits[stored.basis].astype(np.int32),
    )
    if 0 not in bits:  # a box of version 1, all of which is on the finite side of the wall at infinity
        vertices.positive[:, 0] |= np.uint32(1)
    exact_signs = np.array([int(file["exact_signs"])])
    return Skeleton(problem, vertices, np.array([count]), exact_signs, Tally(), np.zeros(1, int))


def _as_bytes(rows: Words, bits: Int[np.ndarray, " n"]) -> UInt8[np.ndarray, "cells bytes"]:
    """These bits of each row, with none of the kernel's padding between them."""
    return np.concatenate(
        [np.packbits(unpack(block, bits), axis=1) for block in in_blocks(rows, len(bits) // 32)]
    )


def _as_words(rows: UInt8[np.ndarray, "cells bytes"], bits: Int[np.ndarray, " n"], words: int) -> Words:
    """The inverse of `_as_bytes`."""
    flags = (
        np.unpackbits(block, axis=1, count=len(bits)).view(bool) for block in in_blocks(rows, len(bits) // 32)
    )
    return np.concatenate([pack(block[:, bits >= 0], bits[bits >= 0], words) for block in flags])
