"""The jobs in the queue, as spans. A job's status changes here and nowhere else."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from msgspec.structs import replace
from sortedcontainers import SortedDict

from kuntur.core import values
from kuntur.core.job import Cluster, Job
from kuntur.protocol.jobs import SPOOLED, Status
from kuntur.protocol.records import Changes, ClusterRecord, Run, Snapshot, Span

MAY_BECOME: dict[Status, tuple[Status, ...]] = {
    Status.IDLE: (Status.RUNNING, Status.HELD, Status.REMOVED),
    Status.RUNNING: (Status.IDLE, Status.HELD, Status.REMOVED, Status.COMPLETED),
    # A released job whose results are still on its worker goes back to delivering them.
    Status.HELD: (Status.IDLE, Status.RUNNING, Status.REMOVED),
    Status.REMOVED: (),
    Status.COMPLETED: (),
}
PROC_BITS = 32


class Journal:
    """The changes since the last commit, to which every part of the state adds its own."""

    def __init__(self) -> None:
        self.changes = Changes()

    def take(self) -> Changes:
        changes, self.changes = self.changes, Changes()
        return changes


def _position(cluster: int, proc: int) -> int:
    return cluster << PROC_BITS | proc


class Queue:
    def __init__(self, snapshot: Snapshot, journal: Journal, pool: str) -> None:
        self._journal = journal
        self._pool = pool
        self._spans: SortedDict[int, Span] = SortedDict()
        self.clusters = {record.spec.cluster: Cluster(record, pool) for record in snapshot.clusters}
        self.current_runs: dict[tuple[int, int], Run] = {}
        self.has_freed_spool = False
        self.failures = Counter(snapshot.failures)
        self.totals: Counter[Status] = Counter()
        self.owner_totals: defaultdict[str, Counter[Status]] = defaultdict(Counter)
        self.cluster_totals: defaultdict[int, Counter[Status]] = defaultdict(Counter)
        for span in snapshot.spans:
            self._spans[_position(span.cluster, span.stop)] = span
            self._count(span, span.count)

    def add(self, record: ClusterRecord, spans: list[Span]) -> None:
        self.clusters[record.spec.cluster] = Cluster(record, self._pool)
        self._journal.changes.clusters.append(record)
        for span in spans:
            self._insert(span)
            self._count(span, span.count)

    def job(self, span: Span) -> Job:
        return Job(self.clusters[span.cluster], span, self.current_runs.get((span.cluster, span.start)))

    def job_of(self, run: Run) -> Job | None:
        """None once the job has left the queue."""
        span = self._spans.get(_position(run.cluster, run.proc + 1))
        return Job(self.clusters[run.cluster], span, run) if span else None

    def at_or_after(self, cluster: int, proc: int) -> Span | None:
        """The span that holds this job, or else the next one in the queue."""
        position = next(self._spans.irange(_position(cluster, proc + 1)), None)
        return None if position is None else self._spans[position]

    def spans(self) -> Iterator[Span]:
        return iter(self._spans.values())

    def isolate(self, cluster: int, start: int, stop: int) -> Span:
        """Gives these jobs, which share a span, a span of their own."""
        span = self.at_or_after(cluster, start)
        assert span is not None and span.cluster == cluster and span.start <= start < stop <= span.stop
        if span.start < start:
            self._split_front(span, start)
        return self._split_front(span, stop) if stop < span.stop else span

    def _split_front(self, span: Span, stop: int) -> Span:
        front = replace(span, stop=stop)
        span.start = stop
        self.touch(span)
        self._insert(front)
        return front

    def _insert(self, span: Span) -> None:
        self._spans[_position(span.cluster, span.stop)] = span
        self.touch(span)

    def touch(self, span: Span) -> None:
        """Has the span's other fields, which their owners change directly, stored with the next commit."""
        self._journal.changes.spans[span.cluster, span.stop] = span

    def set_status(self, span: Span, status: Status, wall: float) -> None:
        assert status in MAY_BECOME[span.status], f"{span} cannot become {status.name}"
        self._count(span, -span.count)
        if span.hold:
            span.last_hold, span.hold = span.hold, None
        span.last_status, span.status, span.entered = int(span.status), status, int(wall)
        self._count(span, span.count)
        self.touch(span)

    def retire(self, span: Span) -> None:
        """Moves finished jobs to the history, in one commit, so that they are always in one or the other."""
        assert not MAY_BECOME[span.status]
        changes = self._journal.changes
        if not self._succeeded(span):
            self.failures[span.cluster] += span.count
            changes.failures[span.cluster] = self.failures[span.cluster]
        del self._spans[_position(span.cluster, span.stop)]
        self.current_runs.pop((span.cluster, span.start), None)
        changes.spans[span.cluster, span.stop] = None
        changes.history.append(span)
        self._count(span, -span.count)
        if not any(self.cluster_totals[span.cluster].values()):
            self.has_freed_spool |= SPOOLED in self.clusters[span.cluster].spec.ad
            del self.clusters[span.cluster], self.cluster_totals[span.cluster], self.failures[span.cluster]

    def _succeeded(self, span: Span) -> bool:
        if span.status is not Status.COMPLETED or span.exit is None or span.exit.by_signal:
            return False
        return span.exit.code == (values.whole(self.job(span), "jobsuccessexitcode") or 0)

    def _count(self, span: Span, jobs: int) -> None:
        self.totals[span.status] += jobs
        self.cluster_totals[span.cluster][span.status] += jobs
        self.owner_totals[self.clusters[span.cluster].owner][span.status] += jobs
