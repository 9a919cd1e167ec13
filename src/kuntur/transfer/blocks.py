"""Files as blocks with digests, and the inventory in which a receiver says which of them it holds."""

import os
import threading
from collections.abc import Iterator
from contextlib import suppress

from blake3 import blake3
from msgspec import msgpack

from kuntur.protocol.transfer import CHUNK_BYTES, DIGEST_BYTES, Held, Ready
from kuntur.system import native
from kuntur.system.wire import Broken
from kuntur.transfer.pipe import Pipe

# Whatever a receiver holds beyond these is sent again.
INVENTORY_BYTES_MAX = 16 << 20
SPARE_BLOCKS_MAX = 250_000

_inventory: msgpack.Decoder[Held | Ready] = msgpack.Decoder(Held | Ready)
_thread = threading.local()


def digest_of(data: bytes | bytearray | memoryview) -> bytes:
    return blake3(data).digest()  # type: ignore[arg-type, unused-ignore]


def read_block(descriptor: int, offset: int, expected: int = CHUNK_BYTES) -> bytes:
    """Short only at the end of the file. If that is where it is `expected`, one small read is enough."""
    data = native.read_at(descriptor, min(max(expected, 0) + 1, CHUNK_BYTES), offset)
    if len(data) == expected:
        return data
    while 0 < len(data) < CHUNK_BYTES:
        if not (more := native.read_at(descriptor, CHUNK_BYTES - len(data), offset + len(data))):
            break
        data += more
    return data


def read_blocks(descriptor: int, offset: int = 0) -> Iterator[bytes]:
    while data := read_block(descriptor, offset):
        yield data
        if len(data) < CHUNK_BYTES:
            return
        offset += CHUNK_BYTES


def digest_at(digests: bytes | bytearray, offset: int) -> bytes:
    """Empty if there is none."""
    start = offset // CHUNK_BYTES * DIGEST_BYTES
    return b"" if offset % CHUNK_BYTES else bytes(digests[start : start + DIGEST_BYTES])


def step_back() -> None:
    """Lowers this thread's priority for the rest of its life, so that bulk data yields to short work."""
    native.lower_thread_priority()
    _thread.has_stepped_back = True


def has_stepped_back() -> bool:
    """Such a thread must take on no other work."""
    return hasattr(_thread, "has_stepped_back")


class Inventory:
    """As the sender knows it."""

    def __init__(self) -> None:
        self.files: dict[bytes, bytearray] = {}
        self.spare: set[bytes] = set()
        self._size = 0

    def add(self, held: Held) -> None:
        self._size += len(held.name) + len(held.digests) + DIGEST_BYTES
        if self._size > INVENTORY_BYTES_MAX:
            return
        if held.name:
            self.files.setdefault(held.name, bytearray()).extend(held.digests)
        elif len(self.spare) < SPARE_BLOCKS_MAX:
            starts = range(0, len(held.digests), DIGEST_BYTES)
            self.spare.update(held.digests[start : start + DIGEST_BYTES] for start in starts)

    def receive(self, pipe: Pipe) -> None:
        while isinstance(message := pipe.receive(_inventory), Held):
            self.add(message)


class Holdings:
    """As the receiver knows it. Only what has just been hashed is in it, whatever was written before."""

    def __init__(self) -> None:
        self._files: dict[bytes, bytearray] = {}
        self._spare: dict[bytes, tuple[bytes, int]] = {}

    def note(self, pipe: Pipe, name: bytes, path: bytes, data: bytes) -> None:
        """`data` is the next block of the file at `path`, which the sender calls `name`."""
        digest, digests = digest_of(data), self._files.setdefault(path, bytearray())
        if not name:
            if len(self._spare) >= SPARE_BLOCKS_MAX:
                return
            self._spare[digest] = path, self.size(path)
        digests += digest
        pipe.put(Held(name, digest))

    def survey(self, pipe: Pipe, name: bytes, path: bytes) -> None:
        """Notes the rest of a file. What cannot be read is simply not held."""
        try:
            descriptor = native.open_file(path, os.O_RDONLY | native.NO_FOLLOW | native.NO_WAIT)
            try:
                for data in read_blocks(descriptor, self.size(path)):
                    self.note(pipe, name, path, data)
            finally:
                os.close(descriptor)
        except Broken:
            raise
        except OSError:
            pass

    def size(self, path: bytes) -> int:
        """Of the blocks that have been noted, as if all were full."""
        return len(self._files.get(path, b"")) // DIGEST_BYTES * CHUNK_BYTES

    def take(self, path: bytes) -> bytes:
        """The digests of a file that is about to be written, and so holds them no longer."""
        return bytes(self._files.pop(path, b""))

    def spare_block(self, digest: bytes) -> bytes:
        if digest in self._spare:
            path, offset = self._spare[digest]
            with suppress(OSError), open(path, "rb", buffering=0) as file:
                if digest_of(data := read_block(file.fileno(), offset)) == digest:
                    return data
        raise Broken("a block that was held has gone")
