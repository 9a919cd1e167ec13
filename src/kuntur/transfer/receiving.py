"""Turns a stream back into files."""

import os
from contextlib import AbstractContextManager
from typing import Protocol

from msgspec import msgpack

from kuntur.protocol.transfer import (
    CHUNK_BYTES,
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
from kuntur.system.wire import Broken
from kuntur.transfer.blocks import Holdings, digest_at, digest_of, step_back
from kuntur.transfer.errors import NoRoom
from kuntur.transfer.pipe import Pipe

ITEMS: msgpack.Decoder[Item] = msgpack.Decoder(Item)
RESERVE_BYTES = 256 << 20
RESERVE_SHARE = 0.05


class Writer:
    """Writes a file's blocks in turn, passing over those that it holds already."""

    def __init__(self, descriptor: int, holdings: Holdings | None = None, held: bytes = b"") -> None:
        self.descriptor = descriptor
        self.offset = 0
        self._holdings = holdings or Holdings()
        self._held = held

    def write(self, data: bytes | memoryview) -> None:
        self.offset += len(data)
        while data:
            data = data[os.write(self.descriptor, data) :]

    def keep(self, block: Same) -> None:
        if block.digest and block.digest == digest_at(self._held, self.offset):
            self.offset = os.lseek(self.descriptor, block.size, os.SEEK_CUR)
        else:
            self.write(self._holdings.spare_block(block.digest))

    def finish(self) -> None:
        if self._held:
            os.ftruncate(self.descriptor, self.offset)


def check_room(descriptor: int, size: int, *, reserve: bool = False) -> None:
    """Raises NoRoom unless the file can grow to this size, if need be with room to spare for the store."""
    if size < CHUNK_BYTES and not reserve:
        return
    try:
        free, total = native.disk_space(descriptor)
    except OSError:
        return
    kept = min(RESERVE_BYTES, int(total * RESERVE_SHARE)) if reserve else 0
    free, needed = free - kept, size - os.fstat(descriptor).st_size
    # Some file systems do not know their size.
    if total and needed > max(free, 0):
        raise NoRoom(free, kept)


class Sink(Protocol):
    """Where a stream's files go. Both methods raise FileError."""

    def folder(self, item: Folder) -> None: ...

    def file(self, item: File) -> AbstractContextManager[Writer]: ...


class _GivenUp(Exception):
    """Keeps a sink from taking half a file for a whole one."""


def write_stream(pipe: Pipe, sink: Sink) -> tuple[Done | Failed, int]:
    """Returns the stream's last item and the size of its files."""
    size = 0
    while not isinstance(item := pipe.receive(ITEMS), Done | Failed):
        if isinstance(item, Folder):
            sink.folder(item)
            continue
        if not isinstance(item, File):
            raise Broken("file data came without a name")
        if item.size >= LARGE_BYTES:
            step_back()
        try:
            with sink.file(item) as writer:
                _write_blocks(pipe, item, writer)
        except _GivenUp as failure:
            return failure.args[0], size
        size += writer.offset
    return item, size


def _write_blocks(pipe: Pipe, file: File, writer: Writer) -> None:
    while isinstance(part := pipe.receive(ITEMS), Chunk | Same):
        if isinstance(part, Same):
            writer.keep(part)
        elif digest_of(part.data) == part.digest:
            writer.write(part.data)
        else:
            break
    if isinstance(part, Failed):
        raise _GivenUp(part)
    if part != FileEnd(writer.offset):
        raise Broken(f"the checksum of {file.name!r} does not match")
    writer.finish()
