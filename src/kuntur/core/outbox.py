"""Job log entries on their way to their files, and letters on their way to their addresses.

An entry is committed with the change that it tells of, and deleted on the courier's receipt. Each log
has one order in flight. After any failure the next order is marked doubtful, and the courier looks at
what the file holds past the last receipt's offset before it writes.
"""

import math
from collections import deque
from collections.abc import Container, Iterator
from itertools import chain, islice

from msgspec import Struct, msgpack

from kuntur.core.clock import Now
from kuntur.core.queue import Journal
from kuntur.protocol.courier import ORDER_ROWS, AppendLog, LogWritten
from kuntur.protocol.joblog import Entry
from kuntur.protocol.mail import MAILTO, Letter, Postage, SendMail
from kuntur.protocol.records import Counters, LogKey, OutboxRow, Snapshot

# What a stuck log has beyond this waits in the store alone.
ROWS_IN_MEMORY = 4 * ORDER_ROWS
# An order that has been out for a second may hang for good, and no longer counts among the first.
ORDERS_IN_FLIGHT = 64
SLOW_ORDERS_MAX = 2048
LETTERS_IN_FLIGHT = 4
RETRY_SECONDS_MAX = 60.0
GIVE_UP_SECONDS = 7 * 86400.0
# Entries carry the second in which they were made, so older ones cannot be mistaken for new ones.
OFFSET_KEPT_SECONDS = 60.0
# The busier a log, the longer it rests after a write, so that more entries share the next one and its sync.
REST_SECONDS_PER_ENTRY = 0.003
REST_SECONDS_MAX = 0.12


class Refill(Struct, frozen=True):
    """Asks for the log's first ROWS_IN_MEMORY stored rows."""

    log: LogKey


class Refilled(Struct, frozen=True):
    log: LogKey
    rows: list[OutboxRow]


class Log:
    def __init__(self, backlog: int, offset: int, doubtful: bool, steady: float) -> None:
        self.backlog = backlog
        self.offset = offset
        self.doubtful = doubtful
        self.rows: deque[OutboxRow] = deque()
        self.in_flight = 0
        self.refilling = False
        self.last_progress = steady
        self.error = ""
        self.retry_at = 0.0

    def owes(self, serial: int) -> bool:
        return bool(self.rows) and self.rows[0].serial <= serial


