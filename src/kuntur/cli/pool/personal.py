"""The personal pool: a scheduler and a worker on this machine, in the background."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress

from kuntur.cli.flags import Flag, Syntax
from kuntur.client.connection import Connection, NoPool
from kuntur.client.pool import Pool, connect
from kuntur.errors import KunturError
from kuntur.system import children, locks
from kuntur.system.home import Home

READY_SECONDS = 120.0
POLL_SECONDS = 0.02
VACATE_SECONDS = 10.0
SAVE_SECONDS = 300.0
EXIT_SECONDS = 10.0
# The second signal kills the jobs that still run, but lets checkpoints be sent.
WORKER_STEPS = [
    (signal.SIGTERM, VACATE_SECONDS),
    (signal.SIGUSR1, SAVE_SECONDS),
    (signal.SIGQUIT, EXIT_SECONDS),
]

CPUS = Flag("cpus", "N", "Offer N CPUs (default: NUM_CPUS, or all of this machine's)")
CONFIG = Flag("config", "FILE", "Read this file after KUNTUR_HOME/config")
DESKTOP = Flag("desktop", "", "Run jobs only while nobody else is using this machine")
UP = Syntax(
    "up",
    "",
    "Starts the personal pool in the background, and returns when it is ready.\n"
    "Its state, socket and logs are in the folder that KUNTUR_HOME names.",
    [CPUS, DESKTOP, CONFIG],
    ["kuntur up", "kuntur up --cpus 4 --config pool.config"],
)
DOWN = Syntax(
    "down",
    "",
    f"Stops the personal pool. Running jobs get their kill signal and {VACATE_SECONDS:.0f} seconds to exit.\n"
    "Their checkpoints are saved. They stay in the queue, and start again after `kuntur up`.",
    examples=["kuntur down"],
)


def up(argv: list[str]) -> int:
    arguments = UP.parse(argv)
    home = Home.from_environment()
    cpus, config = arguments.integer("cpus", least=1, most=1 << 20), arguments.value("config")
    if _holder(home, "pool") and (cpus or config or arguments.has("desktop")):
        print(
            "The pool is already running. To change its settings, run `kuntur down` first.", file=sys.stderr
        )
    _start(home, cpus, config, desktop=arguments.has("desktop"))
    return 0


def ensure_pool() -> Pool:
    pool = connect()
    try:
        pool.info()
    except NoPool:
        if pool.connection.home is None:
            raise
        _start(pool.connection.home, None, None)
        print("It keeps running until `kuntur down`.", file=sys.stderr)
    return pool


def _start(home: Home, cpus: int | None, config: str | None, *, desktop: bool = False) -> None:
    from kuntur.settings import load_settings

    for warning in load_settings(home, config, desktop=desktop).warnings:
        print(f"WARNING: {warning}", file=sys.stderr)
    for_worker = [*(["--cpus", str(cpus)] if cpus else []), *(["--desktop"] if desktop else [])]
    config = os.path.abspath(config) if config else ""
    supervisor = None
    if not _holder(home, "pool"):
        with open(home.log("pool"), "wb") as log:
            supervisor = subprocess.Popen(
                children.command("kuntur.cli.pool.supervisor", config, *for_worker),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd="/",
                env={**os.environ, "KUNTUR_HOME": home.path},
                start_new_session=True,
            )
    deadline = time.monotonic() + READY_SECONDS
    while not (machines := _machines(home)):
        has_failed = (supervisor is None or supervisor.poll() is not None) and not _holder(home, "pool")
        if has_failed or time.monotonic() > deadline:
            raise KunturError(f"The pool did not start. {_last_words(home)}")
        time.sleep(POLL_SECONDS)
    total = sum(int(float(ad["TotalCpus"])) for ad in machines)
    print(f"The personal pool is up, with {total} CPU{'s' * (total != 1)}, in {home.path}.", file=sys.stderr)


def _machines(home: Home) -> list[dict[str, str]]:
    try:
        return Pool(Connection.to_home(home, patience=0)).machines("PartitionableSlot")
    except NoPool:
        return []


def _last_words(home: Home) -> str:
    with open(home.log("pool"), errors="replace") as log:
        errors = [line.strip().removeprefix("ERROR: ") for line in log if line.startswith("ERROR: ")]
    return errors[-1] if errors else f"See the logs in {home.join('log')}."


def down(argv: list[str]) -> int:
    DOWN.parse(argv)
    home = Home.from_environment()
    # The supervisor goes first, so that it restarts nothing, and the scheduler last, to hear the worker out.
    stopped = [
        _stop(home, "pool", [(signal.SIGKILL, EXIT_SECONDS)]),
        _stop(home, "worker", WORKER_STEPS),
        _stop(home.head, "worker", WORKER_STEPS),
        _stop(home, "scheduler", [(signal.SIGTERM, EXIT_SECONDS)]),
    ]
    print("The pool has stopped." if any(stopped) else f"No pool is running in {home.path}.", file=sys.stderr)
    return 0


def _holder(home: Home, role: str) -> int | None:
    pid = locks.holder(home.join("locks", role))
    if pid is not None and pid <= 0:
        raise KunturError(f"The pool in {home.path} runs on another machine or in a container. Go there.")
    return pid


def _stop(home: Home, role: str, steps: list[tuple[signal.Signals, float]]) -> bool:
    if (pid := _holder(home, role)) is None:
        return False
    for number, seconds in (*steps, (signal.SIGKILL, EXIT_SECONDS)):
        with suppress(ProcessLookupError):
            os.kill(pid, number)
            os.kill(pid, signal.SIGCONT)
        if _wait(lambda: _holder(home, role) != pid, seconds):
            return True
    raise KunturError(f"The {role} (process {pid}) will not die. Is a file system hanging?")


def _wait(condition: Callable[[], bool], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(POLL_SECONDS)
    return True
