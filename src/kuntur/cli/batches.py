"""The default view of `kuntur q`: a line for each batch name, or for each cluster that has none."""

from collections import Counter
from collections.abc import Iterable, Iterator

from kuntur.cli.records import Record, tally
from kuntur.cli.tables import Heading, table
from kuntur.cli.terminal import date
from kuntur.protocol.jobs import Status

PROJECTION = [
    *("JobBatchName", "JobStatus", "Owner", "QDate", "TotalSubmitProcs"),
    *("DAGManJobId", "DAG_NodesDone", "DAG_NodesTotal"),
]

_EMPTY = "OWNER BATCH_NAME      SUBMITTED   DONE   RUN    IDLE   HOLD  TOTAL JOB_IDS\n"
_HEADINGS = [
    Heading("OWNER", 8),
    Heading("BATCH_NAME"),
    *(
        Heading(title, right=True)
        for title in ("   SUBMITTED", "  DONE", "  RUN ", "  IDLE", "  HOLD", " TOTAL")
    ),
    Heading("JOB_IDS"),
]
_HOLD_COLUMN = 6


class _Batch:
    def __init__(self, owner: str, name: str, submitted: float, first: tuple[int, int]) -> None:
        self.owner = owner
        self.name = name
        self.submitted = submitted
        self.first = self.last = first
        self.statuses: Counter[int] = Counter()
        self.unlisted = 0
        self.nodes_done = self.nodes = 0
        self.has_only_dags = True

    def add(self, status: int, count: int, first: tuple[int, int], last: tuple[int, int]) -> None:
        """A DAG's own job is among the ids only until it has a node in the queue."""
        if self.has_only_dags:
            self.first, self.last, self.has_only_dags = first, last, False
        self.statuses[status] += count
        self.first, self.last = min(self.first, first), max(self.last, last)

    def add_dag(self, dag: Record, *, is_outermost: bool) -> None:
        if dag.integer("JobStatus") == Status.HELD:
            self.statuses[Status.HELD] += 1
        if is_outermost:
            self.nodes_done += dag.integer("DAG_NodesDone")
            self.nodes += dag.integer("DAG_NodesTotal")

    def row(self, *, unlisted_are_done: bool) -> list[str]:
        statuses = self.statuses
        counts = (
            self.nodes_done if self.nodes else statuses[Status.COMPLETED] + self.unlisted * unlisted_are_done,
            statuses[Status.RUNNING] + statuses[Status.TRANSFERRING_OUTPUT],
            statuses[Status.IDLE] + statuses[Status.SUSPENDED],
            statuses[Status.HELD],
            self.nodes or statuses.total() + self.unlisted,
        )
        return [self.owner, self.name, date(self.submitted), *(str(n or "_") for n in counts), self._ids()]

    def _ids(self) -> str:
        first, last = (f"{cluster}.{proc}" for cluster, proc in (self.first, self.last))
        if first == last:
            return first
        return f"{first}-{self.last[1]}" if self.first[0] == self.last[0] else f"{first} ... {last}"


def batch_table(records: Iterable[Record], *, whole_clusters: bool, always_hold: bool) -> Iterator[str]:
    """`whole_clusters` says that a job missing from `records` has left the queue, and so is done."""
    batches = _batches(records)
    if not batches:
        return iter([_EMPTY])
    headings, rows = _HEADINGS.copy(), [batch.row(unlisted_are_done=whole_clusters) for batch in batches]
    if not always_hold and not any(batch.statuses[Status.HELD] for batch in batches):
        del headings[_HOLD_COLUMN]
        for row in rows:
            del row[_HOLD_COLUMN]
    return table(headings, rows, ragged=True)


def _batches(records: Iterable[Record]) -> list[_Batch]:
    batches: dict[tuple[str, str], _Batch] = {}
    unlisted: dict[int, int] = {}
    dags: dict[int, _Batch] = {}
    homes: dict[int, set[_Batch]] = {}
    for record in records:
        cluster, owner = record.rows.cluster, record.string("Owner")
        unlisted[cluster] = unlisted.get(cluster, record.integer("TotalSubmitProcs")) - record.rows.count
        for (name, status), count, first, last in tally(record, _name_and_status):
            key = owner, name or f"ID: {cluster}"
            if (batch := batches.get(key)) is None:
                batch = batches[key] = _Batch(*key, record.number("QDate"), (cluster, first))
            if record.text("DAG_NodesTotal"):
                batch.add_dag(record, is_outermost=dags.get(record.integer("DAGManJobId")) is not batch)
                dags[cluster] = batch
            else:
                batch.add(status, count, (cluster, first), (cluster, last))
            homes.setdefault(cluster, set()).add(batch)
    for cluster, (batch, *others) in homes.items():
        # Of a cluster with several batch names, nothing says which the missing jobs had.
        if not others:
            batch.unlisted += max(0, unlisted[cluster])
    return list(batches.values())


def _name_and_status(job: Record) -> tuple[str, int]:
    return job.string("JobBatchName"), job.integer("JobStatus")
