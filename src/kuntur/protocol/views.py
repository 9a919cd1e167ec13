"""The pool in summary, as the dashboard shows it. No answer grows with the number of jobs.

A batch is a cluster. Times are Unix times, and all text is valid Unicode.
"""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from kuntur.protocol.api import Finding, JobId, Number, Request
from kuntur.protocol.route import Route

Text = Annotated[str, Meta(max_length=200)]
Period = Literal["15m", "3h", "24h", "7d"]
# A running job may be suspended. "failed" includes the jobs that were removed.
Standing = Literal["done", "failed", "running", "held", "idle"]
MachineState = Literal["silent", "set aside", "draining", "busy", "idle", "owner", "left"]


class Counts(Struct):
    done: int = 0
    failed: int = 0
    running: int = 0
    held: int = 0
    idle: int = 0

    @property
    def queued(self) -> int:
        return self.running + self.held + self.idle

    @property
    def total(self) -> int:
        return self.done + self.failed + self.queued


class BatchRow(Struct, frozen=True):
    """A DAG is one job, which counts its `nodes` too. A DAG's node is named by its own name as well."""

    cluster: int
    name: str
    owner: str
    submitted: int
    counts: Counts
    nodes: Counts | None = None


class Causes(Struct, frozen=True):
    """`others` counts the jobs with yet other causes, and those that there was no time to examine."""

    findings: list[Finding]
    others: int
    is_sample: bool


class Point(Struct, frozen=True, array_like=True):
    """Means over the step that begins at `time`."""

    time: int
    cores_used: float
    cores: float
    idle: float


class Series(Struct, frozen=True):
    """It covers `seconds` at most, and begins with the scheduler's latest start."""

    period: Period
    seconds: int
    points: list[Point]


class UserShare(Struct, frozen=True):
    name: str
    cores: int
    counts: Counts


class Transfer(Struct, frozen=True):
    """`total` is 0 if it is not known."""

    job: JobId
    machine: str
    what: Literal["inputs", "outputs", "checkpoint", "streams"]
    done: int
    total: int
    is_queued: bool


class StuckMount(Struct, frozen=True):
    """`machine` is empty for the scheduler's own."""

    path: str
    machine: str
    since: int


class Amount(Struct, frozen=True, array_like=True):
    used: int = 0
    total: int = 0


class MachineRow(Struct, frozen=True):
    """`reason` says why it takes no jobs. Memory is in MiB. `failures` counts those still remembered."""

    name: str
    state: MachineState
    reason: str
    heard: int
    load: float
    cores: Amount
    memory: Amount
    gpus: Amount
    jobs: int
    failures: int


class OverviewQuery(Request, frozen=True):
    """With no `period`, the series is as long as there is something to show, up to three hours."""

    period: Period | None = None


class Overview(Struct, frozen=True):
    """Each list has the first few of as many as the count that follows it."""

    counts: Counts
    cores: Amount
    gpus: Amount
    machines: int
    series: Series
    held: Causes
    unmatched: int
    unmatched_reason: str
    unmatched_cluster: int
    troubled: list[MachineRow]
    troubled_count: int
    stuck: list[StuckMount]
    stuck_count: int
    users: list[UserShare]
    user_count: int
    transfers: list[Transfer]
    transfer_count: int


class BatchesQuery(Request, frozen=True):
    """Newest first, from the cluster below `before`. `text` is an owner, a number or a part of a name.

    The nodes of DAGs are listed only with `text`, or with the cluster of their `dag`.
    """

    finished: bool = False
    owner: Text = ""
    dag: Number = 0
    text: Text = ""
    before: Number | None = None
    limit: Annotated[int, Meta(ge=1, le=100)] = 25


class Batches(Struct, frozen=True):
    """`more` is the `before` of the next page. A search may end a page early."""

    rows: list[BatchRow]
    more: int | None


class Histogram(Struct, frozen=True):
    """Bar `i` counts the values from `edges[i]` to `edges[i + 1]`."""

    edges: list[float]
    bars: list[int]
    median: float
    most: float


class Outcome(Struct, frozen=True):
    """`sentence` completes "The job ...", and is told of job `proc`, which stands for `count`."""

    sentence: str
    proc: int
    count: int


class JobRow(Struct, frozen=True):
    """`count` jobs from `proc` on, to which the same things have happened. Memory is in MiB."""

    proc: int
    count: int
    standing: Standing
    label: str
    detail: str
    machine: str
    seconds: float | None
    memory: int | None


class BatchQuery(Request, frozen=True):
    """The list of jobs begins at proc `start`."""

    cluster: Number
    standing: Standing | None = None
    start: Number = 0


class Batch(Struct, frozen=True):
    """Histograms and `failures` are of `measured` finished jobs: with `is_sample`, not all that there are.

    Memory is in MiB. `requested` has the least and the most that those jobs asked for. `more` is the `start`
    of the next page of jobs. `parent` is the cluster of the DAG that submitted it.
    """

    row: BatchRow
    parent: int | None
    is_parallel: bool
    finished: int | None
    seconds_left: float | None
    causes: Causes
    failures: list[Outcome]
    measured: int
    is_sample: bool
    run_times: Histogram | None
    memory: Histogram | None
    requested: tuple[int, int] | None
    jobs: list[JobRow]
    more: int | None


class MachinesQuery(Request, frozen=True):
    """Those in trouble first, and then by name. `text` is a part of a name."""

    text: Text = ""
    start: Number = 0


class MachineList(Struct, frozen=True):
    """`states` counts all that match."""

    rows: list[MachineRow]
    states: dict[MachineState, int]
    more: int | None


class Incident(Struct):
    """The latest of `count` like things that befell a machine, or a job on it."""

    time: int
    text: str
    is_failure: bool
    job: JobId | None = None
    count: int = 1


class Tenant(Struct, frozen=True):
    run: int
    job: JobId
    owner: str
    batch: str
    label: str
    began: int
    cores: int
    gpus: int
    memory: Amount


class MachineReportQuery(Request, frozen=True):
    """The list of jobs begins at the `start`-th."""

    name: Text
    start: Number = 0


class MachineReport(Struct, frozen=True):
    row: MachineRow
    facts: list[str]
    jobs: list[Tenant]
    more: int | None
    incidents: list[Incident]


OVERVIEW = Route(
    "/v1/views/overview", "Sum up the pool", "user", OverviewQuery, Overview, internal=True, browsers=True
)
BATCHES = Route(
    "/v1/views/batches", "List batches", "user", BatchesQuery, Batches, internal=True, browsers=True
)
BATCH = Route("/v1/views/batch", "Sum up a batch", "user", BatchQuery, Batch, internal=True, browsers=True)
MACHINES = Route(
    "/v1/views/machines",
    "Sum up the machines",
    "user",
    MachinesQuery,
    MachineList,
    internal=True,
    browsers=True,
)
MACHINE = Route(
    "/v1/views/machine",
    "Tell of a machine's jobs and failures",
    "user",
    MachineReportQuery,
    MachineReport,
    internal=True,
    browsers=True,
)
