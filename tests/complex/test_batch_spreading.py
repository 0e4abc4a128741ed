"""Several CPU devices in one process, and two processes on loopback."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import networks
import pytest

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


def start(script, *arguments):
    paths = os.pathsep.join([str(Path(networks.__file__).parent), str(Path(jaxpoly.__file__).parents[1])])
    environment = os.environ | {"PYTHONPATH": paths, "JAX_PLATFORMS": "cpu"}
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)


def report(child):
    try:
        return json.loads(child.communicate(timeout=300)[0].splitlines()[-1])
    finally:
        child.kill()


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
import sys, jax
address, host = sys.argv[1], int(sys.argv[2])
jax.distributed.initialize(
    address, 2, host, coordinator_bind_address=address, cluster_detection_method="deactivate"
)
{SUMMARISE}
errors = []
for faulty in (members[host:], members if host else []):
    try:
        jaxpoly.complexes_of(faulty)
    except jaxpoly.JaxpolyError as error:
        errors.append(str(error))
print(json.dumps([report, sum(len(chunk.members) for chunk in batch._chunks), errors]))
"""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = "{}:{}".format(*probe.getsockname())
    children = [start(script, address, host) for host in range(2)]
    for child, cause in zip(children, ("no networks", "host 0"), strict=True):
        summaries, own, (different, failed) = report(child)
        assert summaries == expected() and own == 7
        assert "different networks" in different and cause in failed
