"""Several CPU devices in one process, and two processes on loopback."""

import networks
import pytest
from processes import report, start, start_two_hosts

import jaxpoly

pytestmark = pytest.mark.slow

SUMMARISE = """
import json, networks, jaxpoly
members = [make((2, 8, 8, 1), seed) for seed in range(7) for make in (networks.normal, networks.integer)]
batch = jaxpoly.complexes_of(members)
report = [batch.f_vectors.tolist(), batch.boundary_betti().tolist(), [list(cx.f_vector) for cx in batch]]
report += [batch.table()["num_regions"].tolist(), batch.boundary_measures().tolist()]
"""


def expected():
    members = [make((2, 8, 8, 1), seed) for seed in range(7) for make in (networks.normal, networks.integer)]
    alone = [jaxpoly.complex_of(member) for member in members]
    f_vectors = [list(cx.f_vector) for cx in alone]
    betti = [list(cx.decision_boundary().betti()) for cx in alone]
    regions = [len(cx.linear_regions()) for cx in alone]
    measures = pytest.approx([cx.decision_boundary().measure() for cx in alone], rel=1e-9)
    return [f_vectors, betti, f_vectors, regions, measures]


def test_three_devices():
    script = """
import json, os, jax
os.environ["JAXPOLY_WAY"] = "compiled"
jax.config.update("jax_num_cpu_devices", 3)
import networks, jaxpoly
many = [networks.normal((2, 8, 8, 1), seed) for seed in range(150)]
regions = jaxpoly.complexes_of(many).num_regions.tolist()
stores = iter(lambda: jaxpoly._caches.buffers.take(lambda key: key[0][0].batched), None)
print(json.dumps([regions, len({store.keys.device for store in stores})]))
"""
    many = [networks.normal((2, 8, 8, 1), seed) for seed in range(150)]
    assert report(start(script)) == [jaxpoly.complexes_of(many).num_regions.tolist(), 3]


def test_two_hosts_share_the_work_and_neither_needs_the_other():
    """Each block waits for the other host to start on one, so that a quick host cannot take them all."""
    script = f"""
import itertools, jaxpoly
store, numbers = jax._src.distributed.global_state.client, itertools.count()
extract = jaxpoly.Batch._extract
def in_step(*arguments):
    store.wait_at_barrier(f"test{{next(numbers)}}", 200_000)
    return extract(*arguments)
jaxpoly.Batch._extract = in_step
{SUMMARISE}
jaxpoly.Batch._extract = extract
own = sum(len(chunk.members) for chunk in batch._chunks)
print(json.dumps([report, own, jaxpoly.complexes_of(members[host:]).f_vectors.tolist()]))
"""
    summaries, own, different = zip(*map(report, start_two_hosts(script)), strict=True)
    assert list(summaries) == [expected()] * 2
    assert min(own) > 0 and sum(own) == 14
    assert list(different) == [expected()[0], expected()[0][1:]]
