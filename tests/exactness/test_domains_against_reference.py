"""Polyhedra and open boxes against the exact reference."""

import re
from collections import Counter
from itertools import product

import networks
import numpy as np
import pytest
from compare import as_params, assert_exact, assert_same_set
from reference import Reference

import jaxpoly
from jaxpoly import Box, InputError, Polyhedron

INF = np.inf


def check(layers, domain, normals, offsets):
    exact = Reference(layers, halfspaces=(normals, offsets))
    cx = jaxpoly.complex_of(as_params(layers), domain=domain)
    assert_exact(cx, exact, halfspaces=(normals, offsets))
    alone = jaxpoly.boundary_of(as_params(layers), domain=domain)
    assert_same_set(alone, exact.decision_boundary(), "boundary alone")
    return cx


def draw_network(d, seed):
    """Every other one has small whole weights, so that neurons pass through corners and lie in walls."""
    kinds = ["integer", "normal", "ternary", "zero_bias", "integer_classifier", "low_rank", "integer_leaky"]
    first = 1 + seed % 4
    return networks.MAKERS[kinds[seed % len(kinds)]]((d, first, 4, 1), seed)


def draw_halfspaces(d, seed):
    """In turn: whole numbers, whole numbers that leave lines in the set, and normal numbers."""
    rng = np.random.default_rng([d, seed])
    count = rng.integers(1, 8)
    if seed % 3 == 2:
        return rng.normal(size=(count, d)), rng.normal(1, 0.5, count)
    rank = d if seed % 3 == 0 else rng.integers(1, d + 1)
    normals = rng.integers(-1, 2, (count, rank)) @ rng.integers(-2, 3, (rank, d))
    return normals.astype(float), rng.integers(0, 3, count).astype(float)


@pytest.mark.parametrize(
    ("d", "count"),
    [
        (2, 20),
        *(pytest.param(*case, marks=pytest.mark.slow) for case in [(1, 60), (3, 24), (3, 200), (4, 30)]),
    ],
)
def test_random_and_integer_polyhedra(d, count):
    seen = Counter()
    for seed in range(count):
        normals, offsets = draw_halfspaces(d, seed)
        try:
            cx = check(draw_network(d, seed), Polyhedron(normals, offsets), normals, offsets)
        except InputError as error:
            assert re.search("flat|empty", str(error))
            continue
        seen["unbounded" if len(cx.rays().edges) else "bounded"] += 1
        seen["degenerate"] += not cx.is_generic
    assert min(seen["bounded"], seen["unbounded"], seen["degenerate"]) >= 1


@pytest.mark.slow
@pytest.mark.parametrize("warp", ["rows", "vast", "tiny", "far", "thin", "nearly parallel"])
def test_polyhedra_that_strain_floats(warp):
    for seed in range(6):
        rng = np.random.default_rng(seed)
        normals = rng.normal(size=(2 + seed, 2))
        offsets = rng.random(len(normals)) * {"vast": 1e100, "tiny": 1e-100}.get(warp, 1)
        if warp == "rows":
            factors = 2.0 ** rng.integers(-900, 900, len(normals))
            normals *= factors[:, None]
            offsets *= factors
        elif warp == "far":
            offsets += normals @ [1e12, -3e11]
        elif warp == "thin":
            normals[1] = -normals[0]
            offsets[:2] = 1e-17
        elif warp == "nearly parallel":
            normals = normals[0] * np.sign(normals[:, :1]) + 1e-15 * normals
        check(draw_network(2, seed), Polyhedron(normals, offsets), normals, offsets)


@pytest.mark.slow
def test_every_open_box_in_the_plane():
    sides = [(-1, 2), (-INF, 0), (1, INF), (-INF, INF)]
    for seed, axes in enumerate(product(sides, repeat=2)):
        offsets = (np.array(axes) * [-1, 1]).ravel()
        normals = np.kron(np.eye(2), [[-1], [1]]) * np.isfinite(offsets)[:, None]
        check(draw_network(2, seed), Box(*np.transpose(axes)), normals, np.nan_to_num(offsets, posinf=1))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["normal", "integer"])
def test_two_hundred_half_spaces_that_repeat_touch_and_miss(kind):
    rng = np.random.default_rng(0)
    normals = rng.integers(-6, 7, (200, 2)).astype(float)
    hexagon = np.array([[2, 0], [1, 2], [-1, 2], [-2, 0], [-1, -2], [1, -2]])
    offsets = (normals @ hexagon.T).max(1) + rng.integers(0, 2, 200)
    cx = check(networks.MAKERS[kind]((2, 4, 4, 1), 1), Polyhedron(normals, offsets), normals, offsets)
    assert cx.wall_signs(0).shape[1] == 200 and (cx.wall_signs(0) == 0).sum(1).max() > 10


def test_an_octahedron_whose_corners_the_neurons_meet():
    normals = np.array(list(product((1.0, -1.0), repeat=3)))
    check(networks.ternary((3, 4, 4, 1), 2), Polyhedron(normals, 1), normals, np.ones(8))
