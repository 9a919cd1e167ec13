"""Job log entries on their way to their files.

An entry is committed with the change that it tells of, and deleted on the courier's receipt. Each log
has one order in flight. After any failure the next order is marked doubtful, and the courier looks at
what the file holds past the last receipt's offset before it writes.
"""

from collections import deque
from itertools import islice

from msgspec import Struct, msgpack

from kuntur.core.clock import Now
from kuntur.core.queue import Journal
from kuntur.protocol.courier import ORDER_ROWS, AppendLog, LogWritten
from kuntur.protocol.joblog import Entry
from kuntur.protocol.records import Counters, LogKey, OutboxRow, Snapshot

# What a stuck log has beyond this waits in the store alone.
ROWS_IN_MEMORY = 4 * ORDER_ROWS
ORDERS_IN_FLIGHT = 64
RETRY_SECONDS_MAX = 60.0
GIVE_UP_SECONDS = 7 * 86400.0
# Entries carry the second in which they were made, so older ones cannot be mistaken for new ones.
OFFSET_KEPT_SECONDS = 60.0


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
        self._due = dict.fromkeys(snapshot.backlogs)
        self._in_flight: set[LogKey] = set()
        self._failing: dict[LogKey, Log] = {}

    def add(self, key: LogKey, entry: Entry, now: Now) -> None:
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
        # Whoever submits to a log again has probably mended it.
        log.retry_at = min(log.retry_at, now.steady + 1)
        self._due[key] = None

    def orders(self) -> list[AppendLog | Refill]:
        orders: list[AppendLog | Refill] = []
        while self._due and len(self._in_flight) < ORDERS_IN_FLIGHT:
            key = next(iter(self._due))
            del self._due[key]
            log = self.logs.get(key)
            if log is None or not log.backlog or log.in_flight or log.refilling or key in self._failing:
                continue
            if len(log.rows) < min(log.backlog, ORDER_ROWS):
                log.refilling = True
                orders.append(Refill(key))
                continue
            entries = [row.entry for row in islice(log.rows, ORDER_ROWS)]
            log.in_flight = len(entries)
            self._in_flight.add(key)
            orders.append(AppendLog(key.owner, key.path, entries, log.offset, log.doubtful))
        return orders

    def is_writing(self, owner: str, serial: int, since: float) -> bool:
        """Whether an entry up to `serial` is on its way to a log of this owner's that has moved `since`."""
        logs = (self.logs[key] for key in self._in_flight if key.owner == owner)
        return any(log.last_progress >= since and log.rows[0].serial <= serial for log in logs)

    def on_refilled(self, event: Refilled) -> None:
        log = self.logs[event.log]
        log.rows, log.refilling = deque(event.rows), False
        self._due[event.log] = None

    def on_written(self, receipt: LogWritten, now: Now) -> None:
        key = LogKey(receipt.owner, receipt.path)
        if (log := self.logs.get(key)) is None or not log.in_flight:
            return
        sent, log.in_flight = log.in_flight, 0
        self._in_flight.discard(key)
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
        if not receipt.error:
            log.offset = self._journal.changes.offsets[key] = receipt.offset
            log.last_progress = now.steady
        self._due[key] = None

    def on_courier_restarted(self) -> None:
        for key in sorted(self._in_flight, key=lambda key: (key.owner, key.path)):
            self.logs[key].in_flight, self.logs[key].doubtful = 0, True
            self._due[key] = None
        self._in_flight.clear()

    def retry(self, now: Now) -> None:
        for key in [key for key, log in self._failing.items() if log.retry_at <= now.steady]:
            del self._failing[key]
            self._due[key] = None

    def prune(self, now: Now) -> None:
        horizon = now.steady - OFFSET_KEPT_SECONDS
        for key in [key for key, log in self.logs.items() if not log.backlog and log.last_progress < horizon]:
            del self.logs[key]
            self._journal.changes.offsets[key] = None
