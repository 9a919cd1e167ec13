"""What Linux shows of somebody who is using the machine."""

import math
import os
import re
import shutil
import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress

from kuntur.system.waits import read_proc
from kuntur.worker.keeper import processes

IDLE_HINT_SECONDS = 4.0

_INPUT_INTERRUPT = re.compile(rb"i8042|keyboard|mouse|\bi2c_hid|\b(?:ELAN|SYNA|MSFT)\w+:", re.IGNORECASE)


class Senses:
    """`console_devices` are paths, or names in /dev."""

    def __init__(self, console_devices: Sequence[str]) -> None:
        self._devices = [os.path.join("/dev", name) for name in console_devices]
        self._terminals = Terminals()
        self._interrupts = Interrupts()
        self._idle_hint = IdleHint()

    def idle_seconds(self, now: float) -> tuple[float, float]:
        """Of the console, and of all logins.

        Linux updates a terminal's access time only every 8 s, so one that is in use may seem that idle.
        """
        console = min(
            processes.boot_time(),
            self._interrupts.idle_seconds(),
            self._idle_hint.idle_seconds(now),
            *map(_unread_seconds, self._devices),
        )
        return console, self._terminals.idle_seconds()


class Terminals:
    """Those at which somebody is logged in: each controls a process that is not a job's.

    utmp would not do, since terminal windows do not enter themselves there and new systems have none.
    """

    def __init__(self) -> None:
        consoles = (f"/dev/{name}" for name in _list("/dev") if re.fullmatch(r"ttyS?[1-9]\d*|ttyS0", name))
        self._consoles = list(consoles)
        self._verdicts: dict[tuple[int, int, int], bool] = {}

    def idle_seconds(self) -> float:
        found = []
        for path in (*self._consoles, *(f"/dev/pts/{name}" for name in _list("/dev/pts"))):
            with suppress(OSError):
                status = os.stat(path)
                found.append((status.st_rdev, status.st_ctime_ns, status.st_atime_ns))
        # To look at every process is dear, so it is done only when a terminal is new or has been read.
        owners = set() if all(each in self._verdicts for each in found) else _owners_terminals()
        self._verdicts = {each: self._verdicts.get(each, each[0] in owners) for each in found}
        times = [read_at for (_, _, read_at), is_owners in self._verdicts.items() if is_owners]
        return time.time() - max(times) / 1e9 if times else math.inf


def _owners_terminals() -> set[int]:
    attached = (process for process in processes.everything() if process.terminal and not process.is_dead)
    return {process.terminal for process in attached if not processes.is_job(process.pid)}


class Interrupts:
    """Keyboards and pointers that have an interrupt of their own. USB ones share theirs with disks."""

    def __init__(self, table: str = "/proc/interrupts") -> None:
        self._table = table
        self._counts = self._read()
        self._changed = time.monotonic() if self._counts else -math.inf

    def idle_seconds(self) -> float:
        if self._counts and (counts := self._read()) not in (self._counts, []):
            self._counts, self._changed = counts, time.monotonic()
        return time.monotonic() - self._changed

    def _read(self) -> list[bytes]:
        with suppress(OSError), open(self._table, "rb") as table:
            return [line for line in table if _INPUT_INTERRUPT.search(line[-100:])]
        return []


class IdleHint:
    """What the desktop tells systemd-logind, which is all that can be known of USB devices without root."""

    def __init__(self, seat: str = "/run/systemd/seats/seat0") -> None:
        self._seat = seat
        self._program = shutil.which("loginctl")
        self._question: subprocess.Popen[bytes] | None = None
        self._next_question = self._used = -math.inf

    def idle_seconds(self, now: float) -> float:
        if self._question and self._question.poll() is not None:
            self._hear(self._question.communicate()[0])
            self._question = None
        if self._program and not self._question and now >= self._next_question:
            self._next_question = now + IDLE_HINT_SECONDS
            self._ask(self._program)
        return time.monotonic() - self._used

    def _ask(self, program: str) -> None:
        with suppress(OSError), open(self._seat, "rb") as seat:
            if b"\nACTIVE=" in seat.read():
                self._question = subprocess.Popen(
                    [program, "show-seat", "seat0", "-p", "IdleHint", "-p", "IdleSinceHintMonotonic"],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.DEVNULL,
                )

    def _hear(self, answer: bytes) -> None:
        # Some desktops never give the hint. Then it is "no" for ever, and has no time.
        if since := re.search(rb"IdleSinceHintMonotonic=([1-9]\d*)", answer):
            self._used = int(since[1]) / 1e6 if b"IdleHint=yes" in answer else time.monotonic()


def _list(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []


def _unread_seconds(path: str) -> float:
    try:
        return time.time() - os.stat(path).st_atime
    except OSError:
        return math.inf


def busy_seconds() -> float:
    """The CPU time that the whole machine has used."""
    ticks = [int(word) for word in read_proc("stat").split(maxsplit=8)[1:8]] or [0] * 7
    user, nice, system, _idle, _waiting, interrupts, soft_interrupts = ticks
    return (user + nice + system + interrupts + soft_interrupts) / processes.TICKS_PER_SECOND
