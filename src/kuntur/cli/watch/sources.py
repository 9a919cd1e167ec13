"""Where the watched batches come from: the pool, and job logs. Both remember those that have finished."""

import math
import os
import time
from collections import Counter
from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace

from kuntur.client.pool import Pool
from kuntur.joblog.reader import LoggedEvent, LogReader
from kuntur.protocol import views
from kuntur.protocol.api import HistoryQuery, JobId, JobQuery, Selection
from kuntur.protocol.views import BatchRow, Counts
from kuntur.protocol.watching import WATCH, Watched, WatchQuery, WatchRow

FINISHED_KEPT = 10_000
ESTIMATE_SECONDS = 3.0
# An estimate reads a batch's history. Asking for them takes at most this share of the time.
ESTIMATE_SHARE = 0.05

# What a job is after each event that changes that. Event 5 is its termination.
_STANDINGS = {
    **dict.fromkeys((0, 4, 7, 13, 24), "idle"),
    **dict.fromkeys((1, 10, 11), "running"),
    5: "done",
    9: "removed",
    12: "held",
}


class Tracked(Struct):
    """The times are on our monotonic clock. `removed` counts among the failed, and is None until known."""

    row: WatchRow
    finish_at: float | None = None
    left_at: float | None = None
    removed: int | None = None

    @property
    def counts(self) -> Counts:
        """Those of a DAG are of its nodes. What was under way when it ended is waiting for its rescue."""
        nodes = self.row.batch.nodes
        if nodes and self.row.has_left:
            return Counts(nodes.done, nodes.failed, idle=nodes.queued)
        return nodes or self.row.batch.counts

    def update(self, row: WatchRow) -> None:
        if row.batch.counts.failed != self.row.batch.counts.failed:
            self.removed = None
        self.row = row
        self.finish_at = self.finish_at if row.batch.counts.running else None
        self.left_at = (self.left_at or time.monotonic()) if row.has_left else None


class PoolSource:
    def __init__(self, pool: Pool, query: WatchQuery) -> None:
        self.tracked: dict[int, Tracked] = {}
        self.latest: Watched | None = None
        self._pool = pool
        self._query = query
        self._estimated: dict[int, float] = {}
        self._estimate_at = 0.0

    def look(self) -> None:
        self.latest, earlier = self._pool.connection.call(WATCH.path, self._query, Watched), self.latest
        told = {row.batch.cluster: row for row in self.latest.rows}
        for number, row in told.items():
            self.tracked.setdefault(number, Tracked(row)).update(row)
        finished = [number for number, each in self.tracked.items() if each.row.has_left]
        forgotten = (number for number in self._query.clusters if number not in told)
        for number in (*forgotten, *finished[:-FINISHED_KEPT]):
            self.tracked.pop(number, None)
        # A cluster's number is given out before its jobs are queued, so `after` lags by a look.
        queued = [number for number, row in told.items() if not row.has_left]
        self._query = replace(self._query, clusters=queued, after=(earlier or self.latest).latest)

    def estimate(self) -> None:
        """Of one batch, the one that has waited longest for it. The figure is the dashboard's."""
        began = time.monotonic()
        able = [number for number, each in self.tracked.items() if _can_be_estimated(each.row)]
        self._estimated = {number: self._estimated.get(number, -math.inf) for number in able}
        number = min(able, key=self._estimated.__getitem__, default=None)
        if number is None or began < max(self._estimate_at, self._estimated[number] + ESTIMATE_SECONDS):
            return
        query = views.BatchQuery(number, standing="running", start=(1 << 31) - 1)
        seconds = self._pool.connection.call(views.BATCH.path, query, views.Batch).seconds_left
        now = self._estimated[number] = time.monotonic()
        self._estimate_at = began + (now - began) / ESTIMATE_SHARE
        self.tracked[number].finish_at = None if seconds is None else now + seconds

    def count_removed(self) -> None:
        """This reads a batch's history too, so only where it decides whether all or any have completed."""
        for number, each in self.tracked.items():
            counts = each.row.batch.counts
            if each.removed is None and counts.failed and not (counts.done and counts.queued):
                chosen = Selection([JobId(number)], constraint="JobStatus == 3")
                found = (
                    *self._pool.jobs(JobQuery(chosen, [])),
                    *self._pool.history(HistoryQuery(chosen, [])),
                )
                removed = sum(rows.count for rows in found)
                each.removed = min(removed, counts.failed)


def _can_be_estimated(row: WatchRow) -> bool:
    counts = row.batch.counts
    return bool(counts.running and (counts.done or counts.failed))


class LogSource:
    """Needs no pool, and so reads HTCondor's logs too."""

    def __init__(self, paths: Iterable[str]) -> None:
        self.tracked: dict[int, Tracked] = {}
        self._readers = {path: LogReader(path) for path in map(os.path.abspath, paths)}
        self._jobs: dict[int, dict[int, str]] = {}
        self._counts: dict[int, Counter[str]] = {}

    def look(self) -> None:
        for path, reader in self._readers.items():
            changed = set[int]()
            while events := reader.read():
                changed.update(event.cluster for event in events if self._note(event))
            for number in changed:
                self._sum_up(number, path)

    def _note(self, event: LoggedEvent) -> bool:
        if event.proc < 0 or (standing := _STANDINGS.get(event.code)) is None:
            return False
        if standing == "done" and "(return value 0)" not in event.text:
            standing = "failed"
        jobs, counts = (
            self._jobs.setdefault(event.cluster, {}),
            self._counts.setdefault(event.cluster, Counter()),
        )
        counts[jobs.get(event.proc, "")] -= 1
        counts[standing] += 1
        jobs[event.proc] = standing
        return True

    def _sum_up(self, number: int, path: str) -> None:
        jobs = self._counts[number]
        counts = Counts(
            jobs["done"], jobs["failed"] + jobs["removed"], jobs["running"], jobs["held"], jobs["idle"]
        )
        row = WatchRow(BatchRow(number, "", "", 0, counts), path, is_named=False, has_left=not counts.queued)
        (tracked := self.tracked.setdefault(number, Tracked(row))).update(row)
        tracked.removed = jobs["removed"]
