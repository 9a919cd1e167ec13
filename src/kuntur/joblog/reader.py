"""Follows a job event log that Kuntur or HTCondor is still writing.

An event counts once its closing `...` line is there, so a torn one waits for the rest. Text that is not
an event is passed over. Each byte is read and searched once.
"""

import io
import os
import re
from datetime import datetime
from typing import NamedTuple

READ_BYTES = 1 << 16
EVENT_BYTES_MAX = 4 << 20

_WITNESS_BYTES = 256
_CLOSING = re.compile(rb"\n\.\.\.\r?(?=\n)")
_CLOSING_BYTES_MAX = len(b"\n...\r\n")
# Each candidate starts with the newline before it. A writer that lost its place leaves zero bytes.
_HEADER = re.compile(
    rb"\n\0*+((\d{3}) \((\d{1,18})\.(-?\d{1,18})\.(-?\d{1,18})\) "
    rb"((?:\d{4}-\d\d-\d\d|\d\d/\d\d)[ T]\d\d:\d\d:\d\d(?:\.\d{1,6})?Z?)) "
)


class LoggedEvent(NamedTuple):
    """`text` is the whole event, without its closing line. An event of a whole cluster has proc -1."""

    code: int
    cluster: int
    proc: int
    node: int
    timestamp: str
    text: str

    @property
    def headline(self) -> str:
        """What follows the time on the first line."""
        return self.text.partition("\n")[0].partition(self.timestamp)[2].strip()

    def time(self, year: int) -> datetime:
        """Local time, unless the log says UTC. `year` is for the older form of date, which has none."""
        is_old_form = self.timestamp[2] == "/"
        return datetime.fromisoformat(
            f"{year}-{self.timestamp.replace('/', '-')}" if is_old_form else self.timestamp
        )


class EventParser:
    """Turns a log's bytes, cut anywhere, into its events."""

    def __init__(self) -> None:
        self._pending = bytearray(b"\n")

    def feed(self, data: bytes) -> list[LoggedEvent]:
        pending = self._pending
        unsearched = max(0, len(pending) - _CLOSING_BYTES_MAX)
        pending += data
        events, start = [], 0
        for closing in _CLOSING.finditer(pending, unsearched):
            # Of several headers, the earlier ones are events that their writer never finished.
            if headers := list(_HEADER.finditer(pending, start, closing.start())):
                header = headers[-1]
                _, code, cluster, proc, node, timestamp = header.groups()
                text = pending[header.start(1) : closing.start() + 1].decode(errors="replace")
                events.append(
                    LoggedEvent(int(code), int(cluster), int(proc), int(node), timestamp.decode(), text)
                )
            start = closing.end()
        if len(pending) - start > 2 * EVENT_BYTES_MAX:
            start = len(pending) - EVENT_BYTES_MAX
        self._pending = pending[start:] if start else pending
        return events


class LogReader:
    """Reads what has been added to the log at `path`. Raises OSError if that cannot be opened.

    If the file is truncated or rewritten, reading starts again from its beginning. If another file takes
    its name, the old one is first read to its end.
    """

    def __init__(self, path: str) -> None:
        self._path = path
        self._file = io.FileIO(path)
        self._rewind()

    def close(self) -> None:
        self._file.close()

    def read(self) -> list[LoggedEvent]:
        """The next events, a bounded number at a time; an empty list once the reader has caught up."""
        while data := self._next_bytes():
            if events := self._parser.feed(data):
                return events
        return []

    def _rewind(self) -> None:
        self._parser = EventParser()
        self._offset = 0
        self._witness = b""

    def _next_bytes(self) -> bytes:
        # Look at the name first: what the old file gains just before it is replaced must still be read.
        is_replaced = self._is_replaced()
        # The size cannot show that a file was emptied and has grown again. The last bytes read can.
        self._file.seek(self._offset - len(self._witness))
        seen = self._file.read(len(self._witness) + READ_BYTES)
        if not seen.startswith(self._witness):
            self._rewind()
            return self._next_bytes()
        data = seen[len(self._witness) :]
        if is_replaced and not data:
            self._file.close()
            self._file = io.FileIO(self._path)
            self._rewind()
            return self._next_bytes()
        self._offset += len(data)
        self._witness = seen[-_WITNESS_BYTES:]
        return data

    def _is_replaced(self) -> bool:
        try:
            return not os.path.samestat(os.stat(self._path), os.fstat(self._file.fileno()))
        except FileNotFoundError:
            return False
