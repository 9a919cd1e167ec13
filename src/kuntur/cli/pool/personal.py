"""The personal pool: a scheduler and a worker on this machine, in the background."""

import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress

from kuntur.cli.flags import Flag, Syntax
from kuntur.client import personal
from kuntur.client.pool import Pool, connect
from kuntur.errors import KunturError
from kuntur.protocol.signals import Signal
from kuntur.system.home import Home

POLL_SECONDS = 0.02
VACATE_SECONDS = 10.0
SAVE_SECONDS = 300.0
EXIT_SECONDS = 10.0
# The second signal kills the jobs that still run, but lets checkpoints be sent.
WORKER_STEPS = [
    (Signal.SIGTERM, VACATE_SECONDS),
    (Signal.SIGUSR1, SAVE_SECONDS),
    (Signal.SIGQUIT, EXIT_SECONDS),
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
    if personal.holder(home, "pool") and (cpus or config or arguments.has("desktop")):
        print(
            "The pool is already running. To change its settings, run `kuntur down` first.", file=sys.stderr
        )
    _start(home, cpus, config, desktop=arguments.has("desktop"))
    return 0


def ensure_pool() -> Pool:
    pool = connect()
    if personal.is_missing(pool):
        _start(Home.from_environment(), None, None)
        print("It keeps running until `kuntur down`.", file=sys.stderr)
    return pool


def _start(home: Home, cpus: int | None, config: str | None, *, desktop: bool = False) -> None:
    total = personal.start(home, _warn, cpus=cpus, config=config, desktop=desktop)
    print(f"The personal pool is up, with {total} CPU{'s' * (total != 1)}, in {home.path}.", file=sys.stderr)


def _warn(text: str) -> None:
    print(f"WARNING: {text}", file=sys.stderr)


def down(argv: list[str]) -> int:
    DOWN.parse(argv)
    home = Home.from_environment()
    # The supervisor goes first, so that it restarts nothing, and the scheduler last, to hear the worker out.
    stopped = [
        _stop(home, "pool", [(Signal.SIGKILL, EXIT_SECONDS)]),
        _stop(home, "worker", WORKER_STEPS),
        _stop(home.head, "worker", WORKER_STEPS),
        _stop(home, "scheduler", [(Signal.SIGTERM, EXIT_SECONDS)]),
        # The scheduler may have started another meanwhile, for the jobs that the first one gave back.
        _stop(home.head, "worker", WORKER_STEPS),
    ]
    print("The pool has stopped." if any(stopped) else f"No pool is running in {home.path}.", file=sys.stderr)
    return 0


def _stop(home: Home, role: str, steps: list[tuple[Signal, float]]) -> bool:
    if (pid := personal.holder(home, role)) is None:
        return False
    for number, seconds in (*steps, (Signal.SIGKILL, EXIT_SECONDS)):
        with suppress(ProcessLookupError):
            os.kill(pid, number)
            os.kill(pid, Signal.SIGCONT)
        if _wait(lambda: personal.holder(home, role) != pid, seconds):
            return True
    raise KunturError(f"The {role} (process {pid}) will not die. Is a file system hanging?")


def _wait(condition: Callable[[], bool], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(POLL_SECONDS)
    return True
