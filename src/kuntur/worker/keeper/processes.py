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
    state: bytes
    parent: int
    group: int
    session: int
    terminal: int
    threads: int
    started: int
    user_seconds: float
    system_seconds: float
    resident_kib: int

    @property
    def is_dead(self) -> bool:
        """A process whose first thread has exited shows as a zombie while its others work on."""
        return self.state in b"ZX" and self.threads <= 1

    @property
    def identity(self) -> tuple[int, int]:
        """Unlike a pid, this is not used again."""
        return self.pid, self.started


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


def is_job(pid: int) -> bool:
    """Of any worker."""
    return (tag_of(pid) or 0) >> (WORKER_BITS + RUN_BITS) == 1


def read_proc(name: str) -> bytes:
    """The start of a file in /proc, or nothing if its process is gone or is not ours to look at."""
    try:
        descriptor = os.open(f"/proc/{name}", os.O_RDONLY)
        try:
            return os.read(descriptor, 4096)
        finally:
            os.close(descriptor)
    except OSError:
        return b""


def _stat(name: str) -> list[bytes]:
    return read_proc(f"{name}/stat").rpartition(b")")[2].split()


def look_up(pid: int) -> Process | None:
    if not (fields := _stat(str(pid))):
        return None
    user, system, their_user, their_system = (int(ticks) / TICKS_PER_SECOND for ticks in fields[11:15])
    return Process(
        pid=pid,
        state=fields[0],
        parent=int(fields[1]),
        group=int(fields[2]),
        session=int(fields[3]),
        terminal=int(fields[4]),
        threads=int(fields[17]),
        started=int(fields[19]),
        user_seconds=user + their_user,
        system_seconds=system + their_system,
        resident_kib=int(fields[21]) * PAGE_KIB,
    )


def everything() -> list[Process]:
    return [found for name in os.listdir("/proc") if name.isdigit() and (found := look_up(int(name)))]


def thread_states(process: Process) -> dict[int, bytes]:
    if process.threads <= 1:
        return {process.pid: process.state}
    try:
        names = os.listdir(f"/proc/{process.pid}/task")
    except OSError:
        return {}
    return {int(name): fields[0] for name in names if (fields := _stat(f"{process.pid}/task/{name}"))}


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
