"""Brings outputs in under temporary names, going on from what earlier tries have left."""

import errno
import os
import stat
from collections.abc import Iterator
from concurrent.futures.thread import ThreadPoolExecutor
from contextlib import contextmanager, suppress

from kuntur.protocol.courier import Cargo, Rename
from kuntur.protocol.transfer import CHUNK_BYTES, File, Folder, Ready, WriteOutputs
from kuntur.system import native
from kuntur.system.wire import Broken
from kuntur.transfer import calls, outputs
from kuntur.transfer.blocks import Holdings, digest_of
from kuntur.transfer.errors import FileError, NoRoom, blaming
from kuntur.transfer.outputs import kind_of
from kuntur.transfer.pipe import Pipe
from kuntur.transfer.receiving import Writer, check_room
from kuntur.transfer.sending import Listing

WRITE_BACK_BYTES = 4 << 20
UNSYNCED_BYTES_MAX = 64 << 20
# Syncs that are under way together share the disk's flushes.
SYNC_THREADS = 16
FILES_PER_SYNC_THREAD = 4
OWNER_READS_AND_WRITES = 0o600


class _SteadyWriter(Writer):
    """Has the disk keep up, since a pile of dirty pages would delay everybody's syncs, and the store's."""

    in_spool = False
    _started = _synced = 0

    def write(self, data: bytes | memoryview) -> None:
        if self.in_spool:
            check_room(self.descriptor, self.offset + len(data), reserve=True)
        super().write(data)
        if self.offset - self._synced >= UNSYNCED_BYTES_MAX:
            native.sync_data(self.descriptor)
            self._started = self._synced = self.offset
        elif (fresh := self.offset - self._started) >= WRITE_BACK_BYTES:
            native.start_writing(self.descriptor, self._started, fresh)
            self._started = self.offset


