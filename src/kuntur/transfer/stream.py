"""Turns files and directories into a checksummed stream, and a stream back into files."""

import errno
import hashlib
import os
import re
import stat
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import BinaryIO, Protocol

from msgspec import msgpack

from kuntur.protocol.link import Hold
from kuntur.protocol.transfer import CHUNK_BYTES, Chunk, Done, Failed, File, FileEnd, Folder, Item
from kuntur.system.wire import Broken, Wire

DEPTH_MAX = 200
ITEMS: msgpack.Decoder[Item] = msgpack.Decoder(Item)
_TEMPORARY = re.compile(rb"\.kuntur-[0-9]+-[0-9a-f]{16}")


class FileError(Exception):
    """A fault of a file rather than of the connection, which trying again will not cure."""

    def __init__(self, verb: str, path: bytes, number: int | None, detail: str = "") -> None:
        self.number = number or errno.EIO
        self.path = path
        name = path.decode("utf-8", "backslashreplace")[-1000:]
        super().__init__(f"cannot {verb} {name}: {detail or os.strerror(self.number)}")

    def hold(self, code: int, prefix: str = "") -> Hold:
        return Hold(f"{prefix}{self}", code, self.number)


@contextmanager
def blaming(path: bytes) -> Iterator[None]:
    """Turns a failure to write into a FileError that names the path as the user knows it."""
    try:
        yield
    except Broken:
        raise
    except OSError as error:
        raise FileError("write", path, error.errno) from None
    except ValueError:
        raise FileError("write", path, errno.EINVAL) from None


def temporary_name(run: int, seed: bytes) -> bytes:
    """For an output on its way in. `read_tree` leaves such files out."""
    return b".kuntur-%d-%s" % (run, hashlib.sha256(seed).hexdigest()[:16].encode())


def read_tree(source: bytes, name: bytes, *, executable: bool = False) -> Iterator[Item]:
    """A file, or a directory with all below it. Links are followed, so that their content arrives."""
    return _read(source, name, 0o111 if executable else 0, ())


def _read(source: bytes, name: bytes, more_mode: int, above: tuple[tuple[int, int], ...]) -> Iterator[Item]:
    try:
        status = os.stat(source)
        if stat.S_ISDIR(status.st_mode):
            here = (status.st_dev, status.st_ino)
            if here in above or len(above) >= DEPTH_MAX:
                raise FileError("read", source, errno.ELOOP)
            if name:
                yield Folder(name, status.st_mode & 0o777)
            for child in sorted(os.listdir(source)):
                if not _TEMPORARY.fullmatch(child):
                    yield from _read(
                        os.path.join(source, child), os.path.join(name, child), 0, (*above, here)
                    )
        elif stat.S_ISREG(status.st_mode) or source == b"/dev/null":
            yield from _read_file(source, File(name, status.st_mode & 0o777 | more_mode, status.st_mtime_ns))
        elif not above:
            raise FileError("read", source, errno.EINVAL, "it is neither a file nor a directory")
    except OSError as error:
        dangling = error.errno == errno.ENOENT and os.path.islink(source)
        detail = "it is a link to something that does not exist" if dangling else ""
        raise FileError("read", source, error.errno, detail) from None
    except ValueError:
        raise FileError("read", source, errno.EINVAL) from None


def _read_file(source: bytes, header: File) -> Iterator[Item]:
    digest = hashlib.sha256()
    with open(source, "rb", buffering=0) as file:
        yield header  # Only now, so that a stream can go on after a file that would not open.
        while data := file.read(CHUNK_BYTES):
            digest.update(data)
            yield Chunk(memoryview(data))
    yield FileEnd(digest.digest())


class Sink(Protocol):
    """Where a stream's files go. Both methods raise FileError."""

    def folder(self, item: Folder) -> None: ...

    def file(self, item: File) -> AbstractContextManager[BinaryIO]: ...


def write_stream(
    wire: Wire, sink: Sink, check: Callable[[], None] = lambda: None
) -> tuple[Done | Failed, int]:
    """Returns the stream's last item and its size. `check` may raise to cut it short."""
    size = 0
    while not isinstance(item := wire.receive(ITEMS), Done | Failed):
        if isinstance(item, Folder):
            sink.folder(item)
            continue
        if not isinstance(item, File):
            raise Broken("file data came without a name")
        digest = hashlib.sha256()
        with sink.file(item) as file:
            while isinstance(part := wire.receive(ITEMS), Chunk):
                check()
                digest.update(part.data)
                size += file.write(part.data)
            if isinstance(part, Failed):
                return part, size
            if part != FileEnd(digest.digest()):
                raise Broken(f"the checksum of {item.name!r} does not match")
    return item, size
