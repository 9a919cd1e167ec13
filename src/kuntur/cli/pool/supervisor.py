"""Keeps a personal pool's scheduler and worker running. They do not depend on it, and outlive it."""

import os
import signal
import subprocess
import sys
import time

from kuntur.system import children, locks
from kuntur.system.home import Home

CHECK_SECONDS = 0.1
PAUSE_SECONDS_MAX = 30.0
# A process that refuses to run so soon after `kuntur up` will refuse again, and the user is waiting.
START_UP_SECONDS = 30.0
EXIT_REFUSED = 1


class Role:
    def __init__(self, lock: str, *arguments: str) -> None:
        self._lock = lock
        self._command = children.command("kuntur", *arguments)
        self._started = self._pause = 0.0
        self.process: subprocess.Popen[bytes] | None = None

    def revive(self) -> None:
        """A process that an earlier supervisor started is known by its lock."""
        now = time.monotonic()
        if (self.process and self.process.poll() is None) or now < self._started + self._pause:
            return
        if locks.holder(self._lock) is None:
            failed_at_once = self.process is not None and (self.process.returncode or 0) > 0
            self._pause = min(2 * self._pause + 1, PAUSE_SECONDS_MAX) if failed_at_once else 0.0
            self._started, self.process = now, subprocess.Popen(self._command)

    def has_refused(self) -> bool:
        return self.process is not None and self.process.poll() == EXIT_REFUSED


def main() -> None:
    home = Home.from_environment()
    if not locks.acquire(home.lock("pool")):
        return
    config, *for_worker = sys.argv[1:]
    shared = ["--config", config] if config else []
    roles = [
        Role(home.lock("scheduler"), "server", "--quiet", *shared),
        Role(home.lock("worker"), "worker", "local", "--quiet", *shared, *for_worker),
    ]
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    settled_at = time.monotonic() + START_UP_SECONDS
    while os.path.exists(home.join("locks", "pool")):
        if time.monotonic() < settled_at and any(role.has_refused() for role in roles):
            break
        for role in roles:
            role.revive()
        time.sleep(CHECK_SECONDS)
    # The pool cannot start, or its home has been deleted and `kuntur down` can no longer find it.
    for role in reversed(roles):
        if role.process:
            role.process.terminate()
            role.process.wait()


if __name__ == "__main__":
    main()
