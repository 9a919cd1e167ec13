"""Everything that reading a file asks of the machine. No other module of this package touches it."""

import os
import stat
import sys
import time
from collections.abc import Iterable, Mapping
from typing import IO, NamedTuple

from kuntur.language.mistakes import BadValue, excerpt

FILE_BYTES_MAX = 128 << 20
_FIRST_LINE_BYTES = 256


class FileFacts(NamedTuple):
    is_directory: bool
    is_executable: bool
    size: int


class Unanswered(Exception):
    """A file system hangs. Only a Host that was made for optional checks gives up like this."""


class Host:
    """Relative paths start at `cwd`. A file that cannot be read or a command that fails is a BadValue."""

    def __init__(self, *, cwd: str | None = None, environ: Mapping[str, str] = os.environ) -> None:
        self.cwd = cwd or _current_directory()
        self.environ = environ
        self.now = int(time.time())

    def name(self) -> str:
        import socket

        return socket.gethostname()

    def user(self) -> str:
        import getpass

        try:
            return getpass.getuser()
        except (KeyError, OSError):  # A container may run under a uid that has no name.
            return str(self.user_id())

    def user_id(self) -> int:
        if sys.platform == "win32":
            return 0
        return os.getuid()

    def processor(self) -> str:
        if sys.platform == "win32":
            return os.environ["PROCESSOR_ARCHITECTURE"]
        return os.uname().machine

    def release(self) -> Mapping[str, str]:
        """The fields of os-release, where there is one."""
        import platform

        try:
            return platform.freedesktop_os_release()
        except OSError:
            return {}

    def read(self, path: str) -> bytes:
        try:
            with open(self._absolute(path), "rb") as file:
                return _read_within_limit(file, path)
        except OSError as error:
            raise BadValue(
                f"cannot read {excerpt(path)}: {error.strerror}",
                f"Check the name and the permissions; a relative path starts at {self.cwd}",
            ) from None

    def read_stdin(self) -> bytes:
        return _read_within_limit(sys.stdin.buffer, "standard input") if sys.stdin else b""

    def run(self, command: list[str]) -> bytes:
        """What a program prints. As in HTCondor, no shell comes between."""
        import subprocess

        shown = excerpt(" ".join(command))
        try:
            process = subprocess.Popen(
                command, cwd=self.cwd, env=self.environ, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE
            )
        except OSError as error:
            raise BadValue(
                f"cannot run {shown}: {error.strerror}",
                "Check the program's name and its execute bit; one in this directory needs ./ before it",
            ) from None
        with process:
            assert process.stdout is not None
            try:
                output = _read_within_limit(process.stdout, f"the output of {shown}")
            except BaseException:
                process.kill()
                raise
        if process.returncode:
            raise BadValue(f"{shown} failed with status {process.returncode}", "Run it by hand to see why")
        return output

    def glob(self, pattern: str) -> list[str]:
        """The matching names in order, with a slash after each directory."""
        import glob

        names = sorted(glob.glob(pattern, root_dir=self.cwd))
        return [os.path.join(name, "") if os.path.isdir(self._absolute(name)) else name for name in names]

    def list_files(self, directory: str) -> list[str]:
        """The names of the plain files in a directory, in order; none if it cannot be read."""
        try:
            with os.scandir(self._absolute(directory)) as entries:
                return sorted(entry.name for entry in entries if entry.is_file())
        except OSError:
            return []

    def foresee(self, method: str, paths: Iterable[str]) -> None:
        """Says that a method is about to be called on each of these, in case that is cheaper at one go."""

    def examine(self, path: str) -> FileFacts | None:
        try:
            status = os.stat(self._absolute(path))
        except (OSError, ValueError):
            return None
        return FileFacts(stat.S_ISDIR(status.st_mode), bool(status.st_mode & 0o111), status.st_size)

    def measure_tree(self, directory: str, entries_max: int) -> tuple[int, int]:
        """The bytes in the first `entries_max` entries under a directory, and how many it looked at."""
        size = seen = 0
        pending = [self._absolute(directory)]
        while pending and seen < entries_max:
            try:
                with os.scandir(pending.pop()) as entries:
                    for _, entry in zip(range(entries_max - seen), entries, strict=False):
                        seen += 1
                        if entry.is_dir(follow_symlinks=False):
                            pending.append(entry.path)
                        else:
                            size += entry.stat(follow_symlinks=False).st_size
            except OSError:
                continue  # The size is an estimate, and the transfer will report what it cannot read.
        return size, seen

    def first_line(self, path: str) -> bytes:
        try:
            with open(self._absolute(path), "rb", opener=_open_without_waiting) as file:
                return file.readline(_FIRST_LINE_BYTES)
        except OSError:
            return b""

    def create(self, path: str) -> None:
        self.append(path, b"")

    def append(self, path: str, data: bytes) -> None:
        """Creates the file if there is none."""
        try:
            with open(self._absolute(path), "ab", opener=_open_without_waiting) as file:
                file.write(data)
        except OSError as error:
            raise BadValue(
                f"cannot write {excerpt(path)}: {error.strerror}",
                "Create its directory, or name a place where you may write",
            ) from None

    def _absolute(self, path: str) -> str:
        path = os.path.join(self.cwd, path)
        try:
            os.fsencode(path)
        except UnicodeEncodeError:  # The locale is plain ASCII, but names on disk are UTF-8.
            return os.fsdecode(path.encode(errors="surrogateescape"))
        return path


def _current_directory() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:
        raise BadValue("the current directory no longer exists", "Change to one that does") from None


def _open_without_waiting(path: str, flags: int) -> int:
    """Opening a named pipe would otherwise wait for its other end."""
    return os.open(path, flags | getattr(os, "O_NONBLOCK", 0), 0o666)


def _read_within_limit(file: IO[bytes], name: str) -> bytes:
    data = file.read(FILE_BYTES_MAX + 1)
    if len(data) > FILE_BYTES_MAX:
        raise BadValue(
            f"{name} is over the limit of {FILE_BYTES_MAX >> 20} MiB",
            "Check that it is the right file, or split it",
        )
    return data
