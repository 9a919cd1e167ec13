"""`JobEventLog` and `JobEvent`."""

import os
import time
from collections import deque
from collections.abc import Iterator, Mapping
from types import TracebackType
from typing import Any, Self

from kuntur.htcondor.enums import JobEventType
from kuntur.htcondor.errors import HTCondorIOError, Partial
from kuntur.htcondor.event_attributes import attributes
from kuntur.joblog.reader import LoggedEvent, LogReader

# A log may be on any file system, and most cannot announce a change.
POLL_SECONDS = 0.05


class JobEvent(Mapping[str, Any], Partial):
    """An event's attributes, by names that are case-blind."""

    def __init__(self, logged: LoggedEvent) -> None:
        when = logged.time(time.localtime().tm_year)
        self.type = JobEventType(logged.code)
        self.cluster = logged.cluster
        self.proc = logged.proc
        self.timestamp = int(when.timestamp())
        self._text = logged.text
        self._ad = attributes(logged, when)

    def __getitem__(self, key: str) -> Any:
        return self._ad[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._ad)

    def __len__(self) -> int:
        return len(self._ad)

    def __str__(self) -> str:
        return self._text

    def __repr__(self) -> str:
        job = f"cluster={self.cluster}, proc={self.proc}"
        return f"JobEvent(type={self.type}, {job}, timestamp={self.timestamp})"


class JobEventLog(Partial):
    """An iterator over a job log's events, which waits for more until the deadline that `events` sets."""

    def __init__(self, filename: str | os.PathLike[str]) -> None:
        self._path = os.path.abspath(filename)
        self._deadline: float | None = None
        self._waiting: deque[LoggedEvent] = deque()
        self._passed = 0
        try:
            self._reader: LogReader | None = LogReader(self._path)
        except OSError as error:
            raise HTCondorIOError(f"Cannot read the job log {self._path}: {error.strerror}.") from None

    def events(self, stop_after: float | None = None) -> Self:
        """With 0, iteration ends with the events that are there already, and can be taken up again."""
        self._deadline = None if stop_after is None else time.monotonic() + stop_after
        return self

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> JobEvent:
        while self._reader:
            if self._waiting:
                self._passed += 1
                try:
                    return JobEvent(self._waiting.popleft())
                except ValueError:  # With no such code or date, it only looks like an event.
                    continue
            if events := self._reader.read():
                self._waiting.extend(events)
            elif self._deadline is not None and time.monotonic() >= self._deadline:
                break
            else:
                time.sleep(POLL_SECONDS)
        raise StopIteration

    def close(self) -> None:
        if self._reader:
            self._reader.close()
            self._reader = None

    def __del__(self) -> None:
        if "_reader" in vars(self):
            self.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self.close()

    def __reduce__(self) -> tuple[type[Self], tuple[str], int]:
        """A copy goes on from the same event."""
        return type(self), (self._path,), self._passed

    def __setstate__(self, passed: int) -> None:
        while self._passed < passed and self._reader and (events := self._reader.read()):
            self._waiting.extend(events[passed - self._passed :])
            self._passed = min(passed, self._passed + len(events))
