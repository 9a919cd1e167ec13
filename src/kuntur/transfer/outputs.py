"""Brings outputs in under temporary names, and later gives them their own."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from kuntur.protocol.courier import Cargo, Rename
from kuntur.protocol.transfer import File, Folder, WriteOutputs
from kuntur.system.home import sync_directory
from kuntur.transfer.stream import FileError, blaming, temporary_name


def check_place(place: bytes) -> None:
    """Takes what `core.files.output_places` gives. Raises FileError if an output could not go there."""
    if place.endswith(b"/"):
        check_directory(place.rstrip(b"/") or b"/")
        return
    with blaming(place):
        target = os.path.realpath(place)
        directory = os.path.dirname(target)
        if _kind(directory) is None:
            raise FileError("write", place, errno.ENOENT, "its directory does not exist")
        if (kind := _kind(target)) == stat.S_IFDIR:
            raise OSError(errno.EISDIR, "")
    if kind != stat.S_IFCHR:
        check_directory(directory)


def check_directory(directory: bytes) -> None:
    """Raises FileError unless files could be made here, once any missing directories have been."""
    existing = directory
    with blaming(directory):
        while _kind(existing) is None and existing != os.path.dirname(existing):
            existing = os.path.dirname(existing)
    if not os.path.isdir(existing):
        raise FileError("write to", directory, errno.ENOTDIR)
    if not os.access(existing, os.W_OK | os.X_OK):
        raise FileError("write to", directory, errno.EACCES)


class Temporaries:
    """A stream's sink. A second try for the same run uses the same names, and so leaves no litter."""

    def __init__(self, call: WriteOutputs) -> None:
        self._call = call
        self._renames: dict[bytes, Rename] = {}
        self._changed_directories: set[bytes] = set()

    def folder(self, item: Folder) -> None:
        chosen, _, below = item.name.partition(b"\0")
        with blaming(os.path.join(chosen, below)):
            if chosen != b"/dev/null":
                self._make_directory(chosen, below.split(b"/") if below else [], item.mode & 0o777 | 0o700)

    @contextmanager
    def file(self, item: File) -> Iterator[BinaryIO]:
        chosen, _, below = item.name.partition(b"\0")
        with blaming(os.path.join(chosen, below) if below else chosen):
            target = self._target(chosen, below)
            kind = _kind(target)
            if kind == stat.S_IFDIR:
                raise OSError(errno.EISDIR, "")
            if self._call.cargo is Cargo.STREAMS and kind in (None, stat.S_IFREG):
                with open(os.open(target, os.O_WRONLY | os.O_CREAT, 0o644), "wb") as file:
                    if not item.offset:
                        file.truncate(0)
                    file.seek(item.offset)
                    yield file
                return
            if kind == stat.S_IFCHR:
                # A rename would put a file in the place of /dev/null.
                with open(target, "wb") as device:
                    yield device
                return
            if kind not in (None, stat.S_IFREG, stat.S_IFLNK):
                raise FileError("write", target, errno.EINVAL, "it is not a regular file")
            temporary = self._temporary_for(target)
            with suppress(FileNotFoundError):
                os.unlink(temporary)
            with open(
                temporary, "xb", opener=lambda path, flags: os.open(path, flags, item.mode & 0o777)
            ) as file:
                yield file
                file.flush()
                if self._call.cargo is Cargo.CHECKPOINT:
                    os.utime(temporary, ns=(item.modified, item.modified))
                os.fsync(file.fileno())
            self._renames[target] = Rename(temporary, target, os.lstat(temporary).st_mtime_ns)

    def _target(self, chosen: bytes, below: bytes) -> bytes:
        if not below or chosen == b"/dev/null":
            target = os.path.realpath(chosen)
            self._make_directory(os.path.dirname(target), [])
            return target
        *folders, name = below.split(b"/")
        return os.path.join(self._make_directory(chosen, folders), name)

    def _make_directory(self, chosen: bytes, folders: list[bytes], mode: int = 0o777) -> bytes:
        """Links are followed in the path that the user chose, but not in what a worker names below it.

        `mode` is for the last directory, if it is new.
        """
        path = chosen.rstrip(b"/") or b"/"
        if not os.path.isdir(path):
            self._make_directory(os.path.dirname(path), [])
            self._make_one(path, 0o777 if folders else mode)
        for depth, folder in enumerate(folders, 1):
            path = os.path.join(path, folder)
            self._make_one(path, mode if depth == len(folders) else 0o777)
        return path

    def _make_one(self, path: bytes, mode: int) -> None:
        try:
            os.mkdir(path, mode)
            self._changed_directories.add(os.path.dirname(path))
        except FileExistsError:
            if _kind(path) != stat.S_IFDIR:
                raise FileError("write to", path, errno.ENOTDIR, "a link or a file is in the way") from None

    def _temporary_for(self, target: bytes) -> bytes:
        directory = os.path.dirname(target)
        temporary = os.path.join(directory, temporary_name(self._call.run, self._call.salt.encode() + target))
        self._renames[target] = Rename(temporary, target)
        self._changed_directories.add(directory)
        return temporary

    @property
    def renames(self) -> list[Rename]:
        return list(self._renames.values())

    def sync(self) -> None:
        _sync_directories(self._changed_directories)


def publish(renames: list[Rename]) -> None:
    for rename in renames:
        with blaming(rename.target):
            try:
                os.replace(rename.temporary, rename.target)
            except FileNotFoundError:
                # An earlier try has renamed it, unless that one failed or somebody deleted it.
                status = os.lstat(rename.target)
                if stat.S_ISDIR(status.st_mode):
                    raise OSError(errno.EISDIR, "") from None
                if status.st_mtime_ns != rename.modified:
                    raise FileError(
                        "write", rename.target, errno.ENOENT, "its temporary was deleted"
                    ) from None
    _sync_directories({os.path.dirname(rename.target) for rename in renames})


def discard(renames: list[Rename]) -> None:
    for rename in renames:
        with suppress(OSError):
            os.unlink(rename.temporary)


def _sync_directories(directories: set[bytes]) -> None:
    for directory in directories:
        with blaming(directory):
            try:
                sync_directory(directory)
            except OSError as error:
                # Some file systems cannot sync a directory, and a drop box cannot be opened.
                if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.EACCES):
                    raise


def _kind(path: bytes) -> int | None:
    try:
        return stat.S_IFMT(os.lstat(path).st_mode)
    except FileNotFoundError:
        return None
