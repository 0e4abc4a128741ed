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
    script = f"""
import jax
jax.config.update("jax_num_cpu_devices", 3)
{SUMMARISE}
from jaxpoly import _caches
print(json.dumps([report, len(_caches.buffers.take(lambda key: key[0][0].batched).keys.sharding.device_set)]))
"""
    assert report(start(script)) == [expected(), 3]


def test_two_hosts_share_the_work_and_fail_together():
    script = f"""
{SUMMARISE}
errors = []
for faulty in (members[host:], members if host else []):
    try:
        jaxpoly.complexes_of(faulty)
    except jaxpoly.JaxpolyError as error:
        errors.append(str(error))
print(json.dumps([report, sum(len(chunk.members) for chunk in batch._chunks), errors]))
"""
    for child, cause in zip(start_two_hosts(script), ("no networks", "host 0"), strict=True):
        summaries, own, (different, failed) = report(child)
        assert summaries == expected() and own == 7
        assert "different networks" in different and cause in failed
