"""The daemons' own logs."""

import logging
import os
import sys
from contextlib import suppress

from kuntur.system import native

LOG_BYTES_DEFAULT = 10 << 20
DATE_FORMAT = "%Y-%m-%d %H:%M:%S"


class LogFile:
    """Becomes NAME.1 when it is full. Cheap enough for a line a job, which `logging` is not."""

    def __init__(self, path: str, size: int) -> None:
        self._path = path
        self._size = size
        self._descriptor = self._open()

    def _open(self) -> int:
        return native.open_file(self._path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)

    def write(self, text: str) -> None:
        """A full disk must not stop a daemon for the sake of its log."""
        with suppress(OSError):
            if os.lseek(self._descriptor, 0, os.SEEK_END) >= self._size:
                # On Windows, whoever reads either file may keep it from being renamed. It grows meanwhile.
                with suppress(FileNotFoundError, PermissionError):
                    os.replace(self._path, f"{self._path}.1")
                full, self._descriptor = self._descriptor, self._open()
                os.close(full)
            os.write(self._descriptor, text.encode(errors="backslashreplace"))


def start_logging(path: str, size: int = LOG_BYTES_DEFAULT, *, echo: bool = False) -> None:
    """With `echo`, lines go to stderr too."""
    streams = [LogFile(path, size), sys.stderr] if echo else [LogFile(path, size)]
    handlers = [logging.StreamHandler(stream) for stream in streams]
    logging.basicConfig(
        level=logging.INFO, format="%(asctime)s %(message)s", datefmt=DATE_FORMAT, handlers=handlers
    )
