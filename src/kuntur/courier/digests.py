"""A lane's memory of the digests of large inputs, so that each is hashed once and not for every job."""

import os
import threading
import time
from collections.abc import Callable

from kuntur.transfer.blocks import digest_of, read_blocks
from kuntur.transfer.errors import reading
from kuntur.transfer.pipe import TICK_SECONDS

REMEMBERED_BYTES_MAX = 16 << 20
# A file that is younger might change again and keep its dates, since they are coarse.
SETTLED_SECONDS = 2.0

_Version = tuple[int, int, int, int, int]


def _version(status: os.stat_result) -> _Version:
    """The time of change is in it, since no program can set that back."""
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


class Digests:
    def __init__(self) -> None:
        self._known: dict[_Version, bytes] = {}
        self._size = 0
        self._hashing: set[_Version] = set()
        self._changed = threading.Condition()

    def known(self, status: os.stat_result) -> bytes:
        return self._known.get(_version(status), b"")

    def of(self, path: bytes, check: Callable[[], None]) -> bytes:
        """Raises FileError, and whatever `check` does."""
        with reading(path), open(path, "rb", buffering=0) as file:
            version = _version(status := os.fstat(file.fileno()))
            with self._changed:
                while not self._changed.wait_for(lambda: version not in self._hashing, TICK_SECONDS):
                    check()
                if digests := self._known.pop(version, b""):
                    self._known[version] = digests
                    return digests
                self._hashing.add(version)
            try:
                is_settled = abs(time.time() - status.st_ctime) > SETTLED_SECONDS
                found = bytearray()
                for data in read_blocks(file.fileno()):
                    check()
                    found += digest_of(data)
                if is_settled and _version(os.fstat(file.fileno())) == version:
                    self._remember(version, bytes(found))
                return bytes(found)
            finally:
                with self._changed:
                    self._hashing.remove(version)
                    self._changed.notify_all()

    def _remember(self, version: _Version, digests: bytes) -> None:
        with self._changed:
            self._known[version] = digests
            self._size += len(digests)
            while self._size > REMEMBERED_BYTES_MAX:
                self._size -= len(self._known.pop(next(iter(self._known))))
