"""Appends to a job log, exactly once, and with no file lock.

Other programs may append to the same file, and its owner may delete or replace it, so whole events go
out in single appending writes, and a doubtful order is compared with what the file holds.
"""

import errno
import os
import stat
from collections.abc import Iterator
from itertools import chain, islice

from msgspec import msgpack

from kuntur.joblog.render import render
from kuntur.protocol.courier import AppendLog
from kuntur.protocol.joblog import Entry

END_OF_EVENT = b"...\n"
EVENTS_PER_WRITE = 2000

_entries = msgpack.Decoder(Entry)


def append(order: AppendLog) -> int:
    """Returns the offset past the last event. Raises OSError."""
    events: Iterator[bytes] = (event for entry in order.entries for event in render(_entries.decode(entry)))
    descriptor = os.open(order.path, os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NONBLOCK, 0o664)
    try:
        status = os.fstat(descriptor)
        if order.doubtful and stat.S_ISREG(status.st_mode):
            events = _unwritten(order.path, order.offset if order.offset <= status.st_size else 0, events)
        while data := b"".join(islice(events, EVENTS_PER_WRITE)):
            while data:
                data = data[os.write(descriptor, data) :]
        try:
            os.fdatasync(descriptor)
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.ENOTSUP):
                raise
        return os.fstat(descriptor).st_size
    finally:
        os.close(descriptor)


def _unwritten(path: bytes, offset: int, events: Iterator[bytes]) -> Iterator[bytes]:
    """Skips the events that the file has past `offset`, and completes one that was torn."""
    expected = next(events, b"")
    lines: list[bytes] = []
    with open(path, "rb") as log:
        log.seek(offset)
        for line in log:
            lines.append(line)
            if line == END_OF_EVENT:
                if b"".join(lines).endswith(expected):
                    expected = next(events, b"")
                lines.clear()
    tail = b"".join(lines)
    torn = next(
        (size for size in range(min(len(tail), len(expected)), 0, -1) if _starts_line(tail, expected[:size])),
        0,
    )
    return chain([expected[torn:]], events)


def _starts_line(tail: bytes, beginning: bytes) -> bool:
    return tail == beginning or tail.endswith(b"\n" + beginning)
