"""Running scripts in processes of their own, alone or as hosts that meet on loopback."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import jaxpoly

_JOIN = """
import sys, jax
address, host = sys.argv[1], int(sys.argv[2])
jax.distributed.initialize(
    address, 2, host, coordinator_bind_address=address, cluster_detection_method="deactivate"
)
"""


def start(script, *arguments):
    paths = os.pathsep.join([str(Path(__file__).parent), str(Path(jaxpoly.__file__).parents[1])])
    environment = os.environ | {"PYTHONPATH": paths, "JAX_PLATFORMS": "cpu"}
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)


def start_two_hosts(script):
    """The script finds its number in `host`."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = "{}:{}".format(*probe.getsockname())
    return [start(_JOIN + script, address, host) for host in range(2)]


def report(child):
    """The JSON on the last line that it prints."""
    try:
        return json.loads(child.communicate(timeout=300)[0].splitlines()[-1])
    finally:
        child.kill()
