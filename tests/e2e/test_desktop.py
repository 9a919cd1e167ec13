"""A worker that gives way to its machine's owner, and a pool that saves its jobs as it stops."""

import os
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.pools import personal_pool, processes_with, script, until, write

pytestmark = pytest.mark.lab

COUNTER = """
    count=$(cat count 2>/dev/null || echo 0)
    echo $count >> {here}/starts
    trap 'echo $count > count; exit 1' TERM
    until [ -e {here}/go ]; do count=$((count + 1)); echo $count >> {here}/progress; sleep 0.1; done
"""
JOB = """
    executable = count.sh
    arguments = $ENV(PWD)
    when_to_transfer_output = ON_EXIT_OR_EVICT
    queue
"""
# Whoever runs the tests may well be typing, and loading the machine.
ONLY_THE_CONSOLE = """
    CONSOLE_DEVICES = {here}/console
    KeyboardBusy = ConsoleIdle < 2
    CPUIdle = true
    CPUBusy = false
    START = !($(KeyboardBusy))
    CONTINUE = $(START)
"""


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PWD", str(tmp_path))
    script("count.sh", COUNTER.format(here=tmp_path))
    return tmp_path


def lines(name):
    return Path(name).read_text().split() if Path(name).exists() else []


def status(pool):
    return pool.ads("q")[0]["JobStatus"]


@contextmanager
def typing():
    has_left = threading.Event()

    def press_keys():
        while not has_left.wait(0.05):
            os.utime("console")

    (owner := threading.Thread(target=press_keys)).start()
    try:
        yield
    finally:
        has_left.set()
        owner.join()


def test_a_desktop_suspends_for_a_visit_and_vacates_for_a_stay(here):
    os.utime(write("console"), (0, 0))
    settings = ONLY_THE_CONSOLE.format(here=here)
    write("config", f"{settings}\nMaxSuspendTime = ifThenElse(TARGET.Patient, 1000, 1)")
    with personal_pool("--desktop", "--config", "config") as pool:
        pool.submit(f"+Patient = true\n{JOB}")
        until(lambda: lines("progress"), "the job to work")
        with typing():
            until(lambda: status(pool) == 7, "the job to be suspended")
            until(lambda: "stopped" in {job.status() for job in processes_with(str(here))}, "it to stop")
            count = len(lines("progress"))
        until(lambda: len(lines("progress")) > count + 2 and status(pool) == 2, "the job to go on")
        pool.empty_queue()

        Path("progress").unlink()
        cluster = pool.submit(f"+Patient = false\n{JOB}")
        until(lambda: lines("progress"), "the next job to work")
        with typing():
            until(lambda: status(pool) == 1, "the job to be vacated")
            reached = int(lines("progress")[-1])
            write("go")
            assert status(pool) == 1 and len(lines("starts")) == 2
        assert pool.settle(cluster)[0]["ExitCode"] == 0
        assert int(lines("starts")[2]) in (reached, reached + 1)


def test_reconfig_spares_a_job_and_down_saves_it(here):
    with personal_pool() as pool:
        cluster = pool.submit(JOB)
        until(lambda: lines("progress") and "executing" in Path("job.log").read_text(), "the job to work")
        write(pool.home / "config", "STARTD_ATTRS = Colour\nColour = 2")
        pool.run("reconfig")
        until(lambda: pool.client.machines("Colour == 2"), "the new ad")
        assert lines("starts") == ["0"]
        pool.run("down")
        write("go")
        pool.run("up")
        assert pool.settle(cluster)[0]["ExitCode"] == 0
        assert int(lines("starts")[1]) > 0
