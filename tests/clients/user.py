"""Somebody at a bash prompt, who has the clients installed, on a network that has only loopback."""

import json
import os
import subprocess
import sys
import tempfile
import textwrap
from contextlib import closing, contextmanager

from tests.clients.page import ROOT, examples
from tests.support.hosts import Namespaces
from tests.support.pools import LivePool, write

CLIENTS = ROOT / "build" / "lab" / "clients"
NO_DASHBOARDS = {
    "DASK_JOBQUEUE__HTCONDOR__SCHEDULER_OPTIONS": '{"dashboard": False, "dashboard_address": "127.0.0.1:0"}',
    "DASK_JOBQUEUE__HTCONDOR__WORKER_EXTRA_ARGS": '["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]',
}


class User:
    def __init__(self, home, network):
        self.pool = LivePool(os.path.join(home, "pool"))
        self._prefix = ["nsenter", f"--target={network.pid}", "--net"]
        path = f"{CLIENTS / 'bin'}:{os.path.dirname(sys.executable)}:{os.environ['PATH']}"
        self.env = {"HOME": home, "TMPDIR": home, "PATH": path, **self.pool.env, **NO_DASHBOARDS}

    def type(self, commands):
        """Returns what they printed. `timeout` would end their children too."""
        result = subprocess.run(
            [*self._prefix, "timeout", "--signal=KILL", "150", "bash", "-euc", commands],
            env=self.env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    def run_python(self, *parts):
        return self.type(f"python {write('recipe.py', ''.join(map(textwrap.dedent, parts)))}")

    def network_devices(self):
        # Some kernels give every namespace a few tunnel devices, down and without an address.
        devices = json.loads(self.type("ip -json address"))
        return [each["ifname"] for each in devices if "UP" in each["flags"] or each["addr_info"]]


@contextmanager
def new_user():
    """Has followed the page's first example."""
    assert (CLIENTS / "installed").exists(), "The clients are not installed. Run `make test-lab`."
    # pytest's own folders are too deep for the Unix sockets that Parsl makes in its sandboxes.
    with tempfile.TemporaryDirectory(prefix="kuntur-test-") as home, closing(Namespaces()) as network:
        network.ip("link set lo up")
        user = User(home, network)
        assert user.network_devices() == ["lo"]
        try:
            (beginning,) = examples("Try it beside HTCondor")
            *_, version, _, user.env["PATH"] = user.type(f'{beginning}echo "$PATH"').splitlines()
            assert "Kuntur" in version
            worker = user.pool.process("worker")
            assert os.path.samefile(f"/proc/{worker.pid}/ns/net", f"/proc/{network.pid}/ns/net")
            yield user
        finally:
            user.pool.run("down", check=False)
        assert "Traceback" not in user.pool.logs()
