"""Gives each log, and each run's temporaries, one writer among all of an owner's lanes, dead or alive.

A lane that has been killed may still complete the call that hangs, and until then the kernel keeps its
locks. Each fence is a byte of a file in the pool's home, so that only what was being written has to wait.
"""

import fcntl
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from kuntur.transfer.blocks import digest_of
from kuntur.transfer.calls import Call
from kuntur.transfer.pipe import Pipe

RETRY_SECONDS = 0.1


class Fences:
    def __init__(self, path: str) -> None:
        self._descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        self._taken: set[int] = set()
        self._lock = threading.Lock()

    @contextmanager
    def around(self, name: bytes, call: Call, front: Pipe) -> Iterator[None]:
        """Raises Broken once the front has given the call up, since its successor may have been made."""
        byte = int.from_bytes(digest_of(name)[:7])
        while not self._take(byte):
            call.is_fenced = True
            time.sleep(RETRY_SECONDS)
            front.check_open()
        call.is_fenced = False
        try:
            front.check_open()
            yield
        finally:
            with self._lock:
                fcntl.lockf(self._descriptor, fcntl.LOCK_UN, 1, byte)
                self._taken.remove(byte)

    def _take(self, byte: int) -> bool:
        with self._lock:
            if byte in self._taken:
                return False
            try:
                fcntl.lockf(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, byte)
            except (BlockingIOError, PermissionError):
                return False
            self._taken.add(byte)
            return True
