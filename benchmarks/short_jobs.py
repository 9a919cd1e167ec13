"""Measures Kuntur beside `xargs -P` in one run, through the commands that users type.

    python benchmarks/short_jobs.py [--jobs 5000] [--slots 4] [--rounds 3]

Everything is at its default: commits are synced, and each job has a sandbox, a lease and log entries.
"""

import argparse
import os
import platform
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil

from kuntur.system import locks

MILLION = 1_000_000


def timed(*command: str, stdin: str = "") -> float:
    began = time.perf_counter()
    subprocess.run(command, input=stdin, text=True, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - began


def kuntur(*arguments: str, stdin: str = "") -> float:
    return timed(sys.executable, "-P", "-m", "kuntur", *arguments, stdin=stdin)


def cpu_by_process(home: Path) -> Counter[str]:
    """Seconds of CPU so far. The keeper's children are the jobs, from their fork on."""
    used: Counter[str] = Counter()
    for role in ("scheduler", "worker"):
        top = psutil.Process(locks.holder(str(home / "locks" / role)))
        for process in (top, *top.children(recursive=True)):
            name = role if process == top else process.cmdline()[3].split(".")[-2]
            times = process.cpu_times()
            used[name] += times.user + times.system
            if name == "keeper":
                used["jobs"] += times.children_user + times.children_system
    return used


def short_jobs(home: Path, jobs: int, slots: int, rounds: int) -> None:
    before, ratios = cpu_by_process(home), []
    for number in range(rounds):
        floor = timed("xargs", f"-P{slots}", "-n1", "/bin/true", stdin="x\n" * jobs)
        log = Path(f"short.{number}.log")
        ours = kuntur("submit", "-terse", "-", stdin=f"executable = /bin/true\nlog = {log}\nqueue {jobs}\n")
        ours += kuntur("wait", str(log))
        if (finished := log.read_text().count("(return value 0)")) != jobs:
            sys.exit(f"Only {finished} of {jobs} jobs succeeded.")
        ratios.append(floor / ours)
        print(f"  xargs {jobs / floor:6.0f}/s   kuntur {jobs / ours:6.0f}/s   ratio {ratios[-1]:.2f}")
    print(f"  median ratio {statistics.median(ratios):.2f}")
    used = cpu_by_process(home) - before
    shares = (f"{name} {seconds / jobs / rounds * 1000:.2f}" for name, seconds in used.most_common())
    print(f"  ms of CPU a job: {', '.join(shares)}")


def big_submission(rounds: int) -> None:
    description = (
        "executable = /bin/true\narguments = $(Process)\noutput = out.$(Process)\nlog = big.log\n"
        f"queue {MILLION}\n"
    )
    for _ in range(rounds):
        floor = timed(sys.executable, "-c", "pass")
        submit, listing = kuntur("submit", "-terse", "-", stdin=description), kuntur("q")
        removal = kuntur("rm", "-all")
        print(
            f"  submit {submit:.2f} s   q {listing:.2f} s   rm {removal:.2f} s   (bare Python {floor:.2f} s)"
        )
        kuntur("wait", "big.log")
        Path("big.log").unlink()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in (("jobs", 5000), ("slots", 4), ("rounds", 3)):
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    print(
        f"{os.cpu_count()} cores, {platform.machine()}, "
        f"Python {platform.python_version()}, uid {os.geteuid()}"
    )
    with tempfile.TemporaryDirectory(prefix="kuntur-bench-") as folder:
        os.chdir(folder)
        os.environ["KUNTUR_HOME"] = str(home := Path(folder, "home"))
        kuntur("up", "--cpus", str(options.slots))
        try:
            print(f"{options.jobs} /bin/true jobs on {options.slots} slots, from submit to the end of wait:")
            short_jobs(home, options.jobs, options.slots, options.rounds)
            print(f"queue {MILLION}, with a job log:")
            big_submission(options.rounds)
        finally:
            kuntur("down")


if __name__ == "__main__":
    main()
