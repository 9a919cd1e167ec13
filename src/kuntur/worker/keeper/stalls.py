"""Notices that a run waits for a file system, and names the path without touching that one."""

import os
from collections.abc import Iterator
from contextlib import suppress

from kuntur.protocol.keeper import Program
from kuntur.protocol.link import Stall
from kuntur.system import mounts, waits
from kuntur.worker.keeper import processes
from kuntur.worker.keeper.errands import Errand
from kuntur.worker.keeper.processes import Process

# A start is first looked at when it is a second old.
START_SECONDS = 1.0
CALL_SECONDS = 10.0
PATH_BYTES_MAX = 4096
AT_FDCWD = -100 % (1 << 32)
DESCRIPTORS_MAX = 1 << 20
# These may wait for a lock, which is no fault of the file system: fcntl and flock.
LOCK_CALLS = {"x86_64": (72, 73), "aarch64": (25, 32), "ppc64le": (55, 143)}.get(os.uname().machine, ())


class Wait:
    """One thread's stay in one call. It has moved on if it has been given the CPU since."""

    def __init__(self, since: float, switches: int) -> None:
        self.since = since
        self.switches = switches
        self.naming: Errand[tuple[bytes, bytes]] | None = None


class Watch:
    def __init__(self, run: int, program: Program) -> None:
        self.stall: Stall | None = None
        self._run = run
        self._program = program
        self._waits: dict[int, Wait] = {}

    def sample(self, members: list[Process], now: float, *, is_starting: bool, is_killed: bool) -> None:
        earlier, self._waits = self._waits, {}
        for member in members:
            for thread in processes.threads_of(member):
                if self._is_waiting(thread, is_starting):
                    self._waits[thread] = self._follow(thread, earlier.get(thread), now)
        self.stall = None
        if not self._waits:
            return
        thread, wait = min(self._waits.items(), key=lambda each: each[1].since)
        seconds = now - wait.since
        if is_new := seconds > 0 and wait.naming is None:
            wait.naming = Errand(lambda: _locate(thread, members, self._program))
        is_doomed = is_killed and all(map(processes.is_doomed, members))
        patience = 0 if is_doomed else START_SECONDS if is_starting else CALL_SECONDS
        if (named := wait.naming and wait.naming.result) and seconds >= patience:
            self.stall = Stall(*named, seconds, self._run, is_doomed)
        elif wait.naming and not is_new and seconds >= patience:
            directory = self._program.directory[:PATH_BYTES_MAX]
            self.stall = Stall(directory, directory, seconds, self._run, is_doomed)

    def _is_waiting(self, thread: int, is_starting: bool) -> bool:
        if waits.is_on_file_system(thread):
            call = waits.read_proc(f"{thread}/syscall").split()[:1]
            return not any(call == [b"%d" % number] for number in LOCK_CALLS)
        # Before its program runs, a process has nothing to sleep on but its files.
        return is_starting and waits.state(thread) == b"S"

    def _follow(self, thread: int, wait: Wait | None, now: float) -> Wait:
        switches = waits.switches(thread)
        # A signal wakes it once, only for it to go on waiting.
        if wait and switches - wait.switches <= (self.stall is not None):
            wait.switches = switches
            return wait
        return Wait(now, switches)


def _locate(thread: int, members: list[Process], program: Program) -> tuple[bytes, bytes]:
    """The path, and what is unlikely to answer because of it."""
    table = mounts.Table(thread)
    # A close has already given up its descriptor, and a page fault has none.
    guesses = (path for path in _paths_in_use(members, program) if table.is_remote(path))
    path = os.path.normpath(_path_in_call(thread) or next(guesses, program.directory))[:PATH_BYTES_MAX]
    # Naming the link keeps all the jobs that go through it from trying, one after another.
    if waits.is_on_server(thread) and (way := mounts.follow_to_server(path, table)) and way.mount != b"/":
        return path, way.gate(path) or path
    mount = table.mount_of(path)
    # A named pipe or a device that merely waits for its other end says nothing of its mount.
    return path, mount if mount != b"/" and waits.is_on_file_system(thread) else path


def _paths_in_use(members: list[Process], program: Program) -> Iterator[bytes]:
    for member in members:
        with suppress(OSError):
            for name in os.listdir(folder := b"/proc/%d/fd/" % member.pid):
                with suppress(OSError):
                    if (target := os.readlink(folder + name)).startswith(b"/"):
                        yield target
    for path in (program.stdout, program.stderr, program.directory, program.stdin, program.path):
        yield os.path.join(program.directory, path)


def _path_in_call(thread: int) -> bytes | None:
    """Calls on files begin with a descriptor, a path, or AT_FDCWD and a path, on every processor."""
    words = waits.read_proc(f"{thread}/syscall").split()
    if len(words) < 9:
        return None  # It is in no call, but in a page fault.
    first, second = int(words[1], 16), int(words[2], 16)
    with suppress(OSError, ValueError, OverflowError):
        if first < DESCRIPTORS_MAX:
            target = os.readlink(b"/proc/%d/fd/%d" % (thread, first)).removesuffix(b" (deleted)")
            return target if target.startswith(b"/") else None
        with open(f"/proc/{thread}/mem", "rb", buffering=0) as memory:
            address = second if first % (1 << 32) == AT_FDCWD else first
            name = os.pread(memory.fileno(), PATH_BYTES_MAX, address).partition(b"\0")[0]
        if name and min(name) >= ord(" "):
            return os.path.join(os.readlink(b"/proc/%d/cwd" % thread), name)
    return None
