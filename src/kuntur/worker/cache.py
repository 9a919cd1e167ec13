"""The worker's cache of large inputs, by owner and content.

Its folder is closed to jobs' accounts. A porter shows a pass, and gets descriptors of its owner's entries,
which stay in the cache at least until it hangs up.
"""

import logging
import os
import re
import shutil
import socket
import stat
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import msgspec
from msgspec import msgpack

from kuntur.core import values
from kuntur.protocol.transfer import LARGE_BYTES, LARGE_FILES_MAX, Borrow, CachePass, Large
from kuntur.system import native
from kuntur.transfer.blocks import digest_of

DEFAULT_SHARE_OF_DISK = 0.1
DEFAULT_BYTES_MAX = 50 << 30
REQUEST_BYTES_MAX = 16 << 10
GREETING_SECONDS = 5.0
VISITORS_MAX = 512
CLOSED_SECONDS = 600.0

log = logging.getLogger(__name__)
_ENTRY = re.compile(r"[0-9a-f]{64}-([0-9]{1,16})")


class Shelves:
    """The entries. Each counts with the size that it will have, which is in its name."""

    def __init__(self, folder: str, limit: int) -> None:
        self.closed_until = 0.0
        self._folder = folder
        self._limit = limit
        self._lent: Counter[str] = Counter()
        self._lock = threading.Lock()

    @contextmanager
    def lend(self, owner: str, file: Large) -> Iterator[int | None]:
        """A descriptor, which the caller closes; or None if there is no room."""
        name = f"{digest_of(file.key + values.raw(owner)).hex()}-{file.size}"
        descriptor = None
        with self._lock:
            self._lent[name] += 1
            try:
                descriptor = self._open(name, file.size)
            except OSError as error:
                log.warning("Cannot use the cache of inputs in %s: %s", self._folder, error.strerror)
        try:
            yield descriptor
        finally:
            with self._lock:
                self._lent -= Counter([name])

    def _open(self, name: str, size: int) -> int | None:
        path = os.path.join(self._folder, name)
        os.makedirs(self._folder, 0o700, exist_ok=True)
        # Where jobs run under our own account, they can do anything to the folder.
        with suppress(FileNotFoundError):
            status = os.lstat(path)
            if not stat.S_ISREG(status.st_mode) or status.st_nlink > 1 or status.st_size > size:
                _remove(path)
        if not os.path.exists(path):
            if time.monotonic() < self.closed_until:
                return None
            self._shrink(self._limit - size)
            # The job needs room for its own copy too.
            if self._size() + size > self._limit or shutil.disk_usage(self._folder).free < 3 * size:
                return None
        descriptor = native.open_file(path, os.O_RDWR | os.O_CREAT | native.NO_FOLLOW | native.NO_WAIT, 0o600)
        now = time.time_ns()
        native.set_times(descriptor, now, now)
        return descriptor

    def shrink(self, size: int) -> bool:
        """Returns whether anything went."""
        with self._lock, suppress(OSError):
            return self._shrink(size)
        return False

    def _shrink(self, size: int) -> bool:
        entries = self._entries()
        total = before = sum(entries.values())
        for name in sorted(entries, key=lambda name: os.lstat(os.path.join(self._folder, name)).st_mtime_ns):
            if total > size and name not in self._lent:
                _remove(os.path.join(self._folder, name))
                total -= entries[name]
        return total < before

    def _entries(self) -> dict[str, int]:
        return {name: int(found[1]) for name in os.listdir(self._folder) if (found := _ENTRY.fullmatch(name))}

    def _size(self) -> int:
        return sum(self._entries().values())


def _remove(path: str) -> None:
    try:
        native.remove_file(path)
    except IsADirectoryError:
        shutil.rmtree(path, ignore_errors=True)


class Cache:
    def __init__(self, execute: str, limit: int | None) -> None:
        if limit is None:
            limit = min(int(shutil.disk_usage(execute).total * DEFAULT_SHARE_OF_DISK), DEFAULT_BYTES_MAX)
        self.shelves = Shelves(os.path.join(execute, "cache"), limit)
        self.shelves.shrink(limit)
        self._limit = limit
        self._owners: dict[bytes, str] = {}
        self._visitors = threading.BoundedSemaphore(VISITORS_MAX)
        self._address = b""
        if limit >= LARGE_BYTES:
            door, self._address = native.open_desk(VISITORS_MAX)
            threading.Thread(target=self._admit, args=(door,), daemon=True).start()

    def give_way(self) -> bool:
        """For a full disk: takes no new entries for a while, and says whether deleting the old made room."""
        self.shelves.closed_until = time.monotonic() + CLOSED_SECONDS
        return self.shelves.shrink(0)

    @contextmanager
    def pass_for(self, owner: str) -> Iterator[CachePass]:
        self._owners[token := os.urandom(16)] = owner
        try:
            yield CachePass(self._address, token, self._limit)
        finally:
            del self._owners[token]

    def _admit(self, door: socket.socket) -> None:
        while self._visitors.acquire():
            try:
                threading.Thread(target=self._serve, args=(door.accept()[0],), daemon=True).start()
            except (OSError, RuntimeError):
                self._visitors.release()
                time.sleep(1)

    def _serve(self, porter: socket.socket) -> None:
        with porter, suppress(OSError, msgspec.DecodeError, RecursionError, UnicodeError, OverflowError):
            porter.settimeout(GREETING_SECONDS)
            request = msgpack.decode(porter.recv(REQUEST_BYTES_MAX), type=Borrow)
            if (owner := self._owners.get(request.token)) is not None:
                porter.settimeout(None)
                self._lend(porter, owner, request)
        self._visitors.release()

    def _lend(self, porter: socket.socket, owner: str, request: Borrow) -> None:
        with ExitStack() as stack:
            for file in request.files[:LARGE_FILES_MAX]:
                descriptor = stack.enter_context(self.shelves.lend(owner, file))
                try:
                    native.send_file(porter, descriptor, request.pid)
                finally:
                    if descriptor is not None:
                        os.close(descriptor)
            porter.recv(1)
