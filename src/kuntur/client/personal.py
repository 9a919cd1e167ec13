"""Starts the personal pool: a scheduler and a worker on this machine, in the background."""

import os
import subprocess
import time
from collections.abc import Callable

from kuntur.client.connection import Connection, NoPool
from kuntur.client.pool import Pool
from kuntur.errors import KunturError
from kuntur.system import children, locks
from kuntur.system.home import Home

SUPERVISOR = "kuntur.cli.pool.supervisor"
READY_SECONDS = 120.0
POLL_SECONDS = 0.02


def is_missing(pool: Pool) -> bool:
    """Whether there is a pool to start. Raises NoPool for a remote one that does not answer."""
    try:
        pool.info()
    except NoPool:
        if pool.connection.home is None:
            raise
        return True
    return False


def start(
    home: Home,
    warn: Callable[[str], None],
    *,
    cpus: int | None = None,
    config: str | None = None,
    desktop: bool = False,
) -> int:
    """Returns the number of CPUs, once the pool is ready. One that is running is left as it is."""
    from kuntur.settings import load_settings

    for warning in load_settings(home, config, desktop=desktop).warnings:
        warn(warning)
    for_worker = [*(["--cpus", str(cpus)] if cpus else []), *(["--desktop"] if desktop else [])]
    config = os.path.abspath(config) if config else ""
    supervisor = None
    if not holder(home, "pool"):
        with open(home.log("pool"), "wb") as log:
            supervisor = subprocess.Popen(
                children.command(SUPERVISOR, config, *for_worker),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd="/",
                env={**os.environ, "KUNTUR_HOME": home.path},
                start_new_session=True,
            )
    deadline = time.monotonic() + READY_SECONDS
    while not (machines := _machines(home)):
        has_failed = (supervisor is None or supervisor.poll() is not None) and not holder(home, "pool")
        if has_failed or time.monotonic() > deadline:
            raise KunturError(f"The pool did not start. {_last_words(home)}")
        time.sleep(POLL_SECONDS)
    return sum(int(float(ad["TotalCpus"])) for ad in machines)


def _machines(home: Home) -> list[dict[str, str]]:
    try:
        return Pool(Connection.to_home(home, patience=0)).machines("PartitionableSlot")
    except NoPool:
        return []


def _last_words(home: Home) -> str:
    with open(home.log("pool"), errors="replace") as log:
        errors = [line.strip().removeprefix("ERROR: ") for line in log if line.startswith("ERROR: ")]
    return errors[-1] if errors else f"See the logs in {home.join('log')}."


def holder(home: Home, role: str) -> int | None:
    pid = locks.holder(home.join("locks", role))
    if pid is not None and pid <= 0:
        raise KunturError(f"The pool in {home.path} runs on another machine or in a container. Go there.")
    return pid
