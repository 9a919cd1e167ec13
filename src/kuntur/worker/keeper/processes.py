"""Finds a run's processes on Linux, wherever they have gone.

Each run's processes carry a tag in their soft RLIMIT_LOCKS, which the kernel has long ignored. Children
inherit it, and it survives `setsid`, double forks and a cleared environment. The tag names the worker
too, so a worker that has restarted finds its old processes with no record of them.
"""

import os
import resource
import signal
import time
from contextlib import suppress
from typing import NamedTuple

RLIMIT_LOCKS = 10
RUN_BITS = 32
WORKER_BITS = 30
TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")
PAGE_KIB = os.sysconf("SC_PAGE_SIZE") // 1024


def boot_time() -> float:
    """Unlike the monotonic clock, this goes on while the machine sleeps."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


class Process(NamedTuple):
    """The CPU times include those of the children that it has waited for."""

    pid: int
    parent: int
    is_dead: bool
    user_seconds: float
    system_seconds: float
    resident_kib: int


def tag_for(worker: int, run: int) -> int:
    return (1 << WORKER_BITS | worker) << RUN_BITS | run % (1 << RUN_BITS)


def wear(tag: int) -> None:
    resource.setrlimit(RLIMIT_LOCKS, (tag, resource.getrlimit(RLIMIT_LOCKS)[1]))


def tag_of(pid: int) -> int | None:
    try:
        return resource.prlimit(pid, RLIMIT_LOCKS)[0]
    except ProcessLookupError:
        return None
    except PermissionError:
        pass  # It runs a set-id program, or belongs to somebody else.
    with suppress(OSError, ValueError, StopIteration), open(f"/proc/{pid}/limits", "rb") as limits:
        return int(next(line for line in limits if line.startswith(b"Max file locks")).split()[3])
    return None


def everything() -> list[Process]:
    found = []
    for name in os.listdir("/proc"):
        if name.isdigit():
            with suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb", buffering=0) as file:
                fields = file.read(2048).rpartition(b")")[2].split()
                user, system, their_user, their_system = (
                    int(ticks) / TICKS_PER_SECOND for ticks in fields[11:15]
                )
                # A process whose first thread has exited shows as a zombie while its others work on.
                is_dead = fields[0] in b"ZX" and int(fields[17]) <= 1
                resident = int(fields[21]) * PAGE_KIB
                found.append(
                    Process(
                        int(name), int(fields[1]), is_dead, user + their_user, system + their_system, resident
                    )
                )
    return found


def has_child(tag: int) -> bool:
    return any(process.parent == os.getpid() and tag_of(process.pid) == tag for process in everything())


def own_children() -> list[int]:
    """At least those of the first thread, which is the one that adopts orphans."""
    me = os.getpid()
    try:
        with open(f"/proc/self/task/{me}/children", "rb", buffering=0) as file:
            return [int(pid) for pid in file.readall().split()]
    except FileNotFoundError:
        return [process.pid for process in everything() if process.parent == me]


class Family:
    """Who descends from whom, at one moment."""

    def __init__(self) -> None:
        self.processes = {process.pid: process for process in everything()}
        self._children: dict[int, list[Process]] = {}
        for process in self.processes.values():
            self._children.setdefault(process.parent, []).append(process)

    def tree(self, root: int) -> list[Process]:
        members = [self.processes[root]] if root in self.processes else []
        for member in members:
            members += self._children.get(member.pid, ())
        return members


def kill(pid: int, number: int = signal.SIGKILL) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.kill(pid, number)


def kill_tagged(worker: int, runs: set[int] | None = None) -> int:
    """Kills these runs of a worker, or all of them, from outside. Returns how many processes it found."""
    ours = tag_for(worker, 0) >> RUN_BITS
    wanted = None if runs is None else {tag_for(worker, run) for run in runs}
    family = Family()
    doomed: set[int] = set()
    for pid in family.processes:
        tag = 0 if pid == os.getpid() else tag_of(pid) or 0
        if pid not in doomed and tag >> RUN_BITS == ours and (wanted is None or tag in wanted):
            doomed |= {member.pid for member in family.tree(pid) if not member.is_dead}
    for pid in doomed:
        kill(pid)
    return len(doomed)
