"""Finds a process of a run that could write to one of some files, without touching any other file."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from kuntur.protocol.porter import Look, Stamp
from kuntur.worker.keeper.processes import tag_of

_SHARED_WRITABLE = re.compile(rb"^\S+ .w.s \S+ (\w+):(\w+) (\d+) +(.*)$", re.MULTILINE)
_NUMBER = re.compile(rb"^(flags|ino|Uid):\s+(\d+)", re.MULTILINE)
_IS_EXITING = 0x4


class Writer(NamedTuple):
    """The `file` that is open, or a `process` that hides its files. `link` is in /proc, to `target`."""

    file: bytes = b""
    process: bytes = b""
    link: bytes = b""
    target: bytes = b""

    def may_have_closed(self) -> bool:
        try:
            return bool(self.link) and os.readlink(self.link) != self.target
        except OSError:
            return True


class Writers:
    def __init__(self, call: Look) -> None:
        pids = map(int, filter(str.isdigit, os.listdir("/proc")))
        self._pids = [pid for pid in pids if tag_of(pid) == call.tag]

    def find(self, sandbox: bytes, files: dict[bytes, Stamp]) -> Writer | None:
        wanted = _Wanted(sandbox, files)
        for pid in self._pids:
            with suppress(FileNotFoundError, ProcessLookupError, IndexError):
                # The first thread may have exited, and then shows no files.
                task = b"/proc/%d/task/%s" % (pid, os.listdir(b"/proc/%d/task" % pid)[-1])
                try:
                    if writer := next(_open(task, wanted), None) or next(_mapped(task, wanted), None):
                        return writer
                except PermissionError:
                    if _is_ours_and_alive(task):
                        return Writer(process=_read(task + b"/comm").strip() or b"?")
        return None


class _Wanted:
    """Paths say little, since a job may have a mount namespace of its own, or give a file a second name."""

    def __init__(self, sandbox: bytes, files: dict[bytes, Stamp]) -> None:
        self.names = {(stamp.device, stamp.inode): name for name, stamp in files.items()}
        self.by_inode = {stamp.inode: name for name, stamp in files.items()}
        self.base_names = {os.path.basename(name) for name in files}
        self.sandbox = b"/%s/" % os.path.basename(sandbox)


def _open(task: bytes, wanted: _Wanted) -> Iterator[Writer]:
    for number in os.listdir(task + b"/fd"):
        link = b"%s/fd/%s" % (task, number)
        with suppress(FileNotFoundError):
            if not (target := os.readlink(link)).startswith(b"/"):
                continue
            info = dict(_NUMBER.findall(_read(b"%s/fdinfo/%s" % (task, number))))
            if int(info.get(b"flags", b"2"), 8) & os.O_ACCMODE == os.O_RDONLY:
                continue
            # Only a likely file is asked who it is, since any other may lie on a file system that hangs.
            is_likely = wanted.sandbox in target or os.path.basename(target) in wanted.base_names
            if is_likely or int(info.get(b"ino", 0)) in wanted.by_inode:
                status = os.stat(link)
                if name := wanted.names.get((status.st_dev, status.st_ino)):
                    yield Writer(name, link=link, target=target)


def _mapped(task: bytes, wanted: _Wanted) -> Iterator[Writer]:
    for major, minor, inode, path in _SHARED_WRITABLE.findall(_read(task + b"/maps")):
        if name := wanted.by_inode.get(int(inode)):
            # On btrfs and overlays the device here is not the one that `stat` gives.
            is_on_device = (os.makedev(int(major, 16), int(minor, 16)), int(inode)) in wanted.names
            if is_on_device or wanted.sandbox in path or os.path.basename(path) in wanted.base_names:
                yield Writer(name)


def _is_ours_and_alive(task: bytes) -> bool:
    """The keeper wears a run's tag while it starts it, and nobody may examine a process that is dying."""
    flags = int(_read(task + b"/stat").rpartition(b")")[2].split()[6])
    uid = int(dict(_NUMBER.findall(_read(task + b"/status"))).get(b"Uid", -1))
    return uid == os.getuid() and not flags & _IS_EXITING


def _read(path: bytes) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.readall()
