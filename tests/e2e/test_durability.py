"""Whatever is killed, no acknowledged job is lost and no finished one runs again."""

import os
import random
import re
import resource
import sqlite3
import subprocess
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path
from threading import Event

import psutil
import pytest

from kuntur.store.schema import MIGRATIONS
from tests.support.pools import DEADLINE, KUNTUR, LivePool, script, until, write

JOBS_PER_CLUSTER = 20


@pytest.fixture
def stopped_pool(tmp_path, monkeypatch):
    """Its home has spaces and accents, and is too long for a socket's name."""
    monkeypatch.chdir(tmp_path)
    pool = LivePool(tmp_path / ("a löng name " * 10) / "home")
    yield pool
    pool.run("down")
    assert "Traceback" not in pool.logs(), pool.logs()


def logged(code):
    found = re.findall(rf"^{code} \((\d+)\.(\d+)\.000\) ", Path("job.log").read_text(), re.MULTILINE)
    return Counter(f"{int(cluster)}.{int(proc)}" for cluster, proc in found)


def is_dead(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def kill(*victims):
    for victim in victims:
        with suppress(psutil.NoSuchProcess):
            victim.kill()
    until(lambda: all(map(is_dead, victims)), "the victims to die")


@pytest.mark.parametrize(
    "roles",
    [["scheduler"] * 3, pytest.param(["lane", "courier", "porter"] * 2, marks=pytest.mark.lab)],
    ids=["scheduler", "file movers"],
)
def test_kills_under_load(own_pool, tmp_path, roles):
    pool, enough = own_pool, Event()
    script("work.sh", f"echo $1 >> {tmp_path}/runs; echo $1; head -c 100000 /dev/zero > result.$1")
    description = f"""executable = work.sh
        arguments = $(Cluster).$(Process)
        output = out.$(Cluster).$(Process)
        should_transfer_files = $(Item)
        queue {JOBS_PER_CLUSTER // 2} in YES NO"""

    def keep_submitting():
        clusters = [pool.submit(description)]
        while not enough.is_set():
            clusters.append(pool.submit(description))
        return clusters

    moments = random.Random(int(os.environ.get("KILL_SEED", "1")))
    write("job.log")
    with ThreadPoolExecutor(1) as background:
        submitter = background.submit(keep_submitting)
        try:
            for role in roles:
                ended = logged("005").total()
                until(lambda ended=ended: logged("005").total() > ended or submitter.done(), "progress")
                time.sleep(moments.uniform(0, 0.1))
                kill(until(lambda role=role: pool.process(role), f"a {role}"))
        finally:
            enough.set()
    once = Counter(f"{cluster}.{proc}" for cluster in submitter.result() for proc in range(JOBS_PER_CLUSTER))
    until(lambda: logged("005").total() >= len(once), "every job's end")

    assert pool.ads("q") == []
    history = pool.run("history", "-af", "ClusterId", "ProcId", "ExitCode").stdout.splitlines()
    assert Counter(history) == Counter(f"{job.replace('.', ' ')} 0" for job in once)
    assert Counter(Path("runs").read_text().split()) == once
    assert logged("000") == logged("001") == logged("005") == once
    assert re.fullmatch(r"(\d{3} \(.*\n([\t ].*\n|\n)*\.\.\.\n)*", Path("job.log").read_text())
    for job in once:
        assert (Path(f"out.{job}").read_text(), os.path.getsize(f"result.{job}")) == (f"{job}\n", 100_000)
    until(lambda: not list(Path().glob(".kuntur-*")), "the temporaries to go")
    until(lambda: not os.listdir(pool.home / "execute"), "the sandboxes to go")


@pytest.mark.lab
def test_up_twice_then_after_everything_is_killed_then_after_down(stopped_pool):
    pool = stopped_pool
    pool.run("up")
    scheduler = pool.process("scheduler")
    pool.run("up")
    assert pool.process("scheduler") == scheduler
    script(
        "work.sh",
        f"echo ran >> {os.getcwd()}/runs; until [ -e {os.getcwd()}/go ]; do sleep 0.05; done; : > done",
    )
    cluster = pool.submit("executable = work.sh\nshould_transfer_files = YES\nqueue")

    def everything_once_it_has_run(times):
        until(lambda: logged("001").total() == times == len(runs()), f"start {times}")
        return [pool.process("pool"), *pool.process("pool").children(recursive=True)]

    def runs():
        return Path("runs").read_text().split() if os.path.exists("runs") else []

    # The job's own processes are left for the next worker to find, where they can outlive their keeper.
    before = everything_once_it_has_run(1)
    daemons = [process for process in before if is_daemon(process)]
    for daemon in daemons:
        daemon.suspend()
    kill(*daemons)
    pool.run("up")
    after = everything_once_it_has_run(2)
    assert all(map(is_dead, before))

    pool.run("down")
    until(lambda: all(map(is_dead, after)), "the pool's processes to end")
    assert "No pool is running" in pool.run("q", check=False).stderr
    write("go")
    pool.run("up")
    (ad,) = pool.settle(cluster)
    assert (ad["ExitCode"], ad["NumJobStarts"], logged("005").total()) == (0, 3, 1) and os.path.exists("done")
    until(lambda: not os.listdir(pool.home / "execute"), "the sandboxes to go")


def is_daemon(process):
    with suppress(psutil.NoSuchProcess):
        return "-m" in process.cmdline()
    return False


def test_up_builds_the_schema_and_refuses_a_newer_one_by_name(stopped_pool):
    pool, store = stopped_pool, stopped_pool.home / "queue.sqlite"
    write(store)
    pool.run("up")
    pool.run("down")
    with closing(sqlite3.connect(store)) as db:
        assert db.execute("PRAGMA user_version").fetchone() == (len(MIGRATIONS),)
        db.execute("PRAGMA user_version = 999")
    before = store.read_bytes()

    refusal = pool.run("up", check=False)
    assert (
        refusal.returncode == 1 and f"{store} has schema version 999, from a newer Kuntur" in refusal.stderr
    )
    assert store.read_bytes() == before
    assert not any(pool.process(role) for role in ("pool", "scheduler", "worker"))


@pytest.mark.lab
def test_after_a_failed_commit_the_scheduler_says_why_and_exits(stopped_pool):
    pool, held = stopped_pool, "executable = /bin/true\nhold = true\nqueue"
    command = [*KUNTUR, "server"]
    with subprocess.Popen(command, env=os.environ | pool.env, stderr=subprocess.PIPE, text=True) as server:
        try:
            until((pool.home / "socket").exists, "the scheduler")
            cluster = pool.submit(held)
            full = (pool.home / "queue.sqlite-wal").stat().st_size
            resource.prlimit(server.pid, resource.RLIMIT_FSIZE, (full, full))
            assert pool.run("rm", cluster, check=False).returncode != 0
            last_words = server.communicate(timeout=DEADLINE)[1]
        finally:
            server.kill()
    assert server.returncode != 0 and "Traceback" not in last_words
    assert f"Cannot write to the store {pool.home}/queue.sqlite" in last_words

    pool.run("up")
    assert [(ad["ClusterId"], ad["JobStatus"]) for ad in pool.ads("q")] == [(cluster, 5)]
