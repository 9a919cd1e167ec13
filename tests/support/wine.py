"""Kuntur on Windows CPython under Wine, which tests/support/setup/windows puts into build/lab/windows."""

import fcntl
import os
import shutil
import subprocess
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from tests.support.network import Daemon
from tests.support.pools import DEADLINE, until

LAB = Path(__file__).parents[2] / "build/lab/windows"
PYTHON = ["wine", str(LAB / "python/python.exe"), "-P"]
ENVIRONMENT = {
    "WINEPREFIX": str(LAB / "prefix"),
    "WINEDEBUG": "-all",
    "WINEDLLOVERRIDES": "mscoree,mshtml,winemenubuilder.exe=;winedbg.exe=d",
    "LC_ALL": "C.UTF-8",
    "DISPLAY": "",
    "PYTHONDONTWRITEBYTECODE": "",
}
# Wine's processes have no parent on Linux. They do inherit this variable there, even jobs.
MARK = "KUNTUR_TEST_MACHINE"


def on_windows(path):
    return "Z:" + str(path).replace("/", "\\")


def _quietly(*command):
    """Wine's services would hold any pipe open."""
    nothing = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    return subprocess.run(command, env=os.environ | ENVIRONMENT, timeout=2 * DEADLINE, **nothing).returncode


@contextmanager
def booted():
    """The first of pytest's processes boots the prefix, and the last shuts it down."""
    assert (LAB / "done").exists(), "run tests/support/setup/windows"
    with open(LAB / "door", "w") as door, open(LAB / "users", "w") as users:

        def is_alone():
            fcntl.flock(door, fcntl.LOCK_EX)
            with suppress(BlockingIOError):
                fcntl.flock(users, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return True
            return False

        if is_alone():
            _quietly("wineserver", "--kill")
            _quietly("wineserver", "--wait")
            assert _quietly("wineserver", "--persistent") == _quietly("wine", "wineboot") == 0
        fcntl.flock(users, fcntl.LOCK_SH)
        fcntl.flock(door, fcntl.LOCK_UN)
        try:
            yield
        finally:
            if is_alone():
                _quietly("wineserver", "--kill")
            fcntl.flock(users, fcntl.LOCK_UN)


def run(*command, env=None, check=True):
    result = subprocess.run(
        list(map(str, command)),
        env={name: value for name, value in os.environ.items() if name != "KUNTUR_HOME"}
        | ENVIRONMENT
        | (env or {}),
        input="",
        capture_output=True,
        text=True,
        errors="backslashreplace",
        timeout=2 * DEADLINE,
    )
    assert "Traceback" not in result.stderr, result.stderr
    assert not check or result.returncode == 0, f"{command}: {result.stdout}{result.stderr}"
    return result


class WindowsWorker(Daemon):
    def start(self):
        # Python there cannot use a file as its stderr.
        self.child = subprocess.Popen(
            [*PYTHON, "-m", "kuntur", *self.argv],
            env=os.environ
            | ENVIRONMENT
            | self.env
            | {"KUNTUR_HOME": on_windows(self.home), MARK: str(self.home)},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,
        )
        log = self.stderr.open("ab", buffering=0)
        threading.Thread(target=_copy, args=(self.child.stderr, log), daemon=True).start()

    def processes(self, word=None):
        """Those of this worker that are alive, and have this argument."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                words = " ".join(process.cmdline()).split()
                if words and word in (None, *words) and process.environ().get(MARK) == str(self.home):
                    found.append(process)
        return found

    def keeper(self):
        return until(lambda: self.processes("kuntur.worker.keeper.main"), "the keeper")[0]

    def power_off(self):
        for process in self.processes():
            with suppress(psutil.Error):
                process.kill()
        self.child.wait()

    def kill(self):
        self.power_off()


def _copy(source, target):
    with source, target:
        shutil.copyfileobj(source, target)


def start_workers(net, *names, env=None):
    invite = net.invite()
    workers = [
        WindowsWorker(net.folder / name, "worker", invite, "--name", name, "--cpus", 4, env=env)
        for name in names
    ]
    net.daemons += workers
    until(
        lambda: set(names) <= set(net.machines()) or any(each.child.poll() for each in workers),
        "the workers to join",
        3 * DEADLINE,
    )
    for worker in workers:
        assert worker.child.poll() is None, worker.said()
    return workers


@contextmanager
def started(*command, env=None):
    pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE) | {"stderr": subprocess.STDOUT}
    with subprocess.Popen(command, env=os.environ | ENVIRONMENT | (env or {}), text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()
