"""Looks at a job's files from a child process, which can be left behind if a file system hangs.

A thread would not do: one that is stuck in the kernel keeps its whole process from exiting.
"""

import marshal
import mmap
import os
import select
import signal
import socket
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, NoReturn

from kuntur.language.host import FileFacts, Host, Unanswered
from kuntur.language.mistakes import BadValue
from kuntur.system import mounts, waits

# This keeps a submission well under a second.
SERVER_PATIENCE_SECONDS = 0.28
# A busy disk often takes longer than that, and seldom hangs.
DISK_PATIENCE_SECONDS = 5.0
GLANCE_MILLISECONDS = 10
LINKS_MAX = 40

Call = tuple[Any, ...]
"""A method of Host or one of `_LOOKS`, a path, and further arguments."""


class Lookout(Host):
    """Raises Unanswered for the paths on a mount that has hung. `silent` has the first of each such mount."""

    def __init__(self, host: Host) -> None:
        super().__init__(cwd=host.cwd, environ=host.environ)
        self.silent: dict[bytes, str] = {}
        self._hung: set[str] = set()
        self._host = host
        self._child: _Child | None = None
        self._answers: dict[Call, tuple[bool, Any]] = {}
        self._mount_points = self._remote_points = frozenset[bytes]()

    def close(self) -> None:
        if self._child:
            self._child.end()
            self._child = None

    def forget(self, *, hangs_too: bool) -> None:
        """For one that lives long: files come and go, and file systems recover."""
        self._answers.clear()
        if hangs_too:
            self.silent.clear()
            self._hung.clear()

    def foresee(self, method: str, paths: Iterable[str]) -> None:
        self._ask([(method, path) for path in dict.fromkeys(paths) if (method, path) not in self._answers])

    def examine(self, path: str) -> FileFacts | None:
        facts = self._answer("examine", path)
        return facts and FileFacts(*facts)

    def measure_tree(self, directory: str, entries_max: int) -> tuple[int, int]:
        size, seen = self._answer("measure_tree", directory, entries_max)
        return size, seen

    def first_line(self, path: str) -> bytes:
        return bytes(self._answer("first_line", path))

    def create(self, path: str) -> None:
        self._answer("create", path)

    def tail(self, path: str, size: int) -> bytes | str:
        """The end of a plain file, or else why not."""
        tail: bytes | str = self._answer("tail", self._absolute(path), size)
        return tail

    def real_path(self, path: str) -> str:
        return str(self._answer("real_path", self._absolute(path)))

    def _answer(self, *call: Any) -> Any:
        if call not in self._answers:
            self._ask([call])
        if call not in self._answers:
            raise Unanswered
        has_failed, value = self._answers[call]
        if has_failed:
            raise BadValue(*value)
        return value

    def _ask(self, calls: list[Call]) -> None:
        while calls := [call for call in calls if not self.silent or not self._is_silent(call[1])]:
            try:
                self._child = self._child or _Child(self._host)
                answers = self._child.ask(calls, self._has_hung)
            except OSError:  # There is no fork here, or no room for another process.
                self.close()
                answers = _perform(self._host, calls, memoryview(bytearray(4)).cast("I"))
            if answers is not None:
                self._answers.update(zip(calls, answers, strict=False))
                return
            self.close()

    def _is_silent(self, path: str) -> bool:
        return path in self._hung or self._mount(path) in self.silent

    def _has_hung(self, path: str, seconds: float, is_on_server: bool) -> bool:
        if seconds < SERVER_PATIENCE_SECONDS:
            return False
        table = mounts.read_table()
        self._mount_points, self._remote_points = (
            mounts.parse_mount_points(table),
            mounts.parse_remote_points(table),
        )
        mount = self._mount(path, may_follow_links=is_on_server)
        if not is_on_server and mount not in self._remote_points and seconds < DISK_PATIENCE_SECONDS:
            return False
        self._hung.add(path)
        self.silent[mount] = os.path.join(self.cwd, path)
        return True

    def _mount(self, path: str, *, may_follow_links: bool = True) -> bytes:
        """Follows symbolic links only while they are on a local disk that has not hung."""
        here, ahead = b"/", os.fsencode(self._absolute(path)).split(b"/")[::-1]
        links_left = LINKS_MAX if may_follow_links else 0
        while ahead:
            here = os.path.normpath(os.path.join(here, ahead.pop()))
            mount = mounts.mount_of(here, self._mount_points)
            if links_left and mount not in self._remote_points and mount not in self.silent:
                with suppress(OSError, ValueError):
                    target = os.readlink(here)
                    here = b"/" if target.startswith(b"/") else os.path.dirname(here)
                    ahead += target.split(b"/")[::-1]
                    links_left -= 1
        return mounts.mount_of(here, self._mount_points)