class Temporaries:
    """A stream's sink. Every try for the same run uses the same names."""

    def __init__(self, call: WriteOutputs) -> None:
        self._call = call
        self._holdings = Holdings()
        self._whole: dict[bytes, tuple[bytes, File]] = {}
        self._made: set[bytes] = set()
        self._directories: set[tuple[bytes, tuple[bytes, ...]]] = set()
        self._changed_directories: set[bytes] = set()

    def send_inventory(self, pipe: Pipe) -> None:
        for temporary, name in self._earlier():
            with suppress(OSError):
                if stat.S_ISREG(mode := os.lstat(temporary).st_mode):
                    if ~mode & OWNER_READS_AND_WRITES:
                        os.chmod(temporary, mode & 0o777 | OWNER_READS_AND_WRITES)
                    self._holdings.survey(pipe, name, temporary)
        if self._call.basis:
            for entry in Listing(lambda error: None).add(self._call.basis, b"").entries:
                if entry.size:
                    self._holdings.survey(pipe, b"", entry.source)
        pipe.send(Ready())

    def _earlier(self) -> Iterator[tuple[bytes, bytes]]:
        for place, name in self._call.earlier.items():
            calls.at(path_of(place))
            with suppress(OSError, ValueError):
                self._made.add(temporary := self._temporary_for(place, _target_of(place)))
                yield temporary, name

    def folder(self, item: Folder) -> None:
        chosen, _, below = item.name.partition(b"\0")
        with blaming(os.path.join(chosen, below), 0, self._call.size):
            if chosen != b"/dev/null":
                self._make_directory(chosen, below.split(b"/") if below else [], item.mode & 0o777 | 0o700)

    @contextmanager
    def file(self, item: File) -> Iterator[Writer]:
        chosen, _, below = item.name.partition(b"\0")
        with blaming(path_of(item.name), item.size, self._call.size):
            target = _target_of(item.name)
            is_named = not below or chosen == b"/dev/null"
            way = (os.path.dirname(target), ()) if is_named else (chosen, tuple(below.split(b"/")[:-1]))
            if way not in self._directories:
                self._make_directory(way[0], list(way[1]))
                self._directories.add(way)
            kind = kind_of(target)
            if kind == stat.S_IFDIR:
                raise OSError(errno.EISDIR, "")
            if kind not in (None, stat.S_IFREG, stat.S_IFLNK, stat.S_IFCHR):
                raise FileError("write", target, errno.EINVAL, "it is not a regular file")
            if kind == stat.S_IFCHR:
                # A rename would put a file in the place of /dev/null.
                with open(target, "wb", buffering=0) as device:
                    writer = Writer(device.fileno())
                    writer.offset = item.offset
                    yield writer
            else:
                write = self._in_place if self._call.cargo is Cargo.STREAMS else self._beside
                yield from write(item, target)

    def _in_place(self, item: File, target: bytes) -> Iterator[Writer]:
        flags = os.O_WRONLY | os.O_CREAT | native.NO_FOLLOW | (0 if item.offset else os.O_TRUNC)
        descriptor = native.open_file(target, flags, item.mode & 0o666 | OWNER_READS_AND_WRITES)
        try:
            writer = _SteadyWriter(descriptor)
            writer.in_spool, writer.offset = (
                self._call.in_spool,
                os.lseek(descriptor, item.offset, os.SEEK_SET),
            )
            yield writer
        finally:
            os.close(descriptor)

    def _beside(self, item: File, target: bytes) -> Iterator[Writer]:
        temporary = self._temporary_for(item.name, target)
        self._made.add(temporary)
        self._changed_directories.add(os.path.dirname(target))
        self._whole.pop(target, None)
        if held := self._holdings.take(temporary):
            descriptor = native.open_file(temporary, os.O_WRONLY | native.NO_FOLLOW)
        else:
            with suppress(FileNotFoundError):
                os.unlink(temporary)
            mode = item.mode & 0o777 | OWNER_READS_AND_WRITES
            descriptor = native.open_file(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
        try:
            check_room(descriptor, item.size, reserve=self._call.in_spool)
            writer = _SteadyWriter(descriptor, self._holdings, held)
            writer.in_spool = self._call.in_spool
            yield writer
            if writer.offset > CHUNK_BYTES:
                native.sync_data(descriptor)
        except Broken:
            raise
        except OSError as error:
            if not (held and isinstance(error, NoRoom)):
                _give_up(temporary)
            raise
        finally:
            os.close(descriptor)
        self._whole[target] = temporary, item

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
            if kind_of(path) != stat.S_IFDIR:
                raise FileError("write to", path, errno.ENOTDIR, "a link or a file is in the way") from None

    def _temporary_for(self, place: bytes, target: bytes) -> bytes:
        tag = digest_of(self._call.salt.encode() + place).hex()[:16]
        return os.path.join(os.path.dirname(target), b".kuntur-%d-%s" % (self._call.run, tag.encode()))

    def sync(self) -> list[Rename]:
        """Makes the whole files durable, and deletes any other temporaries."""
        targets = list(self._whole)
        threads = min(SYNC_THREADS, len(targets) // FILES_PER_SYNC_THREAD)
        if threads > 1:
            shares = [targets[first::threads] for first in range(threads)]
            sync_files = calls.delegated(self._sync_files)
            with ThreadPoolExecutor(threads) as pool:
                renames = [rename for part in pool.map(sync_files, shares) for rename in part]
        else:
            renames = self._sync_files(targets)
        _delete(self._made - {rename.temporary for rename in renames})
        outputs.sync_directories(self._changed_directories)
        return renames

    def _sync_files(self, targets: list[bytes]) -> list[Rename]:
        renames = []
        for target in targets:
            temporary, item = self._whole[target]
            with blaming(target, item.size, self._call.size):
                calls.at(path_of(item.name))
                descriptor = native.open_file(temporary, os.O_WRONLY | native.NO_FOLLOW)
                try:
                    if lent := ~item.mode & OWNER_READS_AND_WRITES:
                        native.set_mode(descriptor, os.fstat(descriptor).st_mode & 0o777 & ~lent)
                    if self._call.cargo is Cargo.CHECKPOINT:
                        native.set_times(descriptor, item.modified, item.modified)
                    os.fsync(descriptor)
                except OSError:
                    _give_up(temporary)
                    raise
                finally:
                    os.close(descriptor)
                renames.append(Rename(temporary, target, os.lstat(temporary).st_mtime_ns))
        return renames

    def discard(self) -> None:
        """Of this try and of the earlier ones."""
        _delete(self._made | {temporary for temporary, _ in self._earlier()})

    def discard_small(self) -> None:
        """A checkpoint that has failed is not sent again, and its files would take the next one's room."""
        if self._call.cargo is Cargo.CHECKPOINT:
            self.discard()
        else:
            outputs.discard_small(self._made)


def path_of(place: bytes) -> bytes:
    """As the user knows it."""
    chosen, _, below = place.partition(b"\0")
    return os.path.join(chosen, below) if below else chosen


def _target_of(place: bytes) -> bytes:
    chosen, _, below = place.partition(b"\0")
    if not below or chosen == b"/dev/null":
        return os.path.realpath(chosen)
    return os.path.join(chosen.rstrip(b"/") or b"/", below)


def _give_up(temporary: bytes) -> None:
    """After a failed write or sync, it may read back right from memory and yet be wrong on the disk.

    Besides, a disk that we left brim-full would not even take the job log's entry about it.
    """
    _delete({temporary})


def _delete(paths: set[bytes]) -> None:
    for path in paths:
        with suppress(OSError):
            os.unlink(path)
