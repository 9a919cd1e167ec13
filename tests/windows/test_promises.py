"""A dead Windows machine costs little work, and no job runs twice at once."""

import json
from contextlib import suppress
from itertools import groupby
from pathlib import Path

import psutil
import pytest

from tests.support import wine
from tests.support.pools import until, write
from tests.support.wine import on_windows

pytestmark = [pytest.mark.lab, pytest.mark.timeout(400)]

# What ticks is a child in the background. The batch file exits with 0 however its children end.
TREE = "@echo off\nstart /b actor.exe tick %1 %2\nactor.exe tick nul %2\nexit /b 0\n"


def submit_ticker(net, machine, lease=2400):
    write("tree.bat", TREE)
    ticks, stop = Path(f"{machine}.ticks").absolute(), Path("stop").absolute()
    cluster = net.server.submit(
        f"""requirements = OpSys == "WINDOWS" && Machine == "{machine}"
        executable = tree.bat
        arguments = {on_windows(ticks)} {on_windows(stop)}
        transfer_input_files = actor.exe
        job_lease_duration = {lease}
        queue"""
    )
    return cluster, ticks


def writers(ticks):
    """Each stretch of one writer's ticks. Two copies at once would make many."""
    return [writer for writer, _ in groupby(ticks.read_text().split())] if ticks.exists() else []


def test_a_dump_is_saved_only_when_closed_and_survives_a_reboot(net, folder):
    net.start_server()
    (worker,) = wine.start_workers(net, "desk")
    cluster = net.server.submit(
        f"""requirements = OpSys == "WINDOWS"
        executable = actor.exe
        arguments = dump {on_windows(folder / "close")}
        output = out
        checkpoint_interval = 1
        queue"""
    )
    until(lambda: "dump is open for writing" in Path("job.log").read_text(), "the warning")
    saved = net.server.home / "spool"
    assert not list(saved.rglob("dump"))
    (folder / "close").touch()
    until(lambda: net.server.ads("q", cluster)[0].get("LastCheckpointTime"), "a checkpoint")

    worker.power_off()
    # Other tests share this boot of Wine, so it is the record of the last one that changes.
    lives = worker.home / "worker/lives.json"
    (life,) = json.loads(lives.read_text())
    assert int(life["boot"]) > 0
    lives.write_text(json.dumps([life | {"boot": "1"}]))
    worker.start()
    (ad,) = net.server.settle(cluster)
    assert (ad["NumJobStarts"], Path("out").read_text()) == (2, "resumed from half and whole\n")
    assert "rebooted" in Path("job.log").read_text()


def test_jobs_die_with_their_keeper_and_with_their_worker(net, folder):
    net.start_server()
    (worker,) = wine.start_workers(net, "desk")
    cluster, ticks = submit_ticker(net, "desk")
    until(lambda: writers(ticks), "the job")

    worker.keeper().kill()
    until(lambda: len(writers(ticks)) >= 2, "the job to start again")

    # A keeper that stands still can do nothing about it.
    worker.keeper().suspend()
    worker.child.kill()
    until(lambda: not worker.processes("tick"), "the job to die")
    worker.start()
    until(lambda: len(writers(ticks)) >= 3, "the job to start once more")
    Path("stop").touch()
    (ad,) = net.server.settle(cluster)
    assert (ad["ExitCode"], ad["NumJobStarts"], len(writers(ticks))) == (0, 3, 3)
    assert "rebooted" not in Path("job.log").read_text()


def test_worker_and_keeper_each_end_a_job_at_its_lease(net, folder):
    net.start_server()
    first, second = wine.start_workers(net, "first", "second")
    jobs = [submit_ticker(net, name, lease=20) for name in ("first", "second")]
    until(lambda: all(writers(ticks) for _, ticks in jobs), "the jobs")

    stopped = [psutil.Process(first.child.pid), second.keeper(), net.server.process("scheduler")]
    for process in stopped:
        process.suspend()
    until(lambda: not first.processes("tick") and not second.processes("tick"), "the jobs to be killed")
    until(lambda: "leases have run out" in second.said(), "the worker to tell")
    for process in stopped:
        with suppress(psutil.NoSuchProcess):
            process.resume()
    until(lambda: all(len(writers(ticks)) >= 2 for _, ticks in jobs), "the jobs to start again")
    Path("stop").touch()
    for cluster, ticks in jobs:
        (ad,) = net.server.settle(cluster)
        # On a busy machine, so short a lease may run out once more.
        assert ad["ExitCode"] == 0
        assert len(writers(ticks)) == len(set(writers(ticks))) <= ad["NumJobStarts"]
