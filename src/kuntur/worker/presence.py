"""Tells whether the machine's owner is at it, and how much of its CPU goes to other things than jobs."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from kuntur.worker import native

CONSOLE_DEVICES = ("mouse", "console")
# Longer than a heartbeat, which is how often the jobs' CPU time is measured.
LOAD_PERIOD_SECONDS_MAX = 2.5
HIGH_LOAD = 0.5


class Presence:
    def __init__(self, console_devices: Sequence[str] = CONSOLE_DEVICES) -> None:
        self._senses = native.Senses(console_devices)
        self._load = Load()
        self._console_used = self._keyboard_used = -math.inf

    def read(self, job_cpu_seconds: float, now: float) -> dict[str, int | float]:
        """`job_cpu_seconds` is the sum over all jobs that there have been, and `now` a steady clock."""
        console, logins = self._senses.idle_seconds(now)
        # A terminal that has been closed no longer says when it was used, so we remember.
        self._console_used = max(self._console_used, now - console)
        self._keyboard_used = max(self._keyboard_used, self._console_used, now - logins)
        self._load.update(Reading(now, native.busy_seconds(), job_cpu_seconds))
        jobs, total = round(self._load.jobs, 2), round(self._load.jobs + self._load.others, 2)
        return {
            "KeyboardIdle": max(int(now - self._keyboard_used), 0),
            "ConsoleIdle": max(int(now - self._console_used), 0),
            "TotalLoadAvg": total,
            "TotalCondorLoadAvg": jobs,
            "LoadAvg": total,
            "CondorLoadAvg": jobs,
            "CpuBusyTime": int(now - self._load.last_calm),
        }


class Reading(NamedTuple):
    at: float
    busy_seconds: float
    job_seconds: float


class Load:
    """CPUs in use. The jobs' figure comes late and in steps, so a period ends when that figure moves.

    One period may still be charged with the CPU time of the next. So `others` moves only as far as two
    periods in a row agree.
    """

    def __init__(self) -> None:
        self.jobs = self.others = self.last_calm = 0.0
        self._began: Reading | None = None
        self._previous = 0.0

    def update(self, reading: Reading) -> None:
        began = self._began = self._began or reading
        seconds, jobs = reading.at - began.at, reading.job_seconds - began.job_seconds
        if seconds >= (0.5 if jobs else LOAD_PERIOD_SECONDS_MAX):
            busy = max(reading.busy_seconds - began.busy_seconds, 0.0) / seconds
            self.jobs = min(max(jobs, 0.0) / seconds, busy)
            low, high = sorted((self._previous, busy - self.jobs))
            self.others = min(max(self.others, low), high)
            self._began, self._previous = reading, busy - self.jobs
        if self.others < HIGH_LOAD:
            self.last_calm = reading.at
