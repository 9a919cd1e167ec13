"""Copies a job's checkpoint files into a snapshot, while the job stands still."""

import errno
import os
import stat
import time
from collections.abc import Callable
from contextlib import suppress

from kuntur.core.files import STDERR, STDOUT
from kuntur.core.values import readable
from kuntur.protocol.porter import SAVED_STREAMS, Copy
from kuntur.system import native
from kuntur.worker.porter.disk import empty
from kuntur.worker.porter.looking import stamp_of

PIECE_BYTES = 16 << 20
# Files' dates move in steps of up to 16 ms. A write in the same step as the last must not go unnoticed.
DATE_STEP_NS = 17_000_000


def copy(call: Copy, is_unwanted: Callable[[], bool]) -> None:
    """Raises OSError, whose text is for the job's owner, and then leaves nothing behind."""
    sight, unchanged, name = call.sight, set(call.unchanged), b"."
    try:
        empty(call.target)
        os.mkdir(call.target, 0o700)
        for name in sorted({*sight.folders, *map(os.path.dirname, sight.files)} - {b"", b"."}):
            os.makedirs(folder := native.below(call.target, name), exist_ok=True)
            if stamp := sight.folders.get(name):
                os.chmod(folder, stamp.mode & 0o777 | 0o700)
        for name in sight.files:
            target = native.below(call.target, saved := SAVED_STREAMS.get(name, name))
            if name not in unchanged or not _link(native.below(call.previous, saved), target):
                _copy_file(native.below(call.sandbox, name), target, is_unwanted)
        newest = max((stamp.changed_ns for stamp in sight.files.values()), default=0)
        time.sleep(min(max(newest + DATE_STEP_NS - time.time_ns(), 0), DATE_STEP_NS) / 1e9)
        for name, stamp in sight.files.items():
            if name not in (STDOUT, STDERR) and stamp_of(os.stat(native.below(call.sandbox, name))) != stamp:
                raise OSError(errno.ESTALE, "something outside the job changed it meanwhile")
    except OSError as error:
        empty(call.target)
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            remedy = "Make room in the worker's EXECUTE folder, or list less in transfer_checkpoint_files"
        else:
            remedy = "If the job does not need it to resume, leave it out of transfer_checkpoint_files"
        raise OSError(f"{readable(name[:500])} cannot be copied: {error.strerror}. {remedy}.") from None


def _link(source: bytes, target: bytes) -> bool:
    with suppress(OSError):
        os.link(source, target)
        return True
    return False


def _copy_file(source: bytes, target: bytes, is_unwanted: Callable[[], bool]) -> None:
    with open(source, "rb", buffering=0, opener=_without_waiting) as reader, open(target, "xb", 0) as writer:
        status = os.fstat(reader.fileno())
        if not stat.S_ISREG(status.st_mode):
            raise OSError(errno.EINVAL, "it is not a regular file")
        if not native.clone(reader.fileno(), writer.fileno()):
            done = 0
            while done < status.st_size:
                if is_unwanted():
                    raise OSError(errno.ECANCELED, "the copy was cut short")
                if not (sent := native.copy_piece(reader.fileno(), writer.fileno(), done, PIECE_BYTES)):
                    break
                done += sent
        native.set_mode(writer.fileno(), status.st_mode & 0o777 | 0o400)
        native.set_times(writer.fileno(), status.st_atime_ns, status.st_mtime_ns)


def _without_waiting(path: str, flags: int) -> int:
    return native.open_file(path, flags | native.NO_WAIT)
