"""Checks where outputs are to go, and gives them their names once they have arrived."""

import errno
import os
import stat
from collections.abc import Iterable
from contextlib import suppress

from kuntur.protocol.courier import Rename
from kuntur.protocol.transfer import LARGE_BYTES
from kuntur.system import native
from kuntur.transfer import calls
from kuntur.transfer.errors import FileError, blaming


def check_place(place: bytes) -> None:
    """Takes what `core.files.output_places` gives. Raises FileError if an output could not go there."""
    if place.endswith(b"/"):
        check_directory(place.rstrip(b"/") or b"/")
        return
    with blaming(place):
        target = os.path.realpath(place)
        directory = os.path.dirname(target)
        if kind_of(directory) is None:
            raise FileError("write", place, errno.ENOENT, "its directory does not exist")
        if (kind := kind_of(target)) == stat.S_IFDIR:
            raise OSError(errno.EISDIR, "")
    if kind != stat.S_IFCHR:
        check_directory(directory)


def check_directory(directory: bytes) -> None:
    """Raises FileError unless files could be made here, once any missing directories have been."""
    existing = directory
    with blaming(directory):
        while kind_of(existing) is None and existing != os.path.dirname(existing):
            existing = os.path.dirname(existing)
    if not os.path.isdir(existing):
        raise FileError("write to", directory, errno.ENOTDIR)
    if not os.access(existing, os.W_OK | os.X_OK):
        raise FileError("write to", directory, errno.EACCES)


def publish(renames: list[Rename]) -> None:
    for rename in renames:
        with blaming(rename.target):
            try:
                native.replace_file(rename.temporary, rename.target)
            except FileNotFoundError:
                # An earlier try has renamed it, unless that one failed or somebody deleted it.
                status = os.lstat(rename.target)
                if stat.S_ISDIR(status.st_mode):
                    raise OSError(errno.EISDIR, "") from None
                if status.st_mtime_ns != rename.modified:
                    raise FileError(
                        "write", rename.target, errno.ENOENT, "its temporary was deleted"
                    ) from None
    sync_directories({os.path.dirname(rename.target) for rename in renames})


def discard(renames: list[Rename]) -> None:
    for rename in renames:
        calls.at(rename.target)
        with suppress(OSError):
            os.unlink(rename.temporary)


def discard_small(temporaries: Iterable[bytes]) -> None:
    """For a job that is held, perhaps for long: only what would be slow to send again stays in the way."""
    for temporary in temporaries:
        with suppress(OSError):
            if os.lstat(temporary).st_size < LARGE_BYTES:
                os.unlink(temporary)


def sync_directories(directories: set[bytes]) -> None:
    for directory in directories:
        with blaming(directory):
            try:
                native.sync_directory(directory)
            except OSError as error:
                # Some file systems cannot sync a directory, and a drop box cannot be opened.
                if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.EACCES):
                    raise


def kind_of(path: bytes) -> int | None:
    try:
        return stat.S_IFMT(os.lstat(path).st_mode)
    except FileNotFoundError:
        return None
