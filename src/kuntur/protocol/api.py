"""Requests and replies of the scheduler's HTTP API, which travel as JSON."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from kuntur.protocol.jobs import Ad, ClusterSpec, Status

# Up to this many jobs, a submission's entries are in their logs when it is answered.
LOGGED_BEFORE_REPLY_MAX = 50_000

Key = Annotated[str, Meta(min_length=1, max_length=200)]
Number = Annotated[int, Meta(ge=0, lt=1 << 31)]


class Request(Struct, frozen=True, forbid_unknown_fields=True):
    """A scheduler that does not know a field refuses it, rather than do something else in silence."""


class Refusal(Struct, frozen=True):
    """The body of every reply that is not a success."""

    error: str


class PoolInfo(Struct, frozen=True):
    """`totals` counts every job in the queue by status, and `own_totals` the caller's."""

    name: str
    address: str
    version: str
    user: str
    is_admin: bool
    time: int
    totals: dict[Status, int]
    own_totals: dict[Status, int]


class Reserve(Request, frozen=True, omit_defaults=True):
    """Asks for the number of a submission's `index`-th cluster, which its macros may need.

    With a `count`, the clusters after it get the numbers that follow.
    """

    key: Key
    index: Number = 0
    count: Annotated[int, Meta(ge=1, le=1000)] = 1


class Reserved(Struct, frozen=True):
    cluster: int


class Submit(Request, frozen=True):
    """Queues all of the clusters or none. Sent again with the same key, it queues nothing more.

    A client that `saw_hang` on the jobs' file systems is not kept waiting for their logs.
    """

    key: Key
    clusters: list[ClusterSpec]
    saw_hang: bool = False


class Submitted(Struct, frozen=True):
    warnings: list[str]


class JobId(Struct, frozen=True, array_like=True):
    """A job or, without `proc`, all jobs of a cluster."""

    cluster: Number
    proc: Number | None = None

    def __str__(self) -> str:
        return str(self.cluster) if self.proc is None else f"{self.cluster}.{self.proc}"


# As many ids as fit in a request, with room to spare.
IDS_MAX = 50_000


class Selection(Request, frozen=True):
    """Jobs named in `ids` or owned by one of `owners` (all jobs if both are empty) that meet `constraint`."""

    ids: list[JobId] = []
    owners: list[str] = []
    constraint: str | None = None


class JobQuery(Request, frozen=True):
    """The answer is a `JobRows` a line: the queue in the order of ids, the history newest first.

    With a `projection`, ads hold those attributes and the ones that their expressions refer to.
    """

    selection: Selection = Selection()
    projection: list[str] | None = None
    limit: Number | None = None


class HistoryQuery(JobQuery, frozen=True):
    """Stops before the first job for which the expression `until` is true."""

    until: str | None = None
    oldest_first: bool = False


class MachineQuery(Request, frozen=True):
    constraint: str | None = None


class Machines(Struct, frozen=True):
    """For each machine, its partitionable slot and then a dynamic slot for each running job."""

    ads: list[Ad]


Action = Literal[
    "remove",
    "force_remove",
    "hold",
    "release",
    "vacate",
    "vacate_fast",
    "suspend",
    "continue",
    "checkpoint",
    "edit",
]


class Act(Request, frozen=True):
    """A selection with neither ids nor owners reaches only the caller's own jobs, unless it is an admin.

    `edits` and `priority_change` go with "edit". A value of ABSENT removes the attribute.
    """

    action: Action
    selection: Selection
    reason: str | None = None
    subcode: Annotated[int, Meta(ge=-(1 << 31), lt=1 << 31)] = 0
    edits: Ad = {}
    priority_change: Annotated[int, Meta(gt=-(1 << 31), lt=1 << 31)] | None = None


class Acted(Struct):
    """How many of the selected jobs met each fate."""

    done: int = 0
    already_done: int = 0
    wrong_status: int = 0
    denied: int = 0
    warnings: list[str] = []


class ProgressQuery(Request, frozen=True):
    """Answered once none of the clusters' jobs is idle or running, or else after `wait` seconds."""

    clusters: list[int]
    wait: Annotated[float, Meta(ge=0, le=60)] = 0.0


class Progress(Struct, frozen=True):
    """`queued` counts the jobs that are still in the queue.

    `failed` counts those that left it without success, for clusters that still have a job in it.
    Once none is running, `unmatched` counts the idle jobs that no machine could run even if it were
    empty, and `unmatched_reason` explains one of them. `due_for_release` counts held jobs that their policy
    will release.
    """

    queued: dict[Status, int]
    failed: int
    unmatched: int
    unmatched_reason: str
    due_for_release: int = 0


class SpoolAccess(Request, frozen=True):
    """Asks for a ticket to collect the outputs of `procs` or, without them, to send in a cluster's inputs."""

    cluster: Number
    key: str = ""
    procs: Annotated[list[Number], Meta(max_length=10_000)] | None = None


class Ticket(Struct, frozen=True):
    ticket: str


class Drain(Request, frozen=True):
    machine: str
    cancel: bool = False
    gently: bool = True


class Draining(Struct, frozen=True):
    machine: str
    jobs: int


class LogQuery(Request, frozen=True, omit_defaults=True):
    """`path` is the absolute path of a job log, as ClassAd string text. A `spooled` cluster has its own."""

    path: str
    spooled: int = 0


class LogBacklog(Struct, frozen=True):
    """How many entries the pool still has to write to a job log, and why, if it has failed to."""

    entries: int
    error: str = ""


class Condition(Struct, frozen=True):
    """One operand of the `&&` chain that is a job's `Requirements`, and how many machines meet it."""

    text: str
    machines: int


class Finding(Struct):
    """What is the matter with `count` jobs, told of the first of them, `cluster`.`proc`.

    `sentence` completes "The job ...". In `remedies`, JOBS stands for the words that select the jobs on a
    command line. `stderr` is the file that may say more, as ClassAd text. Only one job has a `story`.
    """

    cluster: int
    proc: int
    count: int
    status: Status
    sentence: str
    remedies: list[str] = []
    notes: list[str] = []
    stderr: str = ""
    story: list[str] = []
    constraint: str = ""


class Findings(Struct, frozen=True):
    """The commonest first. `others` counts the jobs that have yet other causes."""

    findings: list[Finding]
    others: int


class Analysis(Struct, frozen=True):
    """How `count` like jobs, from `cluster`.`proc` on, fare against the pool's machines if all were empty.

    `attributes` are those that matching reads. `able` leaves out drained machines. If something keeps
    the job from starting, `obstacle` completes the sentence "The job ...".
    """

    cluster: int
    proc: int
    count: int
    status: Status
    attributes: Ad
    conditions: list[Condition]
    machines: int
    able: int
    obstacle: str
    remedy: str = ""