class Outbox:
    def __init__(self, snapshot: Snapshot, journal: Journal, counters: Counters, now: Now) -> None:
        self._journal = journal
        self._counters = counters
        self._encoder = msgpack.Encoder()
        self.logs = {
            key: Log(snapshot.backlogs.get(key, 0), snapshot.offsets.get(key, 0), True, now.steady)
            for key in (*snapshot.backlogs, *snapshot.offsets)
        }
        for log in self.logs.values():
            log.doubtful = log.backlog > 0
        self.backlog = sum(snapshot.backlogs.values())
        self._due: dict[LogKey, None] = {}
        self._due_mail: dict[LogKey, None] = {}
        self._in_flight: dict[LogKey, float] = {}
        self._slow: set[LogKey] = set()
        self._resting: dict[LogKey, float] = {}
        self._awaited = 0
        self._mail_in_flight: set[LogKey] = set()
        for key in snapshot.backlogs:
            self._mark_due(key)
        self._failing: dict[LogKey, Log] = {}

    def _mark_due(self, key: LogKey) -> None:
        (self._due_mail if key.path.startswith(MAILTO) else self._due)[key] = None

    def add(self, key: LogKey, entry: Entry | Letter, now: Now) -> None:
        if (log := self.logs.get(key)) is None:
            log = self.logs[key] = Log(0, 0, False, now.steady)
        if not log.backlog:
            log.last_progress = now.steady
        self._counters.entry += 1
        row = OutboxRow(self._counters.entry, key, self._encoder.encode(entry))
        self._journal.changes.outbox.append(row)
        if len(log.rows) == log.backlog < ROWS_IN_MEMORY:
            log.rows.append(row)
        log.backlog += 1
        self.backlog += 1
        # Whoever submits to a log again has probably mended it.
        log.retry_at = min(log.retry_at, now.steady + 1)
        self._mark_due(key)

    def orders(self, postage: Postage | None, now: Now) -> Iterator[AppendLog | SendMail | Refill]:
        self._end_rests(now)
        while self._due and len(self._in_flight) < ORDERS_IN_FLIGHT:
            if isinstance(key := self._next(self._due), Refill):
                yield key
            elif key:
                log = self.logs[key]
                entries = [row.entry for row in islice(log.rows, ORDER_ROWS)]
                log.in_flight, self._in_flight[key] = len(entries), now.steady
                yield AppendLog(key.owner, key.path, entries, log.offset, log.doubtful, log.rows[0].serial)
        while self._due_mail and len(self._mail_in_flight) < LETTERS_IN_FLIGHT:
            if isinstance(key := self._next(self._due_mail), Refill):
                yield key
            elif key:
                # One at a time, since a letter that has gone cannot be looked for as a log's entry can.
                self.logs[key].in_flight = 1
                self._mail_in_flight.add(key)
                yield SendMail(key.owner, key.path, self.logs[key].rows[0].entry, postage)

    def _end_rests(self, now: Now) -> None:
        for key, until in list(self._resting.items()):
            if until <= now.steady or self.logs[key].owes(self._awaited):
                del self._resting[key]
                self._mark_due(key)

    @property
    def rests_until(self) -> float:
        """When `orders` must next be called."""
        return min(
            (until for key, until in self._resting.items() if self.logs[key].backlog), default=math.inf
        )

    def hurry(self) -> int:
        """Somebody waits for the entries so far, so no rest delays them. Returns the serial of the last."""
        self._awaited = self._counters.entry
        return self._awaited

    def _next(self, due: dict[LogKey, None]) -> LogKey | Refill | None:
        key = next(iter(due))
        del due[key]
        log = self.logs.get(key)
        if log is None or not log.backlog or log.in_flight or log.refilling:
            return None
        if key in self._failing or key in self._resting:
            return None
        log.refilling = len(log.rows) < min(log.backlog, ORDER_ROWS)
        return Refill(key) if log.refilling else key

    def is_writing(self, owner: str, serial: int, since: float) -> bool:
        """Whether an entry up to `serial` is on its way to a log of this owner's that has moved `since`."""
        logs = (self.logs[key] for key in chain(self._in_flight, self._resting) if key.owner == owner)
        return any(log.last_progress >= since and log.owes(serial) for log in logs)

    def stuck(self) -> Iterator[LogKey]:
        """The logs whose last write failed, or has been out for more than a second."""
        return chain(self._failing, self._slow)

    @property
    def stuck_count(self) -> int:
        return len(self._failing) + len(self._slow)

    def on_refilled(self, event: Refilled) -> None:
        log = self.logs[event.log]
        log.rows, log.refilling = deque(event.rows), False
        self._mark_due(event.log)

    def on_written(self, receipt: LogWritten, now: Now) -> None:
        key = LogKey(receipt.owner, receipt.path)
        if (log := self.logs.get(key)) is None or not log.in_flight:
            return
        sent, log.in_flight = log.in_flight, 0
        self._in_flight.pop(key, None)
        self._slow.discard(key)
        self._mail_in_flight.discard(key)
        log.error = receipt.error
        log.doubtful = bool(receipt.error)
        stalled = now.steady - log.last_progress
        if receipt.error and stalled < GIVE_UP_SECONDS:
            log.retry_at = now.steady + min(stalled / 2, RETRY_SECONDS_MAX)
            self._failing[key] = log
            return
        for _ in range(sent):
            self._journal.changes.written[key] = log.rows.popleft().serial
        log.backlog -= sent
        self.backlog -= sent
        if not receipt.error:
            log.offset = self._journal.changes.offsets[key] = receipt.offset
            log.last_progress = now.steady
        rest = min(REST_SECONDS_PER_ENTRY * (sent - 1), REST_SECONDS_MAX) if sent < ORDER_ROWS else 0
        self._resting[key] = now.steady + rest

    def on_courier_restarted(self) -> None:
        for key in sorted(
            {*self._in_flight, *self._slow, *self._mail_in_flight}, key=lambda key: (key.owner, key.path)
        ):
            self.logs[key].in_flight, self.logs[key].doubtful = 0, True
            self._mark_due(key)
        for orders in (self._in_flight, self._slow, self._mail_in_flight):
            orders.clear()

    def retry(self, now: Now, owners: Container[str] = ()) -> None:
        """The logs of `owners` are tried again at once."""
        for key in [key for key, sent in self._in_flight.items() if sent + 1 <= now.steady]:
            if len(self._slow) < SLOW_ORDERS_MAX:
                del self._in_flight[key]
                self._slow.add(key)
        for key in [
            key for key, log in self._failing.items() if log.retry_at <= now.steady or key.owner in owners
        ]:
            del self._failing[key]
            self._mark_due(key)

    def prune(self, now: Now) -> None:
        horizon = now.steady - OFFSET_KEPT_SECONDS
        for key in [key for key, log in self.logs.items() if not log.backlog and log.last_progress < horizon]:
            del self.logs[key]
            self._resting.pop(key, None)
            self._journal.changes.offsets[key] = None
