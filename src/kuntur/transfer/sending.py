"""Turns files and directories into a stream."""

import errno
import os
import posixpath
import re
import stat
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from msgspec import msgpack

from kuntur.protocol.transfer import (
    CHUNK_BYTES,
    FILES_MAX,
    LARGE_BYTES,
    Chunk,
    Done,
    Failed,
    File,
    FileEnd,
    Folder,
    Item,
    Same,
)
from kuntur.system import native
from kuntur.transfer.blocks import Inventory, digest_at, digest_of, read_block, step_back
from kuntur.transfer.errors import FileError, reading
from kuntur.transfer.pipe import Pipe

DEPTH_MAX = 200
RECEIPTS: msgpack.Decoder[Done | Failed] = msgpack.Decoder(Done | Failed)
_TEMPORARY = re.compile(rb"\.kuntur-[0-9]+-[0-9a-f]{16}")


class Entry(NamedTuple):
    """A folder has no size."""

    source: bytes
    name: bytes
    mode: int
    size: int | None
    offset: int = 0


def _fail(error: FileError) -> None:
    raise error


class Listing:
    """All that a stream will carry. Links are followed, so that their content arrives.

    `on_error` hears of what cannot be read, and the rest goes on if it returns.
    """

    def __init__(self, on_error: Callable[[FileError], None] = _fail) -> None:
        self.entries: list[Entry] = []
        self.on_error = on_error

    @property
    def size(self) -> int:
        return sum((entry.size or 0) - entry.offset for entry in self.entries)

    def add(self, source: bytes, name: bytes, *, executable: bool = False) -> "Listing":
        """A file, or a directory with all below it."""
        self._add(source, name, 0o111 if executable else 0, ())
        return self

    def _add(self, source: bytes, name: bytes, more_mode: int, above: tuple[tuple[int, int], ...]) -> None:
        if len(self.entries) > FILES_MAX:
            raise FileError("send", source, errno.E2BIG, f"there are more than {FILES_MAX:,} files")
        try:
            with reading(source):
                status = os.stat(source)
                here, mode = (status.st_dev, status.st_ino), status.st_mode
                if stat.S_ISREG(mode) or native.is_null_device(status):
                    self.entries.append(Entry(source, name, mode & 0o777 | more_mode, status.st_size))
                    return
                if not stat.S_ISDIR(mode):
                    if above and not os.path.islink(source):
                        return
                    raise FileError("read", source, errno.EINVAL, "it is neither a file nor a directory")
                if here in above or len(above) >= DEPTH_MAX:
                    raise OSError(errno.ELOOP, "")
                children = sorted(os.listdir(source))
        except FileError as error:
            self.on_error(error)
            return
        if name:
            self.entries.append(Entry(source, name, mode & 0o777, None))
        for child in children:
            if not _TEMPORARY.fullmatch(child):
                self._add(os.path.join(source, child), posixpath.join(name, child), 0, (*above, here))

    def items(
        self, held: Inventory, known: Callable[[os.stat_result], bytes] = lambda status: b""
    ) -> Iterator[Item]:
        """`known` gives a file's digests if they are at hand, so that held blocks need no reading."""
        if self.size >= LARGE_BYTES:
            step_back()
        for entry in self.entries:
            if entry.size is None:
                yield Folder(entry.name, entry.mode)
                continue
            try:
                with reading(entry.source):
                    descriptor = native.open_file(entry.source, os.O_RDONLY | native.NO_WAIT)
            except FileError as error:
                self.on_error(error)
                continue
            try:
                with reading(entry.source):
                    yield from _file_items(entry, descriptor, held, known)
            finally:
                os.close(descriptor)


def _file_items(
    entry: Entry, descriptor: int, held: Inventory, known: Callable[[os.stat_result], bytes]
) -> Iterator[Item]:
    status, offset = os.fstat(descriptor), entry.offset
    ours, theirs = known(status), held.files.pop(entry.name, b"")
    yield File(entry.name, entry.mode, status.st_size, status.st_mtime_ns, offset)
    size = CHUNK_BYTES
    while size == CHUNK_BYTES:
        if ours and (digest := digest_at(ours, offset)) and digest == digest_at(theirs, offset):
            yield Same(digest, size := min(CHUNK_BYTES, status.st_size - offset))
        elif size := len(data := read_block(descriptor, offset, status.st_size - offset)):
            digest = digest_of(data)
            is_held = digest in held.spare or digest == digest_at(theirs, offset)
            yield Same(digest, size) if is_held else Chunk(digest, memoryview(data))
        offset += size
    # A file that has only grown, such as a log, was once just as it has been read.
    now = os.fstat(descriptor)
    if stat.S_ISREG(now.st_mode) and now.st_mtime_ns != status.st_mtime_ns:
        is_rewritten = now.st_size <= status.st_size and status.st_size > CHUNK_BYTES
        if is_rewritten or offset < status.st_size:
            raise FileError("read", entry.source, errno.ESTALE, "it was rewritten while it was being sent")
    yield FileEnd(offset)


def send_stream(courier: Pipe, items: Iterable[Item], last: Callable[[], Done] = Done) -> Done | Failed:
    """Returns the receipt, which comes early if it is a refusal."""
    for item in items:
        if isinstance(item, Chunk) and courier.has_news():
            return courier.receive(RECEIPTS)
        courier.put(item)
    courier.send(last())
    return courier.receive(RECEIPTS)