class _Child:
    def __init__(self, host: Host) -> None:
        if sys.platform != "linux":
            raise OSError("there is no way to tell a hang")
        self._is_busy = False
        self._position = memoryview(mmap.mmap(-1, 4)).cast("I")
        self._line, theirs = socket.socketpair()
        with theirs:
            self._pid = os.fork()
            if self._pid == 0:
                _serve(host, theirs.fileno(), self._position)

    def ask(self, calls: list[Call], has_hung: Callable[[str, float, bool], bool]) -> list[Any] | None:
        """None if it hangs. A child that only lacks the CPU is waited for, however long that takes."""
        self._position[0] = 0
        self._line.sendall(_framed(calls), socket.MSG_NOSIGNAL)
        self._is_busy = True
        poller = select.poll()
        poller.register(self._line, select.POLLIN)
        progress, since = -1, 0.0
        while not poller.poll(GLANCE_MILLISECONDS):
            now, switches = time.monotonic(), waits.switches(self._pid)
            if switches != progress or not waits.is_on_file_system(self._pid):
                progress, since = switches, now
            elif has_hung(calls[self._position[0]][1], now - since, waits.is_on_server(self._pid)):
                return None
        self._is_busy = False
        return _receive(self._line.fileno())

    def end(self) -> None:
        with suppress(ProcessLookupError, ChildProcessError):
            os.kill(self._pid, signal.SIGKILL)
            os.waitpid(self._pid, os.WNOHANG if self._is_busy else 0)
        self._line.close()


def _serve(host: Host, line: int, position: memoryview) -> NoReturn:
    try:
        # Whoever reads our parent's output would wait for as long as we held it open.
        os.closerange(0, line)
        os.closerange(line + 1, os.sysconf("SC_OPEN_MAX"))
        os.chdir("/")
        for _ in range(3):
            os.open(os.devnull, os.O_RDWR)  # A job may name /dev/stdout.
        while True:
            data = memoryview(_framed(_perform(host, _receive(line), position)))
            while data:
                data = data[os.write(line, data) :]
    finally:
        os._exit(0)


def _tail(path: str, size: int) -> bytes | str:
    # Opening anything but a plain file could block.
    if not os.path.isfile(path):
        return "not written"
    try:
        with open(path, "rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - size))
            return file.read(size)
    except OSError as error:
        return error.strerror or "unreadable"


_LOOKS: dict[str, Callable[..., Any]] = {"tail": _tail, "real_path": os.path.realpath}


def _perform(host: Host, calls: list[Call], position: memoryview) -> list[tuple[bool, Any]]:
    """Stops at the first refusal."""
    answers: list[tuple[bool, Any]] = []
    for position[0], (method, *arguments) in enumerate(calls):
        try:
            value = (_LOOKS.get(method) or getattr(host, method))(*arguments)
        except BadValue as mistake:
            return [*answers, (True, (mistake.cause, mistake.remedy))]
        answers.append((False, tuple(value) if isinstance(value, tuple) else value))
    return answers


def _framed(items: list[Any]) -> bytes:
    data = marshal.dumps(items)
    return len(data).to_bytes(4) + data


def _receive(line: int) -> list[Any]:
    data = bytearray()
    while len(data) < 4 + int.from_bytes(data[:4]):
        if not (more := os.read(line, 1 << 16)):
            raise BrokenPipeError
        data += more
    return list(marshal.loads(data[4:]))
