"""Every member of a batch is what `complex_of` gives for it alone."""

from dataclasses import replace

import jax
import networks
import numpy as np
import pytest
import strategies
from exactness.compare import as_params
from same import assert_identical

import jaxpoly
from jaxpoly._complex import batch as batch_module

WIDTHS = (2, 8, 8, 1)
PLAIN = [networks.normal, networks.zero_bias, networks.integer, networks.low_rank, networks.near_parallel]


def assert_equals_alone(batch, members, **keywords):
    assert len(batch) == len(members)
    tables = (
        batch.f_vectors,
        batch.boundary_betti(),
        batch.boundary_betti(compactified=True),
        batch.boundary_components(),
    )
    regions = batch.num_regions
    measures = batch.boundary_measures()
    for i, (member, params) in enumerate(zip(batch, members, strict=True)):
        with strategies.using("numpy"):
            alone = jaxpoly.complex_of(params, **keywords)
            assert_identical(member, alone)
        boundary = alone.decision_boundary()
        assert member.is_generic == alone.is_generic
        assert regions[i] == len(alone.linear_regions())
        assert measures[i] == pytest.approx(boundary.measure(), rel=1e-9, abs=0)
        rows = alone.f_vector, boundary.betti(), boundary.betti(compactified=True), boundary.components()
        for table, row in zip(tables, rows, strict=True):
            assert tuple(table[i, : len(row)]) == row and not table[i, len(row) :].any()


@pytest.mark.parametrize(
    "keywords", [{}, {"domain": jaxpoly.Box(-1, 2), "level": 0.5, "negative_slope": 0.25}]
)
def test_a_stack_with_degenerate_members(keywords, strategy):
    members = [make(WIDTHS, seed) for seed in range(8) for make in PLAIN]
    stack = jax.tree.map(lambda *arrays: np.stack(arrays), *members)
    assert_equals_alone(jaxpoly.complexes_of(stack, **keywords), members, **keywords)


def test_a_list_of_mixed_architectures():
    members = [as_params(make(WIDTHS, 1)) for make in (networks.normal, networks.classifier, networks.leaky)]
    members += [networks.normal((1, 8, 1)), networks.normal(WIDTHS, 2)]
    batch = jaxpoly.complexes_of(iter(members))
    assert_equals_alone(batch, members)
    assert batch[-1].f_vector == batch[4].f_vector and len(batch[1:3]) == 2
    with pytest.raises(IndexError):
        batch[5]


def test_a_member_that_overflows_goes_again_alone(strategy, monkeypatch):
    kind = type(strategies.named(strategy))
    stack_plan = kind.stack_plan
    monkeypatch.setattr(kind, "stack_plan", lambda *given: replace(stack_plan(*given), room=112))
    members = [networks.normal(WIDTHS, seed) for seed in range(8)]
    members[3] = [(kernel, bias - 100 * (i == 1)) for i, (kernel, bias) in enumerate(members[3])]
    batch = jaxpoly.complexes_of(members, domain=jaxpoly.Box(-3, 3))
    assert 1 < len(batch._chunks) <= 8
    assert_equals_alone(batch, members, domain=jaxpoly.Box(-3, 3))


def test_past_its_memory_a_batch_keeps_only_summaries(monkeypatch):
    monkeypatch.setattr(batch_module, "_KEPT_BYTES", -1)
    members = [networks.normal(WIDTHS, seed) for seed in range(5)]
    batch = jaxpoly.complexes_of(members)
    assert not batch._chunks
    assert_equals_alone(batch, members)


def test_the_table_has_a_row_for_each_member_in_order():
    members = [networks.normal(widths, seed) for seed in range(2) for widths in (WIDTHS, (2, 7, 6, 1))]
    batch = jaxpoly.complexes_of(members)
    table = batch.table(compactified=True)
    assert {column.shape for column in table.values()} == {(4,)}
    cx = batch[3]
    boundary = cx.decision_boundary()
    assert {name: column[3] for name, column in table.items()} == {
        "widths": "2-7-6-1",
        "depth": 2,
        "neurons": 13,
        "num_regions": len(cx.linear_regions()),
        **dict(zip(["f_0", "f_1", "f_2"], cx.f_vector, strict=True)),
        **dict(zip(["betti_0", "betti_1", "betti_2"], boundary.betti(compactified=True), strict=True)),
        "bounded_components": boundary.components().bounded,
        "unbounded_components": boundary.components().unbounded,
    }
    table["num_regions"][:] = 0
    assert batch.num_regions.all() and batch.table()["betti_0"][3] == boundary.betti()[0]


def test_a_boundary_too_small_for_floats_is_measured_from_its_exact_vertices():
    members = [networks.normal(WIDTHS, seed) for seed in range(8)]
    members[2] = [(0 * kernel, 0 * bias) for kernel, bias in members[2]]
    (first, shifts), (second, _), (last, level) = members[2]
    first[:, :4] = [[1, -1, 0, 0], [0, 0, 1, -1]]
    shifts[:4] = [-0.3, 0.3, -0.7, 0.7]
    second[:4, 0] = last[0] = 1
    level[0] = -1e-15  # F = |x - 0.3| + |y - 0.7| - 1e-15
    measures = jaxpoly.complexes_of(members, domain=jaxpoly.Box(-1, 1)).boundary_measures()
    assert measures[2] == pytest.approx(4 * 2**0.5 * 1e-15, rel=1e-9, abs=0)


def test_a_bad_member_is_named():
    members = [networks.normal(WIDTHS, seed) for seed in range(4)]
    counts = jaxpoly.complexes_of(members).f_vectors[:, 0]
    with pytest.raises(jaxpoly.TooLargeError, match=f"Network {counts.argmax()}: "):
        jaxpoly.complexes_of(members, max_vertices=counts.max() - 1)
    with pytest.raises(jaxpoly.InputError, match=r"Network 4: .*784"):
        jaxpoly.complexes_of([*members, networks.normal((784, 2, 1))])
    members[2][1][0][0, 0] = np.nan
    for params in (members, jax.tree.map(lambda *arrays: np.stack(arrays), *members)):
        with pytest.raises(jaxpoly.InputError, match=r"[Nn]etwork 2"):
            jaxpoly.complexes_of(params)
    with pytest.raises(jaxpoly.InputError, match="no networks"):
        jaxpoly.complexes_of([])
