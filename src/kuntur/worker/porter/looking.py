"""Finds a run's checkpoint files, and waits for a moment when the job is not writing them."""

import errno
import os
import stat
import time
from collections.abc import Callable
from contextlib import suppress

from kuntur.core.files import STDERR, STDOUT
from kuntur.core.values import readable
from kuntur.protocol.porter import Look, Sight, Stamp
from kuntur.system import native
from kuntur.worker.porter.native import Writer, Writers
from kuntur.worker.porter.uploads import INODES, mark_of

FILES_MAX = 200_000
POLL_SECONDS = 0.005
LEADS_NOWHERE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)


def stamp_of(status: os.stat_result) -> Stamp:
    return Stamp(
        status.st_dev, status.st_ino % INODES, status.st_mode, status.st_size, native.changed_ns(status)
    )


def look(call: Look, is_unwanted: Callable[[], bool]) -> Sight:
    """Raises OSError, whose text is for the job's owner."""
    give_up_at = time.monotonic() + call.patience
    replaced: list[bytes] = []

    def waits() -> bool:
        time.sleep(POLL_SECONDS)
        return time.monotonic() < give_up_at and not is_unwanted()

    began = time.monotonic()
    writers = Writers(call) if call.tag else None
    while True:
        found = _Survey(call)
        dumps = {name: stamp for name, stamp in found.files.items() if name not in (STDOUT, STDERR)}
        writer = writers.find(call.sandbox, dumps) if writers and dumps else None
        cost = time.monotonic() - began
        smaller = (name for name, size in call.sizes.items() if name in dumps and dumps[name].size < size)
        shrunk = next((name for name in smaller if name not in replaced), None)
        if not (writer or shrunk) or time.monotonic() >= give_up_at or is_unwanted():
            file, process, *_ = writer or Writer()
            return Sight(found.at, found.files, found.folders, found.absent, file, process, replaced, cost)
        if writer:
            while waits() and not writer.may_have_closed():
                pass
        elif shrunk and _is_replaced_whole(native.below(call.sandbox, shrunk), call.sizes[shrunk], waits):
            replaced.append(shrunk)
        began = time.monotonic()


def _is_replaced_whole(path: bytes, size: int, waits: Callable[[], bool]) -> bool:
    """Waits for a file to regain its size, unless two versions in a row give way without having changed."""
    with suppress(OSError):
        for _ in range(2):
            held = native.pin(path)
            try:
                first = now = os.fstat(held)
                while now.st_ino == first.st_ino:
                    if now.st_size >= size or not waits():
                        return False
                    now = os.stat(path)
                last = os.fstat(held)
            finally:
                os.close(held)
            if (last.st_size, last.st_mtime_ns) != (first.st_size, first.st_mtime_ns):
                return False
        return True
    return False


class _Survey:
    """Links are followed, as they are for outputs. What is neither a file nor a folder is passed over."""

    def __init__(self, call: Look) -> None:
        self._call = call
        self._never = {*call.never, STDOUT, STDERR}
        self.files: dict[bytes, Stamp] = {}
        self.folders: dict[bytes, Stamp] = {}
        self.absent: list[bytes] = []
        self.at = time.time_ns()
        try:
            for name in (STDOUT, STDERR):
                self._add_file(name)
            if call.listed is None:
                self._add_changed()
            for name in call.listed or ():
                self._add_tree(name)
        except OSError as error:
            path = os.fsencode(error.filename or b"").removeprefix(
                native.below(call.sandbox) + os.sep.encode()
            )
            raise OSError(
                f"{readable(path[:500]) or 'the files'} cannot be read: {error.strerror}. "
                "List only the job's state in transfer_checkpoint_files."
            ) from None

    def _status(self, name: bytes) -> os.stat_result | None:
        if len(self.files) + len(self.folders) > FILES_MAX:
            raise OSError(errno.EFBIG, f"there are more than {FILES_MAX:,}")
        try:
            return os.stat(native.below(self._call.sandbox, name))
        except OSError as error:
            if error.errno in LEADS_NOWHERE:
                return None
            raise

    def _add_file(self, name: bytes) -> None:
        if (status := self._status(name)) and stat.S_ISREG(status.st_mode):
            self.files[name] = stamp_of(status)

    def _add_changed(self) -> None:
        self.folders[b"."] = stamp_of(os.stat(self._call.sandbox))
        with os.scandir(native.below(self._call.sandbox)) as entries:
            for entry in entries:
                if entry.name in self._never or entry.is_dir(follow_symlinks=False):
                    continue
                with suppress(FileNotFoundError):
                    if self._call.baseline.get(entry.name) != mark_of(entry.path):
                        self._add_file(entry.name)

    def _add_tree(self, root: bytes) -> None:
        pending: list[tuple[bytes, tuple[tuple[int, int], ...]]] = [(root, ())]
        while pending:
            name, above = pending.pop()
            if (status := self._status(name)) is None:
                self.absent += [name] if name == root else []
            elif stat.S_ISREG(status.st_mode):
                self.files[name] = stamp_of(status)
            elif stat.S_ISDIR(status.st_mode) and (identity := (status.st_dev, status.st_ino)) not in above:
                self.folders[name] = stamp_of(status)
                with suppress(FileNotFoundError):
                    for child in os.listdir(native.below(self._call.sandbox, name)):
                        if (path := child if name == b"." else b"%s/%s" % (name, child)) not in self._never:
                            pending.append((path, (*above, identity)))
