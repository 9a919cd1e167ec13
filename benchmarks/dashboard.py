"""Times the dashboard's pages in huge pools, against the same pages in a pool of one job.

    python benchmarks/dashboard.py [--rounds 9]

The stores are written directly, since running 100,000 jobs would take most of the time.
"""

import argparse
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable

from kuntur.protocol.joblog import Exit
from kuntur.protocol.jobs import PROC_MARK, ClusterSpec, Column, JobBlock, Status
from kuntur.protocol.link import Hold, Usage
from kuntur.protocol.records import Changes, ClusterRecord, Counters, Span
from kuntur.store.sqlite import Store, statements_for
from kuntur.system import accounts
from kuntur.system.home import Home

NOW = int(time.time())
AD = {
    "Cmd": '"/bin/true"',
    "RequestCpus": "1",
    "RequestMemory": "512",
    "RequestDisk": "1024",
    "Requirements": "false",
}
PAGES = {
    "overview": "/",
    "batches": "/batches",
    "search": "/batches?text=absent",
    "batch": "/batches/1",
    "failed": "/batches/1?standing=failed",
    "job": "/jobs/1.0",
    "machines": "/machines",
}


def cluster(number: int, jobs: int) -> ClusterRecord:
    block = JobBlock(0, jobs, columns={"Arguments": Column([f'"--seed {PROC_MARK}"'])})
    return ClusterRecord(ClusterSpec(number, AD, [block]), accounts.name_of(os.geteuid()), NOW - 9000)


def idle(jobs: int) -> Changes:
    return Changes(
        Counters(1), clusters=[cluster(1, jobs)], spans={(1, jobs): Span(1, 0, jobs, Status.IDLE, NOW)}
    )


def clusters(count: int) -> Changes:
    """Every other one is held."""
    changes = Changes(Counters(count), clusters=[cluster(number, 10) for number in range(1, count + 1)])
    for number in range(1, count + 1):
        hold = None if number % 2 else Hold(f"input {number} is missing", 13, 2)
        changes.spans[number, 10] = Span(number, 0, 10, Status.HELD if hold else Status.IDLE, NOW, hold=hold)
    return changes


def finished(jobs: int) -> Changes:
    chance, changes = random.Random(1), Changes(Counters(1), clusters=[cluster(1, jobs)])
    for proc in range(jobs):
        span = Span(1, proc, proc + 1, Status.COMPLETED, NOW, runs=1, starts=1, current_start=NOW - 900)
        span.exit, span.last_host = Exit(int(proc % 500 == 499)), "slot1_1@node"
        span.last_wall_seconds = chance.lognormvariate(5.5, 0.4)
        span.usage = Usage(resident_kib=int(abs(chance.gauss(300, 50))) << 10)
        changes.history.append(span)
    changes.failures[1] = jobs // 500
    return changes


POOLS: dict[str, Callable[[], Changes]] = {
    "one job": lambda: idle(1),
    "1,000,000 queued": lambda: idle(1_000_000),
    "100,000 clusters": lambda: clusters(100_000),
    "100,000 finished": lambda: finished(100_000),
}


def kuntur(home: Home, *arguments: str) -> str:
    command = [sys.executable, "-P", "-m", "kuntur", *arguments]
    environment = {**os.environ, "KUNTUR_HOME": home.path, "KUNTUR_POOL": ""}
    return subprocess.run(command, env=environment, check=True, capture_output=True, text=True).stdout


def measure(changes: Changes, rounds: int) -> dict[str, float]:
    """The median seconds of each page."""
    with tempfile.TemporaryDirectory() as folder:
        home = Home(folder)
        store = Store(home.store)
        store.migrate()
        store.commit(statements_for(changes))
        store.close()
        try:
            kuntur(home, "up", "--cpus", "1")
            browser = urllib.request.build_opener(
                urllib.request.ProxyHandler({}), urllib.request.HTTPCookieProcessor()
            )
            base = browser.open(kuntur(home, "web").strip()).url.rstrip("/")

            def timed(path: str) -> float:
                began = time.perf_counter()
                browser.open(base + path).read()
                return time.perf_counter() - began

            samples = [{name: timed(path) for name, path in PAGES.items()} for _ in range(rounds)]
            return {name: statistics.median(sample[name] for sample in samples) for name in PAGES}
        finally:
            kuntur(home, "down")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=9)
    rounds, floor = parser.parse_args().rounds, None
    print(f"{'ms (ratio)':18}" + "".join(f"{name:>14}" for name in PAGES))
    for title, make in POOLS.items():
        times = measure(make(), rounds)
        floor = floor or times
        cells = (f"{1000 * times[name]:.0f} ({times[name] / floor[name]:.1f})" for name in PAGES)
        print(f"{title:18}" + "".join(f"{cell:>14}" for cell in cells), flush=True)


if __name__ == "__main__":
    main()
