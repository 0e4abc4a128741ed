"""One network gives the same cells in the same order on any number of cores, devices and hosts."""

import hashlib
import sys

import networks
import numpy as np
import pytest
from pieces import forced
from processes import report, start, start_two_hosts

import jaxpoly

pytestmark = pytest.mark.slow

IMPORTS = "import json, jaxpoly\nfrom pieces.test_pieces_spreading import digests, retry_after_a_refusal\n"


def digest(cx):
    arrays = [cx.cells(k) for k in range(3)] + [np.round(cx.vertices, 7) + 0.0]
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()


def digests(before_each=lambda: None, uses=5):
    """The degenerate networks have vertices on the cuts."""
    box = jaxpoly.Box(-2, 2)
    every_use = [
        (forced.boxes, lambda layers: digest(jaxpoly.complex_of(layers, domain=box))),
        (forced.fences, lambda layers: digest(jaxpoly.complex_of(layers))),
        (forced.reduced, lambda layers: digest(jaxpoly.complex_of(layers, domain=box))),
        (forced.pruned, lambda layers: digest(jaxpoly.boundary_of(layers, domain=box))),
        (lambda patch: forced.counted_in_boxes(patch, [0, 1]), lambda net: repr(jaxpoly.count_cells(net))),
    ]
    found = []
    for force, use in every_use[:uses]:
        with pytest.MonkeyPatch.context() as patch:
            force(patch.setattr)
            for make in (networks.normal, networks.ternary, networks.zero_bias):
                before_each()
                found.append(use(make((2, 7, 7, 1), 1)))
    return found


def retry_after_a_refusal():
    """The traceback is still alive, and must not keep the first call's claims."""
    layers = networks.normal((2, 7, 7, 1), 1)
    with pytest.MonkeyPatch.context() as patch:
        forced.counted_in_boxes(patch.setattr, [-1, 0, 1], shift=0.1173)
        with pytest.raises(jaxpoly.TooLargeError) as refusal:
            jaxpoly.count_cells(layers, max_vertices=1)
        assert jaxpoly.count_cells(layers).f_vector[0] > 1 and refusal.tb


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux to choose the cores")
def test_one_core():
    script = "import os\nos.sched_setaffinity(0, [min(os.sched_getaffinity(0))])\n"
    assert report(start(script + IMPORTS + "print(json.dumps(digests()))")) == digests()


def test_three_devices():
    script = f"""
import os, jax
os.environ["JAXPOLY_WAY"] = "compiled"
jax.config.update("jax_num_cpu_devices", 3)
{IMPORTS}
found = digests(uses=1)
stores = iter(lambda: jaxpoly._caches.buffers.take(lambda key: True), None)
print(json.dumps([found, len({{store.keys.device for store in stores}})]))
"""
    assert report(start(script)) == [digests(uses=1), 3]


def test_two_hosts_share_the_pieces_and_neither_needs_the_other():
    script = f"""
{IMPORTS}
import itertools
from jaxpoly._extraction.hosts import _Hosts as Hosts
fetched, fetch = [], Hosts.fetch
Hosts.fetch = lambda *given: fetched.append(fetch(*given)) or fetched[-1]
store, numbers = jax._src.distributed.global_state.client, itertools.count()
meet = lambda: store.wait_at_barrier(f"test{{next(numbers)}}", 200_000)
together = digests(meet)
shared = sum(arrays is not None for arrays in fetched)
meet()
alone = digests() if host else together
if not host:
    retry_after_a_refusal()
meet()
print(json.dumps([together, alone, shared, len(store.key_value_dir_get_bytes("jaxpoly"))]))
"""
    reports = [report(child) for child in start_two_hosts(script)]
    expected = digests()
    for together, alone, shared, left_behind in reports:
        assert together == expected and alone == expected
        assert shared > 0 and left_behind == 0
