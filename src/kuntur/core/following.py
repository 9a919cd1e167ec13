"""Keeps, for each client that follows some jobs, what has changed since it was last told."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator

from kuntur.core import values
from kuntur.core.job import Job
from kuntur.core.queue import Queue, has_succeeded
from kuntur.core.selection import Ranges, Selector
from kuntur.protocol.jobs import Status
from kuntur.protocol.records import Changes
from kuntur.protocol.updates import Follow, Update

# A client that falls further behind is cut off, and catches up from the history when it comes back.
DEPARTURES_MAX = 100_000


def dag_of(job: Job) -> int | None:
    return values.whole(job, "dagmanjobid") if "dagmanjobid" in job.cluster.keys else None


def updates(job: Job, ranges: Ranges, *, has_left: bool) -> Iterator[Update]:
    span = job.span
    is_complete = span.status is Status.COMPLETED
    exit = span.exit if is_complete else None
    is_alive = job.run is not None and (job.run.may_be_alive or job.cluster.is_gang)
    for start, stop in ranges:
        job.proc = start
        yield Update(
            span.cluster,
            start,
            stop,
            span.status,
            span.entered,
            has_left,
            is_complete and has_succeeded(job),
            exit.code if exit and not exit.by_signal else None,
            exit.code if exit and exit.by_signal else None,
            values.readable(span.hold.reason if span.hold else span.remove_reason or ""),
            span.hold.code if span.hold else 0,
            span.runs,
            span.holds,
            job.run.slot_name if job.run else span.last_host or "",
            is_stopping=span.status is Status.REMOVED and is_alive,
        )


class Follower:
    """It remembers which jobs have changed, not how, so a slow client costs no more than the queue does."""

    def __init__(self, wanted: Follow, wall: float, wake: Callable[[], None]) -> None:
        self.selector = Selector(wanted.selection, wall)
        self.dag = wanted.dag
        self.wake = wake
        self.changed: dict[tuple[int, int], int] = {}
        self.departed: deque[Job] = deque()
        self.is_too_far_behind = False

    def wants(self, job: Job) -> bool:
        return self.dag is None or self.dag in (dag_of(job), job.cluster.id)

    def note(self, job: Job, has_left: bool) -> None:
        span = job.span
        if not has_left:
            key = (span.cluster, span.stop)
            self.changed[key] = min(span.start, self.changed.get(key, span.start))
        elif len(self.departed) < DEPARTURES_MAX:
            self.departed.append(job)
        else:
            self.is_too_far_behind = True
        self.wake()

    def news(self, queue: Queue) -> Iterator[list[Update]]:
        """Yields after every piece, even an empty one. The queue may change between pieces."""
        changed, self.changed = self.changed, {}
        for (cluster, stop), start in changed.items():
            while start < stop and (span := next(queue.within(cluster, start, stop), None)):
                job = queue.job(span)
                ranges, start = self.selector.pick(job, max(start, span.start), min(stop, span.stop))
                yield list(updates(job, ranges, has_left=False))
        for _ in range(len(self.departed)):
            job = self.departed.popleft()
            start = job.span.start
            while start < job.span.stop:
                ranges, start = self.selector.pick(job, start, job.span.stop)
                yield list(updates(job, ranges, has_left=True))


_Topic = tuple[str, int]
_EVERYTHING: _Topic = ("", 0)


class Audience:
    """Followers by what they follow, so that a thousand DAGs do not each hear of the others' jobs."""

    def __init__(self) -> None:
        self._followers: defaultdict[_Topic, set[Follower]] = defaultdict(set)

    def add(self, follower: Follower) -> None:
        for topic in _topics(follower):
            self._followers[topic].add(follower)

    def discard(self, follower: Follower) -> None:
        for topic in _topics(follower):
            self._followers[topic].discard(follower)
            if not self._followers[topic]:
                del self._followers[topic]

    def hear(self, queue: Queue, changes: Changes, retired: Iterable[Job]) -> None:
        if not self._followers:
            return
        for span in changes.spans.values():
            if span:
                self._tell(queue.job(span), has_left=False)
        for job in retired:
            self._tell(job, has_left=True)

    def _tell(self, job: Job, has_left: bool) -> None:
        for topic in (_EVERYTHING, ("cluster", job.cluster.id), ("dag", dag_of(job) or 0)):
            for follower in self._followers.get(topic, ()):
                follower.note(job, has_left)


def _topics(follower: Follower) -> set[_Topic]:
    if follower.dag is not None:
        return {("dag", follower.dag), ("cluster", follower.dag)}
    regions = follower.selector.regions()
    return {_EVERYTHING} if regions is None else {("cluster", cluster) for cluster, _, _ in regions}
