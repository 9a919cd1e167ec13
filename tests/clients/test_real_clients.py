"""Unmodified clients from PyPI run the recipes of docs/moving.md, on a machine that has only loopback."""

import json
import os
import subprocess
import sys
import textwrap
from contextlib import closing
from pathlib import Path

import pytest

from tests.clients.page import ROOT, examples
from tests.support.hosts import Namespaces
from tests.support.pools import LivePool, until, write

pytestmark = pytest.mark.lab

CLIENTS = ROOT / "build" / "lab" / "clients"
SUM_OF_SQUARES = "328350"
NO_DASHBOARDS = {
    "DASK_JOBQUEUE__HTCONDOR__SCHEDULER_OPTIONS": '{"dashboard": False, "dashboard_address": "127.0.0.1:0"}',
    "DASK_JOBQUEUE__HTCONDOR__WORKER_EXTRA_ARGS": '["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]',
}


class User:
    """Somebody at a bash prompt, with a home folder and a network of their own."""

    def __init__(self, home, network):
        self.prefix = ["nsenter", f"--target={network.pid}", "--net"]
        self.pool = LivePool(home / "pool")
        self.env = {
            "HOME": str(home),
            "PATH": os.pathsep.join(
                [str(CLIENTS / "bin"), os.path.dirname(sys.executable), os.environ["PATH"]]
            ),
            **self.pool.env,
            **NO_DASHBOARDS,
        }

    def type(self, commands):
        """Returns what they printed. `timeout` ends their children too."""
        result = subprocess.run(
            [*self.prefix, "timeout", "--signal=KILL", "150", "bash", "-euc", commands],
            env=self.env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    def run_python(self, *parts):
        return self.type(f"python {write('recipe.py', ''.join(map(textwrap.dedent, parts)))}")

    def has_only_loopback(self):
        # Some kernels give every namespace a few tunnel devices, down and without an address.
        devices = json.loads(self.type("ip -json address"))
        return [each["ifname"] for each in devices if "UP" in each["flags"] or each["addr_info"]] == ["lo"]


@pytest.fixture
def user(tmp_path, monkeypatch):
    """Has followed the page's first example, and follows its last one afterwards."""
    assert (CLIENTS / "installed").exists(), "The clients are not installed. Run `make test-lab`."
    monkeypatch.chdir(tmp_path)
    with closing(Namespaces()) as network:
        network.ip("link set lo up")
        user = User(tmp_path, network)
        assert user.has_only_loopback()
        try:
            *_, version, _, path = user.type(
                examples("Try it beside HTCondor")[0] + "echo $PATH"
            ).splitlines()
            assert "Kuntur" in version
            user.env["PATH"] = path
            assert os.path.samefile(
                f"/proc/{user.pool.process('worker').pid}/ns/net", f"/proc/{network.pid}/ns/net"
            )
            yield user
        finally:
            user.pool.run("down", check=False)
    assert "Traceback" not in user.pool.logs()


def test_dask_scales_up_computes_and_scales_down(user):
    printed = user.run_python(
        *examples("Dask"),
        """
        import subprocess, time

        def queued():
            return subprocess.check_output(["condor_q", "-af", "JobStatus"], text=True).split()

        client.wait_for_workers(2)
        print(*queued())
        cluster.scale(jobs=0)
        while queued():
            time.sleep(0.2)
        """,
    )
    assert printed.splitlines() == [SUM_OF_SQUARES, "2 2"]
    jobs = user.pool.ads("history")
    assert sorted(job["DaskWorkerName"] for job in jobs) == ["htcondor--1.0--", "htcondor--2.0--"]
    assert user.type("condor_history -af RequestCpus RequestMemory RequestDisk") == "1 953 97656\n" * 2
    assert "Registered to" in Path("logs/worker-1.0.err").read_text()


def test_parsl_computes_in_blocks_and_removes_them(user):
    assert user.run_python(*examples("Parsl")).splitlines() == [SUM_OF_SQUARES]
    until(lambda: not user.pool.ads("q"), "the blocks to leave the queue")
    jobs = user.pool.ads("history")
    assert [(job["JobStatus"], job["RequestMemory"]) for job in jobs] == [(3, 512)] * 2


def test_parsl_sees_that_somebody_removed_a_block(user):
    """It would otherwise count on that block for ever, and start no other."""
    printed = user.run_python(
        """
        import subprocess
        from parsl.providers import CondorProvider

        provider = CondorProvider(scheduler_options="hold = true")
        provider.script_dir = "."
        block = provider.submit("true", 1)
        subprocess.run(["condor_rm", block], stdout=subprocess.DEVNULL, check=True)
        print(provider.status([block])[0].state.name, provider.cancel([block]))
        """
    )
    assert printed == "CANCELLED [True]\n"
    assert user.pool.ads("q") == []


def test_law_runs_each_branch_as_a_job(user):
    module, command = examples("law")
    write("squares.py", module)
    user.type(f"LAW_JOB_FILE_DIR=$PWD/files {command}")
    assert [Path(f"out/{n}.json").read_text() for n in (2, 3)] == ["4", "9"]
    assert [job["ExitCode"] for job in user.pool.ads("history")] == [0, 0]
    assert len(list(Path("jobs").glob("stdall_*.txt"))) == 2
